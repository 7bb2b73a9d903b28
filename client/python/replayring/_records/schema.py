"""The keys, dtypes and shapes of a table's records, and the check of values against them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from replayring._base.arguments import Key, key_name
from replayring._base.cached import cached_property
from replayring._base.errors import InvalidArgument
from replayring._records import leaves
from replayring._records.dtypes import JSON, Array, DType, RaggedType, Shape, dtype_of
from replayring._records.ragged_columns import (
    Column,
    as_column,
    as_whole,
)
from replayring._records.tree import NO_FORMS, Forms, NonTensor, Tree
from replayring.v1 import tensor_pb2

_MISMATCH = "SCHEMA_MISMATCH"


@contextmanager
def blaming(key: Key) -> Iterator[None]:
    """Adds the key to the message of an InvalidArgument from the block."""
    try:
        yield
    except InvalidArgument as error:
        raise InvalidArgument(f"key {key_name(key)}: {error}", error.reason or _MISMATCH) from None


@dataclass(frozen=True)
class Field:
    key: Key
    dtype: DType
    shape: Shape

    @property
    def nbytes(self) -> int:
        """Its bytes in one record. For text, that is only the 4-byte length of each element."""
        return math.prod(self.shape) * (4 if self.dtype.is_text else self.dtype.numpy.itemsize)

    def convert(self, value: Any, leading: Shape = ()) -> Array:
        """`value` as an array of this dtype, shaped `leading` and then like the field."""
        with blaming(self.key):
            return self._convert(value, leading)

    def column(self, value: Any, leading: Shape) -> Column:
        """Like `convert`, but a Ragged may stay one."""
        with blaming(self.key):
            if isinstance(self.dtype, RaggedType) and len(leading) == 1:
                whole = as_whole(value, self.dtype, leading[0])
                if whole is not None:
                    return whole
            return self._convert(value, leading)

    def _convert(self, value: Any, leading: Shape) -> Array:
        if isinstance(self.dtype, RaggedType):
            return as_column(value, self.dtype, leading)
        shape = leading + self.shape
        loose = leaves.is_loose(value)
        if self.dtype.is_text:
            array = leaves.as_objects(value, len(shape), leading)
            came = leaves.text_dtype(array)
            holds_text = loose or leaves.as_array(value).dtype.kind in "OSUT"
            fits = holds_text and (self.dtype in (came, JSON) or array.size == 0)
            name = came.name if holds_text else leaves.as_array(value).dtype.name
        elif isinstance(value, NonTensor):
            raise InvalidArgument(f"expected {self.dtype.describe(shape)}, got non-tensor data")
        else:
            array = leaves.fit(value, self.dtype) if loose else leaves.as_array(value)
            fits, name = array.dtype == self.dtype.numpy, array.dtype.name
        if fits and array.shape == shape:
            return array
        # A flag or a plain number may come as [] or [1]. An empty list has lost its inner sizes.
        is_single = (loose or name == "bool") and self.shape in ((), (1,))
        if fits and is_single and array.shape in (leading, (*leading, 1)):
            return array.reshape(shape)
        if fits and loose and array.size == 0 and array.shape == shape[: array.ndim]:
            return array.reshape(shape)
        # A pytree's empty tuple looks the same for one record as for many.
        if type(value) is tuple and not value and self.shape == (0,):
            return array.reshape(shape)
        advice = leaves.RAGGED_ADVICE if fits and self._is_other_length(array, leading) else ""
        raise InvalidArgument(
            f"expected {self.dtype.describe(shape)}, got {name}{list(array.shape)}{advice}"
        )

    def _is_other_length(self, array: Array, leading: Shape) -> bool:
        """Whether only the first dimension of each record's value differs from the field's."""
        rank = len(leading)
        if self.dtype.is_text or not self.shape or array.ndim <= rank:
            return False
        return array.shape == (*leading, array.shape[rank], *self.shape[1:])


@dataclass(frozen=True)
class Default:
    """What a record gets if its write lacks the field."""

    field: Field
    value: Array


class Schema:
    def __init__(
        self,
        layout: tensor_pb2.Layout,
        defaults: Mapping[Key, Default] | None = None,
        declared: Forms = NO_FORMS,
    ) -> None:
        """`declared` has the keys that the table's options name as ragged or JSON."""
        self.layout, self._declared = layout, declared
        self.defaults = defaults or {}
        self.fields = [
            Field(tuple(leaf.key.path), dtype_of(leaf.tensor), tuple(leaf.tensor.shape))
            for leaf in layout.leaves
        ]
        self._by_key = {field.key: field for field in self.fields}
        self.record_bytes = sum(field.nbytes for field in self.fields)
        self.has_text = any(field.dtype.is_text for field in self.fields)

    def __contains__(self, key: Key) -> bool:
        return key in self._by_key

    @cached_property
    def forms(self) -> Forms:
        nodes = (tuple(node.key.path) for node in self.layout.nodes)
        documents = frozenset(f.key for f in self.fields if f.dtype is JSON and not f.shape)
        return replace(self._declared.with_keys(self._by_key, nodes), documents=documents)

    def field(self, key: Key, advice: str = "") -> Field:
        if key not in self._by_key:
            known = ", ".join(key_name(field.key) for field in self.fields[:40])
            raise InvalidArgument(
                f"key {key_name(key)} is not in the schema, which has {known}{advice}", _MISMATCH
            )
        return self._by_key[key]

    def written_field(self, key: Key) -> Field:
        """Like `field`, for a write or a patch, where an unknown key may be meant as a new one."""
        return self.field(key, "; a new key needs add_keys, or defaults= when the table is created")

    def with_defaults(self, defaults: Mapping[Key, Default]) -> Schema:
        """A schema that has these keys too, as the defaults describe them, in order of key."""
        nodes = {tuple(node.key.path): node for node in self.layout.nodes}
        fields = self._by_key | {key: default.field for key, default in defaults.items()}
        layout = tensor_pb2.Layout(nodes=self.layout.nodes)
        for key in sorted(fields):
            leaf = layout.leaves.add(key={"path": key}, tensor={"shape": fields[key].shape})
            fields[key].dtype.set_in(leaf.tensor)
        for parent in sorted({key[:depth] for key in defaults for depth in range(1, len(key))}):
            if parent not in nodes:
                size = nodes[parent[:-1]].batch_size if parent[:-1] in nodes else ()
                nodes[parent] = layout.nodes.add(key={"path": parent}, batch_size=size)
        return Schema(layout, {**self.defaults, **defaults}, self._declared)

    def columns(self, tree: Tree, leading: Shape) -> list[Column]:
        """Whole records, with one column for each field."""
        if tree.leaves.keys() == self._by_key.keys():
            return [field.column(tree.leaves[field.key], leading) for field in self.fields]
        for key in tree.leaves:
            self.written_field(key)
        absent = {f.key: self._filler(f, leading) for f in self.fields if f.key not in tree.leaves}
        return [
            absent[f.key] if f.key in absent else f.column(tree.leaves[f.key], leading)
            for f in self.fields
        ]

    def _filler(self, field: Field, leading: Shape) -> Array:
        if field.key not in self.defaults:
            expected = field.dtype.describe(field.shape)
            raise InvalidArgument(
                f"key {key_name(field.key)} is missing: expected {expected}", _MISMATCH
            )
        return np.broadcast_to(self.defaults[field.key].value, leading + field.shape)
