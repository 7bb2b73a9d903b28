"""Where the slices of a batch came from: a reply's `Slices`, in lists or packed in its data."""

from __future__ import annotations

import functools
import math

import numpy as np

from replayring._base.limits import MAX_BATCH_RECORDS
from replayring._records.dtypes import BY_NAME, Array, DType, Shape
from replayring._records.plan import Plan
from replayring._records.receipts import TICKET_BYTES
from replayring._records.wire import malformed, parse_reply
from replayring.v1 import service_pb2 as pb
from replayring.v1.tensor_pb2 import Tensor

_INT64, _FLOAT32 = BY_NAME["int64"], BY_NAME["float32"]
# Longer headers list many streams, and seldom come twice.
_MAX_CACHED_BYTES = 256


def _mismatch() -> Exception:
    return malformed("it does not match its slices")


@functools.lru_cache(maxsize=64)
def _locate(serialized: bytes) -> tuple[int, int, int | None, int | None, int]:
    """The number of slices, the offsets of the three packed tensors, and where they all end."""
    packed = pb.Slices.Packed.FromString(serialized)
    firsts, lengths, weights = packed.firsts, packed.lengths, packed.weights
    count = firsts.shape[0] if firsts.shape else 0
    return (
        count,
        _offset_of(firsts, _INT64, (count, 2)),
        _offset_of(lengths, _INT64, (count,)) if packed.HasField("lengths") else None,
        _offset_of(weights, _FLOAT32, (count,)) if packed.HasField("weights") else None,
        max(tensor.offset + tensor.size for tensor in (firsts, lengths, weights)),
    )


def _offset_of(tensor: Tensor, dtype: DType, shape: Shape) -> int:
    expected = dtype.wire, shape, math.prod(shape) * dtype.numpy.itemsize
    if (tensor.dtype, tuple(tensor.shape), tensor.size) != expected:
        raise _mismatch()
    return tensor.offset


class Header:
    """A reply's fields but its tensors, checked against its plan. Equal replies share one.

    The methods take the reply's data. They return arrays that the caller must copy to change.
    """

    def __init__(self, serialized: bytes, plan: Plan) -> None:
        self.response = parse_reply(pb.SampleResponse, serialized)
        self.slices = slices = self.response.slices
        self.shape = shape = plan.batch_size if plan.nodes else ()
        records = math.prod(shape)
        if len(shape) not in (1, 2) or min(shape) < 0 or records > MAX_BATCH_RECORDS:
            raise _mismatch()
        # Each is an array, or its offset in the data, or None if the reply leaves it out.
        self._firsts: Array | int
        self._lengths: Array | int | None = None
        self._weights: Array | int | None = None
        self._end = 0
        if len(slices.stream_names) != len(slices.stream_ids):
            raise _mismatch()
        if slices.receipt and (len(slices.receipt) % TICKET_BYTES or not slices.lease_seconds > 0):
            raise malformed("its lease is damaged")
        if slices.HasField("packed"):
            if slices.streams or slices.starts or slices.lengths:
                raise _mismatch()
            located = _locate(slices.packed.SerializeToString())
            self.count, self._firsts, self._lengths, self._weights, self._end = located
        else:
            self._convert(slices)
        count, self.are_all_full = self.count, self._lengths is None
        # Only a request for an epoch that is over gets no slices.
        if count > records or not (count or slices.ends_epoch):
            raise _mismatch()
        if (self.are_all_full or len(shape) == 2) and count != shape[0]:
            raise _mismatch()

    def _convert(self, slices: pb.Slices) -> None:
        self.count = count = len(slices.starts)
        streams, ids = slices.streams[:], np.array(slices.stream_ids[:], np.uint64)
        if (
            not count == len(streams) == len(slices.lengths)
            or len(slices.weights) not in (0, count)
            or max(streams, default=-1) >= len(ids)
        ):
            raise _mismatch()
        self._firsts = firsts = np.empty((count, 2), np.int64)
        firsts[:, 0], firsts[:, 1] = ids.view(np.int64)[streams], slices.starts[:]
        if count:
            self._lengths = np.array(slices.lengths[:], np.int64)
        if slices.weights:
            self._weights = np.array(slices.weights[:], np.float32)

    def _read(self, place: Array | int, dtype: DType, shape: Shape, data: Array) -> Array:
        if not isinstance(place, int):
            return place
        if self._end > len(data):
            raise _mismatch()
        return np.ndarray(shape, dtype.numpy, data, place)

    def firsts(self, data: Array) -> Array:
        """int64 [slices, 2]: the handle of each slice's first record."""
        return self._read(self._firsts, _INT64, (self.count, 2), data)

    def lengths(self, data: Array) -> Array:
        shape = self.shape
        if self._lengths is None:
            return np.full(self.count, math.prod(shape[1:]), np.int64)
        lengths = self._read(self._lengths, _INT64, (self.count,), data)
        fits = not self.count or 1 <= lengths.min() <= lengths.max() <= shape[-1]
        if not fits or (len(shape) == 1 and lengths.sum() != shape[0]):
            raise _mismatch()
        return lengths

    def weights(self, data: Array) -> Array | None:
        """None without priorities."""
        if self._weights is None:
            return None
        return self._read(self._weights, _FLOAT32, (self.count,), data)

    def deliveries(self) -> Array:
        deliveries = self.slices.deliveries
        if len(deliveries) not in (0, self.count):
            raise _mismatch()
        return np.array(deliveries[:], np.int64) if deliveries else np.ones(self.count, np.int64)

    def streams(self, data: Array) -> list[str]:
        try:
            names = dict(zip(self.slices.stream_ids, self.slices.stream_names, strict=True))
            return [names[stream] for stream in self.firsts(data)[:, 0].view(np.uint64).tolist()]
        except KeyError:
            raise _mismatch() from None


_cached_header = functools.lru_cache(maxsize=64)(Header)


def parse_header(serialized: bytes, plan: Plan) -> Header:
    return (_cached_header if len(serialized) <= _MAX_CACHED_BYTES else Header)(serialized, plan)


def pack(
    slices: pb.Slices, firsts: Array, lengths: Array, weights: Array | None
) -> tuple[bytes, Array]:
    """A header with the single values and the streams of `slices`, and the data that it names."""
    response = pb.SampleResponse(slices=slices)
    for field in ("streams", "starts", "lengths", "weights", "packed"):
        response.slices.ClearField(field)
    packed, data = response.slices.packed, b""
    for tensor, dtype, array in (
        (packed.firsts, _INT64, firsts),
        (packed.lengths, _INT64, lengths),
        (packed.weights, _FLOAT32, weights),
    ):
        if array is not None:
            part = array.astype(dtype.numpy, copy=False).tobytes()
            tensor.dtype, tensor.offset, tensor.size = dtype.wire, len(data), len(part)
            tensor.shape.extend(array.shape)
            data += part
    return response.SerializeToString(), np.frombuffer(data, np.uint8)
