"""TorchRL's `index` and `index_generation` for records that have no slot, to and from handles.

Such a packed index is one int64: a small number for the stream, and a position. The generation is
the stream's whole id, so the pair is a handle in any process. An index alone is one only in the
process that made it, which keeps the ids behind the numbers.
"""

from __future__ import annotations

import secrets
import threading
from typing import Any

import numpy as np

from replayring._base.errors import InvalidArgument
from replayring._records.dtypes import Array
from replayring._records.handles import make_handles
from replayring._records.leaves import as_array

_POSITION_BITS = 40
# Every packed index is at least this, and every slot is below it.
PACKED = 1 << _POSITION_BITS
_NUMBERS = 1 << (63 - _POSITION_BITS)

_lock = threading.Lock()
_numbers: dict[int, int] = {}
_ids: dict[int, int] = {}
# So that an index from another process is refused, and not taken for one of ours.
_first_number = 1 + secrets.randbelow(_NUMBERS // 2)


def _number(stream_id: int) -> int:
    with _lock:
        number = _numbers.setdefault(stream_id, _first_number + len(_numbers))
        _ids[number] = stream_id
    return number


def first_index(stream_id: int) -> int:
    """The index of the stream's position 0."""
    return _number(stream_id) << _POSITION_BITS


def to_index(handles: Array) -> Array:
    """A padded record's index is -1, which TorchRL's calls skip too."""
    ids, which = np.unique(handles["stream"].ravel(), return_inverse=True)
    numbers = np.array([_number(stream_id) for stream_id in ids.tolist()], np.int64)
    index: Array = numbers[which].reshape(handles.shape) << _POSITION_BITS | handles["position"]
    return index


def to_handles(index: Any, generation: Any = None) -> Array:
    """Flat handles. Without a generation, the index must have been made in this process."""
    if isinstance(index, tuple) and len(index) == 1:
        index = index[0]
    packed = as_array(index.get("index") if hasattr(index, "get") else index).ravel()
    if packed.dtype != np.int64:
        raise InvalidArgument(f"an index must be int64, not {packed.dtype}")
    positions = np.where(packed < 0, -1, packed & ((1 << _POSITION_BITS) - 1))
    if generation is not None:
        ids = as_array(generation).ravel()
        if ids.shape != packed.shape:
            raise InvalidArgument(f"there are {packed.size} indices but {ids.size} generations")
        return make_handles(ids, positions)
    numbers, which = np.unique(packed >> _POSITION_BITS, return_inverse=True)
    try:
        ids = np.array(
            [_ids[number] if number >= 0 else 0 for number in numbers.tolist()], np.int64
        )
    except KeyError:
        raise InvalidArgument(
            "an index must come from `sample`, `add` or `extend` in this process"
        ) from None
    return make_handles(ids[which], positions)
