"""Prefetching on the local channel: requests that are sent ahead, with no thread."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque

from replayring._base.arguments import Deadline
from replayring._base.errors import (
    SHARDS_CHANGED,
    Error,
    InvalidArgument,
    Timeout,
    TokenReplaced,
    fresh_copy,
)
from replayring._records.batch import Batch
from replayring._sample.fetcher import MAX_REQUESTS, attempt_seconds
from replayring._sample.sampler import Sampler
from replayring._transport.connection import Connection
from replayring._transport.local import LocalError, LocalSocket, frame
from replayring._transport.retries import is_transient
from replayring._transport.shared_memory import Loan

# So many requests of this size fit into a socket's buffer, so sending them never waits.
_MAX_REQUEST_BYTES = 1024
# For a request that replaces one that ran out while the caller was elsewhere.
_SECOND_LOOK_SECONDS = 0.02
_FAREWELL_SECONDS = 0.2


def _suits(sampler: Sampler) -> bool:
    """Nothing would renew the lease of a reply that waits in the socket."""
    return sampler.request_bytes <= _MAX_REQUEST_BYTES and not sampler.expects_leases


class Ahead:
    """The daemon serves the requests in turn, and each batch that is taken makes room for one more.

    After an error that may pass, or an interrupt, it sends no more, and `take` soon gives None.
    """

    def __init__(
        self,
        sampler: Sampler,
        connection: Connection,
        socket: LocalSocket,
        depth: int,
        timeout: float,
    ) -> None:
        self._connection, self._socket, self._open = connection, socket, sampler.open
        self._request = sampler.plain_request(attempt_seconds(timeout))
        self._depth = min(depth, MAX_REQUESTS)
        self._lock = threading.RLock()
        # The loan and the token of each request whose reply has not been read.
        self._line: deque[tuple[Loan, str | None]] = deque()
        # True while the line and the socket may disagree, and so for good after an interrupt.
        self._is_torn = False
        self._obstacle: Error = Timeout("timed out waiting for a batch", "TIMEOUT")
        self._failure: Error | None = None
        self.is_stopped = self.has_met_trouble = False

    @staticmethod
    def is_possible(sampler: Sampler) -> bool:
        """Whether `start` is likely to succeed."""
        first, *others = sampler.connections
        return not others and first.is_local and _suits(sampler)

    @classmethod
    def start(cls, sampler: Sampler, depth: int, timeout: float) -> Ahead | None:
        """None unless there is one daemon, and its local channel is at hand. Call it sheltered."""
        connection, *others = sampler.connections
        if others or not _suits(sampler):
            return None
        if (socket := connection.spare_socket()) is None:
            return None
        ahead = cls(sampler, connection, socket, depth, timeout)
        ahead._refill()
        return ahead

    def take(self, deadline: Deadline) -> Batch | None:
        """None once no reply is left and no more requests are sent."""
        lock = self._lock
        try:
            batch = None
            if lock.acquire(False) or lock.acquire(True, deadline.clip(threading.TIMEOUT_MAX)):
                batch = self._read(deadline.at)
                lock.release()
        except BaseException:
            # Unlike a `finally`, this also covers an interrupt at the release.
            with contextlib.suppress(RuntimeError):
                lock.release()
            raise
        if self.is_stopped:
            raise StopIteration
        if batch is not None:
            return batch
        if self._line:
            raise fresh_copy(self._obstacle)
        if self._failure is not None:
            raise fresh_copy(self._failure)
        return None

    def _read(self, until: float) -> Batch | None:
        line, socket, has_waited = self._line, self._socket, False
        if self._is_torn:
            socket.cancel()
            line.clear()
        while line:
            self._is_torn = True
            try:
                reply = socket.take()
            except LocalError as cause:
                self._note(cause)
                self._is_torn = False
                if not has_waited:
                    until = max(until, time.monotonic() + _SECOND_LOOK_SECONDS)
                continue
            if reply is not None:
                loan, _ = line.popleft()
                self._refill()
                self._is_torn = False
                return self._open(self._connection, reply, loan)
            self._is_torn, has_waited = False, True
            if not socket.wait(until):
                break
        return None

    def _refill(self) -> None:
        connection, socket, line = self._connection, self._socket, self._line
        try:
            while len(line) < self._depth and not (self.has_met_trouble or self.is_stopped):
                connection.introduce(socket)
                loan = connection.memory.lend()
                socket.send(frame(b"Sample", self._request + loan[0]))
                line.append((loan, socket.token))
        except LocalError:
            # The replies that have come can still be read.
            self.has_met_trouble = True

    def _note(self, cause: LocalError) -> None:
        _, token = self._line.popleft()
        error = self._connection.diagnose(cause, token)
        if not self._socket.is_usable:
            self._line.clear()
        if isinstance(error, Timeout):
            self._obstacle = error
        elif not isinstance(error, TokenReplaced):
            self.has_met_trouble = True
            # The view may have got a lease. If not, the thread that takes over gets the same error.
            may_pass = is_transient(error) or isinstance(error, InvalidArgument)
            if not may_pass and error.reason != SHARDS_CHANGED:
                self._failure = self._failure or error
        self._refill()

    def stop(self) -> None:
        self.is_stopped = True
        self._socket.cancel()

    def close(self) -> None:
        """Waits for the daemon to let go, so that no request takes a window that comes later."""
        self.is_stopped, until = True, time.monotonic() + _FAREWELL_SECONDS
        self._socket.finish_sending()
        self._socket.wait_for_end(until)
        self.stop()
