"""Figures of tables and streams."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from replayring.v1 import table_pb2


@dataclass(frozen=True)
class TableStats:
    """Counts run from when the table was created or last cleared.

    Those of sampling are one view's: in a table's own figures, the view "default".
    """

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
    # With epochs: the last one that has begun, or 0, and the units that it has yet to serve.
    epoch: int | None = None
    epoch_left: int = 0
    # The same figures for each of a table's other views.
    views: dict[str, TableStats] = dataclasses.field(default_factory=dict, hash=False)
    # Units of a queue, as docs/rollouts.md has it. These two are as of now: those that wait for the
    # view in `after`, and those that are leased.
    awaited: int = 0
    leased: int = 0
    finished: int = 0
    given_up: int = 0
    stale_dropped: int = 0
    # The times that a unit was served again.
    redelivered: int = 0
    # Writes that wait for this view now.
    blocked_writers: int = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of release 0.1.0 has no views."""
        vars(self).update({"views": {}} | state)


@dataclass(frozen=True)
class StreamInfo:
    """A stream holds the positions from `oldest` up to, but not including, `end`."""

    name: str
    oldest: int
    end: int
    # The positions in between that follow a gap.
    gaps: tuple[int, ...] = ()
    shard: int = 0


_OF_QUEUE = [field.name for field in table_pb2.TableStats.Queue.DESCRIPTOR.fields]
_NOT_SUMMED = ("missing_shards", "epoch", "epoch_left", "views", *_OF_QUEUE)
_SUMMED = [f.name for f in dataclasses.fields(TableStats) if f.name not in _NOT_SUMMED]


def table_stats(shards: list[table_pb2.TableStats], missing_shards: list[int]) -> TableStats:
    by_view = defaultdict(list)
    for shard in shards:
        for view in shard.views:
            by_view[view.name].append(view)
    epoch = max((shard.epoch for shard in shards if shard.HasField("epoch")), default=None)
    return TableStats(
        **{name: sum(getattr(shard, name) for shard in shards) for name in _SUMMED},
        **{name: sum(getattr(shard.queue, name) for shard in shards) for name in _OF_QUEUE},
        missing_shards=tuple(missing_shards),
        epoch=epoch,
        epoch_left=sum(shard.epoch_left for shard in shards if shard.epoch == epoch),
        views={name: table_stats(by_view[name], missing_shards) for name in sorted(by_view)},
    )
