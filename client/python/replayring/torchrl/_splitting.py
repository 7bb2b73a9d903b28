"""Takes TorchRL's items apart into columns, with a marker for each unusual container."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from tensordict import LazyStackedTensorDict, NonTensorStack, is_tensor_collection, is_tensorclass
from tensordict.utils import is_non_tensor

from replayring._base.arguments import Key, key_name
from replayring._base.errors import InvalidArgument
from replayring._records.dtypes import Array, Shape
from replayring._records.leaves import as_array
from replayring._records.tree import NonTensor
from replayring.torchrl._internals import fields_of
from replayring.torchrl._markers import (
    MARKER,
    register_class,
)

Columns = dict[Key, Array]


class Splitter:
    """Makes columns with one row a record, from data whose first `rank` dimensions count them."""

    def __init__(self, data: Any, rank: int, lanes: int = 0) -> None:
        """The last `lanes` of those dimensions count streams, which the root's marker notes."""
        self._rank, self._forms = rank, dict[Key, dict[str, Any]]()
        self._leading: Shape | None = None
        self.columns: Columns = {}
        self._add((), data, ())
        if self._leading is None or not self.columns:
            raise InvalidArgument("a record needs at least one leaf")
        self.leading: Shape = self._leading
        if lanes:
            self._forms.setdefault((), {})["lanes"] = self.leading[-lanes:]
        for key, form in self._forms.items():
            name = MARKER + json.dumps(form, separators=(",", ":"), sort_keys=True)
            self.columns[(*key, name)] = np.zeros(math.prod(self.leading), bool)

    def _add(self, key: Key, value: Any, outer: Shape | None) -> None:
        """`outer` is the batch size that the enclosing TensorDict has within one record."""
        if isinstance(value, torch.Tensor) and key:
            self._add_leaf(key, as_array(value))
        elif is_non_tensor(value):
            self._add_leaf(key, _objects(value))
        elif is_tensor_collection(value):
            self._add_collection(key, value, outer)
        elif isinstance(value, Mapping):
            self._add_dict(key, value)
        elif isinstance(value, tuple | list):
            form = {"kind": "list" if isinstance(value, list) else "tuple"}
            if hasattr(value, "_fields"):
                form["class"] = register_class(type(value))
            self._add_node(key, form, ((str(i), child) for i, child in enumerate(value)))
        else:
            self._add_bare(key, value)

    def _add_dict(self, key: Key, value: Mapping[Any, Any]) -> None:
        names = {str(name) for name in value if type(name) in (str, int)}
        if len(names) < len(value):
            raise InvalidArgument(f"a dict's keys must be distinct strings or integers: {[*value]}")
        form: dict[str, Any] = {"kind": "dict"}
        if numbers := sorted(str(name) for name in value if type(name) is int):
            form["numbers"] = numbers
        self._add_node(key, form, ((str(name), child) for name, child in value.items()))

    def _add_node(self, key: Key, form: dict[str, Any], items: Iterable[tuple[str, Any]]) -> None:
        self._forms[key] = form
        for name, child in items:
            self._add((*key, name), child, ())

    def _add_bare(self, key: Key, value: Any) -> None:
        if isinstance(value, torch.Tensor | np.ndarray | np.generic):
            kind, array = "tensor" if isinstance(value, torch.Tensor) else "numpy", as_array(value)
        elif isinstance(value, str | bytes | int | float | None):
            kind, array = "python", np.array(value, object)
        else:
            raise InvalidArgument(f"replayring cannot store a {type(value).__name__}")
        self._forms[key] = {"kind": kind}
        self._add_leaf((*key, "value"), array)

    def _add_collection(self, key: Key, value: Any, outer: Shape | None) -> None:
        form: dict[str, Any] = {}
        if is_tensorclass(value):
            form["class"], value = register_class(type(value)), fields_of(value)
        self._check_leading(key, tuple(value.batch_size))
        inner = tuple(value.batch_size[self._rank :])
        names = value.names[self._rank :] if inner else ()
        if inner != outer or any(names):
            form |= {"shape": inner, "names": names} if any(names) else {"shape": inner}
        items = _stacked_items(key, value) if _is_lazy(value) else list(value.items())
        if form or (key and not items):
            self._forms[key] = form
        for name, child in items:
            self._add((*key, name), child, inner)

    def _check_leading(self, key: Key, shape: Shape) -> None:
        if self._leading is None and len(shape) >= self._rank:
            self._leading = shape[: self._rank]
        if shape[: self._rank] != self._leading:
            raise InvalidArgument(
                f"{f'key {key_name(key)}' if key else 'the data'} has the shape {list(shape)}, but "
                f"{self._rank} leading dimensions must count records, the same for all keys"
            )

    def _add_leaf(self, key: Key, array: Array) -> None:
        self._check_leading(key, array.shape)
        count = math.prod(array.shape[: self._rank])
        self.columns[key] = array.reshape(count, *array.shape[self._rank :])


def _is_lazy(value: Any) -> bool:
    return isinstance(value, LazyStackedTensorDict)


def _stacked_items(key: Key, stack: Any) -> list[tuple[str, Any]]:
    names = sorted({name for member in stack.tensordicts for name in member.keys()})  # noqa: SIM118
    items = []
    for name in names:
        try:
            child = stack.get(name, None)
        except RuntimeError:
            child = None
        if child is None:
            raise InvalidArgument(
                f"key {key_name((*key, name))} must have one shape in all members of a lazy stack"
            )
        items.append((name, child))
    return items


def _objects(value: Any) -> Array:
    objects = np.empty(tuple(value.batch_size), object)
    if not isinstance(value, NonTensorStack):
        objects.fill(value.data)
        return objects
    elements = [value.tolist()]
    for _ in objects.shape:
        elements = [inner for element in elements for inner in element]
    return np.fromiter(elements, object, objects.size).reshape(objects.shape)


def as_leaves(columns: Columns, rows: Array | slice = slice(None)) -> dict[Key, Any]:
    """Rows of the columns for a writer, which would take bare Python numbers for an array."""
    leaves: dict[Key, Any] = {key: column[rows] for key, column in columns.items()}
    for key, leaf in leaves.items():
        if leaf.dtype == object:
            leaves[key] = NonTensor(leaf.tolist(), leaf.shape, stacked=True)
    return leaves
