"""Sends the updates of one table, in order with all others of its client."""

from __future__ import annotations

import contextlib
from concurrent.futures import Future
from typing import Any

from replayring._base.arguments import Deadline
from replayring._base.errors import NotFound
from replayring._cluster.remote_table import RemoteTable
from replayring._cluster.shards import Need
from replayring._records.handles import as_handles
from replayring._records.schema import Schema
from replayring._records.table_info import DEFAULT_VIEW
from replayring._records.wire import parse_reply
from replayring._update import short_way
from replayring._update.queue import UpdateQueue
from replayring._update.requests import Update, UpdateResult, encode_priorities, encode_update
from replayring.v1 import service_pb2 as pb
from replayring.v1 import tensor_pb2


class Updater:
    """Thread-safe."""

    def __init__(self, table: RemoteTable, queue: UpdateQueue) -> None:
        self._table, self._queue = table, queue

    def encode_patch(self, deadline: Deadline, handles: Any, *arguments: Any) -> Update:
        """`arguments` are those of `encode_update` that follow the handles."""
        table, handles = self._table, as_handles(handles)
        update = table.with_schema(
            lambda schema: encode_update(table.name, schema, handles, *arguments), deadline
        )
        # A table without a schema is empty, so every handle is stale.
        return update or encode_update(table.name, Schema(tensor_pb2.Layout()), handles, {})

    def encode_priorities(self, handles: Any, priorities: Any, view: str = DEFAULT_VIEW) -> Update:
        return encode_priorities(self._table.name, view, as_handles(handles), priorities)

    def apply_priorities(
        self, handles: Any, priorities: Any, view: str, seconds: float
    ) -> UpdateResult:
        table, deadline = self._table, Deadline(seconds)
        connections = table.session.shards.connections
        if len(connections) == 1 and connections[0].is_local and self._queue.is_idle():
            result = short_way.update_priorities(
                connections[0], table.name, view, handles, priorities, deadline.at
            )
            if result is not None:
                return result
        return self.apply(self.encode_priorities(handles, priorities, view), deadline)

    def apply(self, update: Update, deadline: Deadline) -> UpdateResult:
        """Sends it from this thread, after the background updates so far."""
        self._queue.flush(deadline)
        return self._send(update, deadline)

    def submit(self, update: Update, timeout: float | None) -> Future[UpdateResult]:
        """`timeout` applies to the wait for room in the queue, and then again to the sending."""
        seconds = self._table.session.seconds(timeout)
        return self._queue.submit(
            lambda: self._send(update, Deadline(seconds)), update.size, Deadline(seconds)
        )

    def flush(self, deadline: Deadline) -> None:
        self._queue.flush(deadline)

    def _send(self, update: Update, deadline: Deadline) -> UpdateResult:
        shards = self._table.session.shards
        if len(update.shares) <= 1 and (message := update.message_for(0)) is not None:
            # If the table is missing, the general way below finds out why.
            with contextlib.suppress(NotFound):
                if (reply := shards.call_only(update.method, message, deadline)) is not None:
                    return update.result_of_one(parse_reply(pb.UpdateResponse, reply).outcomes)
        return self._send_to_shards(update, deadline)

    def _send_to_shards(self, update: Update, deadline: Deadline) -> UpdateResult:
        table, session = self._table, self._table.session
        if max(update.shares, default=0) >= len(session.shards):
            session.shards.refresh(deadline)
        replies = session.shards.ask(update.method, update.message_for, deadline, Need.NONE)
        table.check_not_dropped(update.view, replies, deadline)
        # This parses an UpdateResponse too, whose fields are the first of this message's.
        answers = {s: parse_reply(pb.UpdatePrioritiesResponse, r) for s, r in replies.found.items()}
        offers = {s: answer.offer for s, answer in answers.items() if answer.HasField("offer")}
        if offers and (gatherer := session.gatherers.get((table.name, update.view))):
            gatherer.ledger.note(offers)
        return update.result({s: answer.outcomes for s, answer in answers.items()}, replies.away)
