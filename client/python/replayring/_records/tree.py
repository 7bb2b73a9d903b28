"""Takes apart every form of a record: nested dicts, tuples, dataclasses and TensorDicts."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from replayring._base.arguments import Key, as_key, key_name
from replayring._base.errors import InvalidArgument
from replayring._base.limits import MAX_LEAVES, MAX_NESTING
from replayring._records.containers import (
    as_document,
    as_entry_key,
    is_collection,
    is_named_tuple,
    is_struct,
    parts_of,
)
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
    # The key and length of each list that was taken as a node, but could be a list of records.
    lists: list[tuple[Key, int]] = field(default_factory=list)

    def check_lists(self, leading: Shape) -> None:
        for key, length in self.lists:
            if leading[:1] == (length,):
                raise InvalidArgument(
                    f"key {key_name(key)} has parts, and its list could hold either the parts or "
                    f"the {length} records; give a tuple or a dict with a column for each part"
                )


@dataclass(frozen=True)
class Forms:
    """What a table's options and schema say of its keys, where a value could be read two ways."""

    ragged: frozenset[Key] = frozenset()
    json: frozenset[Key] = frozenset()
    # Every key that is known to be a leaf, the ragged and JSON ones included.
    leaves: frozenset[Key] = frozenset()
    nodes: frozenset[Key] = frozenset()
    # The leaves that hold one JSON value, whether or not the options name them.
    documents: frozenset[Key] = frozenset()

    def with_keys(self, leaves: Iterable[Key], nodes: Iterable[Key] = ()) -> Forms:
        known = self.leaves.union(leaves, self.ragged, self.json)
        parents = (key[:depth] for key in known for depth in range(len(key)))
        return replace(self, leaves=known, nodes=self.nodes.union(nodes, parents))


NO_FORMS = Forms()


def flatten(records: object, forms: Forms = NO_FORMS) -> Tree:
    """A tuple or list that `forms` does not know stays a leaf. See `split_sequences`."""
    if isinstance(records, Tree):
        return records
    tree = Tree()
    _add(tree, (), records, forms)
    if () in tree.leaves:
        raise InvalidArgument(f"expected a dict or a TensorDict, not a {type(records).__name__}")
    if clash := tree.leaves.keys() & tree.nodes.keys():
        raise InvalidArgument(f"key {key_name(min(clash))} is both a leaf and a dict")
    return tree


def flatten_parts(key: Key, sequence: Any, forms: Forms) -> Tree:
    """Takes the tuple or list at `key` as a node."""
    tree = Tree()
    _add_parts(tree, key, sequence, forms)
    return tree


def _add(tree: Tree, key: Key, value: Any, forms: Forms) -> None:
    if len(key) > MAX_NESTING:
        raise InvalidArgument(f"a key is nested more than {MAX_NESTING} deep", "TOO_LARGE")
    if key in forms.json:
        _add_leaf(tree, key, _as_documents(key, value))
    elif type(value) is np.ndarray:
        _add_leaf(tree, key, value)
    elif is_collection(value):
        _add_collection(tree, key, value, forms)
    elif isinstance(value, Mapping) and key in forms.documents:
        _add_leaf(tree, key, _as_documents(key, value))
    elif isinstance(value, Mapping):
        tree.nodes.setdefault(key, None)
        for name, child in value.items():
            path = key + as_entry_key(name)
            for depth in range(len(key) + 1, len(path)):
                tree.nodes.setdefault(path[:depth], None)
            _add(tree, path, child, forms)
    elif key not in forms.leaves and _has_parts(key, value, forms):
        _add_parts(tree, key, value, forms)
    elif isinstance(value, type | np.dtype):
        raise InvalidArgument(
            f"key {key_name(key)} needs a value, such as np.float32(0), not the type {value!r}"
        )
    else:
        _add_leaf(tree, key, value)


def _has_parts(key: Key, value: Any, forms: Forms) -> bool:
    if not isinstance(value, list | tuple):
        return is_struct(value) and not isinstance(value, NonTensor)
    return is_named_tuple(value) or (key != () and key in forms.nodes)


def _add_parts(tree: Tree, key: Key, value: Any, forms: Forms) -> None:
    tree.nodes.setdefault(key, None)
    if isinstance(value, list) and value and not hasattr(value[0], "__array__"):
        tree.lists.append((key, len(value)))
    for name, part in parts_of(value).items():
        _add(tree, (*key, name), part, forms)


def _as_documents(key: Key, value: Any) -> Any:
    try:
        return as_document(value)
    except RecursionError:
        raise InvalidArgument(f"key {key_name(key)} is nested too deeply for JSON") from None


def _add_leaf(tree: Tree, key: Key, value: object) -> None:
    if key in tree.leaves:
        raise InvalidArgument(f"key {key_name(key)} appears twice")
    if len(tree.leaves) == MAX_LEAVES:
        raise InvalidArgument(f"there are more than {MAX_LEAVES} leaves, the limit", "TOO_LARGE")
    tree.leaves[key] = list(value) if isinstance(value, range | deque) else value


def _add_collection(tree: Tree, key: Key, value: Any, forms: Forms) -> None:
    batch_size, tensordict = tuple(value.batch_size), sys.modules["tensordict"]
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
    for name, child in _stacked_items(key, value, forms) if is_lazy else value.items():
        _add(tree, key + as_key(name), child, forms)


def _stacked_items(key: Key, stack: Any, forms: Forms) -> list[tuple[str, Any]]:
    """A lazy stack would hide the keys that only some of its members have."""
    shared = set(stack.keys())
    for member in stack.tensordicts:
        if extra := set(member.keys()) - shared:
            name = key_name((*key, min(extra)))
            raise InvalidArgument(f"key {name} is in only some members of a lazy stack")
    items = []
    for name in sorted(shared):
        is_by_record = (*key, name) in forms.ragged or (*key, name) in forms.json
        try:
            items.append((name, _by_record(stack, name) if is_by_record else stack.get(name)))
        except RuntimeError:
            raise InvalidArgument(
                f"key {key_name((*key, name))} has different shapes in the members of a lazy stack"
                ", and is not named in ragged=",
                "SCHEMA_MISMATCH",
            ) from None
    return items


def _by_record(stack: Any, name: str) -> Any:
    """Lists nested as deep as the batch size."""
    if stack.ndim:
        return [_by_record(member, name) for member in stack.unbind(0)]
    return stack[name]
