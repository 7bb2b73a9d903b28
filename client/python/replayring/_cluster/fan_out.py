"""Calls to several shards at once."""

from __future__ import annotations

import functools
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from replayring._base.arguments import Deadline
from replayring._base.bell import Bell
from replayring._base.errors import Error, Timeout, TokenReplaced, Unavailable, from_grpc
from replayring._transport.connection import Connection
from replayring._transport.local_call import LocalCall
from replayring._transport.retries import Canceller

_log = logging.getLogger("replayring")

# Beyond the time that the bytes need: how long a shard may be silent before the others go on.
_PATIENCE_SECONDS = 1.0
# The same, for a shard that was away at its last call.
_SHORT_PATIENCE_SECONDS = 0.05
# How long replies on the local channel are waited for, before each gets a thread to do that.
_LOCAL_SECONDS = 0.01


def is_absence(error: Error) -> bool:
    return isinstance(error, Unavailable) or (isinstance(error, Timeout) and not error.reason)


def is_silent(connection: Connection) -> bool:
    overdue = connection.overdue
    return overdue is not None and not overdue.done()


def _note_presence(connection: Connection, absence: Error | None) -> None:
    if absence is not None and not connection.away:
        _log.warning("a shard is away: %s", absence)
    elif absence is None and connection.away:
        _log.info("the shard at %s is back", connection.address)
    connection.away = absence is not None


def silence_of(connection: Connection) -> Timeout:
    return Timeout(f"timed out waiting for the daemon at {connection.address} to answer")


def _deliver(
    connection: Connection, call: Any, taker: Callable[[bytes], None] | None, _: Any
) -> None:
    failure = None if call.cancelled() else call.exception()
    if call.cancelled() or (failure and is_absence(from_grpc(failure, connection.address))):
        return
    # A late reply counts, or a distant shard would stay away for missing the short patience.
    _note_presence(connection, None)
    if taker is not None and failure is None:
        taker(call.result())


class FanOut:
    """At most one call to each shard. Use it in one sheltered job, and end it with `leave`."""

    def __init__(self, canceller: Canceller | None = None) -> None:
        self.pending: dict[int, tuple[Connection, Any]] = {}
        self._ended: deque[tuple[int, Error | None] | None] = deque()
        self._bell = Bell()
        self._overdue_at: dict[int, float] = {}
        # For making each call once more, if the token is replaced meanwhile.
        self._retries: dict[int, tuple[str, bytes, float | None]] = {}
        if canceller is not None:
            canceller.watch(self)

    def cancel(self) -> None:
        """Makes `outcomes` raise. A Canceller calls it from another thread."""
        self._ended.append(None)
        self._bell.ring()

    def start(
        self, shard: int, connection: Connection, method: str, request: bytes, seconds: float | None
    ) -> None:
        """`seconds` is for the daemon's work. The time for the bytes is added."""
        self._retries[shard] = method, request, seconds
        self._start(shard, connection, method, request, seconds)

    def _start(
        self, shard: int, connection: Connection, method: str, request: bytes, seconds: float | None
    ) -> None:
        grace = connection.grace(len(request))
        patience = _SHORT_PATIENCE_SECONDS if connection.away else _PATIENCE_SECONDS + grace
        self._overdue_at[shard] = time.monotonic() + patience
        ended, bell = self._ended, self._bell

        def note_end(_: Any) -> None:
            ended.append((shard, None))
            bell.ring()

        try:
            call = connection.start(method, request, None if seconds is None else seconds + grace)
        except Unavailable as error:
            self.pending[shard] = connection, None
            ended.append((shard, error))
        else:
            self.pending[shard] = connection, call
            call.add_done_callback(note_end)

    def _settle(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        for _, call in self.pending.values():
            if isinstance(call, LocalCall):
                call.settle(until)

    def outcomes(self, at_least: float = 0.0) -> Iterator[tuple[int, bytes | Error]]:
        """Yields each as it comes, until the rest are overdue and `at_least` seconds are over."""
        earliest = time.monotonic() + at_least
        while self.pending:
            self._settle(_LOCAL_SECONDS)
            until = max(earliest, *(self._overdue_at[shard] for shard in self.pending))
            if not self._bell.wait_until(lambda: self._ended, Deadline(until - time.monotonic())):
                return
            if (event := self._ended.popleft()) is None:
                raise Error("the call was cancelled")
            shard, error = event
            connection, call = self.pending.pop(shard)
            outcome: bytes | Error
            try:
                outcome = error or connection.result(call)
            except Error as failure:
                outcome = failure
            retry = self._retries.pop(shard, None)
            if isinstance(outcome, TokenReplaced) and retry is not None:
                self._start(shard, connection, *retry)
                continue
            is_away = isinstance(outcome, Error) and is_absence(outcome)
            _note_presence(connection, outcome if isinstance(outcome, Error) and is_away else None)
            yield shard, outcome

    def leave(self, takers: Mapping[int, Callable[[bytes], None]] | None = None) -> None:
        """Lets the calls that have not ended run on, and gives their replies to `takers`."""
        for shard, (connection, call) in self.pending.items():
            if call is None:
                continue
            if time.monotonic() >= self._overdue_at[shard]:
                _note_presence(connection, silence_of(connection))
                connection.overdue = call
            # The callback also keeps the call alive: grpcio cancels one that nothing refers to.
            taker = (takers or {}).get(shard)
            call.add_done_callback(functools.partial(_deliver, connection, call, taker))
            if isinstance(call, LocalCall):
                call.set_aside()

    def abort(self) -> None:
        for _, call in self.pending.values():
            if call is not None:
                call.cancel()
