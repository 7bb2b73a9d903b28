"""The usual keys of a step, and where episodes end in records that have been read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from replayring._base.arguments import Key
from replayring._records.dtypes import Array
from replayring._records.schema import Schema
from replayring._records.table_info import options_by_view
from replayring.v1.table_pb2 import TableInfo

FLAGS = ("done", "terminated", "truncated")
REWARD_KEYS: list[Key] = [("next", "reward"), ("reward",), ("rewards",)]
TRAJECTORY_KEYS: list[Key] = [("collector", "traj_ids"), ("episode",)]


def is_set(flags: Array) -> Array:
    """For each record, whether any element is not zero."""
    return np.asarray((flags != 0).any(axis=tuple(range(1, flags.ndim))))


def differ(left: Array, right: Array) -> Array:
    """For each record. Numbers are compared by their bytes, so that a NaN equals itself."""
    if left.dtype != object:
        left, right = (np.ascontiguousarray(a)[..., None].view(np.uint8) for a in (left, right))
    return np.asarray((left != right).any(axis=tuple(range(1, left.ndim))))


def flag_node(schema: Schema) -> Key:
    """In TorchRL's layout, the flags at the root are those of the step before."""
    return ("next",) if any(("next", flag) in schema for flag in FLAGS) else ()


class Boundaries:
    """The keys that end episodes: those of the first view that names any, or the usual ones."""

    def __init__(self, info: TableInfo, schema: Schema, more_flags: Iterable[Key] = ()) -> None:
        def usable(keys: Iterable[Key]) -> list[Key]:
            return [key for key in keys if key in schema and not schema.field(key).dtype.is_text]

        views = options_by_view(info).values()
        own = next((o for o in views if o.end_key.path or o.end_keys or o.traj_key.path), None)
        ends, ids = [(*flag_node(schema), flag) for flag in FLAGS], TRAJECTORY_KEYS
        if own is not None:
            ends = [tuple(key.path) for key in (own.end_key, *own.end_keys) if key.path] or ends
            ids = [tuple(own.traj_key.path)]
        self.end_keys = usable([*ends, *more_flags])
        self.trajectory_keys = [key for key in ids if key in schema][:1]
        self.init_keys = usable([tuple(info.options.init_key.path) or ("is_init",)])
        self.keys = list(dict.fromkeys(self.end_keys + self.trajectory_keys + self.init_keys))

    def ends(self, columns: Mapping[Key, Array], count: int) -> Array:
        """Whether each of these consecutive records is known to be an episode's last."""
        ends = np.zeros(count, bool)
        for key in self.end_keys:
            ends |= is_set(columns[key])
        for key in self.trajectory_keys:
            ends[:-1] |= differ(columns[key][:-1], columns[key][1:])
        for key in self.init_keys:
            ends[:-1] |= is_set(columns[key][1:])
        return ends
