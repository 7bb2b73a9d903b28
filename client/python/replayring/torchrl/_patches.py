"""TorchRL's ways of changing stored records, as updates of a table."""

from __future__ import annotations

import math
from collections.abc import Collection
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from tensordict import is_tensor_collection
from torchrl.data import ConditionalUpdateResult

from replayring._base.arguments import Key, KeyLike, as_key, key_name
from replayring._base.errors import InvalidArgument
from replayring._base.future import RunningFuture
from replayring._datasets._boundaries import TRAJECTORY_KEYS
from replayring._records.dtypes import Array, Shape
from replayring._records.leaves import as_array
from replayring._records.n_step import STEPS
from replayring._records.options import ALL_NEXT
from replayring._update.requests import UpdateResult, as_priorities
from replayring.torchrl._link import Link
from replayring.torchrl._markers import is_marker
from replayring.torchrl._nesting import find
from replayring.torchrl._reading import read
from replayring.torchrl._splitting import Columns, as_leaves

_UPDATE_BYTES = 64 << 20


def flatten_patch(patch: Any, shape: Shape) -> dict[Key, Any]:
    """One row for each record. A leaf of another shape is left for the table to refuse."""
    flat = {}
    for key, value in patch.items(True, True) if is_tensor_collection(patch) else patch.items():
        has_shape = len(shape) != 1 and tuple(getattr(value, "shape", ()))[: len(shape)] == shape
        flat[as_key(key)] = (
            value.reshape(math.prod(shape), *value.shape[len(shape) :]) if has_shape else value
        )
    return flat


def flatten_version(version: Any) -> Any:
    if not isinstance(version, torch.Tensor):
        return version
    return version.item() if version.numel() == 1 else version.reshape(-1)


def to_result(result: UpdateResult, shape: Shape, version_key: KeyLike | None) -> Any:
    rejected = torch.from_numpy(result.version_rejected).reshape(shape)
    return ConditionalUpdateResult(
        updated=torch.from_numpy(result.updated).reshape(shape),
        version_rejected=None if version_key is None else rejected,
        batch_size=shape,
    )


def as_torchrl_result(
    update: Future[UpdateResult], shape: Shape, version_key: KeyLike | None
) -> Future[Any]:
    result: Future[Any] = RunningFuture()

    def convert(done: Future[UpdateResult]) -> None:
        if (error := done.exception()) is not None:
            result.set_exception(error)
        else:
            result.set_result(to_result(done.result(), shape, version_key))

    update.add_done_callback(convert)
    return result


def update_if_present(
    link: Link,
    handles: Array,
    shape: Shape,
    patch: Any,
    version_key: KeyLike | None,
    version: Any,
    require_newer: bool,
) -> Any:
    """As TorchRL does, it takes any shape of a leaf that has the right number of elements."""
    link.settle()
    leaves = flatten_patch(patch, shape)
    keys = [*leaves] if version_key is None else [*leaves, as_key(version_key)]
    schema = link.schema_with(keys)
    if schema is None:
        raise RuntimeError("Conditional updates require an initialized storage.")
    for key in keys:
        if key not in schema:
            raise KeyError(f"key {key_name(key)} is not in table {link.table.name!r}")
    for key, leaf in leaves.items():
        wanted = (len(handles), *schema.field(key).shape)
        if isinstance(leaf, torch.Tensor) and leaf.numel() == math.prod(wanted):
            leaves[key] = leaf.reshape(wanted)
    result = link.table.update(
        handles,
        leaves,
        version_key=version_key,
        version=flatten_version(version),
        require_newer=require_newer,
    )
    link.revision += 1
    return to_result(result, shape, version_key)


def overwrite(link: Link, handles: Array, columns: Columns) -> None:
    """For `rb[index] = data`. A key that the table lacks is added."""
    link.settle()
    stored = {as_key(key): info for key, info in (link.table.schema or {}).items()}
    columns = {key: column for key, column in columns.items() if not is_marker(key)}
    if link.n_step is not None and (STEPS,) in columns:
        raise InvalidArgument(
            "an n-step sample would replace its records' own rewards and next observations; "
            "select the keys to write back"
        )
    for key in _unpatchable(link.table.options, stored) & columns.keys():
        # The daemon refuses these, but whole records often come back with theirs unchanged.
        records, found = read(link, handles, [key])
        if _is_same(find(records, key), columns[key][found]):  # type: ignore[arg-type]
            del columns[key]
    if new := {key: column for key, column in columns.items() if key not in stored}:
        if any(column.dtype == object for column in new.values()):
            raise InvalidArgument("a new key that is no tensor can be added only by `extend`")
        link.table.add_keys({key: np.zeros(c.shape[1:], c.dtype) for key, c in new.items()})
    size = sum(column.nbytes for column in columns.values())
    step = max(1, len(handles) * _UPDATE_BYTES // max(size, _UPDATE_BYTES))
    for start in range(0, len(handles) if columns else 0, step):
        rows = slice(start, start + step)
        link.table.update(handles[rows], as_leaves(columns, rows))
    link.revision += 1


def _unpatchable(options: dict[str, Any], keys: Collection[Key]) -> set[Key]:
    """Those of `keys` that may be a boundary, or may share their frames."""
    roots = [options.get("end_key"), options.get("traj_key"), *options.get("end_keys", ())]
    if "slice_len" in options:
        roots += [("next", "done"), ("is_init",), *TRAJECTORY_KEYS]
    roots += options.get("frame_stack", ())
    twins = options.get("next_of", {})
    for key, of in (ALL_NEXT if twins is True else twins).items():
        roots += [key, of] if of else [key, *(k for k in keys if (*key, *k) in keys)]
    return {key for key in keys if any(root and key[: len(root)] == root for root in roots)}


def _is_same(stored: Array, given: Array) -> bool:
    """By its bytes, a NaN equals itself."""
    if stored.dtype != given.dtype or stored.dtype == object:
        return bool(np.array_equal(stored, given))
    return stored.shape == given.shape and stored.tobytes() == given.tobytes()


def one_each(priority: Any, count: int) -> Array:
    values = as_priorities(as_array(priority).ravel())
    if len(values) not in (1, count):
        raise BadPriorities(
            "priority should be a number or an iterable of the same length as index, but there "
            f"are {len(values)} for {count} records"
        )
    return values.reshape(()) if len(values) == 1 else values


class BadPriorities(InvalidArgument, RuntimeError):
    """TorchRL raises RuntimeError for this."""
