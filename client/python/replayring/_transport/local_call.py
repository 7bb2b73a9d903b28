"""A call on the local channel in the form of a gRPC future, for those who make several at once."""

from __future__ import annotations

import contextlib
import math
import threading
from collections import deque
from concurrent.futures import Future, InvalidStateError

from replayring._transport.local import LocalError, LocalSocket


class LocalCall(Future[bytes]):
    """Its maker reads the reply in `settle`. A slow one gets a thread. Not for the main thread."""

    def __init__(self, socket: LocalSocket, idle: deque[LocalSocket], until: float) -> None:
        """The request has been sent. The socket goes to `idle` once it has been answered."""
        super().__init__()
        self.token = socket.token
        self._socket, self._idle, self._until = socket, idle, until
        self._is_aside = False

    def settle(self, patience: float = math.inf) -> None:
        """Waits for the reply until the time `patience`, and then leaves that to a thread."""
        if self._is_aside or self.done():
            return
        self._read(patience)
        self.set_aside()

    def set_aside(self) -> None:
        if not (self._is_aside or self.done()):
            self._is_aside = True
            try:
                threading.Thread(target=self._read, name="replayring-call", daemon=True).start()
            except RuntimeError:
                # Python starts no thread while it exits.
                self._read()

    def _read(self, patience: float = math.inf) -> None:
        socket = self._socket
        # A call that has been cancelled takes no outcome, and its socket is of no more use.
        with contextlib.suppress(InvalidStateError):
            try:
                while (reply := socket.take()) is None:
                    if patience >= self._until:
                        socket.wait_or_fail(self._until)
                    elif not socket.wait(patience):
                        return
                self.set_result(reply)
            except LocalError as error:
                self.set_exception(error)
            socket.release(self._idle)

    def cancel(self) -> bool:
        if is_cancelled := super().cancel():
            self._socket.cancel()
        return is_cancelled
