"""Acknowledges and releases the leases of one view."""

from __future__ import annotations

import functools
from typing import Any

from replayring._base.arguments import Deadline
from replayring._base.errors import InvalidArgument
from replayring._base.fork import check_not_forked
from replayring._cluster.remote_table import RemoteTable
from replayring._cluster.shards import Need, Replies
from replayring._records.handles import as_handles
from replayring._records.receipts import as_receipt, shard_of, tickets_of
from replayring._records.wire import parse_reply
from replayring._update.requests import encode_acknowledgement
from replayring._update.updater import Updater
from replayring.v1 import service_pb2 as pb


class Acknowledger:
    """Thread-safe."""

    def __init__(self, table: RemoteTable, view: str, updater: Updater) -> None:
        self._table, self._view, self._updater = table, view, updater
        self._session = table.session
        self._leases = table.session.leases_of(table.name, view)

    def hold(self, receipt: bytes, seconds: float, owner: object) -> None:
        self._leases.hold(receipt, seconds, owner)

    def keep(self, receipt: bytes) -> None:
        self._leases.keep(receipt)

    def discard(self, receipt: bytes) -> None:
        self._leases.give_back(receipt, unseen=False)

    def acknowledge(self, receipt: Any, patch: Any, handles: Any, timeout: float | None) -> bool:
        receipt, deadline = as_receipt(receipt), self._session.deadline(timeout)
        request = pb.AcknowledgeRequest(table=self._table.name, view=self._view, receipt=receipt)
        message = None
        if patch is not None:
            if handles is None:
                raise InvalidArgument("a patch needs the batch's handles", "BAD_REQUEST")
            encode = functools.partial(encode_acknowledgement, request, as_handles(handles), patch)
            message = self._table.with_schema(encode, deadline)
        # A table without a schema has been made anew, so there is nothing to patch.
        message = message or request.SerializeToString()
        # A view that follows must see the updates that were made before.
        self._updater.flush(deadline)
        replies = self._send("Acknowledge", message, receipt, deadline)
        self._leases.forget(receipt)
        answers = [parse_reply(pb.AcknowledgeResponse, r) for r in replies.found.values()]
        return not replies.lacking and all(answer.finished for answer in answers)

    def release(self, receipt: Any, timeout: float | None) -> None:
        receipt, deadline = as_receipt(receipt), self._session.deadline(timeout)
        request = pb.ReleaseRequest(table=self._table.name, view=self._view, receipt=receipt)
        # First, so that the leases run out if the call fails.
        self._leases.forget(receipt)
        self._send("Release", request.SerializeToString(), receipt, deadline)

    def _send(self, method: str, message: bytes, receipt: bytes, deadline: Deadline) -> Replies:
        """To each shard that has a ticket in the receipt."""
        check_not_forked()
        shards = self._session.shards
        messages = dict.fromkeys(map(shard_of, tickets_of(receipt)), message)
        if not messages:
            return Replies()
        if (last := max(messages)) >= len(shards):
            shards.refresh(deadline)
            if last >= len(shards):
                raise InvalidArgument(
                    f"the receipt names shard {last}, and there is none: it is damaged, or that "
                    "shard was removed",
                    "BAD_REQUEST",
                )
        try:
            replies = shards.ask(method, messages.get, deadline, Need.ALL)
        finally:
            self._table.note_change()
        self._table.check_not_dropped(self._view, replies, deadline)
        return replies
