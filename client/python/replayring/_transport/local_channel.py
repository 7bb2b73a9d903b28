"""Finds out whether a daemon is on this host, and opens sockets to it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import grpc

from replayring._base.errors import Error, Timeout, Unavailable
from replayring._records.wire import parse_reply
from replayring._transport.local import LocalError, LocalSocket
from replayring.v1.service_pb2 import OpenLocalChannelResponse

# Until the next try: for a daemon that is elsewhere or has no channel, and after a refusal.
_ELSEWHERE_SECONDS, _REFUSED_SECONDS = 60.0, 1.0


class LocalChannel:
    """Thread-safe without a lock: its state changes in single steps, and a race costs a try."""

    def __init__(self) -> None:
        self.invitation: OpenLocalChannelResponse | None = None
        self.retry_at = 0.0

    def open(
        self, invite: Callable[[float | None], bytes], seconds: float | None
    ) -> LocalSocket | None:
        """A greeted socket, or None if gRPC must do. `invite` calls OpenLocalChannel.

        If the daemon is away or silent, it raises as a call would.
        """
        if time.monotonic() < self.retry_at:
            return None
        until = math.inf if seconds is None else time.monotonic() + seconds
        if (known := self.invitation) is not None and (socket := _greet(known, until)):
            return socket
        # Each start of a daemon has its own.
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


def _greet(invitation: OpenLocalChannelResponse, until: float) -> LocalSocket | None:
    try:
        return LocalSocket(invitation, until) if invitation.socket and invitation.proof else None
    except OSError:
        return None
    except LocalError as error:
        if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
            raise
        return None
