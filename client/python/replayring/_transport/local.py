"""One socket of the local channel and its frames, which docs/protocol.md describes."""

from __future__ import annotations

import _socket
import contextlib
import hmac
import math
import select
import socket
import struct
import time
from collections import deque
from typing import Any

import grpc

from replayring._base.fork import is_forked
from replayring._base.shelter import (
    SIGNAL_CHECK_SECONDS,
    must_wake_up,
    sheltered,
    stop_if_abandoned,
)
from replayring._transport.lent_buffer import LentBuffer
from replayring.v1.service_pb2 import OpenLocalChannelResponse

MAX_INLINE_BYTES = 256 << 10
# This much fits into the socket's buffer, so sending it never waits for the daemon.
_MAX_UNARY_INLINE_BYTES = 64 << 10
# A socket keeps its buffer, so the rare requests that are larger go by gRPC.
_MAX_UNARY_BYTES = 64 << 20
# The size of the body; the size of the name or the status code; a flag.
HEADER = struct.Struct("<IHH")
_WHOLE_HEADER = struct.Struct("<Q").unpack_from
_LENT_REQUEST = struct.Struct("<QQQ")
_READ_BYTES = 64 << 10
# The wait for a quick reply. Python starts it anew after each signal, so it must end between two
# ticks of a timer, such as a profiler's.
_QUICK_REPLY = struct.pack("ll", 0, 4000)
_NO_WAIT = int(getattr(socket, "MSG_DONTWAIT", 0))
_SEND_FLAGS = int(getattr(socket, "MSG_NOSIGNAL", 0)) | _NO_WAIT
_CODES = {code.value[0]: code for code in grpc.StatusCode}


def frame(name: bytes, body: bytes) -> bytes:
    return HEADER.pack(len(body), len(name), 0) + name + body


def lent_frame(name: bytes, buffer: LentBuffer, offset: int, size: int) -> bytes:
    """For a request that is in `buffer`. It must stay there until the daemon has replied."""
    body = _LENT_REQUEST.pack(buffer.id, offset, size)
    return HEADER.pack(len(body), len(name), 1) + name + body


class LocalError(grpc.RpcError):
    """A failed call, in the form that gRPC gives it, for `Connection.diagnose`."""

    def __init__(self, code: grpc.StatusCode, message: str, reason: str = "") -> None:
        super().__init__(message)
        self._code, self._message, self._reason = code, message, reason

    def code(self) -> grpc.StatusCode:
        return self._code

    def details(self) -> str:
        return self._message

    def trailing_metadata(self) -> Any:
        return (("replayring-reason", self._reason),)


class NotSent(LocalError):
    """The socket had ended, so the daemon has not seen the request."""


class _Socket(_socket.socket):
    # Dropping it closes it, with no warning and no Python code that could swallow a Ctrl-C.
    __del__ = _socket.socket.close


class LocalSocket:
    """One thread may send while another receives, and any may `cancel`.

    Times are those of `time.monotonic`. Failures are LocalErrors. After an interrupt, close it.
    """

    def __init__(self, invitation: OpenLocalChannelResponse, until: float) -> None:
        """Raises OSError unless the daemon that gave the invitation is on this host."""
        self.invitation = invitation
        # What the daemon has been told, as gRPC's headers would tell it.
        self.token: str | None = None
        self.place = ""
        # False once it can serve no further call.
        self.is_usable = True
        # Received bytes that are not yet a whole frame, or belong to later ones.
        self._pieces: list[bytes] = []
        self._lacking = 0
        self._outgoing: LentBuffer | None = None
        self._may_lend = True
        self._socket = _Socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._send, self._recv, self.fileno = (
            self._socket.send,
            self._socket.recv,
            self._socket.fileno,
        )
        self._socket.setblocking(False)
        self._socket.connect(f"\0replayring-{invitation.socket}")
        # With the kernel's timeout, a quick reply takes one system call. Python's adds a poll.
        self._socket.setblocking(True)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _QUICK_REPLY)
        self.send(frame(b"Hello", invitation.ticket), until)
        if not hmac.compare_digest(self.receive(until) or b"", invitation.proof):
            raise ConnectionRefusedError("another program has the daemon's socket name")

    def introduce(self, token: str | None, place: str) -> None:
        """Sets the headers of the calls that follow."""
        authorization = f"Bearer {token}" if token else ""
        self.send(frame(b"Token", authorization.encode()) + frame(b"Shard", place.encode()))
        self.token, self.place = token, place

    def frame_of(self, name: bytes, request: bytes) -> bytes | None:
        """For one unary call at a time. None if the request needs a buffer and can have none."""
        if (size := len(request)) <= _MAX_UNARY_INLINE_BYTES:
            return HEADER.pack(size, len(name), 0) + name + request
        if size > _MAX_UNARY_BYTES:
            return None
        if self._may_lend and (self._outgoing is None or self._outgoing.size < size):
            self._lend(size + size // 8)
        if self._outgoing is None or self._outgoing.size < size:
            return None
        self._outgoing.memory[:size] = request
        return lent_frame(name, self._outgoing, 0, size)

    @sheltered
    def _lend(self, size: int) -> None:
        try:
            self._outgoing = LentBuffer(size, self.invitation.buffers)
        except OSError:
            self._may_lend = False

    def send(self, frames: bytes, until: float = math.inf) -> None:
        try:
            sent = self._send(frames, _SEND_FLAGS)
        except BlockingIOError:
            sent = 0
        except OSError:
            raise self._ended(NotSent) from None
        while sent < len(frames):
            if not self.wait(until, to_send=True):
                raise self._timed_out()
            try:
                sent += self._send(memoryview(frames)[sent:], _SEND_FLAGS)
            except BlockingIOError:
                pass
            except OSError:
                raise self._ended() from None

    def send_some(self, frames: bytes) -> int:
        """Returns how many bytes the socket took. It never waits."""
        try:
            return self._send(frames, _SEND_FLAGS)
        except (BlockingIOError, BrokenPipeError, ConnectionResetError):
            # If the connection has ended, `take` says so, after the daemon's last replies.
            return 0

    def call(self, name: bytes, request: bytes, until: float) -> bytes | None:
        """The reply's body, or None as from `frame_of`."""
        if (frames := self.frame_of(name, request)) is None:
            return None
        self.send(frames, until)
        try:
            received = self._recv(_READ_BYTES)
        except OSError:
            pass
        else:
            # A header that is only the size: one whole reply, no error, and not the last.
            if len(received) >= 8 and _WHOLE_HEADER(received)[0] == len(received) - 8:
                return received[8:]
            self._pieces.append(received)
        if (reply := self.receive(until)) is None:
            raise self._ended()
        return reply

    def receive(self, until: float = math.inf) -> bytes | None:
        """The next reply's body, or None for the frame that ends a Write call well."""
        while (reply := self.take()) is None:
            self.wait_or_fail(until)
        return reply if self.is_usable else None

    def take(self) -> bytes | None:
        """The next reply's body, or None if it has not all come yet. It never waits."""
        pieces = self._pieces
        while True:
            if pieces and self._lacking <= 0:
                received = pieces[0] if len(pieces) == 1 else b"".join(pieces)
                pieces[:] = [received]
                if len(received) >= HEADER.size:
                    size, code, is_last = HEADER.unpack_from(received)
                    end = HEADER.size + size
                    self._lacking = end - len(received)
                    if self._lacking <= 0:
                        pieces[:] = [received[end:]] if self._lacking else []
                        if is_last:
                            self.is_usable = False
                        if code:
                            raise _error_of(code, received[HEADER.size : end])
                        return received[HEADER.size : end]
            try:
                piece = self._recv(min(max(self._lacking, _READ_BYTES), 1 << 20), _NO_WAIT)
            except BlockingIOError:
                return None
            except OSError:
                piece = b""
            if not piece:
                raise self._ended()
            pieces.append(piece)
            self._lacking -= len(piece)

    def wait(self, until: float, to_send: bool = False) -> bool:
        """For more bytes, after `take` has given None. False if the time is over first."""
        if (number := self.fileno()) < 0:
            return True
        poll = select.poll()
        poll.register(number, select.POLLOUT if to_send else select.POLLIN)
        longest = SIGNAL_CHECK_SECONDS if must_wake_up() else 1e6
        while not poll.poll(1e3 * max(min(until - time.monotonic(), longest), 0)):
            stop_if_abandoned()
            if time.monotonic() >= until:
                return False
        return True

    def wait_or_fail(self, until: float) -> None:
        if not self.wait(until):
            raise self._timed_out()

    def wait_for_end(self, until: float) -> None:
        """After `finish_sending`: discards replies until the daemon hangs up, or `until`."""
        with contextlib.suppress(OSError):
            while time.monotonic() < until and self.wait(until) and self._recv(1 << 20, _NO_WAIT):
                pass

    def _ended(self, kind: type[LocalError] = LocalError) -> LocalError:
        self.is_usable = False
        return kind(grpc.StatusCode.UNAVAILABLE, "the local connection has ended")

    def _timed_out(self) -> LocalError:
        self.is_usable = False
        return LocalError(grpc.StatusCode.DEADLINE_EXCEEDED, "Deadline Exceeded")

    def release(self, idle: deque[LocalSocket]) -> None:
        """After a unary call: puts it among the idle ones, unless it is of no more use."""
        if self.is_usable:
            idle.append(self)
        else:
            self.cancel()

    def finish_sending(self) -> None:
        """Ends a Write call as gRPC's half-close does."""
        self._shut_down(socket.SHUT_WR)

    def cancel(self) -> None:
        """Ends the call, and wakes the threads that wait on the socket."""
        self._shut_down(socket.SHUT_RDWR)

    def _shut_down(self, how: int) -> None:
        # A forked child must leave its parent's connection alone.
        if not is_forked():
            with contextlib.suppress(OSError):
                self._socket.shutdown(how)

    def close(self) -> None:
        """Only when no other thread uses it. Dropping it is enough if no call is under way."""
        self.is_usable = False
        self.cancel()
        self._socket.close()
        self._outgoing = None


def _error_of(code: int, body: bytes) -> LocalError:
    reason, _, message = body.decode(errors="replace").partition("\n")
    return LocalError(_CODES.get(code, grpc.StatusCode.UNKNOWN), message, reason)
