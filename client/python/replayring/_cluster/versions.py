"""Applies `min_version` to the slices that earlier calls have left over."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from replayring._base.errors import InvalidArgument
from replayring._cluster.parts import Part
from replayring.v1 import service_pb2 as pb
from replayring.v1.table_pb2 import TableOptions


def version_key_for(request: pb.SampleRequest, options: TableOptions) -> list[str]:
    """Empty if the view has none. Refuses a request whose leftovers would lack it."""
    key = list(options.version_key.path)
    is_selected = any(key[: len(node.path)] == list(node.path) for node in request.keys)
    if options.HasField("lease") or not key or not request.keys or is_selected:
        return key
    raise InvalidArgument(
        "over shards or a gateway, min_version must see the versions of the units that a call has "
        f"left over: include the version key in keys, or give view {request.view!r} a lease",
        "BAD_REQUEST",
    )


def without_stale(part: Part, key: list[str], min_version: float) -> list[Part] | None:
    """The runs of its remaining slices with no record below `min_version`. None without the key."""
    versions: Any = part.data
    for name in key:
        versions = versions.get(name) if isinstance(versions, dict) else None
    if not isinstance(versions, np.ndarray):
        return None
    size, lengths = part.plan.batch_size, part.lengths
    starts = np.cumsum(lengths) - lengths if len(size) == 1 else np.arange(part.count) * size[1]
    stale_before = np.append(0, np.cumsum(versions.astype(np.float64).ravel() < min_version))
    is_stale = stale_before[starts + lengths] > stale_before[starts]
    runs, first = [], part.taken
    for stop in [*(i for i in range(part.taken, part.stop) if is_stale[i]), part.stop]:
        if stop > first:
            runs.append(run := copy.copy(part))
            run.taken, run.stop = first, stop
        first = stop + 1
    return runs
