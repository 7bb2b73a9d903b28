"""A leaf of strings, bytes or JSON in a plain export.

Its file is the meta.json of a NonTensorStack, with one record a line so that it can be streamed.
"""

from __future__ import annotations

import base64
import itertools
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from replayring._datasets._disk import append
from replayring._records.dtypes import BYTES, Array
from replayring._records.leaves import as_objects
from replayring._records.schema import Field

_HEAD = (
    b'{"_type": "<class \'tensordict.tensorclass.NonTensorStack\'>", '
    b'"_class": "tensordict:NonTensorStack", "_format_version": 1, '
    b'"stack_dim": 0, "device": null, "data": [\n'
)
_to_base64 = np.frompyfunc(lambda raw: base64.b64encode(raw).decode(), 1, 1)


class _Form(NamedTuple):
    """What the members of a NonTensorStack must have in common."""

    rank: int
    is_empty: bool


class TextWriter:
    def __init__(self, path: Path, field: Field) -> None:
        self._path, self._field = path, field
        self._lengths: set[int | None] = set()
        self._forms: set[_Form | None] = set()
        append(path, _HEAD)

    def add(self, values: Array) -> None:
        # TensorDict would pickle bytes.
        rows = (_to_base64(values) if self._field.dtype is BYTES else values).tolist()
        lines = ",\n".join(map(json.dumps, rows)).encode()
        append(self._path, b",\n" if self._lengths else b"", lines)
        self._lengths.update(map(_length, rows))
        if _are_equal_lists(self._lengths):
            self._forms.update(map(_stack_form, rows))

    def finish(self) -> None:
        append(self._path, b"\n]}\n")

    @property
    def is_loadable(self) -> bool:
        """TensorDict takes equally long lists for a dimension, and fails if they do not stack."""
        return not _are_equal_lists(self._lengths) or _common(self._forms) is not None


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list) else None


def _are_equal_lists(lengths: set[int | None]) -> bool:
    return len(lengths) == 1 and None not in lengths


def _common(forms: set[_Form | None]) -> _Form | None:
    return next(iter(forms)) if len(forms) == 1 else None


def _stack_form(items: list[Any]) -> _Form | None:
    """None if TensorDict cannot load the list."""
    if not _are_equal_lists(set(map(_length, items))):
        return _Form(rank=1, is_empty=not items)
    inner = _common(set(map(_stack_form, items)))
    return None if inner is None else _Form(1 + inner.rank, inner.is_empty)


def from_base64(texts: Array) -> Array:
    return np.asarray(np.frompyfunc(base64.b64decode, 1, 1)(texts))


class TextReader:
    def __init__(self, path: Path, field: Field) -> None:
        self._path, self._field = path, field
        self._offset = len(_HEAD)

    def take(self, count: int) -> Array:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            rows = [json.loads(line.rstrip(b",\n")) for line in itertools.islice(file, count)]
            self._offset = file.tell()
        shape = (count, *self._field.shape)
        values = as_objects(rows, len(shape), ()).reshape(shape)
        return from_base64(values) if self._field.dtype is BYTES else values
