"""Sends the updates of one table, in order with all others of its client."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any

from replayring._base.arguments import Deadline
from replayring._base.errors import InvalidArgument
from replayring._cluster.remote_table import RemoteTable
from replayring._records.handles import as_handles
from replayring._records.schema import Schema
from replayring._records.table_info import DEFAULT_VIEW
from replayring._update import short_way
from replayring._update.queue import UpdateQueue
from replayring._update.requests import Update, UpdateResult, encode_priorities, encode_update
from replayring.v1 import tensor_pb2


class Updater:
    """Thread-safe."""

    def __init__(self, table: RemoteTable, queue: UpdateQueue) -> None:
        self._table, self._queue = table, queue

    def encode_patch(self, deadline: Deadline, handles: Any, *arguments: Any) -> Update:
        """`arguments` are those of `encode_update` that follow the handles."""
        table, handles = self._table, as_handles(handles)
        if table.known_schema is not None:
            try:
                return encode_update(table.name, table.known_schema, handles, *arguments)
            except InvalidArgument as error:
                if error.reason != "SCHEMA_MISMATCH":
                    raise
        schema = table.fetch_schema(deadline)
        if schema is None:
            # The table is empty, so every handle is stale.
            return encode_update(table.name, Schema(tensor_pb2.Layout()), handles, {})
        return encode_update(table.name, schema, handles, *arguments)

    def encode_priorities(self, handles: Any, priorities: Any, view: str = "") -> Update:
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
        session = self._table.session
        result, offers = update.send(session.shards, deadline)
        if offers and (
            gatherer := session.gatherers.get((update.table, update.view or DEFAULT_VIEW))
        ):
            gatherer.ledger.note(offers)
        return result
