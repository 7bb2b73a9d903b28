"""The list of shards, and calls that go to one of them or to all. One daemon is a list of one."""

from __future__ import annotations

import contextlib
import enum
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from replayring._base.arguments import Deadline
from replayring._base.bell import sleep
from replayring._base.errors import SHARDS_CHANGED, Error, InvalidArgument, NotFound
from replayring._base.shelter import sheltered
from replayring._cluster.fan_out import FanOut, is_absence, is_silent, silence_of
from replayring._records.wire import parse_reply
from replayring._transport.connection import Connection, with_timeout
from replayring._transport.credentials import Credentials
from replayring._transport.retries import Canceller, is_transient, pauses
from replayring.v1.shard_pb2 import DescribeShardResponse

_DESCRIBE = "DescribeShard"
_RECONSIDER_SECONDS = 1.0


@dataclass
class Replies:
    found: dict[int, bytes] = field(default_factory=dict)
    # The shards that answered NOT_FOUND.
    lacking: dict[int, Error] = field(default_factory=dict)
    away: list[int] = field(default_factory=list)

    def any(self) -> dict[int, bytes]:
        """`found` in order of shard. Raises NotFound if it is empty."""
        if not self.found:
            raise self.lacking[min(self.lacking)]
        return dict(sorted(self.found.items()))


class Need(enum.Enum):
    """How many shards must answer for a call to go on without those that are away."""

    NONE = enum.auto()
    # An answer of NOT_FOUND does not count.
    ONE = enum.auto()
    ALL = enum.auto()


@dataclass(frozen=True)
class ShardInfo:
    address: str
    # False while it is away, starts or recovers.
    up: bool
    draining: bool


class Shards:
    """Thread-safe. One address is taken for the only shard until its daemon says otherwise."""

    def __init__(
        self, given: Sequence[str], credentials: Credentials, may_be_local: bool = False
    ) -> None:
        self.may_be_local = may_be_local
        self._given = list(given)
        self._credentials = credentials
        self._lock = threading.Lock()
        self._refreshed_at = 0.0
        # Replaced and never changed in place, so that it can be read without the lock.
        self.connections: list[Connection] = []
        self.adopt(self._given)

    def __len__(self) -> int:
        return len(self.connections)

    @sheltered
    def _adopt_safely(self, addresses: Sequence[str]) -> None:
        with self._lock:
            self.adopt(addresses)

    def adopt(self, addresses: Sequence[str]) -> None:
        """Replaces the list. It takes no lock, so other threads must not have the client yet."""
        # Behind a gateway, all have one address.
        known: dict[str, list[Connection]] = {}
        for connection in self.connections:
            known.setdefault(connection.address, []).append(connection)
        connections = [
            known[a].pop(0) if known.get(a) else Connection(a, self._credentials, self.may_be_local)
            for a in addresses
        ]
        for index, connection in enumerate(connections):
            connection.place(index, len(connections))
        self.connections = connections

    def close(self) -> None:
        for connection in self.connections:
            connection.close()

    def connection(self, shard: int) -> Connection:
        connections = self.connections
        if shard >= len(connections):
            raise NotFound(
                f"there is no shard {shard}: it was removed, or never listed", "NO_SHARD"
            )
        return connections[shard]

    def count_of(self, shard: DescribeShardResponse) -> int:
        """The number of shards according to one shard's description."""
        return len(shard.addresses) or len(self._given)

    def refresh(self, deadline: Deadline) -> dict[int, DescribeShardResponse]:
        """Asks every shard for its list of shards, and adopts the longest."""
        self._refreshed_at = time.monotonic()
        found = self.ask(_DESCRIBE, b"", deadline, Need.ONE).any()
        shards = {
            index: parse_reply(DescribeShardResponse, reply) for index, reply in found.items()
        }
        longest = max(shards.values(), key=self.count_of)
        # A list of the user's own may hold names under which only this client reaches the shards.
        own = self._given if self._given[1:] else []
        if self.count_of(longest) == 1 or longest.gateway:
            own = [self.connections[0].address] * self.count_of(longest)
        self._adopt_safely([*own, *longest.addresses[len(own) :]][: self.count_of(longest)])
        return shards

    def describe(self, deadline: Deadline) -> list[ShardInfo]:
        asked: list[str] = []
        while asked != (addresses := [connection.address for connection in self.connections]):
            asked, shards = addresses, self.refresh(deadline)
        absent = DescribeShardResponse()
        return [
            ShardInfo(address, shards.get(i, absent).ready, shards.get(i, absent).draining)
            for i, address in enumerate(addresses)
        ]

    def reconsider(self) -> None:
        """A shard that is away may have been removed from the list, or have a new address there."""
        if len(self) > 1 and time.monotonic() > self._refreshed_at + _RECONSIDER_SECONDS:
            with contextlib.suppress(Error):
                self.refresh(Deadline(0))

    def call(
        self,
        shard: int,
        method: str,
        request: bytes,
        deadline: Deadline,
        *,
        timeout_field: int = 0,
        canceller: Canceller | None = None,
    ) -> bytes:
        while True:
            try:
                return self.connection(shard).call(
                    method, request, deadline, timeout_field=timeout_field, canceller=canceller
                )
            except Error as error:
                if error.reason != SHARDS_CHANGED:
                    raise
            self.refresh(deadline)

    def call_only(
        self,
        method: str,
        request: bytes,
        deadline: Deadline,
        timeout_field: int = 0,
        canceller: Canceller | None = None,
        waits_for_room: bool = True,
    ) -> bytes | None:
        """The reply of the only shard, or None if there are, or turn out to be, several."""
        while len(connections := self.connections) == 1:
            try:
                return connections[0].call(
                    method,
                    request,
                    deadline,
                    timeout_field=timeout_field,
                    canceller=canceller,
                    waits_for_room=waits_for_room,
                )
            except Error as error:
                if error.reason != SHARDS_CHANGED:
                    raise
            self.refresh(deadline)
        return None

    def ask(
        self,
        method: str,
        request: bytes | Callable[[int], bytes | None],
        deadline: Deadline,
        need: Need,
        timeout_field: int = 0,
        waits_for_room: bool = True,
    ) -> Replies:
        """Calls all shards at once, or those for which `request` gives a message.

        Errors other than NOT_FOUND are raised. With one shard, it always waits for that one.
        """
        request_for = request if callable(request) else lambda _: request
        if len(self) == 1 and (message := request_for(0)) is not None:
            try:
                reply = self.call_only(
                    method, message, deadline, timeout_field, None, waits_for_room
                )
                if reply is not None:
                    return Replies({0: reply})
            except NotFound as error:
                return Replies(lacking={0: error})
        broadcast = _Broadcast(self, method, request_for, timeout_field, waits_for_room)
        replies = broadcast.run(deadline, need)
        if replies.away and method != _DESCRIBE:
            self.reconsider()
        return replies

    def command(
        self, method: str, request: bytes, deadline: Deadline, timeout_field: int = 0
    ) -> None:
        """Makes a change on all shards once all are up. Raises NotFound only if every one does."""
        if self.call_only(method, request, deadline, timeout_field) is None:
            self.ask("ListTables", b"", deadline, Need.ALL)
            self.ask(method, request, deadline, Need.ALL, timeout_field).any()


class _Broadcast:
    """Calls several shards, and calls those that fail again, until enough have answered."""

    def __init__(
        self,
        shards: Shards,
        method: str,
        request_for: Callable[[int], bytes | None],
        timeout_field: int,
        waits_for_room: bool,
    ) -> None:
        self._shards = shards
        self._calls = FanOut()
        self._method = method
        self._request_for = request_for
        self._timeout_field = timeout_field
        self._waits_for_room = waits_for_room
        self._replies = Replies()
        # Why each shard that has yet to answer has not.
        self._obstacles: dict[int, Error] = {}

    @sheltered
    def run(self, deadline: Deadline, need: Need) -> Replies:
        try:
            return self._repeat(deadline, need)
        finally:
            if need is Need.ALL:
                self._calls.abort()
            else:
                self._calls.leave()

    def _repeat(self, deadline: Deadline, need: Need) -> Replies:
        replies, waits = self._replies, pauses()
        while True:
            were_there = {s for s, c in enumerate(self._shards.connections) if not c.away}
            self._start(deadline, need)
            if self._collect():
                self._shards.refresh(deadline)
                continue
            if not self._obstacles:
                return replies
            is_late = deadline.passed() and not self._calls.pending
            is_enough = need is Need.NONE or (need is Need.ONE and bool(replies.found))
            # A shard whose connection has only just broken gets a second try.
            are_away = all(
                is_absence(error)
                and (is_late or shard in self._calls.pending or shard not in were_there)
                for shard, error in self._obstacles.items()
            )
            if is_enough and are_away:
                replies.away = sorted(s for s in self._obstacles if s < len(self._shards))
                return replies
            if is_late:
                raise self._obstacles[min(self._obstacles)]
            if self._method != _DESCRIBE:
                self._shards.reconsider()
            sleep(deadline.clip(next(waits)))

    def _start(self, deadline: Deadline, need: Need) -> None:
        self._obstacles = {}
        for shard, connection in enumerate(self._shards.connections):
            if shard in self._replies.found or shard in self._replies.lacking:
                continue
            if (request := self._request_for(shard)) is None:
                continue
            self._obstacles[shard] = silence_of(connection)
            is_passed_over = need is not Need.ALL and is_silent(connection)
            if shard not in self._calls.pending and not is_passed_over:
                seconds = deadline.remaining()
                message = with_timeout(request, self._timeout_field, seconds)
                self._calls.start(shard, connection, self._method, message, seconds)

    def _collect(self) -> bool:
        """Returns whether a shard has said that the list has grown."""
        has_grown = False
        for shard, outcome in self._calls.outcomes(at_least=0.05):
            self._obstacles.pop(shard, None)
            if isinstance(outcome, bytes):
                self._replies.found[shard] = outcome
            elif isinstance(outcome, NotFound):
                self._replies.lacking[shard] = outcome
            elif outcome.reason == SHARDS_CHANGED:
                has_grown = True
            elif is_transient(outcome, self._waits_for_room) or is_absence(outcome):
                self._obstacles[shard] = outcome
            else:
                raise outcome
        return has_grown


def as_addresses(address: object) -> list[str]:
    listed = address.split(",") if isinstance(address, str) and "unix:" not in address else address
    addresses: list[Any] = list(listed) if isinstance(listed, list | tuple) else [listed]
    if not addresses or not all(isinstance(one, str) and one.strip() for one in addresses):
        raise InvalidArgument(f"address must be HOST:PORT, unix:PATH or a list, not {address!r}")
    addresses = [one.strip() for one in addresses]
    if len(set(addresses)) < len(addresses):
        raise InvalidArgument(f"a shard is listed twice in {address!r}")
    return addresses
