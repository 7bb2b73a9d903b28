"""What one key holds in the records that were read."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from replayring._datasets._reading import Reply
from replayring._records.dtypes import BFLOAT16, JSON, Array
from replayring._records.ragged import Ragged
from replayring._records.schema import Field

_KEPT_VALUES = 8192
_EXAMPLES = 3
_EXAMPLE_CHARACTERS = 240


class Range:
    """The extremes and mean of finite numbers. `kept` is a random part, for a histogram."""

    def __init__(self) -> None:
        self.count, self.mean = 0, 0.0
        self.low: float = math.inf
        self.high: float = -math.inf
        self.kept: list[Array] = []
        self._random = np.random.default_rng(0)

    def add(self, values: Array, share: float) -> None:
        """`share` is their part of all that will be added."""
        if not values.size:
            return
        self.low, self.high = (
            min(self.low, values.min().item()),
            max(self.high, values.max().item()),
        )
        self.count += values.size
        # The sum of the largest floats would overflow.
        is_wide = values.dtype == np.float64
        mean = (values / values.size).sum() if is_wide else values.mean(dtype=np.float64)
        weight = values.size / self.count
        self.mean = self.mean * (1 - weight) + float(mean) * weight
        if (wanted := math.ceil(share * _KEPT_VALUES)) < values.size:
            values = values[self._random.integers(values.size, size=wanted)]
        self.kept.append(values.astype(np.float64))


class Oddity:
    """NaN or infinite values."""

    def __init__(self) -> None:
        self.count = 0
        # The stream, the position, and the index within the record's value.
        self.first: tuple[str, int, list[int]] | None = None

    def add(self, found: Array, offsets: Array | None, reply: Reply) -> None:
        count = int(np.count_nonzero(found))
        self.count += count
        if count and self.first is None:
            record, *index = map(int, np.unravel_index(found.argmax(), found.shape))
            if offsets is not None:
                row, record = record, int(np.searchsorted(offsets, record, "right")) - 1
                index.insert(0, row - int(offsets[record]))
            self.first = reply.stream, reply.start + record, index


class KeySummary:
    def __init__(self, field: Field, planned_records: int) -> None:
        self.field, self._planned = field, planned_records
        self.records = 0
        # Lengths are those of texts, and of the records of a ragged key.
        self.values, self.lengths = Range(), Range()
        self.nan, self.infinite = Oddity(), Oddity()
        self.examples: list[str] = []

    def add(self, column: Any, reply: Reply) -> None:
        self.records += reply.count
        share = reply.count / self._planned
        if isinstance(column, Ragged):
            self.lengths.add(column.lengths, share)
            self._add_numbers(column.values, column.offsets, reply, share)
        elif self.field.dtype.is_text:
            self._add_texts(column, share)
        else:
            self._add_numbers(column, None, reply, share)

    def _add_numbers(
        self, values: Array, offsets: Array | None, reply: Reply, share: float
    ) -> None:
        if values.dtype.name == BFLOAT16.name:
            values = values.astype(np.float32)
        if values.dtype.kind in "fc" and not (finite := np.isfinite(values)).all():
            self.nan.add(np.isnan(values), offsets, reply)
            self.infinite.add(np.isinf(values), offsets, reply)
            values = values[finite]
        with np.errstate(all="ignore"):
            self.values.add((np.abs(values) if values.dtype.kind == "c" else values).ravel(), share)

    def _add_texts(self, column: Array, share: float) -> None:
        texts = list(column.flat)
        if self.field.dtype is JSON:
            texts = [json.dumps(document, ensure_ascii=False) for document in texts]
        self.lengths.add(np.fromiter(map(len, texts), np.int64, len(texts)), share)
        for text in filter(None, texts):
            if len(self.examples) == _EXAMPLES:
                break
            short = str(text[:_EXAMPLE_CHARACTERS]) + "…" * (len(text) > _EXAMPLE_CHARACTERS)
            if short not in self.examples:
                self.examples.append(short)
