"""When a call is tried again, and how another thread stops that."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

from replayring._base.errors import Error, ResourceExhausted, Unavailable
from replayring._base.shelter import sheltered


def pauses() -> Iterator[float]:
    """The seconds to wait before each retry."""
    pause = 0.01
    while True:
        yield pause
        pause = min(pause * 2, 0.25)


def is_transient(error: Error, waits_for_room: bool = True) -> bool:
    if error.reason == "NO_ROOM" and not waits_for_room:
        return False
    # With no reason, it is gRPC in the daemon that ran out of memory.
    is_full = isinstance(error, ResourceExhausted) and error.reason in ("NO_ROOM", "")
    return is_full or isinstance(error, Unavailable)


class Canceller:
    """Lets another thread end the calls that are made with it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._call: Any = None
        self.cancelled = False

    @sheltered
    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            if self._call is not None:
                self._call.cancel()

    def watch(self, call: Any) -> Any:
        with self._lock:
            self._call = call
            if self.cancelled:
                call.cancel()
        return call
