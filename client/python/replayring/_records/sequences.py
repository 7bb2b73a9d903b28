"""Decides whether a tuple or list is one array or a node, where no schema says."""

from __future__ import annotations

from typing import Any

from replayring._base.arguments import Key
from replayring._base.errors import InvalidArgument
from replayring._records import leaves
from replayring._records.dtypes import JSON, Shape, dump_json
from replayring._records.ragged import Ragged
from replayring._records.tree import Forms, Tree, flatten, flatten_parts


def flatten_example(record: Any, forms: Forms) -> Tree:
    """For one record that has no schema to follow."""
    return split_sequences(flatten(record, forms), forms, 0, ())


def split_sequences(tree: Tree, forms: Forms, rank: int, known: Shape) -> Tree:
    """Makes a node of each tuple or list that cannot be an array.

    One that can be neither stays a leaf, and is refused later.
    The first `rank` dimensions count records, and they are known to start with `known`.
    """
    known = _leading_of_arrays(tree, forms, rank) or known
    result = Tree({}, dict(tree.nodes))
    for key, value in tree.leaves.items():
        parts = None
        is_open = isinstance(value, list | tuple) and key not in forms.leaves
        if is_open and _leading(value, rank, known) is None:
            parts = _as_parts(key, value, forms, rank, known)
        result.leaves |= {key: value} if parts is None else parts.leaves
        result.nodes |= {} if parts is None else parts.nodes
    return result


def reads_both_ways(key: Key, value: Any, forms: Forms, leading: Shape) -> bool:
    """Whether a leaf that is taken as an entry for each record could be an entry for each part."""
    if not leading or not isinstance(value, tuple) or key in forms.ragged or key in forms.json:
        return False
    if not all(leaves.is_array(part) or isinstance(part, tuple) for part in value):
        return False
    return len(value) == leading[0] and bool(_as_parts(key, value, forms, len(leading), leading))


def _leading_of_arrays(tree: Tree, forms: Forms, rank: int) -> Shape:
    for key, value in tree.leaves.items():
        if leaves.is_array(value) and key not in forms.ragged and not isinstance(value, Ragged):
            return tuple(getattr(value, "shape", ())[:rank])
    return ()


def _leading(value: Any, rank: int, known: Shape) -> Shape | None:
    """The first dimensions of the one array that `value` makes, if it makes one that fits."""
    try:
        dtype, array = leaves.infer(value, (*known, *[0] * rank)[:rank])
        if dtype is JSON:
            dump_json(array.tolist())
    except InvalidArgument:
        return None
    fits = array.ndim >= rank and array.shape[: len(known)] == known
    return array.shape[:rank] if fits else None


def _as_parts(key: Key, value: Any, forms: Forms, rank: int, known: Shape) -> Tree | None:
    is_as_long_as_the_batch = rank and known[:1] in ((), (len(value),))
    if isinstance(value, list) and is_as_long_as_the_batch and not all(map(leaves.is_array, value)):
        # It is likely to be a list of records, which must not be stored transposed.
        return None
    parts = split_sequences(flatten_parts(key, value, forms), forms, rank, known)
    found = {
        _leading(part, rank, known) for k, part in parts.leaves.items() if k not in forms.leaves
    }
    return parts if len(found) <= 1 and None not in found else None
