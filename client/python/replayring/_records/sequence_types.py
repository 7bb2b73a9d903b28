"""Lists, tuples and integer keys in parameters, whose wire format has only named entries.

A set that has any gets one more entry, TYPES, which says where they were.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from replayring._base.arguments import Key
from replayring._base.errors import InvalidArgument
from replayring._records.containers import (
    as_entry_key,
    is_collection,
    is_integer,
    is_named_tuple,
    is_struct,
    parts_of,
)
from replayring._records.jax_trees import without_key_type
from replayring._records.tree import Records
from replayring._records.wire import malformed

TYPES = "replayring.types"
# A key, and "list", "tuple" or the names in it that were integers. Children come before parents.
_Notes: TypeAlias = list[tuple[Key, str | list[str]]]


def without_types(parameters: Any) -> Any:
    """Nested dicts, in which the only lists and tuples are those that JSON can hold."""
    notes: _Notes = []
    try:
        plain = _as_dicts((), parameters, notes)
    except RecursionError:
        raise InvalidArgument("the parameters are nested too deeply", "TOO_LARGE") from None
    if isinstance(plain, dict) and TYPES in plain:
        raise InvalidArgument(f"parameters cannot have the key {TYPES!r}, which is reserved")
    return plain | {TYPES: notes} if notes else plain


def _as_dicts(key: Key, value: Any, notes: _Notes) -> Any:
    if type(value) is np.ndarray or is_collection(value):
        return value
    if is_named_tuple(value) or (is_struct(value) and not isinstance(value, Mapping)):
        return _as_dicts(key, parts_of(value), notes)
    if isinstance(value, Mapping):
        plain = {n: _as_dicts(key + as_entry_key(n), child, notes) for n, child in value.items()}
        if integers := [as_entry_key(name)[0] for name in value if is_integer(name)]:
            notes.append((key, integers))
        return plain
    if not isinstance(value, list | tuple):
        return without_key_type(value)
    if key and _is_json(value):
        _note_tuples(key, value, notes)
        return value
    plain = _as_dicts(key, parts_of(value), notes)
    notes.append((key, "tuple" if isinstance(value, tuple) else "list"))
    return plain


def _is_json(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(name, str) and _is_json(child) for name, child in value.items())
    if isinstance(value, list | tuple):
        return not is_named_tuple(value) and all(map(_is_json, value))
    return isinstance(value, str | int | float | np.integer | np.floating | np.bool_ | None)


def _note_tuples(key: Key, value: Any, notes: _Notes) -> None:
    for name, child in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(child, dict | list | tuple):
            _note_tuples((*key, str(name)), child, notes)
    if isinstance(value, tuple):
        notes.append((key, "tuple"))


def with_types(parameters: Records) -> Any:
    """The inverse of `without_types`. It changes `parameters`."""
    root = {"": parameters}
    try:
        for key, kind in parameters.pop(TYPES, ()):
            parent: Any = root
            name: str | int = ""
            for part in key:
                parent = parent[name]
                name = int(part) if isinstance(parent, list) else part
            parent[name] = _as_type(parent[name], kind)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise malformed(f"its {TYPES!r} does not match the parameters: {error!r}") from None
    return root[""]


def _as_type(value: Any, kind: str | list[str]) -> Any:
    if isinstance(kind, list):
        return {int(name): value.pop(name) for name in kind} | value
    parts = value if isinstance(value, list) else [value[str(n)] for n in range(len(value))]
    return tuple(parts) if kind == "tuple" else parts
