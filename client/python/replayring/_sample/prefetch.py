"""An iterator of batches, which can fetch ahead on a thread."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from replayring._base import at_exit
from replayring._base.arguments import Deadline
from replayring._base.bell import Bell
from replayring._base.errors import Error, Timeout, fresh_copy
from replayring._base.fork import check_not_forked, is_forked
from replayring._base.shelter import sheltered
from replayring._transport.connection import Canceller, is_transient

_EXIT_SECONDS = 30.0
_MAX_REQUESTS = 64

T = TypeVar("T")
Fetch = Callable[[Deadline, Canceller | None], T]


class _Fetcher(Generic[T]):
    """Kept apart from Batches, so that its threads do not keep an abandoned iterator alive."""

    def __init__(
        self, fetch: Fetch[T], may_pipeline: Callable[[], bool], ahead: int, timeout: float
    ) -> None:
        self._fetch, self._may_pipeline = fetch, may_pipeline
        self._ahead = ahead
        # The caller's timeout runs only while it waits. Short attempts tell it what it waited for.
        self._attempt_seconds = min(max(timeout / 2, 0.05), 5.0)
        # Only for the fetching threads. The caller's may be interrupted, and so never takes it.
        self._lock = threading.RLock()
        self._room, self._arrived = Bell(), Bell()
        self._ready: deque[T] = deque()
        self._on_their_way = 0
        self._obstacle: Error = Timeout("timed out waiting for a batch", "TIMEOUT")
        self._failure: Exception | None = None
        self.is_stopped = False
        # One for each thread.
        self._cancellers = [Canceller() for _ in range(min(ahead, _MAX_REQUESTS))]
        self._thread = threading.Thread(target=self._lead, name="replayring-prefetch", daemon=True)

    @sheltered
    def start(self) -> None:
        # At exit Python would kill the thread wherever it is, such as in torch or holding a lock.
        at_exit.add(self._end)
        self._thread.start()

    def _end(self, exit_began: float) -> None:
        self.stop()
        self._thread.join(_EXIT_SECONDS)

    def _lead(self) -> None:
        first, *others = self._cancellers
        helpers = []
        try:
            if self._fetch_one(first) and others and self._may_pipeline():
                for canceller in others:
                    helper = threading.Thread(target=self._run, args=[canceller], daemon=True)
                    helper.start()
                    helpers.append(helper)
            self._run(first)
        finally:
            for helper in helpers:
                helper.join()
            at_exit.remove(self._end)

    def _run(self, canceller: Canceller) -> None:
        while self._fetch_one(canceller):
            pass

    def _fetch_one(self, canceller: Canceller) -> bool:
        """False once there is nothing more to fetch."""
        while self._take_room():
            arrivals = []
            try:
                arrivals.append(self._fetch(Deadline(self._attempt_seconds), canceller))
            except Error as error:
                if isinstance(error, Timeout) or is_transient(error):
                    self._obstacle = error
                else:
                    self._failure = error
            except Exception as error:
                self._failure = error
            with self._lock:
                self._ready += [] if self.is_stopped else arrivals
                self._on_their_way -= 1
            self._arrived.ring()
            self._room.ring()
            if arrivals:
                return True
        return False

    def _take_room(self) -> bool:
        def is_over() -> bool:
            return self.is_stopped or self._failure is not None

        def has_room() -> bool:
            return len(self._ready) + self._on_their_way < self._ahead

        while True:
            self._room.wait_until(lambda: is_over() or has_room(), Deadline(math.inf))
            with self._lock:
                if is_over():
                    return False
                if has_room():
                    self._on_their_way += 1
                    return True

    def has_one(self) -> bool:
        return bool(self._ready)

    def _has_failed(self) -> bool:
        return self._failure is not None and not self._on_their_way and not self._ready

    def take(self, deadline: Deadline) -> T:
        while True:
            try:
                with contextlib.suppress(IndexError):
                    return self._ready.popleft()
            finally:
                # Even with nothing taken, since the last call may have been interrupted here.
                self._room.ring()
            if self.is_stopped:
                raise StopIteration
            if self._failure is not None and self._has_failed():
                raise self._failure
            if not self._arrived.wait_until(
                lambda: self._ready or self.is_stopped or self._has_failed(), deadline
            ):
                raise fresh_copy(self._obstacle)

    @sheltered
    def stop(self) -> None:
        with self._lock:
            self.is_stopped = True
            self._ready.clear()
        self._room.ring()
        self._arrived.ring()
        for canceller in self._cancellers:
            canceller.cancel()

    def join(self) -> None:
        self._thread.join()


class Batches(Generic[T]):
    """Holds at most `prefetch` batches, counting those on their way.

    An error comes after the batches that were fetched before it. After a timeout, iteration can go
    on. Closing the iterator, or dropping it, discards what it holds.
    """

    _fetcher: _Fetcher[T] | None = None

    def __init__(
        self, fetch: Fetch[T], may_pipeline: Callable[[], bool], prefetch: int, timeout: float
    ) -> None:
        """After the first batch, `may_pipeline` says whether to ask for several at once.

        It ends only if `fetch` raises StopIteration.
        """
        self._closed = False
        self._fetch = fetch
        self._timeout = timeout
        check_not_forked()
        if prefetch:
            self._fetcher = _Fetcher(fetch, may_pipeline, prefetch, timeout)
            self._fetcher.start()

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
        fetcher = self._fetcher
        if fetcher and not fetcher.is_stopped and not sys.is_finalizing() and not is_forked():
            fetcher.stop()
