"""Keys that a write may lack, and the values that its records then get."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from replayring._base.arguments import Key, key_name
from replayring._base.errors import InvalidArgument
from replayring._records import leaves
from replayring._records.dtypes import (
    BY_WIRE,
    JSON,
    RaggedType,
    decode_texts,
    encode_texts,
    ragged_type,
)
from replayring._records.inference import infer_field
from replayring._records.schema import Default, Field, Schema, blaming
from replayring._records.sequences import flatten_example
from replayring._records.tree import Forms
from replayring._records.wire import malformed
from replayring.v1.table_pb2 import TableInfo, TableOptions
from replayring.v1.tensor_pb2 import Layout


def declared_forms(options: TableOptions) -> Forms:
    ragged = frozenset(tuple(key.path) for key in options.ragged)
    return Forms(ragged, frozenset(tuple(key.path) for key in options.json)).with_keys(())


def encode_defaults(
    values: Any, schema: Schema | None, forms: Forms
) -> Iterator[TableOptions.Default]:
    """A plain number takes the dtype that `schema` has for its key, if any."""
    try:
        tree = flatten_example(values, forms if schema is None else schema.forms)
    except InvalidArgument as error:
        raise InvalidArgument(f"defaults must map keys to values: {error}", error.reason) from None
    parents = {key[:depth] for key in tree.leaves for depth in range(len(key))}
    if empty := tree.nodes.keys() - parents - {()}:
        raise InvalidArgument(f"the default of key {key_name(min(empty))} is an empty dict")
    for key, value in tree.leaves.items():
        if schema is not None and key in schema:
            dtype, array = schema.field(key).dtype, schema.field(key).convert(value)
        elif key in forms.leaves:
            field = infer_field(key, value, (), forms)
            dtype, array = field.dtype, field.convert(value)
        else:
            with blaming(key):
                dtype, array = leaves.infer(value, ())
        if isinstance(dtype, RaggedType):
            dtype, array = dtype.element, array[()]
        with blaming(key):
            data = b"".join(encode_texts(dtype, array)) if dtype.is_text else array.tobytes()
        yield TableOptions.Default(
            key={"path": key}, dtype=dtype.wire, shape=array.shape, value=data
        )


def decode_defaults(options: TableOptions) -> dict[Key, Default]:
    defaults, ragged = {}, declared_forms(options).ragged
    for entry in options.defaults:
        try:
            field = Field(tuple(entry.key.path), BY_WIRE[entry.dtype], tuple(entry.shape))
            data = np.frombuffer(entry.value, np.uint8)
            if field.dtype.is_text:
                value = decode_texts(field.dtype, field.shape, data)
            else:
                value = data.view(field.dtype.numpy).reshape(field.shape)
            if field.key in ragged:
                field = Field(field.key, ragged_type(field.dtype, field.shape[1:]), ())
                value = np.fromiter([value], object, 1).reshape(())
        except (KeyError, ValueError) as error:
            raise malformed(f"a default is damaged: {error!r}") from None
        defaults[field.key] = Default(field, value)
    return defaults


def plain_value(default: Default) -> Any:
    """A copy that `encode_defaults` takes. JSON stays in an array, or a dict would be a node."""
    if isinstance(default.field.dtype, RaggedType):
        return default.value[()].copy()
    is_single = default.field.shape == () and default.field.dtype is not JSON
    return default.value[()] if is_single else default.value.copy()


def whole_schema(info: TableInfo) -> Schema | None:
    """The keys that every write must have, and those with defaults. None before the first write."""
    if not info.HasField("schema"):
        return None
    return with_options(info.schema, info.options)


def with_options(layout: Layout, options: TableOptions) -> Schema:
    schema = Schema(layout, declared=declared_forms(options))
    return schema.with_defaults(decode_defaults(options))
