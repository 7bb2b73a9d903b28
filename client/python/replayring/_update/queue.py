"""The queue that keeps a client's background updates in order."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from replayring._base.arguments import Deadline
from replayring._base.bell import Bell
from replayring._base.errors import Timeout
from replayring._base.fork import check_not_forked
from replayring._base.future import RunningFuture
from replayring._base.shelter import sheltered, stop_if_abandoned
from replayring._update.requests import UpdateResult


class UpdateQueue:
    """Sends a client's background updates one at a time, in the order in which they were made."""

    _MAX_BYTES = 64 << 20
    _MAX_UPDATES = 1024

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._changed = Bell()
        self._executor: ThreadPoolExecutor | None = None
        self._is_closed = False
        # An update is answered, and then done once the callbacks of its future have returned.
        self._bytes = self._submitted = self._answered = self._done = 0
        self._thread_in_callbacks: int | None = None
        self._error: BaseException | None = None

    @sheltered
    def submit(
        self, send: Callable[[], UpdateResult], size: int, deadline: Deadline
    ) -> Future[UpdateResult]:
        def has_room() -> bool:
            waiting = self._submitted - self._answered
            return not waiting or (
                self._bytes + size <= self._MAX_BYTES and waiting < self._MAX_UPDATES
            )

        check_not_forked()
        while True:
            self._wait(has_room, deadline)
            with self._lock:
                stop_if_abandoned()
                if has_room():
                    self._executor = self._executor or ThreadPoolExecutor(1, "replayring-updates")
                    future: Future[UpdateResult] = RunningFuture()
                    self._executor.submit(self._run, send, size, future)
                    self._is_closed = False
                    self._bytes += size
                    self._submitted += 1
                    return future

    def _run(
        self, send: Callable[[], UpdateResult], size: int, future: Future[UpdateResult]
    ) -> None:
        outcome: UpdateResult | Exception
        try:
            outcome = send()
        except Exception as error:
            outcome = error
            self._error = self._error or error
        with self._lock:
            self._bytes -= size
            self._answered += 1
        self._thread_in_callbacks = threading.get_ident()
        try:
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)
        finally:
            self._thread_in_callbacks = None
            self._done += 1
            self._changed.ring()
        if self._is_closed and (executor := self._retire()):
            executor.shutdown(wait=False)

    def is_idle(self) -> bool:
        """Whether `flush` would neither wait nor raise."""
        return self._done >= self._submitted and self._error is None

    def flush(self, deadline: Deadline) -> None:
        if not (last := self._submitted):
            return
        check_not_forked()
        # A callback that updates must not wait for its own return.
        is_callback = self._thread_in_callbacks == threading.get_ident()
        self._wait(lambda: (self._answered if is_callback else self._done) >= last, deadline)

    def close(self) -> None:
        """Ends the thread now, or else after the updates that are left. Call it sheltered."""
        self._is_closed = True
        if executor := self._retire():
            executor.shutdown()

    def _retire(self) -> ThreadPoolExecutor | None:
        with self._lock:
            if self._done < self._submitted:
                return None
            executor, self._executor = self._executor, None
            return executor

    def _wait(self, condition: Callable[[], bool], deadline: Deadline) -> None:
        """Also raises the first failure not yet raised, since few callers check every future."""
        if not self._changed.wait_until(condition, deadline):
            raise Timeout("timed out waiting for earlier updates to be applied", "TIMEOUT")
        if (error := self._error) is not None:
            self._error = None
            raise error
