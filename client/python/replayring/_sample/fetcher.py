"""Prefetching on threads."""

from __future__ import annotations

import contextlib
import math
import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from replayring._base import at_exit
from replayring._base.arguments import Deadline
from replayring._base.bell import Bell
from replayring._base.errors import Error, Timeout, fresh_copy
from replayring._base.shelter import sheltered
from replayring._records.batch import Batch
from replayring._transport.retries import Canceller, is_transient

_EXIT_SECONDS = 30.0
MAX_REQUESTS = 64

T = TypeVar("T")
Fetch = Callable[[Deadline, Canceller | None], T]


def attempt_seconds(timeout: float) -> float:
    """The caller's timeout runs only while it waits. Short attempts tell it what it waited for."""
    return min(max(timeout / 2, 0.05), 5.0)


def _discard(fetched: object) -> None:
    if isinstance(fetched, Batch):
        fetched._discard()


class Fetcher(Generic[T]):
    """Kept apart from Batches, so that its threads do not keep an abandoned iterator alive."""

    def __init__(
        self, fetch: Fetch[T], may_pipeline: Callable[[], bool], ahead: int, timeout: float
    ) -> None:
        """Starts to fetch. Call it sheltered."""
        self._fetch, self._may_pipeline = fetch, may_pipeline
        self._ahead = ahead
        self._attempt_seconds = attempt_seconds(timeout)
        # Only for the fetching threads. The caller's may be interrupted, and so never takes it.
        self._lock = threading.RLock()
        self._room, self._arrived = Bell(), Bell()
        self._ready: deque[T] = deque()
        self._on_their_way = 0
        self._obstacle: Error = Timeout("timed out waiting for a batch", "TIMEOUT")
        self._failure: Exception | None = None
        self.is_stopped = self._is_retired = self._has_ended = False
        # One for each thread.
        self._cancellers = [Canceller() for _ in range(min(ahead, MAX_REQUESTS))]
        self._thread = threading.Thread(target=self._lead, name="replayring-prefetch", daemon=True)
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
            self._has_ended = True
            self._arrived.ring()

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
                is_wanted = not self.is_stopped
                self._ready += arrivals if is_wanted else []
                self._on_their_way -= 1
            self._arrived.ring()
            self._room.ring()
            if arrivals:
                if not is_wanted:
                    _discard(arrivals[0])
                return True
        return False

    def _take_room(self) -> bool:
        def is_over() -> bool:
            return self.is_stopped or self._is_retired or self._failure is not None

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

    def retire(self) -> None:
        """Asks for no more batches. Those that are on their way can still be taken."""
        self._is_retired = True
        self._room.ring()

    def take(self, deadline: Deadline) -> T | None:
        """None if it is retired, and has no more."""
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
            if self._has_ended and not self._ready and self._failure is None:
                return None
            if not self._arrived.wait_until(
                lambda: self._ready or self.is_stopped or self._has_ended or self._has_failed(),
                deadline,
            ):
                raise fresh_copy(self._obstacle)

    @sheltered
    def stop(self) -> None:
        with self._lock:
            self.is_stopped = True
        # First, so that no waiting request takes the units that are released.
        for canceller in self._cancellers:
            canceller.cancel()
        with contextlib.suppress(IndexError):
            while True:
                _discard(self._ready.popleft())
        self._room.ring()
        self._arrived.ring()

    def close(self) -> None:
        self.stop()
        self._thread.join()
