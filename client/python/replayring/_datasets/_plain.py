"""A plain export: a memory-mapped TensorDict, written and read without that package.

TensorDict would hold all texts in memory, and would meet a full disk with SIGBUS.
"""

from __future__ import annotations

import functools
import json
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from replayring._base.arguments import Key
from replayring._datasets._disk import append, check_size
from replayring._datasets._files import META_FILE, PRIORITIES_FILE, Files
from replayring._datasets._index import Index, Piece, Source
from replayring._datasets._nested import NestedReader, NestedWriter
from replayring._datasets._texts import TextReader, TextWriter
from replayring._records.dtypes import BYTES, Array, RaggedType
from replayring._records.schema import Field, Schema
from replayring._records.tree import Node, Tree
from replayring._records.wire import open_reply, parse_reply
from replayring.v1 import service_pb2

_PRIORITY = np.dtype("<f8")


class PlainExport:
    def __init__(self, folder: Path, schema: Schema) -> None:
        self._files = Files(folder, schema, {})
        self._files.create()
        self._texts = {
            field: TextWriter(self._files.data(field), field) for field in self._files.texts
        }
        self._nested = {
            field: NestedWriter(self._files.data(field), field.dtype)
            for field in schema.fields
            if isinstance(field.dtype, RaggedType)
        }
        self._nodes: dict[Key, Node] = {}

    def add(self, reply: bytes) -> None:
        records, plan, header = open_reply(reply)
        self._nodes = plan.nodes
        for field in self._files.fields:
            values: Any = functools.reduce(operator.getitem, field.key, records)
            if writer := self._texts.get(field) or self._nested.get(field):
                writer.add(values)
            else:
                append(self._files.data(field), values.tobytes())
        priorities = np.array(parse_reply(service_pb2.ReadResponse, header).priorities, _PRIORITY)
        append(self._files.root / PRIORITIES_FILE, priorities.tobytes())

    def finish(self, index: Index) -> None:
        files, total = self._files, index.total
        entries: dict[Key, dict[str, Any]] = {key: {} for key in files.nodes}
        for key in files.nodes[1:]:
            entries[key[:-1]][files.name(key)] = {"type": "TensorDict"}
        for field in files.fields:
            if field in self._texts:
                self._texts[field].finish()
            elif field.nbytes == 0:
                # TensorDict cannot map an empty file, and needs none.
                files.data(field).unlink()
            writer = self._texts.get(field) or self._nested.get(field)
            if writer and not writer.is_loadable:
                index.unlisted.append(list(field.key))
            elif isinstance(writer, NestedWriter):
                entries[field.key[:-1]][files.name(field.key)] = writer.entry(total)
            else:
                entries[field.key[:-1]][files.name(field.key)] = _leaf_entry(field, total)
        for key, own in entries.items():
            meta = _node_entries(self._nodes[key], total) | own
            (files.path(key) / META_FILE).write_text(json.dumps(meta))
        if not index.priorities:
            (files.root / PRIORITIES_FILE).unlink()
        index.base64 = [list(field.key) for field in files.fields if field.dtype is BYTES]
        index.renamed = [(list(key), name) for key, name in files.renamed.items()]
        index.checksum = files.checksum()


def _leaf_entry(field: Field, total: int) -> dict[str, Any]:
    if field.dtype.is_text:
        return {"type": "NonTensorStack"}
    dtype = f"torch.{field.dtype.name}"
    return {"device": "cpu", "shape": [total, *field.shape], "dtype": dtype, "is_nested": False}


def _node_entries(node: Node, total: int) -> dict[str, Any]:
    return {
        "shape": [total, *node.batch_size[1:]],
        "device": "cpu",
        "_type": "<class 'tensordict._td.TensorDict'>",
        "_class": "tensordict:TensorDict",
        "_format_version": 1,
        "_names": [name or None for name in node.names] or None,
    }


def open_plain(files: Files, index: Index) -> Source:
    for field in files.fields:
        if not field.dtype.is_text and field.nbytes:
            check_size(files.data(field), index.total * field.nbytes)
    return Source(index.kept_schema(), index.runs, _pieces(files, index))


def load_priorities(folder: Path, index: Index) -> Array | None:
    if not index.priorities:
        return None
    check_size(folder / PRIORITIES_FILE, index.total * _PRIORITY.itemsize)
    return np.memmap(folder / PRIORITIES_FILE, _PRIORITY, "r")


def _pieces(files: Files, index: Index) -> Iterator[Piece]:
    readers: dict[Field, TextReader | NestedReader] = {}
    for field in files.fields:
        if isinstance(field.dtype, RaggedType):
            readers[field] = NestedReader(files.data(field), field.dtype, index.total)
        elif field.dtype.is_text:
            readers[field] = TextReader(files.data(field), field)
    priorities, row = load_priorities(files.root, index), 0
    for run in index.runs:
        for count in run.pieces:
            leaves = {
                f.key: readers[f].take(count) if f in readers else _numbers(files, f, row, count)
                for f in files.fields
            }
            own = None if priorities is None else priorities[row : row + count]
            yield Piece(run, count, Tree(leaves, {(): None}), own)
            row += count


def _numbers(files: Files, field: Field, row: int, count: int) -> Array:
    shape, size = (count, *field.shape), field.nbytes
    if size == 0:
        return np.empty(shape, field.dtype.numpy)
    raw = np.fromfile(files.data(field), np.uint8, count * size, offset=row * size)
    return raw.view(field.dtype.numpy).reshape(shape)
