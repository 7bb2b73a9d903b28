"""Markers, which let a table keep what kind of container each node of an item was.

A plain TensorDict is stored as it is. Any other node gets one more leaf, whose name is MARKER and a
description in JSON. Being part of the schema, markers reach every process that samples.
"""

from __future__ import annotations

import functools
import json
import sys
from typing import Any

from tensordict import is_tensorclass

from replayring._base.arguments import Key
from replayring._base.errors import InvalidArgument
from replayring._records.tree import Records

MARKER = "@torchrl"
# Classes that this process has written. Those defined in a function cannot be found by name.
_classes: dict[str, type] = {}


def is_marker(key: Key) -> bool:
    return key[-1].startswith(MARKER)


@functools.cache
def read_marker(name: str) -> dict[str, Any]:
    form: dict[str, Any] = json.loads(name.removeprefix(MARKER))
    return form


def is_flat_tensordict(records: Records) -> bool:
    """Whether the nodes that take marks are TensorDicts with no dimensions of their own."""
    for name, value in records.items():
        if type(value) is dict:
            if name in ("next", "collector") and not is_flat_tensordict(value):
                return False
        elif name[0] == "@" and name.startswith(MARKER) and read_marker(name).keys() != {"lanes"}:
            return False
    return True


def register_class(kind: type) -> str:
    name = f"{kind.__module__.replace('__mp_main__', '__main__')}:{kind.__qualname__}"
    _classes[name] = kind
    return name


def find_class(name: str) -> Any:
    """The name comes from the daemon, so nothing is imported for it."""
    module, _, path = name.partition(":")
    found: Any = _classes.get(name) or functools.reduce(
        lambda scope, part: getattr(scope, part, None), path.split("."), sys.modules.get(module)
    )
    is_class = isinstance(found, type)
    if is_class and (is_tensorclass(found) or (issubclass(found, tuple) and found is not tuple)):
        return found
    raise InvalidArgument(f"the records hold a {path}; import {module} before reading them")


def has_markers(records: Records) -> bool:
    return any(
        has_markers(value) if type(value) is dict else name.startswith(MARKER)
        for name, value in records.items()
    )
