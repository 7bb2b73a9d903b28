"""Which stream each record of a write goes to."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from replayring._records.dtypes import Array
from replayring._records.payload import field_prefix
from replayring.v1 import service_pb2

_Chunk = service_pb2.WriteRequest.Chunk
_FEW = 100


class Runs:
    """`length` records for each of `streams` in turn, which are numbers within one lane."""

    __slots__ = ("_encoded", "is_even", "length", "records", "streams")

    def __init__(self, streams: Array, length: int = 1, is_even: bool = False) -> None:
        """`is_even` says that `streams` has each stream of the lane once."""
        self.streams, self.length, self.is_even = streams, length, is_even
        self.records = len(streams) * length
        self._encoded = b""

    def encode(self) -> bytes:
        """Serialized fields of a WriteRequest.Chunk. Those of several runs can be joined."""
        if not self._encoded:
            self._encoded = self._encode_many() if len(self.streams) > _FEW else self._encode_few()
        return self._encoded

    def _encode_few(self) -> bytes:
        lengths = [self.length] * len(self.streams)
        return _Chunk(run_streams=self.streams.tolist(), run_lengths=lengths).SerializeToString()

    def _encode_many(self) -> bytes:
        """Protobuf takes its numbers one by one. Here each is a varint, padded to 3 bytes."""
        streams = np.empty((len(self.streams), 3), np.uint8)
        for place, more in enumerate((0x80, 0x80, 0)):
            streams[:, place] = self.streams >> 7 * place & 0x7F | more
        lengths = _varint(self.length) * len(streams)
        return b"".join(
            [
                field_prefix(_Chunk.RUN_STREAMS_FIELD_NUMBER, streams.size),
                streams.tobytes(),
                field_prefix(_Chunk.RUN_LENGTHS_FIELD_NUMBER, len(lengths)),
                lengths,
            ]
        )


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes((*encoded, number))


@functools.lru_cache(maxsize=256)
def one_stream(length: int) -> Runs:
    """For a lane that has only one."""
    return Runs(np.zeros(1, np.int64), length, is_even=True)


def counted(counts: Array, runs: Sequence[Runs]) -> Array:
    """Each stream's number of records, after those of `runs` have been added."""
    counts = counts + sum(each.length for each in runs if each.is_even)
    if uneven := [each for each in runs if not each.is_even]:
        streams = np.concatenate([each.streams.repeat(each.length) for each in uneven])
        counts += np.bincount(streams, minlength=len(counts))
    return counts
