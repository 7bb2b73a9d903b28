"""What `Table.sample` returns."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from replayring._base.cached import cached_property
from replayring._base.limits import MAX_BATCH_RECORDS
from replayring._records.dtypes import Array
from replayring._records.handles import make_handles
from replayring._records.tree import Records
from replayring._records.wire import Plan, malformed, parse_reply
from replayring.v1 import service_pb2


def parse_header(header: bytes, plan: Plan) -> service_pb2.SampleResponse:
    response = parse_reply(service_pb2.SampleResponse, header)
    slices, size = response.slices, plan.batch_size if plan.nodes else ()
    lengths = slices.lengths[:]
    is_empty = not (lengths or slices.starts or slices.streams or slices.weights)
    if is_empty and slices.ends_epoch and size[:1] == (0,):
        # The epoch that the request named is over.
        return response
    if not (
        len(size) in (1, 2)
        and math.prod(size) <= MAX_BATCH_RECORDS
        and 0 < len(lengths) == len(slices.starts) == len(slices.streams)
        and len(slices.weights) in (0, len(lengths))
        and max(slices.streams) < len(slices.stream_names) == len(slices.stream_ids)
        and 1 <= min(lengths) <= max(lengths) <= size[-1]
        and size[0] == (len(lengths) if len(size) == 2 else sum(lengths))
    ):
        raise malformed("it does not match its slices")
    return response


def join_ranges(starts: Array, lengths: Array) -> Array:
    """The concatenation of `arange(start, start + length)` for each start and length."""
    offsets = np.cumsum(lengths) - lengths
    joined: Array = np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())
    return joined


class Batch:
    """Sampled slices, fresh ones first.

    `data` is nested dicts of writable NumPy arrays shaped [slices, L, ...]. In a table of
    transitions, or one whose slices can be short and unpadded, they are [records, ...] and
    `lengths` divides them. So are episodes, unless they are padded. The other arrays have one entry
    a slice, except for `handles`. `missing_shards` were away, and so have no part in the batch.
    """

    def __init__(
        self, data: Records, plan: Plan, header: bytes, missing_shards: tuple[int, ...] = ()
    ) -> None:
        self.data = data
        self.missing_shards = missing_shards
        self._plan = plan
        # Most learners never look at the rest, so the header is parsed on demand.
        self._header = header

    def __len__(self) -> int:
        return len(self._slices.starts)

    def __repr__(self) -> str:
        return f"<Batch of {len(self)} slices, {self._slices.fresh_count} of them fresh>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.data, self._plan, self._header, self.missing_shards)

    @cached_property
    def _slices(self) -> service_pb2.Slices:
        return parse_header(self._header, self._plan).slices

    @cached_property
    def streams(self) -> list[str]:
        names = list(self._slices.stream_names)
        return [names[number] for number in self._slices.streams]

    @cached_property
    def starts(self) -> Array:
        """The position of each slice's first record."""
        return np.array(self._slices.starts[:], np.int64)

    @cached_property
    def lengths(self) -> Array:
        """Records, without padding."""
        return np.array(self._slices.lengths[:], np.int64)

    @cached_property
    def fresh(self) -> Array:
        return np.arange(len(self)) < self._slices.fresh_count

    @cached_property
    def weights(self) -> Array:
        """Importance weights: 1 for a fresh slice, and in a table without priorities."""
        return np.array(self._slices.weights[:] or np.ones(len(self)), np.float32)

    @property
    def epoch(self) -> int | None:
        """The number of its epoch, counted from 1. None without `fallback="epoch"`."""
        return self._slices.epoch or None

    @property
    def ends_epoch(self) -> bool:
        """Whether its epoch has nothing more to serve."""
        return self._slices.ends_epoch

    @cached_property
    def handles(self) -> Array:
        """One for each record, for `update` and `update_priorities`. Index it like the data."""
        ids = np.array(self._slices.stream_ids[:], np.uint64).view(np.int64)
        ids = ids[self._slices.streams[:]]
        shape = self._plan.batch_size
        if len(shape) == 2:
            steps = np.arange(shape[1])
            positions = np.where(steps < self.lengths[:, None], self.starts[:, None] + steps, -1)
            return make_handles(ids[:, None], positions)
        positions = join_ranges(self.starts, self.lengths)
        return make_handles(np.repeat(ids, self.lengths), positions)

    def to_tensordict(self) -> Any:
        """A TensorDict that shares the memory of `data`."""
        return self._plan.to_tensordict(self.data)
