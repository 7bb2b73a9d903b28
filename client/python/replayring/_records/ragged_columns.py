"""Turns every form of a ragged leaf into an array of objects, with an array for each record.

Writers and updates select, order and route its records as they do those of any other column.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from replayring._base.errors import InvalidArgument
from replayring._records import leaves
from replayring._records.dtypes import Array, RaggedType, Shape
from replayring._records.ragged import Ragged, check_offsets, split_records
from replayring._records.rows import as_rows, infer_row_type
from replayring._records.tree import NonTensor

# A key's values in a write. A Ragged stays whole if it can, which spares all work for each record.
Column: TypeAlias = Array | Ragged


def by_record(value: Any, rank: int) -> Array:
    """Unpacks the first `rank` dimensions. The records are not yet checked."""
    if isinstance(value, NonTensor):
        return leaves.as_objects(value, rank, ())
    elements, shape = [value], list[int]()
    while len(shape) < rank:
        if len(elements) == 1 and (ragged := _as_ragged(elements[0])) is not None:
            return split_records(ragged).reshape(*shape, *ragged.batch_shape)
        unpacked = [_unpack(element) for element in elements]
        shape.append(len(unpacked[0]) if unpacked else 0)
        if any(len(records) != shape[-1] for records in unpacked):
            raise InvalidArgument("its lists have different numbers of records")
        elements = [record for records in unpacked for record in records]
    return np.fromiter(elements, object, len(elements)).reshape(shape)


def _as_ragged(value: Any) -> Ragged | None:
    if isinstance(value, Ragged):
        return value
    is_jagged = getattr(value, "is_nested", False) and str(value.layout) == "torch.jagged"
    # Otherwise it has holes, or another dimension is the ragged one.
    if is_jagged and value.is_contiguous() and not isinstance(value.shape[1], int):
        offsets = leaves.as_array(value.offsets())
        return Ragged(value.values()[offsets[0] : offsets[-1]], offsets - offsets[0])
    return None


def _unpack(value: Any) -> list[Any]:
    if (ragged := _as_ragged(value)) is not None:
        return list(split_records(ragged))
    if getattr(value, "is_nested", False):
        return list(value.unbind(0))
    if isinstance(value, list | tuple):
        return list(value)
    if leaves.is_array(value) and (array := leaves.as_array(value)).ndim:
        return list(array)
    raise InvalidArgument(f"expected an array or a list for each record, got {value!r}")


def as_column(value: Any, kind: RaggedType, leading: Shape) -> Array:
    records = by_record(value, len(leading))
    # A Ragged or a nested tensor may number the records of several dimensions in one.
    if records.shape not in (leading, (math.prod(leading),)) and (records.size or 0 not in leading):
        raise InvalidArgument(f"expected {list(leading)} records, got {list(records.shape)}")
    rows = (as_rows(record, kind) for record in records.flat)
    return np.fromiter(rows, object, records.size).reshape(leading)


def as_whole(value: Any, kind: RaggedType, count: int) -> Ragged | None:
    """None unless `value` is `count` records that are joined already, as they are sent."""
    if (ragged := _as_ragged(value)) is None or ragged.batch_shape != (count,):
        return None
    check_offsets(ragged)
    values = ragged.values
    is_alike = values.dtype == kind.element.numpy and values.shape[1:] == kind.inner
    return ragged if is_alike and values.flags.c_contiguous and len(ragged) == count else None


def as_indexable(column: Column) -> Array:
    return split_records(column) if isinstance(column, Ragged) else column


def infer_column_type(value: Any, rank: int) -> RaggedType:
    return infer_row_type(list(by_record(value, rank).flat))
