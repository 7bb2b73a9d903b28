"""One record's value of a ragged key: any number of rows, of one dtype and shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from replayring._base.errors import InvalidArgument
from replayring._records import leaves
from replayring._records.dtypes import Array, DType, RaggedType, ragged_type


def as_rows(value: Any, kind: RaggedType) -> Array:
    """A contiguous array, which shares the memory of `value` if it can."""
    if type(value) is np.ndarray and value.dtype.isnative:
        array = value
    elif leaves.is_loose(value):
        array = leaves.fit(value, kind.element)
    else:
        array = leaves.as_array(value)
    if array.dtype == kind.element.numpy and array.ndim and array.shape[1:] == kind.inner:
        return np.ascontiguousarray(array)
    if array.shape == (0,):
        # What was made from an empty list has no dtype or inner shape of its own.
        return np.empty((0, *kind.inner), kind.element.numpy)
    raise InvalidArgument(
        f"expected {kind.name} for each record, got {array.dtype.name}{list(array.shape)}"
    )


def infer_row_type(records: list[Any], element: DType | None = None) -> RaggedType:
    """Arrays decide before lists, and records with rows before empty ones."""
    arrays = [leaves.infer(record, ()) for record in records if not leaves.is_loose(record)]
    lists = [leaves.infer(record, ()) for record in records if leaves.is_loose(record)]
    for dtype, array in (*arrays, *lists):
        if dtype.is_text or array.ndim == 0 or 0 in array.shape[1:]:
            raise InvalidArgument(
                "a ragged value must be numbers with at least one dimension, of which only the "
                f"first may be 0, not {dtype.describe(array.shape)}"
            )
    # Of lists, the widest kind decides, so that [1] and [0.5] are both floats.
    lists.sort(key=lambda found: -"buifc".find(found[1].dtype.kind))
    for dtype, array in [found for found in (*arrays, *lists) if found[1].size] + arrays:
        return ragged_type(element or dtype, array.shape[1:])
    if element is None:
        raise InvalidArgument(
            "an empty list does not tell the dtype of a ragged key; give an empty array, such as "
            "np.zeros(0, np.int32), or give the table a schema"
        )
    return ragged_type(element, ())
