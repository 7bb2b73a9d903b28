"""Finds out whether a daemon is on this host, and makes unary calls to it there."""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable

import grpc

from replayring._base.errors import Error, Timeout, Unavailable
from replayring._records.wire import parse_reply
from replayring._transport.credentials import Credentials
from replayring._transport.local import LocalError, LocalSocket, NotSent
from replayring._transport.local_call import LocalCall
from replayring.v1.service_pb2 import OpenLocalChannelResponse

# The frequent calls, which take the local channel if there is one.
METHODS = {
    name: name.encode()
    for name in (
        *("Sample", "CanSample", "Update", "UpdatePriorities", "Read", "Publish", "Fetch"),
        *("Acknowledge", "Renew", "Release"),
    )
}
# The pause before the next try: if the daemon is remote or has no channel, and if it refused.
_ELSEWHERE_SECONDS, _REFUSED_SECONDS = 60.0, 1.0
# The longest that `take` waits for a new socket.
_HURRIED_SECONDS = 0.25
_MAX_IDLE_SOCKETS = 32

# Calls OpenLocalChannel over gRPC, with this timeout.
Invite = Callable[[float | None], bytes]


class LocalChannel:
    """Thread-safe without a lock: its state changes in single steps, and a race costs a try."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        # The value of the shard header.
        self.place = ""
        self.invitation: OpenLocalChannelResponse | None = None
        self.retry_at = 0.0
        self._hurried_retry_at, self._hurried_pause = 0.0, _REFUSED_SECONDS
        # Whoever takes a socket from here has it alone, and puts it back once it is answered.
        self.idle: deque[LocalSocket] = deque(maxlen=_MAX_IDLE_SOCKETS)

    def open(self, invite: Invite, seconds: float | None) -> LocalSocket | None:
        """A new socket, or None if gRPC must do. It raises if the daemon is away or silent."""
        if time.monotonic() < self.retry_at:
            return None
        until = _after(seconds)
        if (known := self.invitation) is not None and (socket := _greet(known, until)):
            return socket
        # A daemon that has restarted needs a new invitation.
        self.invitation = None
        try:
            invitation = parse_reply(OpenLocalChannelResponse, invite(seconds))
        except (Timeout, Unavailable):
            raise
        except Error as error:
            pause = _REFUSED_SECONDS if error.reason else _ELSEWHERE_SECONDS
        else:
            if socket := _greet(invitation, until):
                self.invitation = invitation
                return socket
            pause = _ELSEWHERE_SECONDS if known is None else _REFUSED_SECONDS
        self.retry_at = time.monotonic() + pause
        return None

    def take(self, invite: Invite | None) -> LocalSocket | None:
        """For a caller that cannot wait long. A silent daemon is tried ever less often.

        Without `invite` it only looks for an idle socket.
        """
        if self.idle:
            with contextlib.suppress(IndexError):
                return self.idle.pop()
        if invite is None or time.monotonic() < self._hurried_retry_at:
            return None
        try:
            socket = self.open(invite, _HURRIED_SECONDS)
        except Unavailable:
            return None
        except (Timeout, LocalError):
            self._hurried_retry_at = time.monotonic() + self._hurried_pause
            self._hurried_pause = min(2 * self._hurried_pause, _ELSEWHERE_SECONDS)
            return None
        self._hurried_pause = _REFUSED_SECONDS
        return socket

    def introduce(self, socket: LocalSocket, token: str | None) -> None:
        """Brings the headers of the socket's next call up to date."""
        if socket.token != token or socket.place != self.place:
            socket.introduce(token, self.place)

    def call(
        self,
        invite: Invite,
        name: bytes,
        message: bytes,
        seconds: float | None,
        token: str | None,
    ) -> bytes | None:
        """The reply, or None if gRPC must do."""
        idle, until = self.idle, _after(seconds)
        while True:
            kept = self.take(None)
            if (socket := kept or self.open(invite, seconds)) is None:
                return None
            try:
                self.introduce(socket, token)
                reply = socket.call(name, message, until)
            except LocalError as error:
                socket.release(idle)
                if kept and isinstance(error, NotSent):
                    # The daemon has stopped since its last call, and another may have started.
                    continue
                raise
            except BaseException:
                socket.cancel()
                raise
            idle.append(socket)
            return reply

    def start(
        self, invite: Invite | None, name: bytes, message: bytes, seconds: float | None
    ) -> LocalCall | None:
        """None if gRPC must do."""
        idle = self.idle
        if (socket := self.take(invite)) is None:
            return None
        try:
            self.introduce(socket, self._credentials.current_token())
            if (request := socket.frame_of(name, message)) is None:
                idle.append(socket)
                return None
            socket.send(request)
        except LocalError:
            return None
        return LocalCall(socket, idle, _after(seconds))

    def close(self) -> None:
        """A socket that is in use is closed after its call, as nothing refers to it then."""
        idle, self.idle = self.idle, deque(maxlen=_MAX_IDLE_SOCKETS)
        with contextlib.suppress(IndexError):
            while True:
                idle.pop().close()


def _after(seconds: float | None) -> float:
    return math.inf if seconds is None else time.monotonic() + seconds


def _greet(invitation: OpenLocalChannelResponse, until: float) -> LocalSocket | None:
    try:
        return LocalSocket(invitation, until) if invitation.socket and invitation.proof else None
    except OSError:
        return None
    except LocalError as error:
        if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
            raise
        return None
