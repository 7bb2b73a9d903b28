"""Descriptors that wake a thread from `poll`. Only Linux has them, like the local channel."""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
import time
from collections.abc import Callable


class _Descriptor:
    """It is closed when it is dropped, so no thread can set another that has taken its number."""

    number = -1

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.number, 8)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.number >= 0:
            close(self.number)


class Event(_Descriptor):
    def __init__(self) -> None:
        self.number = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)


class EventAlarm:
    """Lets a Bell set an Event."""

    def __init__(self, event: Event) -> None:
        self._event = event

    def put(self, _: None) -> None:
        os.eventfd_write(self._event.number, 1)


class Timer(_Descriptor):
    """Unlike a timeout, it can be put off without waking the thread that waits for it."""

    def __init__(self, seconds: float) -> None:
        """`seconds` must be above 0."""
        # The os module has these only from Python 3.13.
        libc = ctypes.PyDLL(None)
        self._set_time = libc.timerfd_settime
        self._setting = struct.pack("4l", 0, 0, *divmod(int(seconds * 1e9), 10**9))
        self.number = libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC | os.O_NONBLOCK)
        if self.number < 0:
            raise OSError("no timer could be made")

    def restart(self) -> None:
        self._set_time(self.number, 0, self._setting, None)
