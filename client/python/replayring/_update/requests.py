"""Checks and encodes the requests that change stored records, and reads their results."""

from __future__ import annotations

import copy
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from replayring._base.arguments import KeyLike, as_bool, as_key
from replayring._base.errors import InvalidArgument
from replayring._base.limits import MAX_BATCH_BYTES, check_size
from replayring._records.dtypes import BY_NAME, Array, Shape
from replayring._records.handles import rows_by_shard, to_pairs
from replayring._records.leaves import as_array, fit, is_array
from replayring._records.payload import Payload, seal
from replayring._records.schema import Field, Schema, blaming
from replayring._records.table_info import DEFAULT_VIEW
from replayring._records.tree import flatten
from replayring._records.wire import malformed
from replayring.v1 import service_pb2

_APPLIED, _LOST_TO_VERSION = np.array(1, np.uint8), np.array(2, np.uint8)
_ALL = slice(None)
_BYTE, _UINT64, _FLOAT64 = np.dtype(np.uint8), np.dtype(np.uint64), BY_NAME["float64"]
_EXACT_IN_FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_INFINITY_BITS = 0x7FF << 52


@dataclass(frozen=True)
class UpdateResult:
    """Bool arrays shaped like the handles. Where both are false, a handle was stale or masked,
    or is on one of the `missing_shards`. A shard that was only slow may still apply its part.
    """

    updated: Array
    version_rejected: Array
    missing_shards: tuple[int, ...] = ()


@dataclass(slots=True)
class Update:
    """Encoded, and so safe from changes to the caller's arrays."""

    method: str
    shape: Shape
    # For each shard, its message and the indices of the handles that are in it.
    shares: dict[int, tuple[bytes, Array | slice]]
    # What the other shards get, if anything.
    default: tuple[bytes, slice] | None = None
    # The view whose priorities it sets.
    view: str = DEFAULT_VIEW

    @property
    def size(self) -> int:
        return sum(
            len(message) for message, _ in filter(None, [*self.shares.values(), self.default])
        )

    def message_for(self, shard: int) -> bytes | None:
        share = self.shares.get(shard, self.default)
        return share[0] if share else None

    def result(self, outcomes: dict[int, bytes], missing_shards: list[int]) -> UpdateResult:
        """Joins the shards' answers, each of which has a byte for every handle that it was sent."""
        codes = np.zeros(math.prod(self.shape), _BYTE)
        for shard, own in outcomes.items():
            rows = self.shares[shard][1] if shard in self.shares else _ALL
            if len(own) != len(codes[rows]):
                raise malformed("it does not answer for each handle")
            codes[rows] |= np.frombuffer(own, _BYTE)
        return _result_of(codes.reshape(self.shape), tuple(missing_shards))

    def result_of_one(self, outcomes: bytes) -> UpdateResult:
        """A quicker `result`, for a shard that was sent all the handles."""
        if len(outcomes) != math.prod(self.shape):
            raise malformed("it does not answer for each handle")
        return _result_of(np.ndarray(self.shape, _BYTE, outcomes), ())


def _result_of(codes: Array, missing_shards: tuple[int, ...]) -> UpdateResult:
    return UpdateResult(codes == _APPLIED, codes == _LOST_TO_VERSION, missing_shards)


def _one_for_each(what: str, values: Array, shape: Shape) -> Array:
    """A flat array with a value for each handle, from a scalar, `shape` or `(*shape, 1)`."""
    if values.shape not in ((), shape, (*shape, 1)):
        raise InvalidArgument(
            f"{what} must be one number or shaped like the handles, {list(shape)}, "
            f"not {list(values.shape)}"
        )
    return np.broadcast_to(values.reshape(shape) if values.ndim else values, shape).ravel()


def _patch_leaves(schema: Schema, handles: Array, patch: Any) -> list[tuple[Field, Array]]:
    """Each key's values, with one row for each handle."""
    leaves, tree = [], flatten(patch, schema.forms)
    # With a ragged key, `to_tensordict` makes one dimension of a batch's slices and their steps.
    root = tree.nodes[()]
    is_flat = schema.forms.ragged and root is not None and root.batch_size == (handles.size,)
    leading = (handles.size,) if is_flat else handles.shape
    tree.check_lists(leading)
    for key, value in tree.leaves.items():
        field = schema.written_field(key)
        leaves.append((field, field.convert(value, leading).reshape(handles.size, *field.shape)))
    return leaves


def encode_acknowledgement(
    header: service_pb2.AcknowledgeRequest, handles: Array, patch: Any, schema: Schema
) -> bytes:
    """Every shard gets the whole patch, and passes over the records of the others."""
    request, payload = copy.copy(header), Payload()
    if leaves := _patch_leaves(schema, handles, patch):
        payload.add(request.handles, BY_NAME["int64"], to_pairs(handles))
    for field, values in leaves:
        with blaming(field.key):
            payload.add_leaf(request.patch, field.key, field.dtype, values)
    check_size("the patch", payload.size, MAX_BATCH_BYTES)
    return payload.seal(request)


def encode_update(
    table: str,
    schema: Schema,
    handles: Array,
    patch: Any,
    mask: Any = None,
    version_key: KeyLike | None = None,
    version: Any = None,
    require_newer: bool = False,
) -> Update:
    require_newer = as_bool("require_newer", require_newer)
    leaves = _patch_leaves(schema, handles, patch)
    flags = None if mask is None else _as_flags(mask, handles)
    if (version_key is None) != (version is None):
        raise InvalidArgument("version_key and version must be given together")
    versioned = None if version_key is None else schema.field(as_key(version_key))
    versions = None if versioned is None else _as_versions(version, versioned, handles)
    pairs = to_pairs(handles)

    def encode(rows: Array | slice) -> bytes:
        request = service_pb2.UpdateRequest(table=table, require_newer=require_newer)
        payload = Payload()
        payload.add(request.handles, BY_NAME["int64"], pairs[rows])
        for field, values in leaves:
            with blaming(field.key):
                payload.add_leaf(request.patch, field.key, field.dtype, values[rows])
        if flags is not None:
            payload.add(request.mask, BY_NAME["bool"], flags[rows])
        if versioned is not None and versions is not None:
            request.version_key.path.extend(versioned.key)
            payload.add(request.versions, versioned.dtype, versions[rows])
        check_size("the update", payload.size, MAX_BATCH_BYTES)
        return payload.seal(request)

    shares = {shard: (encode(rows), rows) for shard, rows in rows_by_shard(pairs).items()}
    return Update("Update", handles.shape, shares)


def _as_flags(mask: Any, handles: Array) -> Array:
    flags = as_array(mask)
    if flags.dtype != bool or flags.shape[: handles.ndim] != handles.shape:
        raise InvalidArgument(
            f"the mask must be bool and start with the handles' shape {list(handles.shape)}, "
            f"but is {flags.dtype}{list(flags.shape)}"
        )
    return flags.reshape(handles.size, *flags.shape[handles.ndim :])


def _as_versions(version: Any, field: Field, handles: Array) -> Array:
    with blaming(field.key):
        versions = fit(as_array(version) if is_array(version) else version, field.dtype)
    # Left to the daemons, one shard would refuse it while the others applied their rows.
    if (versions != versions).any():
        raise InvalidArgument("a version must not be NaN", "BAD_REQUEST")
    return _one_for_each("version", versions, handles.shape)


def as_priorities(priorities: Any) -> Array:
    values: Array = priorities
    if type(values) is not np.ndarray and is_array(values):
        values = as_array(values)
    if type(values) is np.ndarray and values.dtype in _EXACT_IN_FLOAT64:
        values = values.astype(_FLOAT64.numpy)
    else:
        values = fit(values, _FLOAT64)
    # One pass: as integers, the floats from 0 to the largest finite one come before all others.
    bits = values.view(_UINT64)
    if not bits.size or bits.item(bits.argmax()) < _INFINITY_BITS:
        return values
    if (bad := values[~((values >= 0) & np.isfinite(values))]).size:
        raise InvalidArgument(f"a priority must be finite and not negative, but is {bad[0]}")
    return values


@functools.lru_cache(maxsize=64)
def front_of_priorities(table: str, view: str, count: int) -> bytes:
    """The request up to its data, which is the handles and then the priorities."""
    request = service_pb2.UpdatePrioritiesRequest(
        table=table,
        view=view,
        handles={"dtype": BY_NAME["int64"].wire, "shape": [count, 2], "size": 16 * count},
        priorities={
            "dtype": _FLOAT64.wire,
            "shape": [count],
            "offset": 16 * count,
            "size": 8 * count,
        },
    )
    return seal(request, [], 24 * count)


def encode_priorities(table: str, view: str, handles: Array, priorities: Any) -> Update:
    """Every shard gets the whole request, so that all learn of the largest priority."""
    values = as_priorities(priorities)
    if values.shape != handles.shape:
        values = _one_for_each("priorities", values, handles.shape)
    front = front_of_priorities(table, view, handles.size)
    message = b"".join((front, handles.tobytes(), values.tobytes()))
    return Update("UpdatePriorities", handles.shape, {}, (message, _ALL), view)
