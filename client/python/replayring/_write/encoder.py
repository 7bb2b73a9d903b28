"""Turns checked records into the parts of a chunk."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from replayring._base.errors import InvalidArgument
from replayring._base.limits import MAX_RECORD_BYTES, check_size
from replayring._records.dtypes import Array, RaggedType, Shape, byte_counts, encode_texts
from replayring._records.ragged import Ragged
from replayring._records.ragged_columns import Column
from replayring._records.schema import Field, Schema, blaming
from replayring._records.table_info import options_by_view
from replayring.v1 import table_pb2

# For each entry of a dict: its name, and either its children or how to pack it.
_Branch: TypeAlias = list[
    tuple[str, "_Branch | None", Any, Shape, dict[type, Callable[..., bytes]]]
]

# Looking it up in NumPy for each leaf is slow.
_ARRAY = np.ndarray
_FORMATS = {"bool": "?", "int32": "i", "int64": "q", "float32": "f", "float64": "d"}


class Encoder:
    def __init__(self, schema: Schema, info: table_pb2.TableInfo, leading: Shape) -> None:
        """`leading` is the batch shape of one `append`: () or (streams,)."""
        self.schema = schema
        # For each key that gives some view its priorities, the largest alpha.
        self._priority_alphas = {
            tuple(options.priority_key.path): options.priority_alpha
            for options in sorted(options_by_view(info).values(), key=lambda o: o.priority_alpha)
            if options.priority_key.path
        }
        self._max_record_bytes = min(MAX_RECORD_BYTES, info.options.max_bytes or MAX_RECORD_BYTES)
        needs_full_check = schema.has_text or self._priority_alphas
        self._root = None if needs_full_check else _branch(schema.fields, 0, leading)
        # For `extend`: the last number of steps, and how to pack that many.
        self._for_steps = 0, self._root

    def pack_plain(self, record: object, steps: int | None = None) -> list[bytes] | None:
        """The quick way, for nested dicts of exact arrays and Python numbers; otherwise None."""
        if self._root and steps is not None and steps != self._for_steps[0]:
            self._for_steps = steps, _branch(self.schema.fields, 0, (steps,))
        root = self._root if steps is None else self._for_steps[1]
        parts: list[bytes] = []
        try:
            return parts if root and _pack(root, record, parts) else None
        except (KeyError, OverflowError, struct.error):
            return None

    def encode(self, columns: list[Column]) -> tuple[list[_Encoded], Array | None]:
        """Checks all that the daemon would refuse, since its refusal would end the writer.

        Returns what `pack` needs, and if records vary in size, the size of each.
        """
        encoded: list[_Encoded] = []
        sizes = None
        for field, column in zip(self.schema.fields, columns, strict=True):
            if isinstance(column, Ragged) or isinstance(field.dtype, RaggedType):
                encoded.append(_Rows(column))
            else:
                if (alpha := self._priority_alphas.get(field.key)) is not None:
                    with blaming(field.key):
                        self._check_priorities(column.astype(np.float64), alpha)
                encoded.append(_Texts(field, column) if field.dtype.is_text else column)
            if isinstance(texts := encoded[-1], _VARYING):
                sizes = (self.schema.record_bytes if sizes is None else sizes) + texts.row_sizes()
        if sizes is not None and sizes.size:
            check_size("a record", int(sizes.max()), self._max_record_bytes)
        return encoded, sizes

    @staticmethod
    def _check_priorities(priorities: Array, alpha: float) -> None:
        with np.errstate(all="ignore"):
            usable = (priorities >= 0) & (priorities**alpha < 1e289)
        bad = priorities[~(usable & np.isfinite(priorities))]
        if bad.size:
            raise InvalidArgument(
                f"a priority must be finite and not negative, but is {bad[0]}", "BAD_REQUEST"
            )

    @staticmethod
    def pack(encoded: list[_Encoded], start: int, stop: int) -> list[bytes]:
        parts: list[bytes] = []
        for column in encoded:
            if isinstance(column, _VARYING):
                parts += column.rows(start, stop)
            else:
                parts.append(column[start:stop].tobytes())
        return parts


class _Texts:
    def __init__(self, field: Field, column: Array) -> None:
        with blaming(field.key):
            lengths, self._texts = encode_texts(field.dtype, column)
        self._lengths = np.frombuffer(lengths, "<u4").reshape(len(column), field.nbytes // 4)
        self._offsets = np.concatenate([[0], np.cumsum(self.row_sizes())])

    def row_sizes(self) -> Array:
        sizes: Array = self._lengths.sum(axis=1, dtype=np.int64)
        return sizes

    def rows(self, start: int, stop: int) -> list[bytes]:
        texts = self._texts[self._offsets[start] : self._offsets[stop]]
        return [self._lengths[start:stop].tobytes(), texts]


class _Rows:
    """A ragged column. Its records are copied once, straight into their piece."""

    def __init__(self, column: Column) -> None:
        self._records = column
        if isinstance(column, Ragged):
            row_bytes = math.prod(column.values.shape[1:]) * column.values.itemsize
            self._sizes: Array = (column.offsets[1:] - column.offsets[:-1]) * row_bytes
        else:
            self._sizes = byte_counts(column)

    def row_sizes(self) -> Array:
        return self._sizes

    def rows(self, start: int, stop: int) -> list[bytes]:
        sizes, records = self._sizes[start:stop].astype("<u4").tobytes(), self._records
        if isinstance(records, Ragged):
            return [sizes, records.values[records.offsets[start] : records.offsets[stop]].tobytes()]
        return [sizes, b"".join(records[start:stop])]


_VARYING = (_Texts, _Rows)
_Encoded: TypeAlias = Array | _Texts | _Rows


def _branch(fields: list[Field], depth: int, leading: Shape) -> _Branch:
    groups: dict[str, list[Field]] = {}
    for field in fields:
        groups.setdefault(field.key[depth], []).append(field)
    return [
        (name, _branch(group, depth + 1, leading), None, (), {})
        if len(group[0].key) > depth + 1
        else (
            name,
            None,
            group[0].dtype.numpy,
            leading + group[0].shape,
            _packers(group[0], leading),
        )
        for name, group in groups.items()
    ]


def _packers(field: Field, leading: Shape) -> dict[type, Callable[..., bytes]]:
    """By type, for the numbers that can be packed without any further check."""
    code = _FORMATS.get(field.dtype.name)
    if leading or field.shape not in ((), (1,)) or code is None:
        return {}
    integers: list[type] = [int, np.int64]
    kinds = [bool] if code == "?" else integers if code in "iq" else [float, np.float64, *integers]
    packers: dict[type, Callable[..., bytes]] = dict.fromkeys(kinds, struct.Struct("<" + code).pack)
    # A trip through a Python float would change a signalling NaN.
    return packers | {field.dtype.numpy.type: field.dtype.numpy.type.tobytes}


def _pack(branch: _Branch, record: Any, parts: list[bytes]) -> bool:
    if type(record) is not dict or len(record) != len(branch):
        return False
    for name, children, dtype, shape, packers in branch:
        value = record[name]
        if children is not None:
            if not _pack(children, value, parts):
                return False
        elif type(value) is not _ARRAY:
            parts.append(packers[type(value)](value))
        elif value.shape == shape and (value.dtype is dtype or value.dtype == dtype):
            parts.append(value.tobytes())
        else:
            return False
    return True
