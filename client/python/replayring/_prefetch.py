"""An endless iterator of batches, which can fetch ahead on a thread."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from replayring import _exit
from replayring._arguments import Deadline
from replayring._connection import Canceller, check_not_forked, is_forked, is_transient
from replayring._errors import Error, Timeout, fresh_copy

_EXIT_SECONDS = 30.0

T = TypeVar("T")
Fetch = Callable[[Deadline, Canceller | None], T]


class _Fetcher(Generic[T]):
    """Kept apart from Batches, so that its thread does not keep an abandoned iterator alive."""

    def __init__(self, fetch: Fetch[T], ahead: int, timeout: float) -> None:
        self._fetch = fetch
        self._ahead = ahead
        # The caller's timeout runs only while it waits. Short attempts tell it what it waited for.
        self._attempt_seconds = min(max(timeout / 2, 0.05), 5.0)
        self._changed = threading.Condition()
        self._ready: deque[T] = deque()
        self._obstacle: Error = Timeout("timed out waiting for a batch", "TIMEOUT")
        self._failure: Exception | None = None
        self._canceller = Canceller()
        self._thread = threading.Thread(target=self._run, name="replayring-prefetch", daemon=True)
        # Python would kill the thread wherever it is, such as inside torch or holding a lock.
        _exit.add(self._end)
        self._thread.start()

    def _end(self, exit_began: float) -> None:
        self.stop()
        self._thread.join(_EXIT_SECONDS)

    def _run(self) -> None:
        try:
            self._fetch_until_stopped()
        finally:
            _exit.remove(self._end)

    def _fetch_until_stopped(self) -> None:
        while self._await_room():
            try:
                item = self._fetch(Deadline(self._attempt_seconds), self._canceller)
            except Exception as error:
                with self._changed:
                    if isinstance(error, Error) and (
                        isinstance(error, Timeout) or is_transient(error)
                    ):
                        self._obstacle = error
                        continue
                    self._failure = error
                    self._changed.notify_all()
                    return
            with self._changed:
                self._ready.append(item)
                self._changed.notify_all()
            del item

    def _await_room(self) -> bool:
        with self._changed:
            while len(self._ready) >= self._ahead and not self._canceller.cancelled:
                self._changed.wait()
        return not self._canceller.cancelled

    def has_one(self) -> bool:
        return bool(self._ready)

    def take(self, deadline: Deadline) -> T:
        with self._changed:
            while not self._ready:
                if self._canceller.cancelled:
                    raise StopIteration
                if self._failure is not None:
                    raise self._failure
                if deadline.passed():
                    raise fresh_copy(self._obstacle)
                self._changed.wait(deadline.remaining())
            self._changed.notify_all()
            return self._ready.popleft()

    def stop(self) -> None:
        self._canceller.cancel()
        with self._changed:
            self._ready.clear()
            self._changed.notify_all()

    def join(self) -> None:
        self._thread.join()


class Batches(Generic[T]):
    """Holds at most `prefetch` batches, counting the one on its way.

    An error comes after the batches that were fetched before it. After a timeout, iteration can go
    on. Closing the iterator, or dropping it, discards what it holds.
    """

    def __init__(self, fetch: Fetch[T], prefetch: int, timeout: float) -> None:
        self._closed = False
        self._fetcher: _Fetcher[T] | None = None
        self._fetch = fetch
        self._timeout = timeout
        check_not_forked()
        if prefetch:
            self._fetcher = _Fetcher(fetch, prefetch, timeout)

    def __iter__(self) -> Batches[T]:
        return self

    def __next__(self) -> T:
        return self._take(Deadline(self._timeout))

    def _take(self, deadline: Deadline) -> T:
        if self._closed:
            raise StopIteration
        check_not_forked()
        return self._fetcher.take(deadline) if self._fetcher else self._fetch(deadline, None)

    def _has_one(self) -> bool:
        return self._fetcher is not None and self._fetcher.has_one()

    def close(self) -> None:
        self._closed = True
        if self._fetcher is not None:
            self._fetcher.stop()
            self._fetcher.join()

    def __enter__(self) -> Batches[T]:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._fetcher is not None and not sys.is_finalizing() and not is_forked():
            self._fetcher.stop()
