"""The parts of a container that is not a mapping, by name."""

from __future__ import annotations

import dataclasses
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from replayring._base.arguments import Key, as_key
from replayring._records.jax_trees import is_pytree_class, split_pytree

# Ruling these out first keeps the commonest leaves of a record quick.
_NEVER_STRUCTS = (int, float, str, bytes, type)


def is_integer(name: object) -> bool:
    return type(name) not in (str, bool) and isinstance(name, numbers.Integral)


def as_entry_key(name: Any) -> Key:
    """Like `as_key`, but an integer stands for its digits."""
    return (str(int(name)),) if is_integer(name) else as_key(name)


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def is_struct(value: object) -> bool:
    """A dataclass or a class registered with JAX. One that converts to an array is a leaf."""
    if isinstance(value, _NEVER_STRUCTS) or hasattr(value, "__array__"):
        return False
    return dataclasses.is_dataclass(value) or is_pytree_class(value)


def is_collection(value: object) -> bool:
    # Nothing is a TensorDict unless the user has imported the package.
    tensordict = sys.modules.get("tensordict")
    return tensordict is not None and tensordict.is_tensor_collection(value)


def parts_of(value: Any) -> dict[str, Any]:
    """Of a tuple, a list or a struct. Fields that Flax or JAX call static are left out."""
    if is_named_tuple(value):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, list | tuple):
        return {str(number): part for number, part in enumerate(value)}
    if is_pytree_class(value):
        return split_pytree(value)[0]
    return {
        field.name: getattr(value, field.name)
        for field in dataclasses.fields(value)
        if field.metadata.get("pytree_node", True) and not field.metadata.get("static", False)
    }


def as_document(value: Any) -> Any:
    """A copy of plain dicts, lists and numbers. What JSON cannot hold is left for it to refuse."""
    if isinstance(value, str | int | float | type | None):
        return value
    if is_collection(value):
        if sys.modules["tensordict"].utils.is_non_tensor(value):
            return as_document(value.tolist())
        return as_document(value.unbind(0) if value.ndim else dict(value.items()))
    if isinstance(value, Mapping):
        return {name: as_document(child) for name, child in value.items()}
    if is_named_tuple(value) or is_struct(value):
        return as_document(parts_of(value))
    if isinstance(value, list | tuple | range):
        return [as_document(child) for child in value]
    if hasattr(value, "__array__") and hasattr(value, "tolist"):
        holds_objects = isinstance(value, np.ndarray) and value.dtype == object
        return as_document(value.tolist()) if holds_objects else value.tolist()
    return value
