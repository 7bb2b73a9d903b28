"""A writer's records, from `append` until the daemon has confirmed them."""

from __future__ import annotations

import bisect
import math
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from replayring._base.arguments import Deadline
from replayring._base.bell import Bell
from replayring._base.errors import Error, Timeout, fresh_copy
from replayring._base.malloc import expect_in_use
from replayring._base.shelter import sheltered
from replayring._records.dtypes import Array
from replayring._write.chunks import BYTES, NUMBER, PARTS, RECORDS, RUNS, Chunk, Mark, Put
from replayring._write.linger import Linger
from replayring._write.runs import Runs, counted, one_stream
from replayring.v1 import service_pb2, tensor_pb2

CHUNK_BYTES = 1 << 20
CHUNK_RECORDS = 1 << 15
# Until it is in a chunk, a small record takes many times its size.
_MAX_PUTS = 4096
# A longer wait is left to the sender, which follows what holds the records back.
_BRIEF_SECONDS = 0.02
_sequence_of = operator.attrgetter("sequence")


class DirectCall(Protocol):
    """A Write call that the user's thread can drive. See LocalWrite."""

    def hold_or_send(self, records: int) -> bool: ...

    def send_here(self, records: int, seconds: float = 0) -> bool: ...


def _fills_chunk(start: Mark, put: Put) -> bool:
    return put[BYTES] - start.size >= CHUNK_BYTES or put[RECORDS] - start.records >= CHUNK_RECORDS


class Outbox:
    """Shared by the user's thread, which puts records in, and whichever thread sends them.

    The user's thread may be interrupted, so it never takes the lock. Each change that it makes is
    one step, and whatever else it needs to know follows from totals that only rise.
    """

    def __init__(self, streams: int, max_bytes: int, max_delay: float) -> None:
        self.max_bytes = max_bytes
        # The limit on records that the daemon has not accepted. Only a paced table has one.
        self.max_unaccepted: float = math.inf
        self.lock = threading.RLock()
        # `changed` wakes callers that wait for the daemon, and `has_work` wakes the sender.
        self.changed, self.has_work = Bell(), Bell()
        self.linger = Linger(max_delay, self.has_work)
        self.local_call: DirectCall | None = None
        # Why the chunks are not moving, for the message of a timeout.
        self.obstacle = ""
        # The chunks are held back by pacing, a lack of room, or one of several shards being away.
        self.held_back = False
        # Someone waits for this many records to be accepted, and for this many to be durable.
        self.hurried = self.hurried_durably = 0
        self.error: Error | None = None
        # The first put is always in a chunk already. Later ones may be, until `tidy` drops them.
        self._puts: list[Put] = [(0, 0, 0, [], one_stream(0))]
        start = Mark(0, self._puts[0], None if streams == 1 else np.zeros(streams, np.int64))
        # The end of a recent chunk. `last_sealed` follows the chain from here to the last.
        self._sealed = start
        # The marks up to which chunks are confirmed. Only the last entry counts; see `confirm`.
        self._accepted, self._durable = [start], [start]
        # The schema of the puts that are not in a chunk yet. It is set before the first put.
        self.schema = tensor_pb2.Layout()
        self._schema_message = b""
        # A writer's first schema has only the keys that every write must have.
        self.first_schema_message = b""
        # Each stream's id, and its end less the records that this writer has given it.
        self._places: tuple[Array, Array] = np.zeros(streams, np.int64), np.zeros(streams, np.int64)

    @property
    def puts(self) -> int:
        return self._puts[-1][NUMBER]

    @property
    def records(self) -> int:
        return self._puts[-1][RECORDS]

    @property
    def accepted(self) -> Mark:
        return self._accepted[-1]

    @property
    def durable(self) -> Mark:
        return self._durable[-1]

    def last_sealed(self) -> Mark:
        self._sealed = mark = self._sealed.onwards(math.inf)
        return mark

    def unconfirmed_records(self) -> int:
        return self._puts[-1][RECORDS] - self._durable[-1].records

    def has_room(self, size: int, records: int, max_unaccepted: float) -> bool:
        newest = self._puts[-1]
        held = newest[BYTES] - self._durable[-1].size
        return (held + size <= self.max_bytes or not held) and (
            newest[RECORDS] - self._accepted[-1].records + records <= max_unaccepted
        )

    def is_roomy(self) -> bool:
        """Whether it is so far from its limits that confirmations may come late."""
        newest = self._puts[-1]
        return (newest[BYTES] - self._durable[-1].size) * 4 < self.max_bytes and (
            newest[RECORDS] - self._accepted[-1].records
        ) * 4 < self.max_unaccepted

    def try_put(self, parts: list[bytes], size: int, runs: Runs, max_unaccepted: float = 0) -> bool:
        """Takes records, unless it would have to wait.

        `max_unaccepted` replaces the outbox's own, for a write that began before that was lowered.
        """
        limit, puts = max_unaccepted or self.max_unaccepted, self._puts
        if self.error is not None or not self.has_room(size, runs.records, limit):
            return False
        number, total, records, _, _ = puts[-1]
        records += runs.records
        put = number + 1, total + size, records, parts, runs
        puts.append(put)
        sealed, call = self._sealed, self.local_call
        has_many = number - sealed.puts >= _MAX_PUTS
        if has_many or _fills_chunk(sealed, put):
            if call is None or not call.send_here(records):
                self.linger.start()
                if has_many:
                    self._seal_all()
                self.has_work.ring()
        elif call is None or not call.hold_or_send(records):
            self.linger.start()
        return True

    def flush_here(self, durable: bool, deadline: Deadline) -> bool:
        """Flushes without another thread, if that is possible and quick."""
        records, call = self._puts[-1][RECORDS], self.local_call
        if call is not None and not self.is_stored(records, False):
            call.send_here(records, deadline.clip(_BRIEF_SECONDS))
        return self.error is None and self.is_stored(records, durable)

    def hurry(self, durably: bool) -> int:
        """Asks for the records so far to be sent at once, and returns their number."""
        records = self.records
        if not self.is_stored(records, durably):
            if durably:
                self.hurried_durably = records
            self.hurried = records
            self.has_work.ring()
        return records

    def is_awaited(self) -> bool:
        accepted, durable = self._accepted[-1].records, self._durable[-1].records
        return self.hurried > accepted or self.hurried_durably > durable

    def is_stored(self, records: int, durably: bool) -> bool:
        return (self._durable if durably else self._accepted)[-1].records >= records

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
            return self.has_room(size, records, max_unaccepted)

        self.check()
        if not has_room():
            self.hurry(durably=not self.has_room(size, 0, math.inf))
            self.wait_until(has_room, deadline, "room in the writer's buffer")

    def await_stored(
        self, records: int, durable: bool, deadline: Deadline, gives_up: Callable[[Outbox], bool]
    ) -> bool:
        """Waits until the first `records` are stored. False if `gives_up` held before that."""
        self.wait_until(
            lambda: self.is_stored(records, durable) or (self.error is None and gives_up(self)),
            deadline,
            "records to be stored",
        )
        return self.is_stored(records, durable)

    def next_handles(self) -> tuple[Array, Array]:
        """Each stream's id, and the position that its next record will have."""
        # In this order, a put that is being sealed is in one of the two or in both.
        puts = self._puts.copy()
        sealed, (ids, offsets) = self.last_sealed(), self._places
        unsealed = [put[RUNS] for put in puts[sealed.puts + 1 - puts[0][NUMBER] :]]
        return ids, counted(offsets + sealed.stream_counts(), unsealed)

    def check(self) -> None:
        if self.error is not None:
            raise fresh_copy(self.error)

    def fail(self, error: Error) -> None:
        with self.lock:
            self.error = self.error or error
        self.changed.ring()
        self.has_work.ring()

    def use_schema(self, schema: tensor_pb2.Layout) -> None:
        """Later puts have these columns. Earlier ones go into chunks first. Call it sheltered."""
        self._seal_all()
        self.schema = schema
        message = service_pb2.WriteRequest(schema=schema).SerializeToString()
        self.first_schema_message = self.first_schema_message or message
        self._schema_message = message

    @sheltered
    def _seal_all(self) -> None:
        records = self.records
        while self.chunk_after(self.last_sealed(), records):
            pass
        self.tidy()

    def chunk_after(self, mark: Mark, due: int) -> Chunk | None:
        """The next chunk. One is sealed if it is full, or has any of the first `due` records."""
        while not mark.following:
            last = self._puts[-1]
            count = last[NUMBER] - mark.puts
            if count <= 0 or (due <= mark.records and not _fills_chunk(mark, last)):
                return None
            puts = self._puts[-count:]
            # Otherwise another thread has added a put, or sealed these and tidied them away.
            if puts[0][NUMBER] == mark.puts + 1:
                self._seal(mark, puts)
        return mark.following[0]

    def _seal(self, mark: Mark, puts: list[Put]) -> None:
        if _fills_chunk(mark, puts[-1]):
            expect_in_use(puts[-1][BYTES] - self._durable[-1].size)
            del puts[bisect.bisect_left(puts, True, key=lambda put: _fills_chunk(mark, put)) + 1 :]
        chunk = Chunk(mark, puts, self._schema_message)
        mark.following.append(chunk)
        if mark.following[0] is chunk:
            self._sealed = chunk.end
            for put in puts:
                put[PARTS].clear()

    def tidy(self) -> None:
        """Forgets the puts that are in chunks. It is not for the main thread."""
        with self.lock:
            del self._puts[: self.last_sealed().puts - self._puts[0][NUMBER]]

    def confirm(self, accepted: int, durable: int) -> None:
        for marks, sequence in (self._accepted, accepted), (self._durable, durable):
            if sequence > marks[-1].sequence:
                # Unlike an assignment, this cannot undo a later confirmation by another thread.
                bisect.insort(marks, marks[-1].onwards(sequence), key=_sequence_of)
                del marks[:-1]
        self.changed.ring()

    def locate(self, streams: Sequence[service_pb2.WriteResponse.Stream]) -> None:
        """Learns from the daemon where the records that it lacks will go."""
        ids = np.array([stream.id for stream in streams], np.uint64).view(np.int64)
        stored = np.array([stream.sequence for stream in streams], np.int64)
        mark = self.durable
        passed = np.zeros(len(streams), np.int64) + mark.stream_counts()
        for sequence in np.unique(stored).tolist():
            mark = mark.onwards(sequence)
            passed = np.where(stored == sequence, mark.stream_counts(), passed)
        self._places = ids, np.array([stream.end for stream in streams], np.int64) - passed
