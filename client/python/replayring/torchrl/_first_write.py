"""Settles the options that depend on the records, before a table's first write."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from replayring._base.arguments import Key
from replayring._base.errors import PermissionDenied
from replayring._datasets._boundaries import TRAJECTORY_KEYS
from replayring.torchrl._link import Link
from replayring.torchrl._slots import Slots


def fit_options(link: Link, keys: Collection[Key]) -> None:
    options = link.table.options
    changes = _boundaries(options, keys) | _capacities(options, link.slots)
    try:
        if changes:
            link.table.alter(**changes)
    except PermissionDenied:
        # While streams are written in step, max_records alone evicts the same records.
        if changes.keys() != {"stream_capacity"}:
            raise


def _boundaries(options: dict[str, Any], keys: Collection[Key]) -> dict[str, Any]:
    """TorchRL's slice sampler goes by end flags if the records lack its ids, and vice versa."""
    if "slice_len" not in options:
        # Keys that were named for n-step returns must hold.
        return {}
    ends = [options["end_key"]] if "end_key" in options else options.get("end_keys", ())
    if (traj_key := options.get("traj_key")) is not None:
        if traj_key in keys:
            return {}
        return {"traj_key": None} if ends else {"traj_key": None, "end_key": ("next", "done")}
    ids = [key for key in TRAJECTORY_KEYS if key in keys]
    if ends and ids and not any(key in keys for key in ends):
        return {"traj_key": ids[0], "end_key": None, "end_keys": None}
    return {}


def _capacities(options: dict[str, Any], slots: Slots) -> dict[str, Any]:
    """A storage with ndim over 1 shares its size among the environments of its first write."""
    changes = {}
    if slots.lane_shape:
        rows = slots.rows(0)
        if rows * slots.lanes != options.get("max_records"):
            changes["max_records"] = rows * slots.lanes
        if rows != options["stream_capacity"] and rows >= options.get("slice_len", 1):
            changes["stream_capacity"] = rows
    return changes
