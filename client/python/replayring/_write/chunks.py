"""Joins a writer's records into a chain of chunks, which any thread may extend without a lock."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any, Final, TypeAlias

from replayring._records.dtypes import Array
from replayring._records.payload import field_prefix
from replayring._write.runs import Runs, counted, one_stream
from replayring.v1.service_pb2 import WriteRequest

# The records of one call, or of one piece of it. It is a plain tuple, since a class would slow
# `append` down. It holds:
# - the number, the bytes and the records of all puts so far, this one included;
# - its parts: one for each column, or two for one of text;
# - its streams.
Put: TypeAlias = tuple[int, int, int, list[bytes], Runs]
NUMBER: Final = 0
BYTES: Final = 1
RECORDS: Final = 2
PARTS: Final = 3
RUNS: Final = 4

# Smaller parts are joined, since each takes memory and time beyond its bytes.
_MIN_MEAN_PART_BYTES = 4096
_CHUNK_FIELD, _DATA_FIELD = WriteRequest.CHUNK_FIELD_NUMBER, WriteRequest.DATA_FIELD_NUMBER
# `chunk { sequence }`, as a varint that is padded to 6 bytes. Protobuf merges the runs into it.
_SEQUENCE_FIELD = field_prefix(_CHUNK_FIELD, 7) + b"\x08" + b"%c" * 6
_parts_of = operator.itemgetter(PARTS)


class Mark:
    """The end of a chunk. It keeps the later chunks alive, and not its own."""

    __slots__ = ("counts", "following", "puts", "records", "sequence", "size")

    def __init__(self, sequence: int, put: Put, counts: Array | None) -> None:
        self.sequence = sequence
        # Totals from the writer's start.
        self.puts, self.size, self.records = put[:PARTS]
        # The records of each stream, or None for a lane with one stream.
        self.counts = counts
        # Threads that race to seal the next chunk each append theirs, and all use the first.
        self.following: list[Chunk] = []

    def onwards(self, sequence: float) -> Mark:
        """The mark of that chunk, or of the last one. It never goes back."""
        mark = self
        while mark.sequence < sequence and mark.following:
            mark = mark.following[0].end
        return mark

    def stream_counts(self) -> Any:
        return self.records if self.counts is None else self.counts


class Chunk:
    """A WriteRequest, which is `parts` joined, of `size` bytes."""

    __slots__ = ("end", "parts", "schema_message", "size")

    def __init__(self, start: Mark, puts: list[Put], schema_message: bytes) -> None:
        last = puts[-1]
        sequence, size = start.sequence + 1, last[BYTES] - start.size
        if start.counts is None:
            counts, header = None, _one_stream_header(last[RECORDS] - start.records, size)
        else:
            runs = [put[RUNS] for put in puts]
            counts = counted(start.counts, runs)
            header = _header(b"".join(map(Runs.encode, runs)), size)
        header = (
            _SEQUENCE_FIELD
            % (
                sequence & 0x7F | 0x80,
                sequence >> 7 & 0x7F | 0x80,
                sequence >> 14 & 0x7F | 0x80,
                sequence >> 21 & 0x7F | 0x80,
                sequence >> 28 & 0x7F | 0x80,
                sequence >> 35,
            )
            + header
        )
        self.end = Mark(sequence, last, counts)
        # The schema that it was encoded with, which the daemon must have seen last.
        self.schema_message = schema_message
        self.size = len(header) + size
        if len(puts) == 1:
            parts = [header, *last[PARTS]]
        else:
            by_put = list(itertools.chain.from_iterable(map(_parts_of, puts)))
            parts, width = [header], len(by_put) // len(puts)
            for column in range(width):
                parts += by_put[column::width]
        self.parts = parts if size >= len(parts) * _MIN_MEAN_PART_BYTES else [b"".join(parts)]


def _header(runs: bytes, size: int) -> bytes:
    return field_prefix(_CHUNK_FIELD, len(runs)) + runs + field_prefix(_DATA_FIELD, size)


@functools.lru_cache(maxsize=256)
def _one_stream_header(records: int, size: int) -> bytes:
    return _header(one_stream(records).encode(), size)
