"""The wire's dtypes and NumPy's."""

from __future__ import annotations

import functools
import json
import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from replayring._base.cached import cached_property
from replayring._base.errors import InvalidArgument
from replayring.v1 import tensor_pb2

Array: TypeAlias = npt.NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class DType:
    name: str
    wire: tensor_pb2.DType
    # Strings, bytes and JSON are all called text here, and are held in arrays of objects.
    is_text: bool

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name != "bfloat16":
            return np.dtype(object if self.is_text else self.name)
        # Its import can take a second, which a program without bfloat16 is spared.
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16

    def describe(self, shape: Shape) -> str:
        return f"{self.name}{list(shape)}"

    def set_in(self, tensor: tensor_pb2.Tensor) -> None:
        tensor.dtype = self.wire


@dataclass(frozen=True)
class RaggedType(DType):
    """Bytes on the wire. Each element is an array of `element`, shaped [any, *inner]."""

    element: DType
    inner: Shape

    @property
    def row_bytes(self) -> int:
        return math.prod(self.inner) * self.element.numpy.itemsize

    def describe(self, shape: Shape) -> str:
        return self.name

    def set_in(self, tensor: tensor_pb2.Tensor) -> None:
        tensor.dtype, tensor.ragged.dtype = self.wire, self.element.wire
        tensor.ragged.shape[:] = self.inner


@functools.lru_cache(maxsize=256)
def ragged_type(element: DType, inner: Shape) -> RaggedType:
    if element.is_text or min(inner, default=1) < 1:
        raise ValueError(f"a ragged leaf cannot have rows of {element.describe(inner)}")
    name = f"ragged {element.name}[{', '.join(['*', *map(str, inner)])}]"
    return RaggedType(name, tensor_pb2.D_TYPE_BYTES, True, element, inner)


def _define(name: str, is_text: bool = False) -> DType:
    return DType(name, getattr(tensor_pb2, f"D_TYPE_{name.upper()}"), is_text)


BFLOAT16 = _define("bfloat16")
STRING, BYTES, JSON = (_define(name, is_text=True) for name in ("string", "bytes", "json"))
_NUMBERS = [BFLOAT16] + [
    _define(name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
]
BY_WIRE = {dtype.wire: dtype for dtype in (*_NUMBERS, STRING, BYTES, JSON)}
BY_NAME = {dtype.name: dtype for dtype in _NUMBERS}


def dtype_of(tensor: tensor_pb2.Tensor) -> DType:
    if not tensor.HasField("ragged"):
        return BY_WIRE[tensor.dtype]
    if tensor.dtype != BYTES.wire:
        raise ValueError("a ragged leaf must be laid out as bytes")
    return ragged_type(BY_WIRE[tensor.ragged.dtype], tuple(tensor.ragged.shape))


def dump_json(value: object) -> str:
    def plain(other: object) -> object:
        if isinstance(other, np.generic):
            return other.item()
        raise TypeError(f"a {type(other).__name__} is neither a tensor nor JSON-like")

    def check_keys(part: object) -> None:
        # json would turn other keys into strings, and they would come back changed.
        if isinstance(part, dict) and not all(isinstance(key, str) for key in part):
            raise TypeError("the keys of a JSON-like dict must be strings")
        if isinstance(part, dict | list | tuple):
            for child in part.values() if isinstance(part, dict) else part:
                check_keys(child)

    try:
        check_keys(value)
        return json.dumps(value, default=plain, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgument(str(error)) from None


def load_json(text: str) -> Any:
    """The daemon does not read JSON, so one writer's bad document must not break every batch."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def byte_counts(records: Array) -> Array:
    """For a ragged column, whose objects are contiguous arrays."""
    return np.fromiter((record.nbytes for record in records.flat), np.int64, records.size)


def encode_texts(dtype: DType, values: Array) -> list[bytes]:
    """The elements' lengths, and then the elements."""
    if isinstance(dtype, RaggedType):
        return [byte_counts(values).astype("<u4").tobytes(), b"".join(values.flat)]
    if dtype is BYTES:
        texts = [bytes(value) for value in values.flat]
    else:
        try:
            texts = [(v if dtype is STRING else dump_json(v)).encode() for v in values.flat]
        except UnicodeEncodeError as error:
            raise InvalidArgument(f"a string is not valid Unicode: {error}") from None
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    return [lengths.astype("<u4").tobytes(), b"".join(texts)]


def decode_texts(dtype: DType, shape: Shape, data: Array) -> Array:
    values = np.empty(shape, object)
    flat = values.reshape(-1)
    start = 4 * flat.size
    raw = data.tobytes()
    for i, length in enumerate(np.frombuffer(raw, "<u4", flat.size).tolist()):
        text = raw[start : start + length]
        start += length
        if dtype is BYTES:
            flat[i] = text
        else:
            string = text.decode(errors="replace")
            flat[i] = string if dtype is STRING else load_json(string)
    return values
