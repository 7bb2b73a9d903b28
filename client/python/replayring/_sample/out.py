"""The `out=` of `Table.sample`: the caller's own arrays, which the batch is copied into."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from replayring._base.arguments import Deadline, Key, key_name
from replayring._base.errors import InvalidArgument, Timeout
from replayring._records.batch import Batch
from replayring._records.dtypes import BY_NAME, Array, RaggedType, Shape
from replayring._records.leaves import as_array
from replayring._records.n_step import ADDED_FIELDS
from replayring._records.options import largest_batch_size
from replayring._records.ragged import Ragged
from replayring._records.schema import Field, Schema, blaming
from replayring._records.tree import Records, flatten
from replayring._sample.sampler import Sampler
from replayring.v1.table_pb2 import TableOptions


class OutArrays:
    def __init__(self, out: Any) -> None:
        self._arrays: dict[Key, Array] = {}
        for key, leaf in flatten(out).leaves.items():
            with blaming(key):
                is_ours = isinstance(leaf, np.ndarray) or getattr(leaf, "is_cpu", False)
                array = as_array(leaf) if is_ours else None
                if array is None or not array.flags.writeable or not _is_view_of(array, leaf):
                    raise InvalidArgument(
                        "out needs writable NumPy arrays or torch tensors on the CPU"
                    )
                self._arrays[key] = array
        self.keys = list(self._arrays)

    def sample(self, sampler: Sampler, deadline: Deadline) -> Batch:
        """Checks the arrays first, since a batch that did not fit would lose fresh windows."""
        view, table = sampler.view, sampler.view.table
        while (schema := table.known_schema or table.fetch_schema(deadline)) is None:
            if deadline.passed():
                raise Timeout("timed out waiting for records; the table is empty", "TIMEOUT")
            time.sleep(deadline.clip(0.02))
        options = view.known_options(deadline)
        try:
            self._check(schema, options, sampler)
        except InvalidArgument:
            # The table may have gained keys, or the view other options.
            options = view.fetch_options(deadline)
            self._check(table.known_schema or schema, options, sampler)
        batch = sampler(deadline, None)
        try:
            self._fill(
                batch.data, (), free_rank=2 if options.episodes and options.pad_output else 1
            )
        except InvalidArgument:
            batch._discard()
            # So that the next call is refused before it samples, if the view has been altered.
            table.refresh(deadline)
            raise
        return batch

    def _check(self, schema: Schema, options: TableOptions, sampler: Sampler) -> None:
        leading = self._leading(schema, options, sampler.slices)
        for key, array in self._arrays.items():
            # The daemon refuses any key but a mark that the schema lacks.
            mark = Field(key, BY_NAME["bool"], () if key == ("collector", "mask") else (1,))
            if sampler.n_step is not None and key in ADDED_FIELDS:
                field = ADDED_FIELDS[key]
            else:
                field = schema.field(key) if key in schema or array.dtype != bool else mark
            if isinstance(field.dtype, RaggedType):
                _check_room_for_rows(key, field.dtype, array)
            elif (array.dtype, array.shape) != (field.dtype.numpy, leading + field.shape):
                with blaming(key):
                    expected = field.dtype.describe(leading + field.shape)
                    raise InvalidArgument(
                        f"out must be {expected}, not {array.dtype}{list(array.shape)}"
                    )

    def _leading(self, schema: Schema, options: TableOptions, slices: int) -> Shape:
        """Episodes have any length, so there the first array says how much room they get."""
        if not options.episodes:
            return largest_batch_size(options, slices)
        dense = (array for key, array in self._arrays.items() if key not in schema.forms.ragged)
        shape = (*next((array.shape for array in dense), ()), 1, 1)
        return (slices, shape[1]) if options.pad_output else (max(shape[0], slices),)

    def _fill(self, records: Records, parent: Key, free_rank: int) -> None:
        """The batch may be smaller than the arrays in its first `free_rank` dimensions."""
        for name in records:
            key, value = (*parent, name), records[name]
            if isinstance(value, dict):
                self._fill(value, key, free_rank)
                continue
            if key in ADDED_FIELDS and key not in self._arrays:
                continue
            room, ragged = self._arrays[key], value if isinstance(value, Ragged) else None
            value, rank = (value, free_rank) if ragged is None else (ragged.values, 1)
            target = room[tuple(slice(size) for size in value.shape[:rank])]
            if (target.dtype, target.shape) != (value.dtype, value.shape):
                raise InvalidArgument(
                    f"key {key_name(key)}: the batch has {value.dtype}{list(value.shape)}, which "
                    f"does not fit into out's {room.dtype}{list(room.shape)}; that batch is lost"
                )
            target[...] = value
            if ragged is None:
                records[name] = target
            else:
                ragged.values = target


def _check_room_for_rows(key: Key, kind: RaggedType, array: Array) -> None:
    if not array.ndim or (array.dtype, array.shape[1:]) != (kind.element.numpy, kind.inner):
        with blaming(key):
            raise InvalidArgument(
                f"out must have room for the values of {kind.name}, one record after the other, "
                f"and cannot be {array.dtype}{list(array.shape)}"
            )


def _is_view_of(array: Array, leaf: Any) -> bool:
    address = leaf.ctypes.data if isinstance(leaf, np.ndarray) else leaf.data_ptr()
    return bool(array.size == 0 or array.ctypes.data == address)
