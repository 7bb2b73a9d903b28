"""Buffers that are lent to a daemon on this machine, for it to put batches into."""

from __future__ import annotations

import os
import struct
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from replayring._base.errors import Error
from replayring._base.shelter import sheltered
from replayring._records.dtypes import Array
from replayring._transport.lent_buffer import IS_POSSIBLE, LentBuffer
from replayring.v1.service_pb2 import SampleRequest, ShareMemoryResponse

# Smaller batches are as quick by the wire.
_MIN_BYTES = 32 << 10
_MAX_POOL_BYTES = 1 << 30
_MAX_BUFFERS = 8
_RETRY_SECONDS = 60.0
_FIELDS = struct.Struct("<BQBQ")
_ID_TAG = SampleRequest.SHARED_BUFFER_FIELD_NUMBER << 3 | 1
_SERIAL_TAG = SampleRequest.SHARED_SERIAL_FIELD_NUMBER << 3 | 1
_BYTE = np.dtype(np.uint8)

# One use of a buffer: the serialized fields of a SampleRequest that name it, its bytes, and its id.
# Views keep the array of bytes alive, and when the last is gone the buffer is free.
Loan: TypeAlias = tuple[bytes, Array | None, int]
NO_LOAN: Loan = b"", None, 0

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if IS_POSSIBLE:
    os.register_at_fork(before=_count_fork)


class _Ticket(weakref.ref[Array]):
    """A weak reference to a loan's array, which joins the free ones when that is collected.

    That runs no Python code, unlike a `__del__`, which would swallow a Ctrl-C that came then.
    """

    __slots__ = ("buffer", "forks")
    buffer: LentBuffer
    forks: int


class SharedMemory:
    """One daemon's pool of buffers. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # The garbage collector may add to it at any time, so it has no lock.
        self._free: deque[_Ticket] = deque()
        # Each buffer's latest ticket, by its id. It changes only in single steps.
        self._tickets: dict[int, _Ticket] = {}
        self._retry_at = 0.0

    def lend(self) -> Loan:
        free = self._free
        if not free:
            return NO_LOAN
        try:
            last = free.pop()
        except IndexError:
            return NO_LOAN
        buffer = last.buffer
        if last.forks != _forks:
            # A child that was forked since may still have the arrays, and would see them change.
            self._tickets.pop(buffer.id, None)
            return self.lend()
        memory: Array = np.ndarray(buffer.size, _BYTE, buffer.memory)
        ticket = _Ticket(memory, free.append)
        ticket.buffer, ticket.forks = buffer, _forks
        self._tickets[buffer.id] = ticket
        buffer.serial += 1
        return _FIELDS.pack(_ID_TAG, buffer.id, _SERIAL_TAG, buffer.serial), memory, buffer.id

    def replace(self, unused: Loan, size: int, invite: Callable[[], ShareMemoryResponse]) -> None:
        """For `size` bytes that came by the wire: makes a buffer for the next of their kind."""
        if size < _MIN_BYTES:
            return
        # The unused buffer was too small, or is unknown to a daemon that has restarted.
        self._tickets.pop(unused[2], None)
        # Batches of short slices or text vary in size.
        size += size // 8
        if time.monotonic() >= self._retry_at and self._has_room(size):
            self._add(size, invite)

    def _has_room(self, size: int) -> bool:
        free, sizes = {id(ticket) for ticket in self._free.copy()}, [size]
        for ticket in self._tickets.copy().values():
            if ticket() is None and id(ticket) not in free:
                # An interrupt came while it was being lent. If it is being lent now, it comes back.
                self._tickets.pop(ticket.buffer.id, None)
            else:
                sizes.append(ticket.buffer.size)
        return len(sizes) <= _MAX_BUFFERS and sum(sizes) <= _MAX_POOL_BYTES

    @sheltered
    def _add(self, size: int, invite: Callable[[], ShareMemoryResponse]) -> None:
        with self._lock:
            if time.monotonic() < self._retry_at or not self._has_room(size):
                return
            try:
                buffer = LentBuffer(size, invite())
            except (Error, OSError):
                self._retry_at = time.monotonic() + _RETRY_SECONDS
            else:
                # A loan that ends at once leaves the buffer among the free ones.
                memory = np.empty(0)
                ticket = _Ticket(memory, self._free.append)
                ticket.buffer, ticket.forks = buffer, _forks
                self._tickets[buffer.id] = ticket

    def close(self) -> None:
        """Takes all buffers from the daemon. A batch that is held keeps its memory."""
        self._tickets.clear()
        self._free.clear()
