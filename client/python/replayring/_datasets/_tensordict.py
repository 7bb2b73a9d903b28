"""Reads any memory-mapped TensorDict, and exports of format 1. Importing this imports torch."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensordict import TensorDict

from replayring._base.arguments import Key, as_key, key_name
from replayring._base.errors import InvalidArgument
from replayring._datasets._files import META_FILE, RESERVED_NAMES, file_name
from replayring._datasets._index import INDEX_FILE, PIECE_BYTES, Index, Piece, Run, Source
from replayring._datasets._plain import load_priorities
from replayring._datasets._texts import from_base64
from replayring._records.dtypes import JSON, Array
from replayring._records.inference import infer_schema
from replayring._records.leaves import as_objects, text_dtype
from replayring._records.ragged_columns import by_record
from replayring._records.schema import Schema
from replayring._records.tree import Forms, NonTensor, Tree, flatten


def open_tensordict(
    path: Path, index: Index | None, known: Schema | None, losses: list[str]
) -> Source | None:
    """None if it is empty. `known` is the schema of the table that the records are for."""
    try:
        records = TensorDict.load_memmap(path, mode="r", allow_pickle=False)
    except Exception as error:
        raise InvalidArgument(f"{str(path)!r} is no memory-mapped TensorDict: {error}") from error
    if records.ndim == 0:
        raise InvalidArgument(f"the TensorDict in {str(path)!r} has no batch dimension for time")
    if lost := list(_lost_keys(records, path, ())):
        losses.append(
            f"TensorDict did not save {', '.join(map(key_name, lost))} so that it can be read, "
            "and the records were imported without that"
        )
    # A nested tensor can be neither reshaped nor sliced.
    nested = {as_key(k): v for k, v in records.items(True, True) if getattr(v, "is_nested", False)}
    ragged = {key: by_record(tensor, 1) for key, tensor in nested.items()}
    records = records.exclude(*ragged)
    if index is None:
        length = records.batch_size[-1]
        count = records.numel() // max(length, 1)
        index = Index(runs=[Run(f"{path.name}/{n}", 0, length) for n in range(count)])
        records = records.reshape(-1)
    if index.total != len(records):
        raise ValueError(f"{INDEX_FILE} does not match the {len(records)} records beside it")
    if index.total == 0:
        return None
    first = flatten(records[:1])
    texts = {
        key: _texts(records, key, first, known)
        for key, leaf in first.leaves.items()
        if isinstance(leaf, NonTensor)
    }
    texts |= {tuple(key): from_base64(texts[tuple(key)]) for key in index.base64}
    numbers = records.exclude(*texts)
    pieces = _pieces(numbers, texts | ragged, index.runs, load_priorities(path, index), first)
    return Source(_infer(first, texts, ragged), index.runs, pieces)


def _lost_keys(node: Any, folder: Path, key: Key) -> Iterator[Key]:
    """The keys that loading lost for their reserved names. It raises if a file is missing."""
    if type(node) is not TensorDict or not (folder / META_FILE).is_file():
        return
    for name in RESERVED_NAMES:
        if (folder / name).is_dir() or (folder / f"{name}.memmap").exists():
            yield (*key, name)
    loaded = dict(node.items())
    for name, entry in json.loads((folder / META_FILE).read_bytes()).items():
        if isinstance(entry, dict):
            if name not in loaded:
                raise ValueError(f"the file of key {key_name((*key, name))} is missing")
            yield from _lost_keys(loaded[name], folder / file_name(name), (*key, name))


def _texts(records: Any, key: Key, first: Tree, known: Schema | None) -> Array:
    """A whole leaf. Its file does not tell a dimension from JSON lists of equal length."""
    leaf = flatten({"leaf": records.get(key)}).leaves["leaf",]
    values = as_objects(leaf, None, ())
    if not leaf.stacked:
        return values
    if known is not None and key in known:
        return as_objects(leaf.value, 1 + len(known.field(key).shape), ())
    if text_dtype(values) is JSON:
        parent = first.nodes[key[:-1]]
        return as_objects(leaf.value, len(parent.batch_size) if parent else 1, ())
    return values


def _infer(first: Tree, texts: dict[Key, Array], ragged: dict[Key, Array]) -> Schema:
    """A leaf of JSON may start with a string, so its dtype comes from all of its values."""
    leaves = first.leaves | {key: values[:1] for key, values in (texts | ragged).items()}
    layout = infer_schema(Tree(leaves, first.nodes), (1,), Forms(frozenset(ragged))).layout
    for leaf in layout.leaves:
        if (key := tuple(leaf.key.path)) in texts:
            leaf.tensor.dtype = text_dtype(texts[key]).wire
    return Schema(layout)


def _pieces(
    numbers: Any, texts: dict[Key, Array], runs: list[Run], priorities: Array | None, first: Tree
) -> Iterator[Piece]:
    record_bytes = sum(leaf.nbytes for key, leaf in first.leaves.items() if key not in texts)
    step, row = 1 + PIECE_BYTES // (8 + record_bytes), 0
    for run in runs:
        for start in range(row, row + run.count, step):
            rows = slice(start, min(start + step, row + run.count))
            tree = flatten(numbers[rows])
            tree.leaves |= {key: values[rows] for key, values in texts.items()}
            own = None if priorities is None else priorities[rows]
            yield Piece(run, rows.stop - start, tree, own)
        row += run.count
