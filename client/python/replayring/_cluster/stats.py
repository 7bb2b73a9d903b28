"""Figures of tables and streams."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from replayring.v1 import table_pb2


@dataclass(frozen=True)
class TableStats:
    """Counts run from when the table was created or last cleared."""

    # Records held, and their bytes.
    size: int
    bytes: int
    # Records. `sampled` leaves out padding and calls with `fresh=False`.
    inserted: int
    sampled: int
    # Slices.
    fresh_served: int
    fallback_served: int
    # Windows that wait to be served, and those overwritten before they were.
    fresh_queued: int
    fresh_dropped: int
    streams: int
    waiting_samplers: int
    waiting_writers: int
    # The shards that were away, and are not counted.
    missing_shards: tuple[int, ...] = ()


@dataclass(frozen=True)
class StreamInfo:
    """A stream holds the positions from `oldest` up to, but not including, `end`."""

    name: str
    oldest: int
    end: int
    # The positions in between that follow a gap.
    gaps: tuple[int, ...] = ()
    shard: int = 0


def table_stats(shards: list[table_pb2.TableStats], missing_shards: list[int]) -> TableStats:
    summed = [field.name for field in dataclasses.fields(TableStats)][:-1]
    sums = {name: sum(getattr(shard, name) for shard in shards) for name in summed}
    return TableStats(**sums, missing_shards=tuple(missing_shards))
