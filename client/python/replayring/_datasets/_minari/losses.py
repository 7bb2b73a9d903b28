"""What did not pass unchanged between a table and a dataset."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from replayring._base.arguments import Key, key_name
from replayring._base.errors import InvalidArgument
from replayring._records.dtypes import Array, Shape

_MOST_KEYS = 20


class Losses:
    """Makes one message of each kind, however many episodes it concerns."""

    def __init__(self) -> None:
        self._keys: dict[str, dict[Key, None]] = defaultdict(dict)
        self._episodes: Counter[str] = Counter()

    def of_key(self, what: str, key: Key) -> None:
        self._keys[what][key] = None

    def of_episode(self, what: str) -> None:
        self._episodes[what] += 1

    def messages(self) -> list[str]:
        messages = [f"{count:,} of the episodes {what}" for what, count in self._episodes.items()]
        for what, keys in self._keys.items():
            more = f" and {len(keys) - _MOST_KEYS} more" if len(keys) > _MOST_KEYS else ""
            messages.append(f"{what}: {', '.join(map(key_name, list(keys)[:_MOST_KEYS]))}{more}")
        return messages

    def convert(self, key: Key, values: Array, dtype: np.dtype[np.generic], shape: Shape) -> Array:
        """Floats may be rounded, and dimensions of size 1 may come or go. Nothing else changes."""
        problem = InvalidArgument(
            f"key {key_name(key)}: its values, {values.dtype}{list(values.shape[1:])}, do not fit "
            f"{dtype}{list(shape)}",
            "SCHEMA_MISMATCH",
        )
        sizes, wanted = ([size for size in s if size != 1] for s in (values.shape[1:], shape))
        if sizes != wanted or (values.dtype.kind == "O") != (dtype.kind == "O"):
            raise problem
        values = values.reshape(len(values), *shape)
        if values.dtype == dtype:
            return values
        with np.errstate(all="ignore"):
            result = values.astype(dtype)
            back = result.astype(values.dtype)
        if np.array_equal(back, values, equal_nan=True) and np.array_equal(result < 0, values < 0):
            return result
        if dtype.kind in "biu" or (np.isfinite(result) != np.isfinite(values)).any():
            raise problem
        self.of_key(f"values were rounded to {dtype}", key)
        return result
