"""The thread that renews one view's leases on one shard, and gives back those not wanted."""

from __future__ import annotations

import contextlib
import logging
import math
import threading
import time
import weakref
from collections import deque
from typing import Any

from replayring._base import at_exit
from replayring._base.arguments import Deadline
from replayring._base.bell import Bell, sleep
from replayring._base.errors import Error, InvalidArgument, NotFound
from replayring._base.fork import is_forked
from replayring._base.shelter import block, sheltered
from replayring._cluster.fan_out import is_absence
from replayring._cluster.shards import Shards
from replayring._records.receipts import tickets_of
from replayring._records.wire import parse_reply
from replayring._transport.retries import is_transient
from replayring.v1 import service_pb2 as pb

_log = logging.getLogger("replayring")

_RENEWALS_PER_LEASE = 3
# For one call. Short, so that closing never waits long for a daemon that is away.
_CALL_SECONDS = 0.5
_RETRY_SECONDS = 0.05
# How long a close waits for its releases. Leases that it leaves behind run out.
FAREWELL_SECONDS = 2.0


class Renewer:
    """Thread-safe. Its thread runs only while there are leases.

    The user's thread may be interrupted, so it takes no lock, and makes each change in one step.
    """

    def __init__(self, shards: Shards, shard: int, table: str, view: str) -> None:
        self._shards, self._shard, self._table, self._view = shards, shard, table, view
        # By ticket: the batch or part that holds it. Once that is collected, renewal stops.
        # None means that the user has the receipt, so renewal goes on regardless.
        self.held: dict[bytes, weakref.ref[Any] | None] = {}
        # Tickets to release, each with whether no caller ever saw its units, in which case the
        # daemon counts no delivery. They stay here until the Release call has ended.
        self._unwanted: deque[tuple[bytes, bool]] = deque()
        self._due = math.inf
        self._period = 1.0
        self._has_work, self._has_progressed = Bell(), Bell()
        self._lock = threading.RLock()
        self._is_running = self._is_closing = self._has_warned = False

    def hold(self, ticket: bytes, seconds: float, owner: object) -> None:
        self._period = period = seconds / _RENEWALS_PER_LEASE
        self._is_closing = False
        self.held[ticket] = weakref.ref(owner)
        if not self._is_running or time.monotonic() + period < self._due:
            self._wake()

    def keep(self, ticket: bytes) -> None:
        """Goes on renewing the ticket after its owner has been collected."""
        if ticket in self.held:
            self.held[ticket] = None

    def give_back(self, ticket: bytes, unseen: bool) -> None:
        """Returns at once, so the garbage collector may call it."""
        self._unwanted.append((ticket, unseen))
        self.held.pop(ticket, None)
        self._wake()

    def await_releases(self, deadline: Deadline) -> None:
        self._has_progressed.wait_until(lambda: not (self._unwanted and self._is_running), deadline)

    def begin_closing(self) -> None:
        for ticket in self.held.copy():
            self._unwanted.append((ticket, False))
            self.held.pop(ticket, None)
        self._is_closing = True
        self._has_work.ring()

    def await_end(self, deadline: Deadline) -> None:
        self._has_progressed.wait_until(lambda: not self._is_running, deadline)

    def _end(self, exit_began: float) -> None:
        if not is_forked():
            self.begin_closing()
            self.await_end(Deadline(FAREWELL_SECONDS))

    def _wake(self) -> None:
        if self._is_running:
            self._has_work.ring()
        else:
            self._start()

    @sheltered
    def _start(self) -> None:
        with self._lock:
            if self._is_running:
                return
            self._is_running = True
            # Last, since a prefetcher that still ran would take the released units again.
            at_exit.add(self._end, last=True)
        try:
            threading.Thread(target=self._run, name="replayring-leases", daemon=True).start()
        except RuntimeError:
            # Python starts no thread while it exits. The leases run out.
            self._is_running = False

    def _run(self) -> None:
        self._due = time.monotonic() + self._period
        while True:
            alarm = self._has_work.listen()
            self._due = min(self._due, time.monotonic() + self._period)
            is_due = time.monotonic() >= self._due
            if self._unwanted:
                self._release()
            # An idle thread stays until a renewal is due, or each batch would start a new one.
            if not self.held and (is_due or self._is_closing) and self._retire():
                return
            if is_due:
                started = time.monotonic()
                is_answered = self._renew(self._live_tickets())
                self._due = started + (self._period if is_answered else 0)
                if not is_answered:
                    sleep(_RETRY_SECONDS)
            else:
                block(alarm, Deadline(self._due - time.monotonic()).remaining())
            self._has_work.forget(alarm)

    def _retire(self) -> bool:
        with self._lock:
            # In this order, whoever adds a ticket either is seen here, or starts a new thread.
            self._is_running = False
            if self.held or self._unwanted:
                self._is_running = True
                return False
            at_exit.remove(self._end)
        self._has_progressed.ring()
        return True

    def _live_tickets(self) -> list[bytes]:
        held = self.held
        for ticket, owner in held.copy().items():
            is_orphan = owner is not None and owner() is None
            # It may have been kept, or have got a new owner, since the copy.
            if is_orphan and (now := held.pop(ticket, owner)) is not owner:
                held.setdefault(ticket, now)
        return list(held.copy())

    def _renew(self, tickets: list[bytes]) -> bool:
        """False if it should be tried again at once."""
        if not tickets:
            return True
        request = pb.RenewRequest(table=self._table, view=self._view, receipt=b"".join(tickets))
        try:
            response = parse_reply(pb.RenewResponse, self._call("Renew", request))
            ended = tickets_of(response.ended)
            self._period = response.lease_seconds / _RENEWALS_PER_LEASE or self._period
            self._has_warned = False
        except NotFound:
            ended = tickets
        except InvalidArgument:
            # The daemon refuses a whole receipt that has too many tickets, or a damaged one.
            if half := len(tickets) // 2:
                return self._renew(tickets[:half]) & self._renew(tickets[half:])
            ended = tickets
        except Error as error:
            if not self._has_warned:
                self._has_warned = True
                _log.warning("leases of table %r are not being renewed: %s", self._table, error)
            return not (is_transient(error) or is_absence(error))
        for ticket in ended:
            self.held.pop(ticket, None)
        return True

    def _release(self) -> None:
        """Tries once, since a lease that is not released runs out."""
        unwanted = self._unwanted.copy()
        for unseen in (False, True):
            if receipt := b"".join(ticket for ticket, kind in unwanted if kind is unseen):
                request = pb.ReleaseRequest(
                    table=self._table, view=self._view, receipt=receipt, unseen=unseen
                )
                with contextlib.suppress(Error):
                    self._call("Release", request)
        for _ in unwanted:
            self._unwanted.popleft()
        self._has_progressed.ring()

    def _call(self, method: str, request: pb.RenewRequest | pb.ReleaseRequest) -> bytes:
        message = request.SerializeToString()
        return self._shards.call(self._shard, method, message, Deadline(_CALL_SECONDS))
