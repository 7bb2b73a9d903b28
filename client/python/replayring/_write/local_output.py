"""Puts a Write call's requests on a local socket without waiting, large ones by shared memory."""

from __future__ import annotations

import contextlib
from collections import deque

from replayring._transport.lent_buffer import LentBuffer
from replayring._transport.local import HEADER, MAX_INLINE_BYTES, LocalSocket, frame, lent_frame
from replayring._write.chunks import Chunk

_WRITE = b"Write"
# Room for a few chunks, so that the daemon copies one while the next is being made.
_RING_BYTES = 6 << 20


class NeedsGrpc(Exception):
    """The local channel cannot carry this writer's messages."""


class LocalOutput:
    """For one thread at a time."""

    def __init__(self, socket: LocalSocket) -> None:
        self._socket = socket
        # Frames that the socket has not taken yet.
        self.unsent = b""
        self._ring: LentBuffer | None = None
        # The sequence number, start and end of each chunk that the daemon may still be reading.
        self.lent: deque[tuple[int, int, int]] = deque()

    def add(self, message: bytes) -> None:
        if len(message) > MAX_INLINE_BYTES:
            raise NeedsGrpc
        self.unsent += frame(_WRITE, message)

    def send(self) -> bool:
        """False if some is left."""
        if self.unsent:
            self.unsent = self.unsent[self._socket.send_some(self.unsent) :]
        return not self.unsent

    def send_inline(self, prefix: bytes, chunk: Chunk) -> None:
        header = HEADER.pack(len(prefix) + chunk.size, len(_WRITE), 0)
        frames = b"".join([self.unsent, header, _WRITE, prefix, *chunk.parts])
        self.unsent = frames[self._socket.send_some(frames) :]

    def try_lend(self, chunk: Chunk) -> bool:
        """Sends a chunk by way of the ring, unless that has no room."""
        if (ring := self._ring) is None or (start := self._place_for(chunk.size, ring)) is None:
            return False
        ring.memory.seek(start)
        for part in chunk.parts:
            ring.memory.write(part)
        self.lent.append((chunk.end.sequence, start, start + chunk.size))
        self.unsent += lent_frame(_WRITE, ring, start, chunk.size)
        self.send()
        return True

    def _place_for(self, size: int, ring: LentBuffer) -> int | None:
        if not self.lent:
            return 0 if size <= ring.size else None
        oldest, end = self.lent[0][1], self.lent[-1][2]
        if end <= oldest:
            return end if end + size <= oldest else None
        # The start is the more likely to be in the cache.
        return 0 if size <= oldest else end if end + size <= ring.size else None

    def release(self, accepted: int) -> None:
        while self.lent and self.lent[0][0] <= accepted:
            self.lent.popleft()

    def make_ring(self, chunk: Chunk) -> None:
        """Replaces an empty ring with one that the chunk fits. It may wait, or raise OSError."""
        self._ring = None
        size = max(_RING_BYTES, chunk.size + min(chunk.size, 4 * _RING_BYTES))
        # A frozen daemon would do no better by gRPC, so the sender tries again.
        with contextlib.suppress(TimeoutError):
            self._ring = LentBuffer(size, self._socket.invitation.buffers)

    def drop_ring(self, only_if_large: bool = False) -> None:
        if self._ring is not None and (self._ring.size > _RING_BYTES or not only_if_large):
            self._ring = None
