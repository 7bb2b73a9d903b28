"""A writer's records, from `append` until the daemon has confirmed them."""

from __future__ import annotations

import bisect
import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final, TypeAlias

import numpy as np

from replayring._base.arguments import Deadline
from replayring._base.bell import Bell
from replayring._base.errors import Error, Timeout, fresh_copy
from replayring._base.malloc import expect_in_use
from replayring._base.shelter import sheltered
from replayring._records.dtypes import Array
from replayring._records.wire import seal
from replayring.v1 import service_pb2, tensor_pb2

CHUNK_BYTES = 1 << 20
CHUNK_RECORDS = 1 << 15
# Until it is in a chunk, a small record takes many times its size.
_MAX_PUTS = 4096

# One `try_put`. It is a plain tuple, since a class would slow `append` down. It holds:
# - the bytes and the records of all puts so far, this one included;
# - when it was made;
# - its parts: one for each column, or two for one of text;
# - its streams, and the number of records for each of them.
_Put: TypeAlias = tuple[int, int, float, list[bytes], Sequence[int], int]
_BYTES: Final = 0
_RECORDS: Final = 1
_TIME: Final = 2
_PARTS: Final = 3


@dataclass(frozen=True)
class Chunk:
    sequence: int
    run_streams: list[int]
    run_lengths: list[int]
    message: bytes
    # The message with the schema that it was encoded with, which the daemon must have seen last.
    schema_message: bytes
    # Running totals over all chunks so far, this one included.
    total_bytes: int
    total_records: int


def _runs(puts: list[_Put]) -> tuple[list[int], list[int]]:
    """The stream and the length of each run of records."""
    run_streams: list[int] = []
    run_lengths: list[int] = []
    for _, _, _, _, streams, count in puts:
        if len(streams) == 1 and run_streams and run_streams[-1] == streams[0]:
            run_lengths[-1] += count
        else:
            run_streams += streams
            run_lengths += [count] * len(streams)
    return run_streams, run_lengths


def _advanced(ends: Array, run_streams: list[int], run_lengths: list[int]) -> Array:
    ends = ends.copy()
    if len(run_streams) == 1:
        ends[run_streams[0]] += run_lengths[0]
    elif run_streams:
        np.add.at(ends, run_streams, run_lengths)
    return ends


class Outbox:
    """Shared by the user's thread, which puts records in, and the sender's, which take chunks.

    The user's thread may be interrupted, so it never takes the lock. Its records go in with one
    `append`, and whatever else it needs to know follows from totals that only rise.
    """

    def __init__(self, streams: int, max_bytes: int, max_delay: float) -> None:
        self.max_bytes = max_bytes
        # The limit on records that the daemon has not accepted. Only a paced table has one.
        self.max_unaccepted: float = math.inf
        self.lock = threading.RLock()
        self.changed = Bell()
        # Why the chunks are not moving, for the message of a timeout.
        self.obstacle = ""
        # The chunks are held back by pacing, a lack of room, or one of several shards being away.
        self.held_back = False
        # Someone waits for the chunks up to this one to be durable.
        self.hurried = 0
        self.error: Error | None = None
        # Sequence numbers: of the newest chunk, and of the newest that the daemon has accepted.
        self.last_sequence = self.accepted = 0
        # How long a put waits for others to join its chunk. Half of the delay is for the trip.
        self._linger = min(max_delay, threading.TIMEOUT_MAX) / 2
        # Entry 0 holds only the running totals of the sealed chunks. The rest are not sealed yet.
        self._puts: list[_Put] = [(0, 0, 0.0, [], (), 0)]
        self._is_sender_idle = self._wants_sending = self._wants_sync = False
        self._sealed: deque[Chunk] = deque()
        # That of the puts which are not sealed yet. It is set before the first.
        self.schema = tensor_pb2.Layout()
        self._schema_message = b""
        # A writer's first schema has only the keys that every write must have.
        self.first_schema_message = b""
        self._accepted_records = self._durable_records = self._durable_bytes = 0
        # Each stream's id, each stream's end after the sealed chunks, and the records in those.
        self._places = np.zeros(streams, np.int64), np.zeros(streams, np.int64), 0

    # For the user's thread.

    def unconfirmed_records(self) -> int:
        return self._puts[-1][_RECORDS] - self._durable_records

    def _has_room(self, size: int, records: int, max_unaccepted: float) -> bool:
        newest = self._puts[-1]
        held = newest[_BYTES] - self._durable_bytes
        return (held + size <= self.max_bytes or not held) and (
            newest[_RECORDS] - self._accepted_records + records <= max_unaccepted
        )

    def try_put(
        self,
        parts: list[bytes],
        size: int,
        streams: Sequence[int],
        count: int,
        max_unaccepted: float = 0,
    ) -> bool:
        """Takes `count` records for each of `streams`, unless it would have to wait.

        `max_unaccepted` replaces the outbox's own, for a write that began before that was lowered.
        """
        puts, records = self._puts, len(streams) * count
        limit = max_unaccepted or self.max_unaccepted
        if self.error is not None or not self._has_room(size, records, limit):
            return False
        newest = puts[-1]
        put = (
            newest[_BYTES] + size,
            newest[_RECORDS] + records,
            time.monotonic(),
            parts,
            streams,
            count,
        )
        puts.append(put)
        if self._is_sender_idle or self._fills_chunk(put):
            self.changed.ring()
        if len(puts) > _MAX_PUTS:
            self._seal_all()
        return True

    def _fills_chunk(self, put: _Put) -> bool:
        sealed = self._puts[0]
        return (
            put[_BYTES] - sealed[_BYTES] >= CHUNK_BYTES
            or put[_RECORDS] - sealed[_RECORDS] >= CHUNK_RECORDS
        )

    def hurry(self, durably: bool) -> int:
        """Asks for the records so far to be sent at once, and returns their number."""
        records = self._puts[-1][_RECORDS]
        if not self._is_stored(records, durably):
            if durably:
                self._wants_sync = True
            self._wants_sending = True
            self.changed.ring()
        return records

    def _is_stored(self, records: int, durably: bool) -> bool:
        return (self._durable_records if durably else self._accepted_records) >= records

    def wait_until(self, condition: Callable[[], bool], deadline: Deadline, goal: str) -> None:
        """Raises the writer's error, if it fails first."""
        is_met = self.changed.wait_until(lambda: condition() or self.error, deadline)
        if self.error is not None and not condition():
            self.check()
        if not is_met:
            raise Timeout(f"timed out waiting for {goal}: {self.obstacle}", "TIMEOUT")

    def await_room(
        self, size: int, records: int, max_unaccepted: float, deadline: Deadline
    ) -> None:
        def has_room() -> bool:
            return self._has_room(size, records, max_unaccepted)

        self.check()
        if not has_room():
            self.hurry(durably=not self._has_room(size, 0, math.inf))
            self.wait_until(has_room, deadline, "room in the writer's buffer")

    def await_stored(
        self, records: int, durable: bool, deadline: Deadline, gives_up: Callable[[Outbox], bool]
    ) -> bool:
        """Waits until the first `records` are stored. False if `gives_up` held before that."""
        self.wait_until(
            lambda: self._is_stored(records, durable) or (self.error is None and gives_up(self)),
            deadline,
            "records to be stored",
        )
        return self._is_stored(records, durable)

    def next_handles(self) -> tuple[Array, Array]:
        """Each stream's id, and the position that its next record will have."""
        # In this order, a put that is being sealed is in one of the two or in both.
        puts = self._puts[1:]
        ids, ends, sealed_records = self._places
        return ids, _advanced(ends, *_runs([put for put in puts if put[_RECORDS] > sealed_records]))

    def check(self) -> None:
        if self.error is not None:
            raise fresh_copy(self.error)

    # For the sender's threads.

    def fail(self, error: Error) -> None:
        with self.lock:
            self.error = self.error or error
        self.changed.ring()

    def use_schema(self, schema: tensor_pb2.Layout) -> None:
        """Later puts have these columns. Earlier ones go into chunks first. Call it sheltered."""
        with self.lock:
            self._seal_all()
            self.schema = schema
            self._schema_message = service_pb2.WriteRequest(schema=schema).SerializeToString()
            self.first_schema_message = self.first_schema_message or self._schema_message

    @sheltered
    def _seal_all(self) -> None:
        with self.lock:
            records = self._puts[-1][_RECORDS]
            while self._puts[0][_RECORDS] < records:
                self._seal_chunk()
        self.changed.ring()

    def _seal_chunk(self) -> None:
        """Turns the oldest puts into a message, column by column. The lock must be held."""
        before, *puts = self._puts
        del puts[bisect.bisect_left(puts, True, key=self._fills_chunk) + 1 :]
        total_bytes, total_records = puts[-1][:2]
        expect_in_use(self._puts[-1][_BYTES] - self._durable_bytes)
        sequence, runs = self.last_sequence + 1, _runs(puts)
        header = service_pb2.WriteRequest.Chunk(
            sequence=sequence, run_streams=runs[0], run_lengths=runs[1]
        )
        parts = list(itertools.chain.from_iterable(put[_PARTS] for put in puts))
        width = len(parts) // len(puts)
        columns = list(itertools.chain.from_iterable(parts[i::width] for i in range(width)))
        message = seal(
            service_pb2.WriteRequest(chunk=header), columns, total_bytes - before[_BYTES]
        )
        self._sealed.append(
            Chunk(sequence, *runs, message, self._schema_message, total_bytes, total_records)
        )
        self.last_sequence = sequence
        ids, ends, _ = self._places
        self._places = ids, _advanced(ends, *runs), total_records
        self._puts[: len(puts) + 1] = [(total_bytes, total_records, 0.0, [], (), 0)]

    def chunk_after(self, sequence: int) -> tuple[Chunk | None, float | None]:
        """The next chunk to send, or else how long until there is one. The lock must be held."""
        # Each flag changes before the puts are looked at, so that none slips in between.
        if self._wants_sending:
            self._wants_sending = False
            if must_sync := self._wants_sync:
                self._wants_sync = False
            self._seal_all()
            if must_sync:
                self.hurried = self.last_sequence
        if sequence >= self.last_sequence or not self._sealed:
            self._is_sender_idle = True
            if len(self._puts) == 1:
                return None, None
            self._is_sender_idle = False
            early = self._puts[1][_TIME] + self._linger - time.monotonic()
            if early > 0 and not self._fills_chunk(self._puts[-1]):
                return None, early
            self._seal_chunk()
        return self._sealed[max(sequence + 1 - self._sealed[0].sequence, 0)], None

    def confirm(self, accepted: int, durable: int) -> None:
        with self.lock:
            if accepted > self.accepted:
                chunk = self._sealed[accepted - self._sealed[0].sequence]
                self.accepted, self._accepted_records = accepted, chunk.total_records
            while self._sealed and self._sealed[0].sequence <= durable:
                chunk = self._sealed.popleft()
                self._durable_bytes, self._durable_records = chunk.total_bytes, chunk.total_records
        self.changed.ring()

    def locate(self, streams: Sequence[service_pb2.WriteResponse.Stream]) -> None:
        """Learns from the daemon where the records that it lacks will go."""
        with self.lock:
            ids = np.array([stream.id for stream in streams], np.uint64).view(np.int64)
            ends = np.array([stream.end for stream in streams], np.int64)
            stored = np.array([stream.sequence for stream in streams])
            for chunk in self._sealed:
                lacking = stored[chunk.run_streams] < chunk.sequence
                np.add.at(ends, chunk.run_streams, lacking * chunk.run_lengths)
            self._places = ids, ends, self._places[2]
