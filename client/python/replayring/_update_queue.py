"""The queue that keeps a client's background updates in order."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from replayring._arguments import Deadline
from replayring._errors import Timeout
from replayring._fork import check_not_forked
from replayring._updates import UpdateResult


class UpdateQueue:
    """Sends a client's background updates one at a time, in the order in which they were made."""

    _MAX_BYTES = 64 << 20
    _MAX_UPDATES = 1024

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._executor: ThreadPoolExecutor | None = None
        self._bytes = self._submitted = self._done = 0
        self._error: BaseException | None = None

    def submit(
        self, send: Callable[[], UpdateResult], size: int, deadline: Deadline
    ) -> Future[UpdateResult]:
        def has_room() -> bool:
            waiting = self._submitted - self._done
            return not waiting or (
                self._bytes + size <= self._MAX_BYTES and waiting < self._MAX_UPDATES
            )

        check_not_forked()
        with self._changed:
            self._wait(has_room, deadline)
            self._executor = self._executor or ThreadPoolExecutor(1, "replayring-updates")
            future: Future[UpdateResult] = Future()
            # An update that was cancelled would leave a hole in the order.
            future.set_running_or_notify_cancel()
            self._executor.submit(self._run, send, size, future)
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
        # Under the lock, so that whoever flushes finds the future done; and last, so that its
        # callbacks may update too.
        with self._changed:
            self._bytes -= size
            self._done += 1
            self._changed.notify_all()
            if isinstance(outcome, Exception):
                self._error = self._error or outcome
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

    def flush(self, deadline: Deadline) -> None:
        if not self._submitted:
            return
        check_not_forked()
        with self._changed:
            last = self._submitted
            self._wait(lambda: self._done >= last, deadline)

    def _wait(self, condition: Callable[[], bool], deadline: Deadline) -> None:
        """Also raises, once, the first failure since the last time: few look at every future."""
        if not self._changed.wait_for(condition, deadline.remaining()):
            raise Timeout("timed out waiting for earlier updates to be applied", "TIMEOUT")
        error, self._error = self._error, None
        if error is not None:
            raise error
