"""Takes apart every form of a record: nested dicts, tuple keys, TensorDicts and tensorclasses."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from replayring._base.arguments import Key, as_key, key_name
from replayring._base.errors import InvalidArgument
from replayring._base.limits import MAX_LEAVES, MAX_NESTING
from replayring._records.dtypes import Shape

# Nested dicts whose leaves are arrays.
Records: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Node:
    """What a TensorDict has besides its entries."""

    batch_size: Shape = ()
    names: tuple[str, ...] = ()
    device: str = ""


@dataclass(frozen=True)
class NonTensor:
    """A TensorDict's non-tensor entry."""

    # One value for the whole batch, or if `stacked`, lists nested as deep as the batch size.
    value: Any
    batch_size: Shape
    stacked: bool


@dataclass
class Tree:
    leaves: dict[Key, Any] = field(default_factory=dict)
    # The root's key is (). None stands for a plain dict.
    nodes: dict[Key, Node | None] = field(default_factory=dict)


def flatten(records: object) -> Tree:
    if isinstance(records, Tree):
        return records
    tree = Tree()
    _add(tree, (), records)
    if () in tree.leaves:
        raise InvalidArgument(f"expected a dict or a TensorDict, not a {type(records).__name__}")
    if clash := tree.leaves.keys() & tree.nodes.keys():
        raise InvalidArgument(f"key {key_name(min(clash))} is both a leaf and a dict")
    return tree


def _add(tree: Tree, key: Key, value: Any) -> None:
    if len(key) > MAX_NESTING:
        raise InvalidArgument(f"a key is nested more than {MAX_NESTING} deep", "TOO_LARGE")
    # Nothing is a TensorDict unless the user has imported the package.
    tensordict = sys.modules.get("tensordict")
    if tensordict is not None and tensordict.is_tensor_collection(value):
        _add_collection(tree, key, value, tensordict)
    elif isinstance(value, Mapping):
        tree.nodes.setdefault(key, None)
        for name, child in value.items():
            path = key + as_key(name)
            for depth in range(len(key) + 1, len(path)):
                tree.nodes.setdefault(path[:depth], None)
            _add(tree, path, child)
    else:
        _add_leaf(tree, key, value)


def _add_leaf(tree: Tree, key: Key, value: object) -> None:
    if key in tree.leaves:
        raise InvalidArgument(f"key {key_name(key)} appears twice")
    if len(tree.leaves) == MAX_LEAVES:
        raise InvalidArgument(f"there are more than {MAX_LEAVES} leaves, the limit", "TOO_LARGE")
    tree.leaves[key] = list(value) if isinstance(value, range | deque) else value


def _add_collection(tree: Tree, key: Key, value: Any, tensordict: Any) -> None:
    batch_size = tuple(value.batch_size)
    if isinstance(value, tensordict.NonTensorStack):
        _add_leaf(tree, key, NonTensor(value.tolist(), batch_size, stacked=True))
        return
    if tensordict.utils.is_non_tensor(value):
        _add_leaf(tree, key, NonTensor(value.data, batch_size, stacked=False))
        return
    if tensordict.is_tensorclass(value):
        value = value.to_tensordict(retain_none=False)
    names = tuple(name or "" for name in value.names)
    device = "" if value.device is None else str(value.device)
    tree.nodes[key] = Node(batch_size, names if any(names) else (), device)
    is_lazy = isinstance(value, tensordict.LazyStackedTensorDict)
    for name, child in _stacked_items(key, value) if is_lazy else value.items():
        _add(tree, key + as_key(name), child)


def _stacked_items(key: Key, stack: Any) -> list[tuple[str, Any]]:
    """A lazy stack would hide the keys that only some of its members have."""
    shared = set(stack.keys())
    for member in stack.tensordicts:
        if extra := set(member.keys()) - shared:
            name = key_name((*key, min(extra)))
            raise InvalidArgument(f"key {name} is in only some members of a lazy stack")
    items = []
    for name in sorted(shared):
        try:
            items.append((name, stack.get(name)))
        except RuntimeError:
            raise InvalidArgument(
                f"key {key_name((*key, name))} has different shapes in the members of a lazy stack"
            ) from None
    return items
