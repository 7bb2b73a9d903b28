"""Records as nested dicts of arrays, which is how a table gives them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from replayring._base.arguments import Key
from replayring._records.dtypes import Array, Shape
from replayring._records.tree import Records


def map_leaves(change: Callable[..., Array], *trees: Records) -> Records:
    return {
        name: map_leaves(change, *(tree[name] for tree in trees))
        if type(value) is dict
        else change(*(tree[name] for tree in trees))
        for name, value in trees[0].items()
    }


def nest(columns: dict[Key, Array]) -> Records:
    records: Records = {}
    for key, column in columns.items():
        put(records, key, column)
    return records


def put(records: Records, key: Key, column: Array) -> None:
    for name in key[:-1]:
        records = records.setdefault(name, {})
    records[key[-1]] = column


def find(records: Records, key: Key) -> Array | None:
    found: Records | Array | None = records
    for name in key:
        found = found.get(name) if type(found) is dict else None
    return found if isinstance(found, np.ndarray) else None


def flattened(records: Records, size: Shape) -> Records:
    return {
        name: flattened(leaf, size) if type(leaf) is dict else leaf.reshape(size + leaf.shape[2:])
        for name, leaf in records.items()
    }


def merge(records: Records, marks: Records) -> None:
    for name, mark in marks.items():
        if type(mark) is dict and type(records.get(name)) is dict:
            merge(records[name], mark)
        else:
            records[name] = mark
