"""A ragged leaf in a plain export, laid out as TensorDict saves a nested tensor.

One file has the values. Another has the shape of each record, as int64.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from replayring._datasets._disk import append, check_size
from replayring._datasets._files import shapes_file
from replayring._records.dtypes import RaggedType
from replayring._records.ragged import Ragged

_SIZE = np.dtype("<i8")
# TensorDict counts the elements of a nested tensor in an int32.
_MAX_LOADABLE_ELEMENTS = 2**31 - 1


class NestedWriter:
    def __init__(self, path: Path, kind: RaggedType) -> None:
        self._path, self._kind = path, kind
        self._elements = 0

    def add(self, records: Ragged) -> None:
        shapes = np.empty((len(records), 1 + len(self._kind.inner)), _SIZE)
        shapes[:, 0], shapes[:, 1:] = records.lengths, self._kind.inner
        append(shapes_file(self._path), shapes.tobytes())
        append(self._path, records.values.tobytes())
        self._elements += records.values.size

    @property
    def is_loadable(self) -> bool:
        return 0 < self._elements <= _MAX_LOADABLE_ELEMENTS

    def entry(self, total: int) -> dict[str, Any]:
        shape, dtype = [total, 1 + len(self._kind.inner)], f"torch.{self._kind.element.name}"
        return {"device": "cpu", "shape": shape, "dtype": dtype, "is_nested": True}


class NestedReader:
    def __init__(self, path: Path, kind: RaggedType, total: int) -> None:
        self._path, self._kind = path, kind
        shape = (total, 1 + len(kind.inner))
        check_size(shapes_file(path), math.prod(shape) * _SIZE.itemsize)
        shapes = np.memmap(shapes_file(path), _SIZE, "r", shape=shape)
        self._lengths, self._offset = shapes[:, 0], 0
        if self._lengths.min() < 0 or (shapes[:, 1:] != kind.inner).any():
            raise ValueError(f"{shapes_file(path).name!r} has shapes that are not {kind.name}")
        check_size(path, int(self._lengths.sum()) * kind.row_bytes)

    def take(self, count: int) -> Ragged:
        kind, offsets = self._kind, np.concatenate([[0], np.cumsum(self._lengths[:count])])
        rows = int(offsets[-1])
        raw = np.fromfile(self._path, np.uint8, rows * kind.row_bytes, offset=self._offset)
        self._lengths, self._offset = self._lengths[count:], self._offset + len(raw)
        return Ragged(raw.view(kind.element.numpy).reshape(rows, *kind.inner), offsets)
