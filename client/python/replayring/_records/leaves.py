"""Turns every form of a leaf into a NumPy array.

An array keeps its dtype. Python numbers and lists, and NumPy scalars, are loose: they take a
column's dtype if they fit it.
"""

from __future__ import annotations

import reprlib
import sys
from typing import Any

import numpy as np

from replayring._base.errors import InvalidArgument
from replayring._records.dtypes import BFLOAT16, BY_NAME, BYTES, JSON, STRING, Array, DType, Shape
from replayring._records.tree import NonTensor

RAGGED_ADVICE = "; if its length varies from record to record, create the table with it in ragged="
_PYTHON_DEFAULTS = {"b": "bool", "i": "int64", "u": "int64", "f": "float32", "c": "complex64"}


def is_array(value: object) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, np.generic)


def is_loose(value: object) -> bool:
    return not is_array(_first_element(value))


def as_array(value: Any) -> Array:
    """Shares the memory of an array that is on the CPU and little-endian."""
    torch = sys.modules.get("torch")
    try:
        if torch is not None and isinstance(value, torch.Tensor):
            if value.is_nested:
                raise ValueError("a nested tensor needs its key to be named in ragged=")
            if value.dtype == torch.bfloat16:
                bits: Array = value.detach().view(torch.int16).numpy(force=True)
                return bits.view(BFLOAT16.numpy)
            value = value.numpy(force=True)
        elif isinstance(value, list | tuple) and is_array(_first_element(value)):
            value = [as_array(element) for element in value]
            if len(dtypes := {element.dtype.name for element in value}) > 1:
                raise ValueError(f"its list mixes {' and '.join(sorted(dtypes))}")
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        advice = RAGGED_ADVICE if "inhomogeneous" in str(error) else ""
        raise InvalidArgument(
            f"it is not a dense array: {str(error).rstrip('.')}{advice}"
        ) from None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _first_element(value: object) -> object:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value


def as_objects(value: Any, rank: int | None, leading: Shape) -> Array:
    """The elements of a text leaf. Lists are unpacked `rank` deep, or all the way if it is None."""
    if isinstance(value, NonTensor):
        shape = value.batch_size + leading[len(value.batch_size) :]
        if value.stacked:
            return as_objects(value.value, len(shape), ())
        objects = np.empty(shape, object)
        objects.fill(value.value)
        return objects
    if is_array(value):
        return as_array(value).astype(object)
    elements, sizes = [value], list[int]()
    while len(sizes) != rank and elements and all(isinstance(e, list | tuple) for e in elements):
        sizes.append(len(elements[0]))
        if any(len(element) != sizes[-1] for element in elements):
            raise InvalidArgument("its lists are of different lengths")
        elements = [inner for element in elements for inner in element]
    return np.fromiter(elements, object, len(elements)).reshape(sizes)


def text_dtype(objects: Array) -> DType:
    if all(isinstance(element, str) for element in objects.flat):
        return STRING
    if all(isinstance(element, bytes | bytearray) for element in objects.flat):
        return BYTES
    return JSON


def _holds_json(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_json, value))
    return isinstance(value, str | dict | None)


def infer(value: Any, leading: Shape) -> tuple[DType, Array]:
    """The dtype and contents of a leaf that has no column yet."""
    first = _first_element(value)
    if isinstance(first, NonTensor | str | bytes | bytearray | dict | None):
        is_text = isinstance(first, str | bytes | bytearray)
        objects = as_objects(value, None if is_text else len(leading), leading)
        if text_dtype(objects) is JSON:
            objects = as_objects(value, len(leading), leading)
        return text_dtype(objects), objects
    if isinstance(value, list | tuple) and is_loose(value) and _holds_json(value):
        return JSON, as_objects(value, len(leading), leading)
    array = as_array(value)
    if isinstance(first, int | float | complex | list | tuple) and not isinstance(
        first, np.generic
    ):
        dtype = BY_NAME[_PYTHON_DEFAULTS.get(array.dtype.kind, "int64")]
        return dtype, fit(value, dtype)
    if is_array(value) and array.dtype.kind in "OSUT":
        objects = array.astype(object)
        return text_dtype(objects), objects
    if array.dtype.name not in BY_NAME:
        what = f"dtype {array.dtype}" if array.dtype != object else type(first).__name__
        raise InvalidArgument(f"a {what} cannot be stored")
    return BY_NAME[array.dtype.name], array


def fit(value: Any, dtype: DType) -> Array:
    """A loose value in `dtype`. A float may be rounded, but nothing else may change."""
    source = as_array(value)
    if source.dtype == dtype.numpy:
        return source
    to_integer = dtype.numpy.kind in "biu"
    if to_integer and source.dtype.kind in "iu":
        # Long lists of tokens are spared the exact comparison below, which is slow.
        narrowed = source.astype(dtype.numpy)
        if (narrowed == source).all():
            return narrowed
    if source.dtype.name not in BY_NAME and not all(
        isinstance(e, int | float) for e in source.flat
    ):
        raise InvalidArgument(f"expected {dtype.name} numbers, got {reprlib.repr(value)}")
    if source.dtype.kind == "c" and dtype.numpy.kind != "c" and not source.imag.any():
        source = source.real
    elif to_integer and source.dtype.kind == "f" and isinstance(value, list | tuple):
        # On their way through floats, large integers would be rounded.
        source = np.array(value, object)
    if source.dtype.kind != "c" or dtype.numpy.kind == "c":
        try:
            with np.errstate(all="ignore"):
                result = source.astype(dtype.numpy)
                if (
                    result.tolist() == source.tolist()
                    if to_integer
                    else _stays_finite(source, result)
                ):
                    return result
        except (OverflowError, TypeError, ValueError):
            pass
    raise InvalidArgument(f"{reprlib.repr(value)} does not fit {dtype.name}")


def _stays_finite(source: Array, result: Array) -> bool:
    finite = np.isfinite(result)
    return bool(finite.all() or (finite == np.isfinite(source.astype(complex))).all())
