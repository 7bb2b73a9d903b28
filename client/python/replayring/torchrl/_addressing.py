"""Turns what TorchRL takes for an index into handles."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from replayring._base.errors import InvalidArgument
from replayring._records.dtypes import Array
from replayring._records.leaves import as_array
from replayring.torchrl._index import PACKED
from replayring.torchrl._link import Link
from replayring.torchrl._reading import held


def is_key(index: Any) -> bool:
    return isinstance(index, str) or (isinstance(index, tuple) and any(map(is_key, index)))


def _as_numpy(part: Any) -> Any:
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    array = as_array(part) if isinstance(part, torch.Tensor) else np.asarray(part)
    if array.dtype.kind not in "iub" and array.size:
        raise IndexError(f"an index must hold integers or bools, not {array.dtype}")
    return array if array.dtype == bool else array.astype(np.int64)


def as_parts(storage: Any, index: Any) -> tuple[Any, ...]:
    parts = tuple(map(_as_numpy, index if isinstance(index, tuple) else (index,)))
    if sum(part is not None and part is not Ellipsis for part in parts) > storage.ndim:
        raise IndexError(f"a table's storage takes indices for {storage.ndim} dimensions, no more")
    return parts


def locate(storage: Any, index: Any) -> tuple[Array, bool]:
    """Handles in the shape of `storage[index]`, and whether its first dimension is a range."""
    link: Link = storage.link
    parts = as_parts(storage, index)
    is_numbers = [isinstance(part, np.ndarray) and part.dtype != bool for part in parts]
    if not is_numbers[0] or not link.find_lanes():
        return np.asarray(held(link, storage.member)[parts]), isinstance(parts[0], slice)
    lane_shape = link.slots.lane_shape or ()
    # Indexing a grid that has one row for each slot that was named gives NumPy's shapes.
    slots, rows = np.unique(parts[0], return_inverse=True)
    if (slots < 0).any():
        slots = np.where(slots < 0, slots + storage._len_along_dim0, slots)
    grid = np.arange(len(slots) * int(np.prod(lane_shape))).reshape(len(slots), *lane_shape)
    cells = np.asarray(grid[(rows.reshape(parts[0].shape), *parts[1:])])
    row, lane = np.divmod(cells.ravel(), int(np.prod(lane_shape)))
    handles = resolve(storage, slots[row], lane + (storage.member or 0))
    if (handles["position"] < 0).any():
        raise IndexError(f"an index is out of range for a storage of {len(storage)} records")
    return handles.reshape(cells.shape), False


def resolve(storage: Any, slots: Array, lanes: Array, generation: Array | None = None) -> Array:
    """Flat handles. Those of slots that hold nothing have the position -1."""
    link: Link = storage.link
    is_slot = (slots >= 0) & (slots < PACKED)
    if not link.is_owner and is_slot.any():
        link.listing()
    handles = link.slots.handles(slots, lanes, generation)
    if not link.slots.ends and generation is None and is_slot.any():
        # With no records of its own, a buffer counts through those of the other writers.
        grid = held(link, storage.member)
        grid = grid.reshape(len(grid), int(np.prod(grid.shape[1:])))
        is_slot &= slots < len(grid)
        handles[is_slot] = grid[slots[is_slot], lanes[is_slot] - (storage.member or 0)]
    return handles


def of_records(storage: Any, index: Any, generation: Any = None) -> Array:
    """Flat handles for an index as writes and samples give it, with a coordinate a dimension."""
    link: Link = storage.link
    if isinstance(index, tuple):
        index = torch.stack([torch.as_tensor(part) for part in index], -1)
    numbers = _as_numpy(index)
    if not isinstance(numbers, np.ndarray) or numbers.dtype == bool:
        raise InvalidArgument(f"an index must hold integers, not {index!r}")
    if storage.ndim == 1 or not link.find_lanes():
        slots = numbers.ravel()
        lanes = np.full(len(slots), storage.member or 0)
    elif numbers.ndim < 2:
        # TorchRL takes this for an index into the flattened storage.
        slots, lanes = np.divmod(numbers.ravel(), link.slots.lanes)
    elif numbers.shape[-1] == storage.ndim:
        slots, *others = numbers.reshape(-1, storage.ndim).T
        lanes = np.ravel_multi_index(others, link.slots.lane_shape or ())
    else:
        raise InvalidArgument(f"an index's last dimension must hold {storage.ndim} coordinates")
    generations = None if generation is None else _as_numpy(generation).ravel()
    if generations is not None and len(generations) != len(slots):
        raise InvalidArgument(
            "index and generation must address the same number of records, not "
            f"{len(slots)} and {len(generations)}"
        )
    return resolve(storage, slots, lanes, generations)
