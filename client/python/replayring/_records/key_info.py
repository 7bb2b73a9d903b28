"""A table's schema, as `Table.schema` shows it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from replayring._base.arguments import Key
from replayring._records.dtypes import RaggedType, Shape
from replayring._records.schema import Field, Schema


@dataclass(frozen=True)
class KeyInfo:
    """One leaf of one record. Its value, if it has a default, is in the option `defaults`."""

    # A NumPy dtype, or "string", "bytes" or "json".
    dtype: np.dtype[Any] | str
    shape: Shape
    # Whether a write may lack the key.
    has_default: bool = False
    # Whether each record has any number of rows. `dtype` and `shape` are then those of a row.
    ragged: bool = False


def describe_keys(schema: Schema) -> dict[str | Key, KeyInfo]:
    """Keys are spelled as in a TensorDict: a name, or a tuple if they are nested."""
    return {
        field.key if field.key[1:] else field.key[0]: _describe(field, field.key in schema.defaults)
        for field in schema.fields
    }


def _describe(field: Field, has_default: bool) -> KeyInfo:
    dtype = field.dtype
    if isinstance(dtype, RaggedType):
        return KeyInfo(dtype.element.numpy, dtype.inner, has_default, ragged=True)
    return KeyInfo(dtype.name if dtype.is_text else dtype.numpy, field.shape, has_default)
