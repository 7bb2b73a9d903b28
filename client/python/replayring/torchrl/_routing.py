"""Which stream each record that a RemoteReplayBuffer is given goes to, and in what form."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from tensordict import is_tensor_collection, is_tensorclass
from tensordict.utils import is_non_tensor

from replayring._base.arguments import Key, key_name
from replayring._base.errors import InvalidArgument
from replayring._records.dtypes import Array
from replayring._records.leaves import as_array
from replayring._records.schema import Schema
from replayring._records.tree import Tree, flatten
from replayring.torchrl._markers import is_marker
from replayring.torchrl._splitting import Splitter

# What a buffer adds to a TensorDict, which may then be written again.
_OWN_KEYS: list[Key] = [("index",), ("index_generation",), ("priority_weight",)]


def members_of(
    records: Any, flat: Any, has_time: bool, routing_key: Key | None, routing_dim: int | None
) -> tuple[Array, int]:
    """The member of each record, and how many there are; 0 if that is open."""
    shape = tuple(records.batch_size)
    if routing_key is not None:
        ids = flat.get(routing_key, None)
        members = np.zeros(0) if ids is None else as_array(ids).ravel()
        if members.dtype.kind not in "iu" or len(members) != len(flat) or members.min() < 0:
            raise InvalidArgument(
                f"the routing_key {key_name(routing_key)} must hold one integer for each "
                "record, from 0 up"
            )
        return members, 0
    if routing_dim is not None:
        if not -len(shape) <= routing_dim < len(shape):
            raise InvalidArgument(f"routing_dim {routing_dim} is not in {list(shape)}")
        return np.indices(shape)[routing_dim].ravel(), shape[routing_dim]
    count = math.prod(shape[:-1] if has_time else shape)
    return np.repeat(np.arange(count), shape[-1] if has_time else 1), count


def _holds_tensorclass(node: Any) -> bool:
    return any(
        is_tensorclass(child) or _holds_tensorclass(child)
        for child in (
            node.to_tensordict(retain_none=False) if is_tensorclass(node) else node
        ).values()
        if is_tensor_collection(child) and not is_non_tensor(child)
    )


def to_tree(flat: Any, rows: Array | slice, schema: Schema | None) -> Tree:
    """With markers for nested tensorclasses, unless the table was begun without them."""
    records = flat if isinstance(rows, slice) else flat[rows.tolist()]
    tree = flatten(records)
    for key in _OWN_KEYS:
        tree.leaves.pop(key, None)
    if _holds_tensorclass(records):
        for key, column in Splitter(records, 1).columns.items():
            if key[1:] and is_marker(key) and not _is_unmarked(key, schema):
                tree.leaves[key] = column
    return tree


def _is_unmarked(marker: Key, schema: Schema | None) -> bool:
    node = marker[:-1]
    if schema is None or marker in schema:
        return False
    return any(field.key[: len(node)] == node for field in schema.fields)
