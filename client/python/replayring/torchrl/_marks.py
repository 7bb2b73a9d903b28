"""Shapes a batch as TorchRL's samplers do, and makes the info that they give with it.

The daemon's own marks are off, since TorchRL's transforms see records before they are marked.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from replayring._base.arguments import Key, as_key
from replayring._base.errors import InvalidArgument
from replayring._records.batch import Batch
from replayring._records.dtypes import Array, Shape
from replayring._records.leaves import as_array
from replayring._records.tree import Records
from replayring.torchrl._link import Link
from replayring.torchrl._nesting import find, flattened, map_leaves
from replayring.torchrl._slots import Places


@dataclass
class Drawn:
    """Records and info with one row each, and the shape that TorchRL would give them."""

    records: Records
    places: Places
    shape: Shape
    lane_shape: Shape
    info: dict[Key, Array]
    # How many of the records the storage has yet to hand out.
    unread: int = 0
    # The tensor that the sampler returned.
    given: Any = None

    def coordinates(self) -> list[Array]:
        lanes = np.unravel_index(self.places.lane, self.lane_shape) if self.lane_shape else ()
        return [part.reshape(self.shape) for part in (self.places.slot, *lanes)]

    def as_result(self, is_tuple: bool) -> tuple[Any, dict[Any, Any]]:
        """What `Sampler.sample` returns."""
        index = tuple(torch.from_numpy(np.ascontiguousarray(part)) for part in self.coordinates())
        self.given, self.unread = index[0], len(self.places.slot)
        info = {
            key if key[1:] else key[0]: torch.from_numpy(v.reshape(self.shape + v.shape[1:]))
            for key, v in self.info.items()
        }
        return index if is_tuple or self.lane_shape else index[0], info

    def rows_of(self, index: Any) -> tuple[Any, Shape]:
        """The index's rows, or None if any is absent. An ensemble asks for a batch in parts."""
        parts = index if isinstance(index, tuple) else (index,)
        if parts[0] is self.given:
            return slice(None), self.shape
        is_tensor = isinstance(parts[0], torch.Tensor) and parts[0].dtype == torch.int64
        if len(parts) > 1 or self.lane_shape or not is_tensor:
            return None, ()
        wanted, order = as_array(parts[0]), np.argsort(self.places.slot)
        found = np.searchsorted(self.places.slot, wanted.ravel(), sorter=order)
        rows = order.take(found, mode="clip")
        return rows if (self.places.slot[rows] == wanted.ravel()).all() else None, wanted.shape

    def select(self, rows: Any, shape: Shape) -> Records:
        if isinstance(rows, slice) and len(shape) == 1:
            return self.records
        return map_leaves(lambda leaf: leaf[rows].reshape(shape + leaf.shape[1:]), self.records)


def check_length(batch: Batch, length: int, options: dict[str, Any]) -> None:
    """The table may have been altered. `options` are those that it had when the buffer was made."""
    handles = batch.handles
    if handles.ndim == 2:
        fits = handles.shape[1] == length
    elif length == 1:
        fits = len(handles) == len(batch)
    else:
        can_be_short = not options["strict_length"] or any(options.get("span", ()))
        fits = can_be_short and batch.lengths.max() <= length
    if not fits:
        raise InvalidArgument(
            f"the table's slice_len has been changed, and this buffer's sampler needs {length}; "
            "to sample the records in two ways, give the table a view"
        )


def flat(link: Link, batch: Batch, rows: Array | None = None) -> Drawn:
    records, handles = batch.data, batch.handles
    if handles.ndim == 2:
        records = flattened(records, (handles.size,))
    if rows is not None:
        records, handles = map_leaves(lambda leaf: leaf[rows], records), handles.ravel()[rows]
    places = link.places(handles, batch)
    return Drawn(records, places, (handles.size,), link.slots.lane_shape or (), {})


def slices(link: Link, batch: Batch, sampler: Any, count: int, length: int) -> Drawn:
    is_grid, mask = sampler.output_layout == "batch_time", None
    firsts: Array | slice = slice(0, None, length)
    lasts: Array | slice = slice(length - 1, None, length)
    if batch.handles.shape != (count, length):
        lengths, rows = batch.lengths, None
        is_short, firsts = lengths.min() < length, np.cumsum(lengths) - lengths
        if sampler.pad_output or (is_grid and (is_short or not sampler.strict_length)):
            steps = np.arange(length)
            mask = (steps < lengths[:, None]).ravel()
            if is_short:
                rows = (firsts[:, None] + np.minimum(steps, lengths[:, None] - 1)).ravel()
            firsts = np.arange(count) * length
        drawn, lasts = flat(link, batch, rows), firsts + lengths - 1
    else:
        drawn = flat(link, batch)
    ends = np.zeros((*drawn.shape, 1), bool)
    ends[lasts] = True
    if is_grid:
        drawn.shape = (count, length)
        drawn.info[_as_key(sampler.slice_end_key)] = ends
    elif sampler.truncated_key is not None:
        _mark_ends(drawn, _as_key(sampler.truncated_key), ends)
    if mask is not None:
        drawn.info["collector", "mask"] = mask
    init_key = None if sampler.init_key is None else _as_key(sampler.init_key)
    if init_key is not None and (stored := find(drawn.records, init_key)) is not None:
        drawn.info[init_key] = starts = stored.copy()
        starts[firsts] = True
    return drawn


_as_key = functools.cache(as_key)


def _mark_ends(drawn: Drawn, truncated_key: Key, ends: Array) -> None:
    done_key, terminated_key = (*truncated_key[:-1], "done"), (*truncated_key[:-1], "terminated")
    done, terminated = find(drawn.records, done_key), find(drawn.records, terminated_key)
    drawn.info[truncated_key] = ends
    if done is None:
        drawn.info[done_key] = ends.copy()
    elif done.ndim == 2:
        drawn.info[done_key] = done | ends
    else:
        drawn.info[done_key] = done | ends.reshape((-1,) + (1,) * (done.ndim - 1))
    drawn.info[terminated_key] = np.zeros_like(ends) if terminated is None else terminated
