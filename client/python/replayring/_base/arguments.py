"""Checks of plain arguments: names, keys, numbers and timeouts."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from replayring._base.errors import InvalidArgument
from replayring._base.limits import MAX_NAME_BYTES, MAX_NESTING, check_size

Key: TypeAlias = tuple[str, ...]
KeyLike: TypeAlias = str | tuple[Any, ...] | list[str]


def as_name(what: str, name: object) -> str:
    if not isinstance(name, str) or not name:
        raise InvalidArgument(f"a {what} must be a string that is not empty, not {name!r:.80}")
    try:
        check_size(f"a {what}", len(name.encode()), MAX_NAME_BYTES)
    except UnicodeEncodeError:
        raise InvalidArgument(f"the {what} {name!r} is not valid Unicode") from None
    return str(name)


def as_key(key: object) -> Key:
    """A name, or a tuple of names or of such tuples. No character has a special meaning."""
    if not isinstance(key, tuple | list):
        return (as_name("key", key),)
    parts = tuple(name for part in key for name in as_key(part))
    if not 0 < len(parts) <= MAX_NESTING:
        raise InvalidArgument(f"a key has 1 to {MAX_NESTING} parts, not {len(parts)}")
    return parts


def as_keys(what: str, keys: object) -> list[Key]:
    if isinstance(keys, str):
        return [as_key(keys)]
    result = [as_key(key) for key in keys] if isinstance(keys, Iterable) else []
    if not result:
        raise InvalidArgument(f"{what} must be a list of one or more keys, not {keys!r:.80}")
    return result


def key_name(key: Key) -> str:
    return repr(key[0] if len(key) == 1 else key)


def as_int(what: str, value: object, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    """Also takes a whole float, since sizes are often written as 1e6."""
    is_whole = isinstance(value, numbers.Integral) or (
        isinstance(value, float) and value.is_integer()
    )
    if not is_whole or isinstance(value, bool):
        raise InvalidArgument(f"{what} must be an integer, not {value!r:.80}")
    number = int(value)  # type: ignore[call-overload]
    if not low <= number <= high:
        bound = f"at least {low}" if number < low else f"at most {high}"
        raise InvalidArgument(f"{what} must be {bound}, but is {number}")
    return int(number)


def as_float(what: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise InvalidArgument(f"{what} must be a number, not {value!r:.80}")
    try:
        return float(value)
    except OverflowError:
        raise InvalidArgument(f"{what} is too large for a floating-point number") from None


def as_bool(what: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InvalidArgument(f"{what} must be True or False, not {value!r:.80}")
    return bool(value)


def as_seconds(what: str, value: object) -> float:
    seconds = as_float(what, value)
    if not seconds >= 0:
        raise InvalidArgument(f"{what} must be 0 or more seconds, not {value!r:.80}")
    return seconds


class Deadline:
    # Longer timeouts overflow those of threads and of gRPC.
    _FOR_EVER = 1e8

    def __init__(self, seconds: float) -> None:
        # By `time.monotonic`.
        self.at = time.monotonic() + seconds if seconds < self._FOR_EVER else math.inf

    def remaining(self) -> float | None:
        """None if there is no deadline."""
        return None if self.at == math.inf else max(self.at - time.monotonic(), 0.0)

    def passed(self) -> bool:
        return time.monotonic() >= self.at

    def clip(self, seconds: float) -> float:
        return max(min(seconds, self.at - time.monotonic()), 0.0)
