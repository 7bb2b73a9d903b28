"""The channel to one daemon, and the retries of unary calls."""

from __future__ import annotations

import contextlib
import re
import struct
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any

import grpc

from replayring._base.arguments import Deadline
from replayring._base.bell import sleep
from replayring._base.errors import (
    SHARDS_CHANGED,
    Error,
    InvalidArgument,
    TokenReplaced,
    Unavailable,
    from_grpc,
)
from replayring._base.fork import check_not_forked, is_forked
from replayring._base.malloc import expect_in_use, release_free_memory
from replayring._base.shelter import is_main_thread, sheltered, stop_if_abandoned
from replayring._records.wire import parse_reply
from replayring._transport.channel import Channels
from replayring._transport.credentials import Credentials, Pem
from replayring._transport.local import LocalError, LocalSocket
from replayring._transport.local_call import LocalCall
from replayring._transport.local_channel import METHODS, LocalChannel
from replayring._transport.retries import Canceller, is_transient, pauses
from replayring._transport.shared_memory import Loan, SharedMemory
from replayring.v1.service_pb2 import ShareMemoryResponse

# Time for a reply to arrive after the daemon has stopped waiting.
_GRACE_SECONDS = 1.0
_SLOWEST_BYTES_PER_SECOND = 20e6
_FAR_SECONDS = 0.004
# All that a client learns when the daemon breaks off a TLS handshake.
_BROKEN_OFF = re.compile("failed to connect.*(Socket closed|reset by peer|HANDSHAKE_FAILURE)")
_WHY_BROKEN_OFF = (
    "does it need a client certificate, or has its own an Ed25519 or P-521 key? grpcio verifies "
    "only RSA, P-256 and P-384"
)
# The memory that gRPC used for a huge reply goes back to the system at once, and for a large one
# when the connection is closed.
_HUGE_REPLY_BYTES, _LARGE_REPLY_BYTES = 64 << 20, 1 << 20
_SMALL_REPLY_BYTES = 16 << 10


class Connection:
    """It connects on first use, so a client that has not been used may cross a fork."""

    def __init__(self, address: str, credentials: Credentials, may_be_local: bool = False) -> None:
        self.address = address
        self._local = LocalChannel(credentials) if may_be_local else None
        self.memory = SharedMemory()
        # Whether this is one of several shards, and its last call failed or was left unanswered.
        self.away = False
        # A call that was left unanswered. Until it ends, the shard is passed over.
        self.overdue: Any = None
        self._credentials = credentials
        self._pem: Pem | None = None
        self._has_answered = False
        self._lock = threading.Lock()
        self._channels: Channels | None = None
        # In bytes. `grace` allows the time for another reply of this size.
        self._largest_reply = 0
        self.place(0, 1)

    def place(self, index: int, count: int) -> None:
        """Tells the daemon, with each call, which of how many shards we take it for."""
        self._place = "replayring-shard", f"{index}/{count}"
        if self._local is not None:
            self._local.place = self._place[1]

    def _metadata(self, token: str | None) -> tuple[tuple[str, str], ...]:
        return (self._place, ("authorization", f"Bearer {token}")) if token else (self._place,)

    @sheltered
    def close(self) -> None:
        if is_forked():
            return
        if self._local is not None:
            self._local.close()
        self.memory.close()
        with self._lock:
            channels, self._channels = self._channels, None
        if channels is not None:
            channels.close()
            if self._largest_reply >= _LARGE_REPLY_BYTES:
                release_free_memory()

    @sheltered
    def _open(self) -> Channels:
        tls = self._credentials.tls
        with self._lock:
            if tls is not None:
                self._pem = self._pem or tls._read()
            server_name = None if tls is None else tls.server_name
            self._channels = self._channels or Channels(self.address, self._pem, server_name)
            return self._channels

    def _connect(self) -> Channels:
        check_not_forked()
        stop_if_abandoned()
        return self._channels or self._open()

    def open_local(self, seconds: float | None) -> LocalSocket | None:
        """A new socket of the local channel, ready for calls, or None if gRPC must do.

        It raises as a call would if the daemon is away, or silent for `seconds`. Give the socket's
        LocalErrors to `diagnose`, with its `token`.
        """
        check_not_forked()
        if self._local is None:
            return None
        token = self._credentials.current_token()
        try:
            if socket := self._local.open(self._invite, seconds):
                self._local.introduce(socket, token)
        except LocalError as cause:
            raise self.diagnose(cause, token) from None
        return socket

    def _invite(self, seconds: float | None) -> bytes:
        return self._attempt_by_grpc("OpenLocalChannel", b"", seconds)

    @property
    def is_local(self) -> bool:
        """Whether the last try found a local channel."""
        return self._local is not None and self._local.invitation is not None

    def spare_socket(self) -> LocalSocket | None:
        """A local socket for the caller to keep and `introduce`. None if none comes quickly."""
        return None if self._local is None else self._local.take(self._invite)

    def introduce(self, socket: LocalSocket) -> None:
        if self._local is not None:
            self._local.introduce(socket, self._credentials.current_token())

    def expect_batches(self, size: int, unused: Loan) -> None:
        """For a batch of `size` bytes that came by the wire: lends the daemon room for the next."""
        if self._local is not None:
            self.memory.replace(unused, size, self._invitation_to_lend)

    def _invitation_to_lend(self) -> ShareMemoryResponse:
        if self._local is not None and (invitation := self._local.invitation) is not None:
            return invitation.buffers
        # A released daemon takes buffers, though it has no local channel.
        return parse_reply(ShareMemoryResponse, self.call("ShareMemory", b"", Deadline(0)))

    def write(self, requests: Iterator[bytes]) -> Any:
        return self._begin(lambda channel: channel.method("Write"), requests, None)

    def _begin(self, method_of: Callable[[Any], Any], request: Any, seconds: float | None) -> Any:
        """Starts a call, which remembers its `token` for `diagnose`."""
        channel, token = self._connect().shared, self._credentials.current_token()
        try:
            call = method_of(channel)(request, timeout=seconds, metadata=self._metadata(token))
        except ValueError:
            raise self._closed_meanwhile() from None
        call.token = token
        return call

    def _closed_meanwhile(self) -> Unavailable:
        """grpcio raises ValueError for a channel that another thread has just closed."""
        return Unavailable(f"the connection to {self.address} was closed during the call")

    def diagnose(self, cause: grpc.RpcError, token: str | None) -> Error:
        """The error of a call. Where a new channel could do better, the next call gets one."""
        error = from_grpc(cause, self.address)
        if self._local is not None and isinstance(error, Unavailable):
            # The daemon that comes back may be on this host.
            self._local.retry_at = 0.0
        is_refused = cause.code() is grpc.StatusCode.UNAUTHENTICATED
        if is_refused and self._credentials.current_token(reread=True) != token:
            return TokenReplaced(str(error), error.reason)
        if error.reason == "WRONG_SHARD":
            message = f"the daemon at {self.address}: {error}"
            if not self._has_answered:
                return InvalidArgument(message, error.reason)
            # The name has moved, and another shard has its old IP address.
            self.close()
            return Unavailable(message, error.reason)
        if isinstance(error, Unavailable) and ":" not in self.address:
            return Unavailable(f"{error}; the address has no port, and should be HOST:PORT")
        if (
            self._credentials.tls is None
            and not self._has_answered
            and "Socket closed" in str(error)
        ):
            return Unavailable(f"{error}; does it need TLS?")
        if self._credentials.tls is not None and isinstance(error, Unavailable):
            with contextlib.suppress(InvalidArgument):
                if (pem := self._credentials.tls._read()) != self._pem:
                    self._pem = pem
                    self.close()
            if _BROKEN_OFF.search(str(error)):
                return Unavailable(f"{error}; {_WHY_BROKEN_OFF}")
        return error

    def _received(self, reply: bytes | None) -> bytes:
        # grpcio may report success and drop the reply, if its channel is closed at that moment.
        if reply is None:
            raise self._closed_meanwhile()
        self.note_reply(len(reply))
        return reply

    def note_reply(self, size: int) -> None:
        self._has_answered = True
        self._largest_reply = max(self._largest_reply, size)
        if size >= _HUGE_REPLY_BYTES:
            # No room is kept for it, since a trim cannot free that at the top of a thread's heap.
            release_free_memory()
        elif size > _SMALL_REPLY_BYTES:
            # grpcio needs three times a reply's size.
            expect_in_use(3 * size)

    def grace(self, request_bytes: int) -> float:
        """Seconds to add to a call's timeout, for the request and the reply to travel."""
        return _GRACE_SECONDS + (request_bytes + self._largest_reply) / _SLOWEST_BYTES_PER_SECOND

    def call(
        self,
        name: str,
        request: bytes,
        deadline: Deadline,
        *,
        timeout_field: int = 0,
        canceller: Canceller | None = None,
        waits_for_room: bool = True,
    ) -> bytes:
        """Retries while the daemon is away, and with `waits_for_room` while it is out of room.

        `timeout_field` is the number of the request's `timeout_seconds`, if it has one.
        """
        waits, may_replace_token = None, True
        while True:
            seconds = deadline.remaining()
            message = with_timeout(request, timeout_field, seconds)
            try:
                if canceller is not None:
                    # A call that can be cancelled need never cut off a reply that is on its way.
                    return self.result(canceller.watch(self.start(name, message, None)))
                if seconds is not None:
                    seconds += self.grace(len(request))
                return self._attempt(name, message, seconds)
            except TokenReplaced:
                if not may_replace_token:
                    raise
                may_replace_token = False
            except Error as error:
                if not is_transient(error, waits_for_room) or deadline.passed():
                    raise
            waits = waits or pauses()
            sleep(deadline.clip(next(waits)))

    def call_shortly(self, name: bytes, message: bytes, until: float) -> bytes | None:
        """The first attempt of a frequent call, on an idle local socket. `message` has its timeout.

        None if the caller must go on with `call`. After a context switch the caches are cold and
        code costs three times as much, so this skips every layer that it can.
        """
        if (local := self._local) is None or is_forked():
            return None
        idle = local.idle
        try:
            socket = idle.pop()
        except IndexError:
            return None
        until += _GRACE_SECONDS + (len(message) + self._largest_reply) / _SLOWEST_BYTES_PER_SECOND
        try:
            if socket.place != local.place or self._credentials.token_file is not None:
                local.introduce(socket, self._credentials.current_token())
            reply = socket.call(name, message, until)
        except LocalError as cause:
            socket.release(idle)
            error = self.diagnose(cause, socket.token)
            is_retried = is_transient(error) or isinstance(error, TokenReplaced)
            if is_retried or error.reason == SHARDS_CHANGED:
                return None
            raise error from None
        except BaseException:
            socket.cancel()
            raise
        idle.append(socket)
        return reply if reply is None or len(reply) <= _SMALL_REPLY_BYTES else self._received(reply)

    def is_far(self) -> bool:
        """Whether five round trips are all slow. Those to a near but busy daemon seldom are."""
        for _ in range(5):
            started = time.monotonic()
            try:
                self._attempt("DescribeShard", b"", _GRACE_SECONDS)
            except Error:
                return False
            if time.monotonic() < started + _FAR_SECONDS:
                return False
        return True

    def _attempt(self, name: str, message: bytes, seconds: float | None) -> bytes:
        if self._local is not None and name in METHODS:
            check_not_forked()
            stop_if_abandoned()
            token = self._credentials.current_token()
            try:
                reply = self._local.call(self._invite, METHODS[name], message, seconds, token)
            except LocalError as cause:
                raise self.diagnose(cause, token) from None
            if reply is not None:
                return reply if len(reply) <= _SMALL_REPLY_BYTES else self._received(reply)
        return self._attempt_by_grpc(name, message, seconds)

    def _attempt_by_grpc(self, name: str, message: bytes, seconds: float | None) -> bytes:
        channels, token = self._connect(), self._credentials.current_token()
        metadata = self._metadata(token)
        try:
            if is_main_thread():
                reply = channels.call_from_main_thread(name, message, seconds, metadata)
            else:
                reply = channels.shared.method(name)(message, timeout=seconds, metadata=metadata)
        except grpc.RpcError as cause:
            raise self.diagnose(cause, token) from None
        except ValueError:
            raise self._closed_meanwhile() from None
        return self._received(reply)

    def start(self, name: str, message: bytes, seconds: float | None) -> Any:
        """Returns a gRPC future or a LocalCall, for `result`. It is not for the main thread."""
        if self._local is not None and name in METHODS:
            check_not_forked()
            stop_if_abandoned()
            invite = None if self.away else self._invite
            if call := self._local.start(invite, METHODS[name], message, seconds):
                return call
        return self._begin(lambda channel: channel.method(name).future, message, seconds)

    def result(self, call: Any) -> bytes:
        if isinstance(call, LocalCall):
            call.settle()
        try:
            reply = call.result()
        except grpc.RpcError as cause:
            raise self.diagnose(cause, call.token) from None
        except (grpc.FutureCancelledError, CancelledError):
            raise Error("the call was cancelled") from None
        return self._received(reply)


def with_timeout(request: bytes, field: int, seconds: float | None) -> bytes:
    """Appends the double `timeout_seconds`, whose number is `field`, to a serialized request."""
    if not field or seconds is None:
        return request
    return request + struct.pack("<Bd", field << 3 | 1, seconds)
