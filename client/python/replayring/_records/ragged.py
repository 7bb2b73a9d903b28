"""A column whose records differ in their first dimension."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, overload

import numpy as np

from replayring._base.errors import InvalidArgument
from replayring._records import leaves
from replayring._records.dtypes import BY_NAME, Array, RaggedType, Shape
from replayring._records.rows import as_rows, infer_row_type


class Ragged:
    """Record i is `values[offsets[i] : offsets[i + 1]]`.

    Records are numbered as in the flat batch. `batch_shape` is that of the batch: [records], or
    [slices, L]. Nothing is copied, so the arrays may share the memory of a batch or of the caller.
    """

    __slots__ = ("batch_shape", "offsets", "values")

    def __init__(self, values: Any, offsets: Any, batch_shape: Shape | None = None) -> None:
        self.values: Array = leaves.infer(values, ())[1]
        if self.values.ndim == 0 or self.values.dtype == object:
            raise InvalidArgument("the values of a Ragged must be an array of numbers")
        self.offsets: Array = _as_offsets(offsets, len(self.values))
        self.batch_shape: Shape = (len(self),) if batch_shape is None else tuple(batch_shape)
        if min(self.batch_shape, default=-1) < 0 or math.prod(self.batch_shape) != len(self):
            shape = list(self.batch_shape)
            raise InvalidArgument(f"{len(self)} records cannot have the batch shape {shape}")

    @classmethod
    def from_list(cls, records: Iterable[Any], dtype: Any = None) -> Ragged:
        """Copies arrays or lists. Lists of numbers take `dtype`, and arrays must have it."""
        records = list(records)
        element = None if dtype is None else BY_NAME.get(np.dtype(dtype).name)
        if dtype is not None and element is None:
            raise InvalidArgument(f"a Ragged cannot have the dtype {np.dtype(dtype)}")
        kind = infer_row_type(records, element)
        objects = np.fromiter((as_rows(record, kind) for record in records), object, len(records))
        return join_records(objects, np.empty((0, *kind.inner), kind.element.numpy))

    @property
    def lengths(self) -> Array:
        """Of each record, shaped like the batch."""
        return np.diff(self.offsets).reshape(self.batch_shape)

    def padded(self, value: Any = 0) -> tuple[Array, Array]:
        """A copy shaped [*batch_shape, longest, ...], and a mask that is false for its padding."""
        lengths = self.lengths
        mask = np.arange(lengths.max(initial=0)) < lengths[..., None]
        filler = leaves.fit(value, BY_NAME[self.values.dtype.name])
        array = np.full(mask.shape + self.values.shape[1:], filler, self.values.dtype)
        array[mask] = self.values
        return array, mask

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @overload
    def __getitem__(self, index: int) -> Array: ...

    @overload
    def __getitem__(self, index: slice) -> Ragged: ...

    def __getitem__(self, index: int | slice) -> Array | Ragged:
        """A record, or consecutive records as a flat Ragged. Both view `values`."""
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                raise InvalidArgument(f"a slice of a Ragged must have the step 1, not {step}")
            offsets = self.offsets[start : max(start, stop) + 1]
            return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        if not -len(self) <= (number := operator.index(index)) < len(self):
            raise IndexError(f"there is no record {number} among {len(self)}")
        number %= len(self)
        return self.values[self.offsets[number] : self.offsets[number + 1]]

    def __iter__(self) -> Iterator[Array]:
        return (self.values[a:b] for a, b in itertools.pairwise(self.offsets.tolist()))

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("a Ragged is not one array; use its padded(), or name its key in ragged=")

    def __reduce__(self) -> tuple[Any, ...]:
        return Ragged, (self.values, self.offsets, self.batch_shape)

    def __repr__(self) -> str:
        values = f"{self.values.dtype}{list(self.values.shape)}"
        return f"<Ragged of {list(self.batch_shape)} records, with values {values}>"


def _as_offsets(offsets: Any, rows: int) -> Array:
    array = leaves.as_array(offsets)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iu":
        raise InvalidArgument("offsets must be integers, one more than there are records")
    if array[0] != 0 or array[-1] != rows or (array[1:] < array[:-1]).any():
        raise InvalidArgument(
            f"offsets must start at 0, never fall, and end at the number of values, {rows}"
        )
    return array.astype(np.int64, copy=False)


def check_offsets(ragged: Ragged) -> None:
    """The caller may have changed them since the Ragged was made."""
    _as_offsets(ragged.offsets, len(ragged.values))


def split_records(ragged: Ragged) -> Array:
    """An array of objects shaped like the batch, each of which is a view of one record."""
    check_offsets(ragged)
    return np.fromiter(ragged, object, len(ragged)).reshape(ragged.batch_shape)


def join_records(objects: Array, model: Array) -> Ragged:
    """The inverse of `split_records`. `model` gives the dtype and the inner shape."""
    offsets = np.zeros(objects.size + 1, np.int64)
    np.cumsum(np.fromiter(map(len, objects.flat), np.int64, objects.size), out=offsets[1:])
    return Ragged(np.concatenate([model[:0], *objects.flat]), offsets, objects.shape)


def decode_ragged(kind: RaggedType, shape: Shape, data: Array) -> Ragged:
    """Views `data`, which is a byte count for each record and then the values."""
    count = math.prod(shape)
    rows, excess = np.divmod(data[: 4 * count].view("<u4").astype(np.int64), kind.row_bytes)
    offsets = np.zeros(count + 1, np.int64)
    np.cumsum(rows, out=offsets[1:])
    total = int(offsets[-1])
    if excess.any() or 4 * count + total * kind.row_bytes != len(data):
        raise ValueError("the byte counts of a ragged leaf do not match its values")
    values = data[4 * count :].view(kind.element.numpy).reshape(total, *kind.inner)
    # Without the constructor's checks, which the lines above have made.
    ragged = object.__new__(Ragged)
    ragged.values, ragged.offsets, ragged.batch_shape = values, offsets, shape
    return ragged
