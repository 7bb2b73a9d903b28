"""The future of a background update."""

from __future__ import annotations

import math
from concurrent.futures import Future
from typing import TypeVar

from replayring._base.arguments import Deadline
from replayring._base.bell import Bell
from replayring._base.shelter import sheltered

_T = TypeVar("_T")


class RunningFuture(Future[_T]):
    """It cannot be cancelled, which would leave a hole in the order of updates.

    Its methods are sheltered, since each takes a lock that the updating thread needs too.
    """

    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()
        self._ended = ended = Bell()
        super().add_done_callback(lambda _: ended.ring())

    __repr__ = sheltered(Future.__repr__)
    add_done_callback = sheltered(Future.add_done_callback)
    cancel = sheltered(Future.cancel)
    cancelled = sheltered(Future.cancelled)
    done = sheltered(Future.done)
    running = sheltered(Future.running)

    @sheltered
    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._ended.wait_until(self.done, Deadline(math.inf if timeout is None else timeout))
        return super().exception(0)

    @sheltered
    def result(self, timeout: float | None = None) -> _T:
        self.exception(timeout)
        return super().result(0)
