"""What `Table.sample` returns."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from replayring._base.cached import cached_property
from replayring._records.dtypes import Array, Shape
from replayring._records.handles import HANDLE, make_handles
from replayring._records.slices import Header, pack, parse_header
from replayring._records.tree import Records
from replayring._records.wire import Plan

_NO_DATA = np.empty(0, np.uint8)
_MAX_CACHED_RECORDS = 1 << 16


def join_ranges(starts: Array, lengths: Array) -> Array:
    """The concatenation of `arange(start, start + length)` for each start and length."""
    offsets = np.cumsum(lengths) - lengths
    joined: Array = np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())
    return joined


def _steps(shape: Shape) -> Array:
    """int64 [records, 2]: what each record's handle adds to the first of its slice."""
    steps = np.zeros((*shape, 2), np.int64)
    steps[..., 1] = np.arange(shape[1])
    return steps.reshape(-1, 2)


# NumPy adds arrays of one shape many times faster than it broadcasts over pairs.
_cached_steps = functools.lru_cache(maxsize=8)(_steps)


class Batch:
    """Sampled slices, fresh ones first.

    `data` is nested dicts of writable NumPy arrays shaped [slices, L, ...]. In a table of
    transitions, or one whose slices can be short and unpadded, they are [records, ...] and
    `lengths` divides them. So are episodes, unless they are padded. The other arrays have one entry
    a slice, except for `handles`. `missing_shards` were away, and so have no part in the batch.
    """

    _parsed: Header | None = None

    def __init__(
        self,
        data: Records,
        plan: Plan,
        header: bytes,
        missing_shards: tuple[int, ...] = (),
        packed: Array = _NO_DATA,
    ) -> None:
        """`packed` is the reply's data, where the header may say that the slices are."""
        self.data = data
        self.missing_shards = missing_shards
        self._plan = plan
        # Most learners never look at the rest, so the header is parsed on demand.
        self._serialized, self._packed = header, packed

    def __len__(self) -> int:
        return self._header().count

    def __repr__(self) -> str:
        return f"<Batch of {len(self)} slices, {self._header().slices.fresh_count} of them fresh>"

    def __reduce__(self) -> tuple[Any, ...]:
        header, packed = self._repacked()
        return Batch, (self.data, self._plan, header, self.missing_shards, packed)

    def _header(self) -> Header:
        if (parsed := self._parsed) is None:
            parsed = self._parsed = parse_header(self._serialized, self._plan)
        return parsed

    def _repacked(self) -> tuple[bytes, Array]:
        """The header and its tensors, without the rest of the reply."""
        header, data = self._header(), self._packed
        return pack(header.slices, header.firsts(data), header.lengths(data), header.weights(data))

    @cached_property
    def streams(self) -> list[str]:
        return self._header().streams(self._packed)

    @cached_property
    def starts(self) -> Array:
        """The position of each slice's first record."""
        return self._header().firsts(self._packed)[:, 1].copy()

    @cached_property
    def lengths(self) -> Array:
        """Records, without padding."""
        return self._header().lengths(self._packed).copy()

    @cached_property
    def fresh(self) -> Array:
        return np.arange(len(self)) < self._header().slices.fresh_count

    @cached_property
    def weights(self) -> Array:
        """Importance weights: 1 for a fresh slice, and in a table without priorities."""
        weights = self._header().weights(self._packed)
        return np.ones(len(self), np.float32) if weights is None else weights.copy()

    @property
    def epoch(self) -> int | None:
        """The number of its epoch, counted from 1. None without `fallback="epoch"`."""
        return self._header().slices.epoch or None

    @property
    def ends_epoch(self) -> bool:
        """Whether its epoch has nothing more to serve."""
        return self._header().slices.ends_epoch

    @cached_property
    def handles(self) -> Array:
        """One for each record, for `update` and `update_priorities`. Index it like the data."""
        header = self._header()
        firsts, shape = header.firsts(self._packed), header.shape
        if len(shape) == 2:
            pairs = firsts.repeat(shape[1], 0)
            pairs += (_cached_steps if len(pairs) <= _MAX_CACHED_RECORDS else _steps)(shape)
            handles: Array = np.ndarray(shape, HANDLE, pairs)
            if not header.are_all_full:
                is_padding = np.arange(shape[1]) >= header.lengths(self._packed)[:, None]
                handles["position"][is_padding] = -1
            return handles
        if header.are_all_full:
            # A copy, so that handles that are kept do not keep the whole batch.
            return np.ndarray(shape, HANDLE, firsts.copy())
        lengths = header.lengths(self._packed)
        return make_handles(np.repeat(firsts[:, 0], lengths), join_ranges(firsts[:, 1], lengths))

    def to_tensordict(self) -> Any:
        """A TensorDict that shares the memory of `data`."""
        return self._plan.to_tensordict(self.data)
