"""Buffers that are lent to a daemon on this machine, for it to put batches into."""

from __future__ import annotations

import contextlib
import mmap
import os
import socket
import struct
import sys
import threading
import time
import weakref
from collections import deque

import numpy as np

from replayring._base.arguments import Deadline
from replayring._base.errors import Error
from replayring._base.fork import is_forked
from replayring._base.shelter import sheltered
from replayring._transport.connection import Connection
from replayring.v1.service_pb2 import SampleRequest, ShareMemoryResponse

# Smaller batches are as quick by the wire.
_MIN_BYTES = 32 << 10
_MAX_POOL_BYTES = 1 << 30
_MAX_BUFFERS = 8
_RETRY_SECONDS = 60.0
_FIELDS = struct.Struct("<BQBQ")
_ID_TAG = SampleRequest.SHARED_BUFFER_FIELD_NUMBER << 3 | 1
_SERIAL_TAG = SampleRequest.SHARED_SERIAL_FIELD_NUMBER << 3 | 1

IS_POSSIBLE = hasattr(os, "memfd_create")
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if IS_POSSIBLE:
    os.register_at_fork(before=_count_fork)


class _Buffer:
    """A memfd that the daemon maps too, until the socket that carried it is closed."""

    def __init__(self, size: int, invitation: ShareMemoryResponse) -> None:
        import fcntl

        self.size, self.serial = size, 0
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.settimeout(1)
        self.socket.connect(f"\0replayring-{invitation.socket}")
        file = os.memfd_create("replayring-batch", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        try:
            os.posix_fallocate(file, 0, size)
            self.memory = mmap.mmap(file, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
            fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            socket.send_fds(self.socket, [invitation.secret], [file])
        finally:
            os.close(file)
        (self.id,) = struct.unpack("<Q", self.socket.recv(8))
        self.interface = np.frombuffer(self.memory, np.uint8).__array_interface__

    def __del__(self) -> None:
        if hasattr(self, "socket") and not sys.is_finalizing():
            # Closing alone would not end a connection that a forked child has too.
            with contextlib.suppress(OSError):
                if not is_forked():
                    self.socket.shutdown(socket.SHUT_RDWR)
            self.socket.close()


class _Ticket(weakref.ref["Loan"]):
    """A weak reference to a loan, which joins the list of free buffers when the loan is collected.

    That runs no Python code, unlike a `__del__`, which would swallow a Ctrl-C that came then.
    """

    __slots__ = ("buffer", "forks")
    buffer: _Buffer
    forks: int


class Loan:
    """One use of a buffer. Arrays keep it alive, and when the last is gone the buffer is free."""

    __slots__ = ("__array_interface__", "__weakref__", "_buffer", "_ticket", "fields", "is_filled")

    def __init__(self, buffer: _Buffer, free: deque[_Ticket]) -> None:
        self._buffer = buffer
        ticket = _Ticket(self, free.append)
        ticket.buffer, ticket.forks = buffer, _forks
        self._ticket = ticket
        self.is_filled = False
        self.__array_interface__ = buffer.interface
        buffer.serial += 1
        # Serialized fields of a SampleRequest that name this buffer.
        self.fields = _FIELDS.pack(_ID_TAG, buffer.id, _SERIAL_TAG, buffer.serial)

    def discard_buffer(self) -> None:
        del self._ticket


class SharedMemory:
    """A pool of buffers. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # The garbage collector may add to it at any time, so it has no lock.
        self._free: deque[_Ticket] = deque()
        # Replaced and never changed in place, so that it can be read without the lock.
        self._all: list[weakref.ref[_Buffer]] = []
        self._retry_at = 0.0

    def lend(self) -> Loan | None:
        try:
            ticket = self._free.pop()
        except IndexError:
            return None
        # A child that was forked since may still have the arrays, and would see them change.
        return Loan(ticket.buffer, self._free) if ticket.forks == _forks else self.lend()

    def prepare(self, unused: Loan | None, size: int, connection: Connection) -> None:
        """For a reply that came by the wire: makes a buffer for the next of its size."""
        if size < _MIN_BYTES:
            return
        if unused is not None:
            # It was too small, or the daemon has restarted.
            unused.discard_buffer()
        # Batches of short slices or text vary in size.
        size += size // 8
        if self._may_add(size):
            self._add(size, connection)

    def _may_add(self, size: int) -> bool:
        sizes = [size, *(buffer.size for known in self._all if (buffer := known()))]
        has_room = len(sizes) <= _MAX_BUFFERS and sum(sizes) <= _MAX_POOL_BYTES
        return has_room and time.monotonic() >= self._retry_at

    @sheltered
    def _add(self, size: int, connection: Connection) -> None:
        with self._lock:
            if not self._may_add(size):
                return
            try:
                invitation = ShareMemoryResponse.FromString(
                    connection.call("ShareMemory", b"", Deadline(0))
                )
                buffer = _Buffer(size, invitation)
            except (Error, OSError, struct.error):
                self._retry_at = time.monotonic() + _RETRY_SECONDS
            else:
                self._all = [weakref.ref(buffer), *(known for known in self._all if known())]
                # A loan that ends at once leaves the buffer among the free ones.
                Loan(buffer, self._free)

    def close(self) -> None:
        """Frees the idle buffers. The others are freed with the batches that use them."""
        free, self._free = self._free, deque()
        free.clear()
