"""A table's schema, as `Table.schema` shows it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from replayring._base.arguments import Key
from replayring._records.dtypes import Shape
from replayring._records.schema import Schema


@dataclass(frozen=True)
class KeyInfo:
    """One leaf of one record. Its value, if it has a default, is in the option `defaults`."""

    # A NumPy dtype, or "string", "bytes" or "json".
    dtype: np.dtype[Any] | str
    shape: Shape
    # Whether a write may lack the key.
    has_default: bool = False


def describe_keys(schema: Schema) -> dict[str | Key, KeyInfo]:
    """Keys are spelled as in a TensorDict: a name, or a tuple if they are nested."""
    return {
        field.key if field.key[1:] else field.key[0]: KeyInfo(
            field.dtype.name if field.dtype.is_text else field.dtype.numpy,
            field.shape,
            field.key in schema.defaults,
        )
        for field in schema.fields
    }
