"""A writer's streams by shard: each shard has a lane, which is an outbox and its sender."""

from __future__ import annotations

import contextlib
import secrets
import weakref
from collections.abc import Callable

import numpy as np

from replayring._base.arguments import Deadline
from replayring._base.errors import (
    SHARDS_CHANGED,
    Error,
    InvalidArgument,
    Timeout,
    Unavailable,
    fresh_copy,
)
from replayring._base.fork import is_forked
from replayring._base.shelter import sheltered, wind_down
from replayring._cluster.placement import describe_table, locate
from replayring._cluster.shards import Shards
from replayring._records.dtypes import Array
from replayring._records.ragged_columns import Column, as_indexable
from replayring._write.encoder import Encoder
from replayring._write.outbox import CHUNK_BYTES, CHUNK_RECORDS, Outbox
from replayring._write.runs import Runs, one_stream
from replayring._write.sender import Sender
from replayring.v1 import service_pb2, table_pb2

# After an exception, leaving a `with` block should not hold up the traceback for long.
HURRIED_SECONDS = 2.0


class _Load:
    """The rows of a write that go to one lane, checked and ready to be packed."""

    def __init__(
        self,
        outbox: Outbox,
        encoder: Encoder,
        columns: list[Column],
        streams: Array | None,
        rows: Array | None,
    ) -> None:
        self.outbox = outbox
        self._streams, self._rows = streams, rows
        self._encoded, sizes = encoder.encode(columns)
        self.count, record_bytes = len(columns[0]), encoder.schema.record_bytes
        self.size = self.count * record_bytes if sizes is None else int(sizes.sum())
        largest = record_bytes if sizes is None else int(sizes.max(initial=0))
        step = min(CHUNK_BYTES, outbox.max_bytes) // max(largest, 1)
        # Read once: if pacing began during the write, its pieces would be too large for ever.
        self._max_unaccepted = outbox.max_unaccepted
        self.step = int(max(min(step, CHUNK_RECORDS, self._max_unaccepted), 1))

    def fits(self) -> bool:
        return self.size <= self.outbox.max_bytes and self.count <= self._max_unaccepted

    def await_room(self, size: int, records: int, deadline: Deadline) -> None:
        self.outbox.await_room(size, records, self._max_unaccepted, deadline)

    def try_put(self, parts: list[bytes], size: int, runs: Runs) -> bool:
        return self.outbox.try_put(parts, size, runs, self._max_unaccepted)

    def piece(self, start: int, stop: int) -> tuple[list[bytes], int, Runs]:
        """The arguments of `try_put` for this lane's share of the write's rows [start, stop)."""
        if self._rows is not None:
            start, stop = self._rows.searchsorted([start, stop]).tolist()
        parts = Encoder.pack(self._encoded, start, stop)
        runs = (
            one_stream(stop - start) if self._streams is None else Runs(self._streams[start:stop])
        )
        return parts, sum(map(len, parts)), runs


class Lanes:
    """Use it from one thread at a time."""

    @sheltered
    def __init__(
        self,
        shards: Shards,
        claim: service_pb2.WriteRequest.Open,
        max_bytes: int,
        max_delay: float,
        timeout: float,
    ) -> None:
        self._max_bytes, self._max_delay = max_bytes, max_delay
        self.senders: list[Sender] = []
        # The id stays the same if the streams have to be located again, so that no gap is added.
        claim.writer_id = secrets.randbits(63) + 1
        # Even a timeout of 0, for writes that never block, must allow one round trip.
        deadline = Deadline(max(timeout, 1.0))
        while not self._open(shards, claim, deadline):
            shards.refresh(deadline)
        for sender in self.senders:
            sender.patience = max(timeout, HURRIED_SECONDS)
            weakref.finalize(self, _abandon, sender).atexit = False
        infos = [sender.info for sender in self.senders if sender.info is not None]
        self.info: table_pb2.TableInfo = max(infos, key=lambda info: info.HasField("schema"))

    def _open(
        self, shards: Shards, claim: service_pb2.WriteRequest.Open, deadline: Deadline
    ) -> bool:
        """False if the shards have changed meanwhile."""
        names = list(claim.streams)
        places = [0] * len(names)
        candidates: list[int] = []
        if len(shards) > 1:
            describe_table(shards, claim.table, deadline)
            places, candidates = locate(shards, claim.table, names, deadline)
        homes, self._lane_of = np.unique(places or [0], return_inverse=True)
        self._members = [
            np.flatnonzero(self._lane_of[: len(names)] == lane) for lane in range(len(homes))
        ]
        # Each stream's number in its lane.
        self._numbers = np.zeros(len(names), np.int64)
        self.senders = []
        try:
            for shard, members in zip(homes.tolist(), self._members, strict=True):
                self._numbers[members] = np.arange(len(members))
                own = service_pb2.WriteRequest.Open.FromString(claim.SerializeToString())
                own.streams[:], own.candidates[:] = [names[i] for i in members], candidates
                share = len(members) / max(len(names), 1)
                outbox = Outbox(len(members), max(int(self._max_bytes * share), 1), self._max_delay)
                self.senders.append(Sender(shards, shard, outbox, own, share))
            for sender in self.senders:
                _await_opening(sender, deadline)
        except BaseException as error:
            if not isinstance(error, Exception):
                # After an interrupt, a claim that is on its way could fence the next writer.
                patience = Deadline(wind_down())
                for sender in self.senders:
                    with contextlib.suppress(Error):
                        _await_opening(sender, patience)
            self.abort(Error("the writer did not open"))
            if isinstance(error, Error) and error.reason == SHARDS_CHANGED:
                return False
            raise
        return True

    def abort(self, why: Error) -> None:
        for sender in self.senders:
            sender.abort(why)

    def has_failed(self) -> bool:
        return any(sender.outbox.error for sender in self.senders)

    def check_open(self) -> None:
        for sender in self.senders:
            sender.outbox.check()
            if sender.finishing:
                raise InvalidArgument("the writer is closed")

    def accepted(self) -> int:
        """It rises whenever a shard accepts records."""
        return sum(sender.outbox.accepted.sequence for sender in self.senders)

    def _loads(self, encoder: Encoder, columns: list[Column], streams: Array | None) -> list[_Load]:
        if streams is None or len(self.senders) == 1:
            return [_Load(self.senders[0].outbox, encoder, columns, streams, None)]
        loads, lanes, numbers = [], self._lane_of[streams], self._numbers[streams]
        for lane, sender in enumerate(self.senders):
            if (rows := np.flatnonzero(lanes == lane)).size:
                own: list[Column] = [as_indexable(column)[rows] for column in columns]
                loads.append(_Load(sender.outbox, encoder, own, numbers[rows], rows))
        return loads

    def put(
        self, encoder: Encoder, columns: list[Column], streams: Array | None, deadline: Deadline
    ) -> None:
        """Row i goes to the stream number `streams[i]`, or to the only stream."""
        loads, count = self._loads(encoder, columns, streams), len(columns[0])
        step = min((load.step for load in loads), default=1)
        if all(load.fits() for load in loads):
            # A call that fits into the buffer is taken whole or not at all.
            for load in loads:
                load.await_room(load.size, load.count, deadline)
        for start in range(0, count, step):
            pieces = [(load, load.piece(start, min(start + step, count))) for load in loads]
            pieces = [(load, piece) for load, piece in pieces if piece[2].records]
            try:
                for load, (_, size, runs) in pieces:
                    load.await_room(size, runs.records, deadline)
            except Timeout as error:
                error.records_taken = start
                if start:
                    error.args = (f"{error} (the first {start} of {count} records were taken)",)
                raise
            for load, piece in pieces:
                while not load.try_put(*piece):
                    load.await_room(piece[1], piece[2].records, deadline)

    def next_handles(self) -> tuple[Array, Array]:
        """Each stream's id, and the position that its next record will have."""
        ids, ends = np.empty((2, len(self._numbers)), np.int64)
        for sender, members in zip(self.senders, self._members, strict=True):
            ids[members], ends[members] = sender.outbox.next_handles()
        return ids, ends

    def flush(self, durable: bool, deadline: Deadline, gives_up: Callable[[Outbox], bool]) -> bool:
        """False if it gave up on a lane."""
        goals = []
        for sender in self.senders:
            sender.outbox.check()
            goals.append((sender.outbox, sender.outbox.hurry(durable)))
        stored = [outbox.await_stored(last, durable, deadline, gives_up) for outbox, last in goals]
        return all(stored)

    def close(self, deadline: Deadline) -> None:
        for sender in self.senders:
            # The caller waits for the records here, so the process's exit need not wait again.
            sender.patience = HURRIED_SECONDS
            sender.finish(clean=True)
        failures = [error for sender in self.senders if (error := _await_end(sender, deadline))]
        if failures:
            raise failures[0]


def _await_opening(sender: Sender, deadline: Deadline) -> None:
    try:
        sender.outbox.wait_until(lambda: sender.info is not None, deadline, "the streams")
    except Timeout:
        if isinstance(sender.last_error, Unavailable):
            raise fresh_copy(sender.last_error) from None
        raise


def _await_end(sender: Sender, deadline: Deadline) -> Error | None:
    try:
        sender.outbox.wait_until(lambda: sender.finished, deadline, "the writer to close")
    except Error as error:
        # With every record confirmed, all that is lost is the chance to resume.
        if sender.outbox.unconfirmed_records():
            return error
        sender.abort(InvalidArgument("the writer is closed"))
    return None


def _abandon(sender: Sender) -> None:
    if not is_forked():
        sender.finish(clean=False)
