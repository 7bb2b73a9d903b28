"""The usual priority update, to one daemon on this host, in as few steps as it can take."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from replayring._base.errors import InvalidArgument, NotFound
from replayring._records.handles import HANDLE
from replayring._records.leaves import as_array, is_array
from replayring._records.payload import field_prefix
from replayring._records.wire import malformed
from replayring._transport.connection import Connection
from replayring._update.requests import UpdateResult, front_of_priorities
from replayring.v1.service_pb2 import UpdatePrioritiesResponse

_BOOL, _FLOAT32, _FLOAT64 = np.dtype(bool), np.dtype("<f4"), np.dtype("<f8")


@functools.lru_cache(maxsize=64)
def _fronts(table: str, view: str, count: int) -> tuple[bytes, bytes]:
    """Of the request and of its reply."""
    outcomes = field_prefix(UpdatePrioritiesResponse.OUTCOMES_FIELD_NUMBER, count)
    return front_of_priorities(table, view, count), outcomes


def update_priorities(
    connection: Connection, table: str, view: str, handles: Any, priorities: Any, until: float
) -> UpdateResult | None:
    """None if it must go the long way, which converts other arguments and words the errors."""
    if type(priorities) is not np.ndarray:
        if not is_array(priorities):
            return None
        priorities = as_array(priorities)
    if type(handles) is not np.ndarray or handles.dtype is not HANDLE:
        return None
    shape, count = handles.shape, handles.size
    if not (shape and count) or priorities.shape not in (shape, (*shape, 1)):
        return None
    if priorities.dtype is _FLOAT32:
        priorities = priorities.astype(_FLOAT64)
    elif priorities.dtype is not _FLOAT64:
        return None
    front, expected = _fronts(table, view, count)
    message = b"".join((front, handles.tobytes(), priorities.tobytes()))
    try:
        # The daemon checks the values before it changes any.
        reply = connection.call_shortly(b"UpdatePriorities", message, until)
    except (InvalidArgument, NotFound):
        return None
    if reply is None:
        return None
    outcomes = bytearray(reply[len(expected) : len(expected) + count])
    if len(outcomes) != count or not reply.startswith(expected):
        raise malformed("it does not answer for each handle")
    # A priority has no version to lose by, so each outcome is 0 or 1.
    return UpdateResult(np.ndarray(shape, _BOOL, outcomes), np.zeros(shape, _BOOL))
