"""Fits writes to a table whose keys they do not all share.

A collector writes fewer keys during its warm-up than once its policy runs.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from replayring._base.arguments import Key, key_name
from replayring._base.errors import InvalidArgument
from replayring._records.dtypes import BYTES, STRING, Array, Shape
from replayring._records.leaves import infer
from replayring._records.schema import Field, Schema, blaming
from replayring._records.tree import Tree
from replayring._table import Table
from replayring.torchrl._markers import is_marker


def _zeros(field: Field, leading: Shape) -> Array:
    blank = {STRING: "", BYTES: b""}.get(field.dtype, None if field.dtype.is_text else 0)
    return np.full((*leading, *field.shape), blank, field.dtype.numpy)


def fill_absent(tree: Tree, schema: Schema, count: int) -> None:
    for field in schema.fields:
        if field.key not in tree.leaves and field.key not in schema.defaults:
            tree.leaves[field.key] = _zeros(field, (count,))


def new_fields(tree: Tree, schema: Schema, count: int) -> list[Field]:
    """If there are any, the others are checked, since a refused write must not add keys."""
    fields = []
    for key, value in tree.leaves.items():
        if key not in schema:
            with blaming(key):
                dtype, array = infer(value, (count,))
            fields.append(Field(key, dtype, array.shape[1:]))
    for field in schema.fields if fields else ():
        if field.key in tree.leaves:
            field.convert(tree.leaves[field.key], (count,))
    return fields


def check_containers(keys: Iterable[Key], schema: Schema) -> None:
    """A node that the table has keeps its container type, batch size and number of streams."""
    for key in keys:
        node = key[:-1]
        is_new = is_marker(key) and key not in schema
        if is_new and any(field.key[: len(node)] == node for field in schema.fields):
            held = [f.key[-1] for f in schema.fields if f.key[:-1] == node and is_marker(f.key)]
            raise InvalidArgument(
                f"{f'key {key_name(node)}' if node else 'the data'} differs from the table's in "
                f"type or batch size: it is {key[-1]}, not {held[0] if held else 'a TensorDict'}",
                "SCHEMA_MISMATCH",
            )


def add_fields(table: Table, schema: Schema, fields: list[Field]) -> None:
    """Earlier records get zeros."""
    check_containers((field.key for field in fields), schema)
    try:
        table.add_keys({field.key: _zeros(field, ()) for field in fields})
    except InvalidArgument as error:
        if error.reason != "BAD_OPTIONS":
            raise
        raise InvalidArgument(
            f"cannot add {', '.join(key_name(field.key) for field in fields)} to table "
            f"{table.name!r}: {error}. Import a dataset after the buffer's first write, or give "
            "the buffer a schema= with all of its keys",
            error.reason,
        ) from None
