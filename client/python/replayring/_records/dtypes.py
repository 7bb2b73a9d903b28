"""The wire's dtypes and NumPy's."""

from __future__ import annotations

import json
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


def encode_texts(dtype: DType, values: Array) -> list[bytes]:
    """The elements' lengths, and then the elements."""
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
