"""A writer's records, from `append` until the daemon has confirmed them."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from replayring._arguments import Deadline
from replayring._dtypes import Array
from replayring._errors import Error, Timeout, fresh_copy
from replayring._malloc import expect_in_use
from replayring._wire import seal
from replayring.v1 import service_pb2

CHUNK_BYTES = 1 << 20
CHUNK_RECORDS = 1 << 15


@dataclass
class Chunk:
    sequence: int
    # Each `put` adds the same number of parts: one for each column, or two for one of text.
    parts: list[bytes] = field(default_factory=list)
    puts: int = 0
    run_streams: list[int] = field(default_factory=list)
    run_lengths: list[int] = field(default_factory=list)
    records: int = 0
    size: int = 0
    message: bytes = b""

    def seal(self) -> None:
        """Turns the parts into the message, column by column."""
        width = len(self.parts) // self.puts
        parts: list[bytes] = []
        for column in range(width):
            parts += self.parts[column::width]
        header = service_pb2.WriteRequest.Chunk(
            sequence=self.sequence, run_streams=self.run_streams, run_lengths=self.run_lengths
        )
        self.message, self.parts = (
            seal(service_pb2.WriteRequest(chunk=header), parts, self.size),
            [],
        )


class Outbox:
    """Shared by the user's thread, which puts records in, and the sender's, which take chunks."""

    def __init__(self, streams: int, max_bytes: int, max_delay: float) -> None:
        self.max_bytes = max_bytes
        # Records that the daemon has not accepted. It is set once the table is known to be paced.
        self.max_unaccepted: float = math.inf
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        # Why the chunks are not moving, for the message of a timeout.
        self.obstacle = ""
        # The chunks are held back by pacing, a lack of room, or one of several shards being away.
        self.held_back = False
        # Someone waits for the chunks up to this one to be durable.
        self.hurried = 0
        self.error: Error | None = None
        self.accepted = self.durable = 0
        # The other half of the delay is for the trip.
        self._linger = min(max_delay, threading.TIMEOUT_MAX) / 2
        self._filling = Chunk(sequence=1)
        self._due = 0.0
        self._sealed: deque[Chunk] = deque()
        self._held_bytes = self._unaccepted = 0
        # For each stream: its id, and the position after the records of the sealed chunks.
        self._ids = np.zeros(streams, np.int64)
        self._ends = np.zeros(streams, np.int64)

    @property
    def last_sequence(self) -> int:
        """That of the newest sealed chunk."""
        return self._filling.sequence - 1

    def unconfirmed_records(self) -> int:
        with self.lock:
            return self._filling.records + sum(chunk.records for chunk in self._sealed)

    def has_room(self, size: int, records: int) -> bool:
        return (
            self._held_bytes + size <= self.max_bytes or not self._held_bytes
        ) and self._unaccepted + records <= self.max_unaccepted

    def try_put(self, parts: list[bytes], size: int, streams: Sequence[int], count: int) -> bool:
        """Takes `count` records for each of `streams`, unless it would have to wait."""
        records = len(streams) * count
        with self.lock:
            if self.error is not None or not self.has_room(size, records):
                return False
            chunk = self._filling
            if not chunk.records:
                self._due = time.monotonic() + self._linger
                self.changed.notify_all()
            chunk.parts += parts
            chunk.puts += 1
            if len(streams) == 1 and chunk.records and chunk.run_streams[-1] == streams[0]:
                chunk.run_lengths[-1] += count
            else:
                chunk.run_streams += streams
                chunk.run_lengths += [count] * len(streams)
            chunk.records += records
            chunk.size += size
            self._held_bytes += size
            self._unaccepted += records
            if chunk.size >= CHUNK_BYTES or chunk.records >= CHUNK_RECORDS:
                self.seal()
        return True

    def seal(self) -> None:
        """Makes the records that have gathered ready to send. The lock must be held."""
        if self._filling.records:
            expect_in_use(self._held_bytes)
            self._filling.seal()
            self._sealed.append(self._filling)
            self._advance(self._ends, self._filling)
            self._filling = Chunk(self._filling.sequence + 1)
            self.changed.notify_all()

    def hurry(self, durably: bool) -> int:
        """Seals, and returns the last sequence number. The lock must be held."""
        self.seal()
        if durably:
            self.hurried = self.last_sequence
            self.changed.notify_all()
        return self.last_sequence

    @staticmethod
    def _advance(ends: Array, chunk: Chunk) -> None:
        if len(chunk.run_streams) == 1:
            ends[chunk.run_streams[0]] += chunk.records
        elif chunk.records:
            np.add.at(ends, chunk.run_streams, chunk.run_lengths)

    def wait_until(self, condition: Callable[[], bool], deadline: Deadline, goal: str) -> None:
        """Raises the writer's error, if it fails first. The lock must be held."""
        while not condition():
            self.check()
            if deadline.passed():
                raise Timeout(f"timed out waiting for {goal}: {self.obstacle}", "TIMEOUT")
            self.changed.wait(deadline.remaining())

    def await_room(self, size: int, records: int, deadline: Deadline) -> None:
        with self.lock:
            self.check()
            if not self.has_room(size, records):
                self.hurry(durably=not self.has_room(size, 0))
                self.wait_until(
                    lambda: self.has_room(size, records), deadline, "room in the writer's buffer"
                )

    def await_stored(
        self, sequence: int, durable: bool, deadline: Deadline, gives_up: Callable[[Outbox], bool]
    ) -> bool:
        """False if it gave up."""

        def is_stored() -> bool:
            return (self.durable if durable else self.accepted) >= sequence

        with self.lock:
            self.wait_until(
                lambda: is_stored() or (self.error is None and gives_up(self)),
                deadline,
                "records to be stored",
            )
            return is_stored()

    def check(self) -> None:
        if self.error is not None:
            raise fresh_copy(self.error)

    def fail(self, error: Error) -> None:
        with self.lock:
            self.error = self.error or error
            self.changed.notify_all()

    def chunk_after(self, sequence: int) -> tuple[Chunk | None, float | None]:
        """The next chunk to send, or else how long until there is one. The lock must be held."""
        if sequence >= self.last_sequence and self._filling.records:
            if (early := self._due - time.monotonic()) > 0:
                return None, early
            self.seal()
        if sequence >= self.last_sequence or not self._sealed:
            return None, None
        return self._sealed[max(sequence + 1 - self._sealed[0].sequence, 0)], None

    def confirm(self, accepted: int, durable: int) -> None:
        with self.lock:
            for sequence in range(self.accepted + 1, accepted + 1):
                self._unaccepted -= self._sealed[sequence - self._sealed[0].sequence].records
            self.accepted = max(self.accepted, accepted)
            self.durable = max(self.durable, durable)
            while self._sealed and self._sealed[0].sequence <= durable:
                self._held_bytes -= self._sealed.popleft().size
            self.changed.notify_all()

    def locate(self, streams: Sequence[service_pb2.WriteResponse.Stream]) -> None:
        """Learns from the daemon where the records that it lacks will go."""
        with self.lock:
            self._ids[:] = np.array([stream.id for stream in streams], np.uint64).view(np.int64)
            self._ends[:] = [stream.end for stream in streams]
            stored = np.array([stream.sequence for stream in streams])
            for chunk in self._sealed:
                lacking = stored[chunk.run_streams] < chunk.sequence
                np.add.at(self._ends, chunk.run_streams, lacking * chunk.run_lengths)

    def next_handles(self) -> tuple[Array, Array]:
        """Each stream's id, and the position that its next record will have."""
        with self.lock:
            ends = self._ends.copy()
            self._advance(ends, self._filling)
            return self._ids.copy(), ends
