"""The leases that a client holds, by view and shard."""

from __future__ import annotations

from collections.abc import Iterator

from replayring._base.arguments import Deadline
from replayring._base.fork import is_forked
from replayring._cluster.renewer import FAREWELL_SECONDS, Renewer
from replayring._cluster.shards import Shards
from replayring._records.receipts import shard_of, tickets_of


class Leases:
    """The leases of one view. Thread-safe. Only `await_releases` and `close_all` wait."""

    def __init__(self, shards: Shards, table: str, view: str) -> None:
        self._shards, self._table, self._view = shards, table, view
        self._renewers: dict[int, Renewer] = {}

    def _renewer(self, ticket: bytes) -> Renewer:
        shard = shard_of(ticket)
        return self._renewers.get(shard) or self._renewers.setdefault(
            shard, Renewer(self._shards, shard, self._table, self._view)
        )

    def _known(self, receipt: bytes) -> Iterator[tuple[Renewer, bytes]]:
        for ticket in tickets_of(receipt):
            if renewer := self._renewers.get(shard_of(ticket)):
                yield renewer, ticket

    def hold(self, receipt: bytes, seconds: float, owner: object) -> None:
        """Renews the leases until they end, but only for as long as `owner` exists."""
        for ticket in tickets_of(receipt):
            self._renewer(ticket).hold(ticket, seconds, owner)

    def keep(self, receipt: bytes) -> None:
        """Goes on renewing the leases after their owner has been collected."""
        for renewer, ticket in self._known(receipt):
            renewer.keep(ticket)

    def forget(self, receipt: bytes) -> None:
        for renewer, ticket in self._known(receipt):
            renewer.held.pop(ticket, None)

    def give_back(self, receipt: bytes, unseen: bool) -> None:
        """Releases the leases in the background. `unseen` ones count as no delivery."""
        for ticket in tickets_of(receipt):
            self._renewer(ticket).give_back(ticket, unseen)

    def await_releases(self, seconds: float = FAREWELL_SECONDS) -> None:
        deadline = Deadline(seconds)
        for renewer in self._renewers.copy().values():
            renewer.await_releases(deadline)

    @staticmethod
    def close_all(views: list[Leases]) -> None:
        """Releases every lease, and ends the threads. A forked child leaves its parent's alone."""
        renewers = [] if is_forked() else [r for v in views for r in v._renewers.copy().values()]
        for renewer in renewers:
            renewer.begin_closing()
        deadline = Deadline(FAREWELL_SECONDS)
        for renewer in renewers:
            renewer.await_end(deadline)
