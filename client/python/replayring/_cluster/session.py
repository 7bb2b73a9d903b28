"""What a `Client` shares with its tables, writers and samplers."""

from __future__ import annotations

from replayring._base.arguments import Deadline, as_seconds
from replayring._cluster.gatherer import Gatherer
from replayring._cluster.shards import Shards
from replayring._transport.shared_memory import SharedMemory
from replayring.v1.table_pb2 import TableInfo


class Session:
    """Thread-safe."""

    def __init__(self, shards: Shards, timeout: float, shared_memory: SharedMemory | None) -> None:
        self.shards = shards
        self.timeout = timeout
        self.shared_memory = shared_memory
        # By table name, for the tables that have been sampled from several shards.
        self.gatherers: dict[str, Gatherer] = {}

    def seconds(self, timeout: float | None) -> float:
        """A caller's `timeout`, checked; for None, the client's."""
        return self.timeout if timeout is None else as_seconds("timeout", timeout)

    def deadline(self, timeout: float | None = None) -> Deadline:
        return Deadline(self.seconds(timeout))

    def gatherer_of(self, table: TableInfo) -> Gatherer:
        return self.gatherers.get(table.name) or self.gatherers.setdefault(
            table.name, Gatherer(self.shards, table.options)
        )

    def close(self) -> None:
        self.shards.close()
        if self.shared_memory is not None:
            self.shared_memory.close()
