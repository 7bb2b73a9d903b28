"""What a `Client` shares with its tables, writers and samplers."""

from __future__ import annotations

from replayring._base.arguments import Deadline, as_seconds
from replayring._cluster.gatherer import Gatherer
from replayring._cluster.leases import Leases
from replayring._cluster.shards import Shards


class Session:
    """Thread-safe."""

    def __init__(self, shards: Shards, timeout: float) -> None:
        self.shards = shards
        self.timeout = timeout
        # By the names of table and view, for those that have been sampled from several shards.
        self.gatherers: dict[tuple[str, str], Gatherer] = {}
        self._leases: dict[tuple[str, str], Leases] = {}

    def leases_of(self, table: str, view: str) -> Leases:
        return self._leases.get((table, view)) or self._leases.setdefault(
            (table, view), Leases(self.shards, table, view)
        )

    def seconds(self, timeout: float | None) -> float:
        """A caller's `timeout`, checked; for None, the client's."""
        return self.timeout if timeout is None else as_seconds("timeout", timeout)

    def deadline(self, timeout: float | None = None) -> Deadline:
        return Deadline(self.seconds(timeout))

    def expire_offers(self, table: str) -> None:
        """Lets this client's next sample see a change that it has made."""
        for (name, _), gatherer in self.gatherers.copy().items():
            if name == table:
                gatherer.ledger.expire()

    def forget_gatherers(self, table: str) -> None:
        """For when the table's records are gone, so that no kept slice outlives them."""
        for key in list(self.gatherers):
            if key[0] == table:
                self.gatherers.pop(key, None)

    def close(self) -> None:
        Leases.close_all(list(self._leases.copy().values()))
        self.shards.close()
