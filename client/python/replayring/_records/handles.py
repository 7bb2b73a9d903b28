"""A handle names one record and never another: it is a stream's id and a position."""

from __future__ import annotations

import numpy as np

from replayring._base.errors import InvalidArgument
from replayring._records.dtypes import Array

# The position of a padded record is -1.
HANDLE = np.dtype([("stream", "<i8"), ("position", "<i8")])
SHARD_SHIFT = 48
MAX_SHARDS = 1024


def as_handles(handles: object) -> Array:
    array = np.asarray(handles)
    if array.dtype != HANDLE:
        raise InvalidArgument(
            f"handles must come from `batch.handles`, but these have the dtype {array.dtype}"
        )
    return array


def make_handles(stream_ids: Array, positions: Array) -> Array:
    handles = np.empty(positions.shape, HANDLE)
    handles["stream"] = stream_ids
    handles["position"] = positions
    return handles


def to_pairs(handles: Array) -> Array:
    """The handles as int64 [n, 2]: a stream's id and a position in each row."""
    return handles.ravel().view("<i8").reshape(-1, 2)


def rows_by_shard(pairs: Array) -> dict[int, Array | slice]:
    """Handles that no shard could have given go to shard 0, which finds them stale."""
    shards = pairs[:, 0].view(np.uint64) >> np.uint64(SHARD_SHIFT)
    if not shards.any():
        return {0: slice(None)}
    shards[shards >= MAX_SHARDS] = 0
    return {shard: np.flatnonzero(shards == shard) for shard in np.unique(shards).tolist()}
