"""grpcio's channels to one daemon."""

from __future__ import annotations

import contextlib
import itertools
import sys
import traceback
from typing import Any

import grpc

from replayring._base.fork import note_grpc_started
from replayring._base.shelter import sheltered
from replayring._transport.credentials import Pem

_SERVICE = "/replayring.v1.ReplayService/"
_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A daemon that has moved keeps its name, and the default is to look again after 30 s.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Despite its name, the time allowed for connecting. A daemon's old address may never answer.
    ("grpc.min_reconnect_backoff_ms", 5000),
    # Notices a daemon that vanished without closing the connection.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 15_000),
    # grpcio times an unanswered ping by this one, whose default is a minute.
    ("grpc.http2.ping_timeout_ms", 15_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Our own retries need no second copy of each request.
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
]
_numbers = itertools.count()
# Channels that the main thread is calling into, or was when it was interrupted. It may hold their
# locks for good, so they are kept from the garbage collector, which would block in closing them.
_entered: set[_Channel] = set()


class _Channel:
    def __init__(self, channel: grpc.Channel) -> None:
        self.close = channel.close
        self._channel = channel
        self._methods: dict[str, Any] = {}

    def method(self, name: str) -> Any:
        if method := self._methods.get(name):
            return method
        define = self._channel.stream_stream if name == "Write" else self._channel.unary_unary
        return self._methods.setdefault(name, define(_SERVICE + name))


def _release_global_lock(interrupt: BaseException) -> None:
    """grpcio has one lock for all channels, which each call takes inside a generator."""
    # If the generator lived on in the traceback, it would release the lock a second time.
    traceback.clear_frames(interrupt.__traceback__)
    if lock := getattr(sys.modules.get("grpc._observability"), "_plugin_lock", None):
        with contextlib.suppress(RuntimeError):
            lock.release()


class Channels:
    """A channel that threads share, and one for the main thread's blocking calls. Thread-safe.

    An interrupt inside grpcio can leave a channel locked. Shelter would prevent that, but slow each
    sample down, so the main thread has a channel that can be thrown away.
    """

    def __init__(self, address: str, pem: Pem | None, server_name: str | None) -> None:
        note_grpc_started()
        self._address = address
        self._credentials = None if pem is None else grpc.ssl_channel_credentials(*pem)
        # Channels with equal options share a connection: these two do, and no others.
        self._options = [*_OPTIONS, ("replayring.connection", next(_numbers))]
        if server_name:
            self._options.append(("grpc.ssl_target_name_override", server_name))
        self._is_closed = False
        self.shared = self._open()
        # Whoever takes the main thread's channel from here has it alone.
        self._spare: list[_Channel] = []

    @sheltered
    def _open(self) -> _Channel:
        if self._credentials is None:
            return _Channel(grpc.insecure_channel(self._address, self._options))
        return _Channel(grpc.secure_channel(self._address, self._credentials, self._options))

    def call_from_main_thread(
        self, name: str, message: bytes, seconds: float | None, metadata: Any
    ) -> bytes:
        try:
            channel = self._spare.pop()
        except IndexError:
            channel = self._open()
        _entered.add(channel)
        try:
            reply: bytes = channel.method(name)(message, timeout=seconds, metadata=metadata)
        except grpc.RpcError:
            self._put_back(channel)
            raise
        except BaseException as interrupt:
            _release_global_lock(interrupt)
            # This also cancels the call. The lock is reentrant, so only this thread can do it.
            channel.close()
            raise
        self._put_back(channel)
        return reply

    def _put_back(self, channel: _Channel) -> None:
        _entered.discard(channel)
        self._spare.append(channel)
        if self._is_closed:
            self.close()

    @sheltered
    def close(self) -> None:
        """A call that the main thread is making goes on, and its channel is closed after it."""
        self._is_closed = True
        self.shared.close()
        with contextlib.suppress(IndexError):
            while True:
                self._spare.pop().close()
