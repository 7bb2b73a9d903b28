"""A compressed export: the daemon's replies as they came, with compressed leaves left so."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from replayring._datasets._disk import append
from replayring._datasets._index import Index, Piece, Source
from replayring._records.tree import flatten
from replayring._records.wire import open_reply, parse_reply
from replayring.v1 import service_pb2

_FILE = "records.bin"
# Before each reply: its size and its CRC-32.
_FRAME = struct.Struct("<II")


class CompressedExport:
    def __init__(self, folder: Path) -> None:
        self._path = folder / _FILE

    def add(self, reply: bytes) -> None:
        append(self._path, _FRAME.pack(len(reply), zlib.crc32(reply)), reply)

    def finish(self, index: Index) -> None:
        index.compressed = True


def open_compressed(folder: Path, index: Index) -> Source:
    return Source(index.kept_schema(), index.runs, _pieces(folder / _FILE, index))


def _pieces(path: Path, index: Index) -> Iterator[Piece]:
    schema = index.kept_schema()
    with path.open("rb") as file:
        for run in index.runs:
            for count in run.pieces:
                offset = file.tell()
                size, checksum = _FRAME.unpack(file.read(_FRAME.size).ljust(_FRAME.size))
                reply = file.read(min(size, path.stat().st_size))
                if not reply or zlib.crc32(reply) != checksum:
                    raise ValueError(f"{_FILE} is damaged or cut short after byte {offset}")
                records, plan, header = open_reply(reply)
                if plan.nodes[()].batch_size != (count,):
                    raise ValueError(f"{_FILE} does not match the index after byte {offset}")
                priorities = np.array(parse_reply(service_pb2.ReadResponse, header).priorities)
                # Later pieces may have keys that the table gained during the export.
                tree = flatten(records)
                tree.leaves = {key: leaf for key, leaf in tree.leaves.items() if key in schema}
                yield Piece(run, count, tree, priorities if index.priorities else None)
