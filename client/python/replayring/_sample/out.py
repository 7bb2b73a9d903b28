"""The `out=` of `Table.sample`: the caller's own arrays, which the batch is copied into."""

from __future__ import annotations

from typing import Any

import numpy as np

from replayring._base.arguments import Key
from replayring._base.errors import InvalidArgument
from replayring._records.batch import Batch
from replayring._records.dtypes import BY_NAME, Array
from replayring._records.leaves import as_array
from replayring._records.options import largest_batch_size
from replayring._records.schema import Field, Schema, blaming
from replayring._records.tree import Records, flatten
from replayring.v1.table_pb2 import TableOptions


class OutArrays:
    def __init__(self, out: Any) -> None:
        self.arrays: dict[Key, Array] = {}
        for key, leaf in flatten(out).leaves.items():
            with blaming(key):
                is_ours = isinstance(leaf, np.ndarray) or getattr(leaf, "is_cpu", False)
                array = as_array(leaf) if is_ours else None
                if array is None or not array.flags.writeable or not _is_view_of(array, leaf):
                    raise InvalidArgument(
                        "out needs writable NumPy arrays or torch tensors on the CPU"
                    )
                self.arrays[key] = array

    def check(self, schema: Schema, options: TableOptions, slices: int) -> None:
        """Call it before sampling, since a batch that did not fit would lose fresh windows."""
        leading = largest_batch_size(options, slices)
        for key, array in self.arrays.items():
            # The daemon refuses any key but a mark that the schema lacks.
            mark = Field(key, BY_NAME["bool"], () if key == ("collector", "mask") else (1,))
            field = schema.field(key) if key in schema or array.dtype != bool else mark
            if (array.dtype, array.shape) != (field.dtype.numpy, leading + field.shape):
                with blaming(key):
                    expected = field.dtype.describe(leading + field.shape)
                    raise InvalidArgument(
                        f"out must be {expected}, not {array.dtype}{list(array.shape)}"
                    )

    def fill(self, batch: Batch) -> Batch:
        def copy(records: Records, parent: Key) -> None:
            for name, value in records.items():
                if isinstance(value, dict):
                    copy(value, (*parent, name))
                else:
                    records[name] = self.arrays[(*parent, name)][: len(value)]
                    records[name][...] = value

        copy(batch.data, ())
        return batch


def _is_view_of(array: Array, leaf: Any) -> bool:
    address = leaf.ctypes.data if isinstance(leaf, np.ndarray) else leaf.data_ptr()
    return bool(array.size == 0 or array.ctypes.data == address)
