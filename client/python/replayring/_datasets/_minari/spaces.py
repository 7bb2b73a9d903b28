"""Gymnasium's spaces for a table's keys."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from replayring._base.arguments import Key, key_name
from replayring._base.errors import InvalidArgument
from replayring._cluster.remote_table import RemoteTable
from replayring._datasets._minari.losses import Losses
from replayring._datasets._reading import Streams, read_keys
from replayring._records.dtypes import BFLOAT16, STRING, Array
from replayring._records.schema import Field, Schema


def has_portable_name(path: Key) -> bool:
    """HDF5 reads a name as a path."""
    return not any(name in ("", ".") or "/" in name or "\0" in name for name in path)


def check_storable(field: Field, path: Key) -> None:
    is_text = field.dtype is STRING and not field.shape
    if not is_text and (field.dtype.is_text or field.dtype.numpy.kind == "c" or not field.nbytes):
        kind = field.dtype.describe(field.shape)
        raise InvalidArgument(f"key {key_name(field.key)} is {kind}, for which Minari has no space")
    if not has_portable_name(path):
        raise InvalidArgument(f"Minari cannot store the name of key {key_name(field.key)}")


def infer_space(
    table: RemoteTable, schema: Schema, streams: Streams, keys: Mapping[Key, list[Key]]
) -> Any:
    """`keys` has, for each path within the space, the leaves that hold its values."""
    if () in keys:
        return _leaf_space(table, schema, streams, keys[()])
    children = {
        name: infer_space(
            table, schema, streams, {p[1:]: own for p, own in keys.items() if p[0] == name}
        )
        for name in sorted({path[0] for path in keys})
    }
    numbers = [str(number) for number in range(len(children))]
    if children.keys() == set(numbers):
        return spaces.Tuple([children[number] for number in numbers])
    return spaces.Dict(children)


def _leaf_space(table: RemoteTable, schema: Schema, streams: Streams, keys: list[Key]) -> Any:
    def values() -> Iterator[Array]:
        for reply in read_keys(table, schema, keys, streams):
            yield from reply.columns(keys).values()

    field = schema.field(keys[0])
    dtype = np.dtype(np.float32) if field.dtype is BFLOAT16 else field.dtype.numpy
    if field.dtype is STRING:
        characters, longest = set[str](), 1
        for texts in values():
            characters.update("".join(texts))
            longest = max(longest, *map(len, texts))
        return spaces.Text(longest, min_length=0, charset="".join(sorted(characters)))
    if dtype == np.int64 and not field.shape:
        edges = [0, *(int(edge) for part in values() for edge in (part.min(), part.max()))]
        if (count := max(edges) - min(edges) + 1) < 2**31:
            return spaces.Discrete(count, start=min(edges))
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, field.shape, dtype)
    if dtype.kind == "b":
        return spaces.Box(0, 1, field.shape, dtype)
    limits = np.iinfo(dtype.name)
    return spaces.Box(limits.min, limits.max, field.shape, dtype)


def _children(space: Any) -> dict[str, Any] | None:
    if isinstance(space, spaces.Tuple):
        return {str(number): child for number, child in enumerate(space.spaces)}
    return dict(space.spaces) if isinstance(space, spaces.Dict) else None


def paths_of(space: Any, path: Key = ()) -> set[Key]:
    if (children := _children(space)) is None:
        return {path}
    return {leaf for name, child in children.items() for leaf in paths_of(child, (*path, name))}


def discrete_leaves(space: Any, key: Key) -> Iterator[tuple[Key, Any]]:
    """The key and the space of each `Discrete` within a space that lies at `key`."""
    if isinstance(space, spaces.Discrete):
        yield key, space
    for name, child in (_children(space) or {}).items():
        yield from discrete_leaves(child, (*key, name))


def to_one_hot(space: Any, key: Key, values: Array) -> Array:
    """TorchRL's usual form of a `Discrete`."""
    rows: Array = values.reshape(-1, 1) == space.start + np.arange(space.n)
    if len(rows) != len(values) or not rows.any(1).all():
        raise InvalidArgument(f"key {key_name(key)} has values outside its space, {space}")
    return rows


def _is_one_hot(space: Any, values: Array) -> bool:
    if not isinstance(space, spaces.Discrete) or space.n == 1 or values.shape[1:] != (space.n,):
        return False
    return bool(((values == 0) | (values == 1)).all() and ((values == 1).sum(1) == 1).all())


def shaped_like(space: Any, key: Key, columns: Mapping[Key, Array], losses: Losses) -> Any:
    """The columns at and below `key`, in the containers, dtypes and shapes of the space."""
    if (children := _children(space)) is not None:
        parts = {n: shaped_like(child, (*key, n), columns, losses) for n, child in children.items()}
        return tuple(parts.values()) if isinstance(space, spaces.Tuple) else parts
    if isinstance(space, spaces.Text):
        return losses.convert(key, columns[key], np.dtype(object), ()).tolist()
    if space.shape is None:
        raise InvalidArgument(f"Minari cannot store the space {space}")
    values = columns[key]
    if _is_one_hot(space, values):
        values = space.start + values.argmax(1)
    return losses.convert(key, values, space.dtype, space.shape)
