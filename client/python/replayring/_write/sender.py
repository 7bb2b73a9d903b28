"""Keeps a Write call open for a writer: sends its chunks, reconnects and resends."""

from __future__ import annotations

import contextlib
import logging
import math
import threading
import time

from replayring._base import at_exit
from replayring._base.arguments import Deadline
from replayring._base.errors import (
    SHARDS_CHANGED,
    Error,
    Fenced,
    NotFound,
    TokenReplaced,
    Unavailable,
)
from replayring._base.limits import MAX_PACED_RECORDS
from replayring._base.shelter import sheltered
from replayring._cluster.fan_out import is_absence
from replayring._cluster.placement import describe_table
from replayring._cluster.shards import Shards
from replayring._records.defaults import whole_schema
from replayring._records.schema import Schema
from replayring._records.table_info import holds_writers_back, options_at_creation
from replayring._records.wire import malformed, parse_reply
from replayring._transport.retries import Canceller, is_transient, pauses
from replayring._write.grpc_call import write_by_grpc
from replayring._write.local_watch import write_locally
from replayring._write.outbox import Outbox
from replayring.v1 import service_pb2, table_pb2

_log = logging.getLogger("replayring")


def _is_only_newer(written: Schema, table: Schema) -> bool:
    """Whether records fit the table, and have keys that a shard may not have been given yet."""
    fits = set(written.fields) <= set(table.fields)
    is_whole = all(field.key in written or field.key in table.defaults for field in table.fields)
    return fits and is_whole and any(key in written for key in table.defaults)


class Sender:
    """Its threads share the outbox's lock. The user's thread only reads and sets single values."""

    def __init__(
        self,
        shards: Shards,
        shard: int,
        outbox: Outbox,
        claim: service_pb2.WriteRequest.Open,
        share: float,
    ) -> None:
        """`share` is the fraction of the writer's streams, and so of its limits, that it has."""
        self._shards = shards
        self._shard = shard
        self.outbox = outbox
        self._open = claim
        self._share = share
        self.canceller = Canceller()
        self._connection = shards.connection(shard)
        self._silence = f"the daemon at {self._connection.address} has not answered"
        outbox.obstacle = self._silence
        # Known once the streams are open.
        self.info: table_pb2.TableInfo | None = None
        self._asked_about_pacing_at = -math.inf
        self.last_error: Error | None = None
        self.finishing = False
        self.finished = False
        self.is_clean = False
        # How long the end of the process waits for unconfirmed records.
        self.patience = 0.0
        at_exit.add(self._drain)
        threading.Thread(target=self._run, name="replayring-writer", daemon=True).start()

    def finish(self, clean: bool) -> None:
        """Ends the call once all is sent. Only after a clean end can a new writer resume."""
        self.outbox.hurry(durably=True)
        if clean and not self.finishing:
            self.is_clean = True
        self.finishing = True
        self.outbox.has_work.ring()

    @sheltered
    def abort(self, why: Error) -> None:
        self.outbox.fail(why)
        self.canceller.cancel()

    def _drain(self, exit_began: float) -> None:
        outbox = self.outbox
        self.finish(clean=False)
        deadline = Deadline(exit_began + self.patience - time.monotonic())
        try:
            outbox.wait_until(lambda: not outbox.unconfirmed_records(), deadline, "a flush")
        except Error as error:
            _log.warning("%d records are lost at exit: %s", outbox.unconfirmed_records(), error)

    def _run(self) -> None:
        try:
            self._reconnect_until_done()
        finally:
            at_exit.remove(self._drain)

    def _reconnect_until_done(self) -> None:
        outbox = self.outbox
        waits = pauses()
        while outbox.error is None:
            progress = outbox.accepted.sequence
            try:
                self._converse()
                break
            except Error as cause:
                error = self._second_opinion(cause)
            except Exception as cause:
                error = Error(f"the writer's thread failed: {cause!r}")
            if self.finishing and self._nothing_is_owed(error):
                break
            may_pass = is_transient(error) or isinstance(error, TokenReplaced)
            if not may_pass and error.reason != "DROPPED":
                outbox.fail(error)
                return
            if outbox.accepted.sequence > progress:
                waits = pauses()
            with outbox.lock:
                self.last_error = error
                is_one_away = isinstance(error, Unavailable) and len(self._shards) > 1
                outbox.held_back = self._was_out_of_room() or is_one_away
                outbox.obstacle = str(error)
            outbox.changed.ring()
            outbox.changed.wait_until(lambda: outbox.error, Deadline(next(waits)))
        self.finished = outbox.error is None
        outbox.changed.ring()

    def _second_opinion(self, error: Error) -> Error:
        """Turns an error into Unavailable if a new list of shards or a copied table may cure it."""
        shards, deadline = self._shards, Deadline(1.0)
        try:
            if error.reason == SHARDS_CHANGED and self.info is not None:
                shards.refresh(deadline)
                return Unavailable(str(error))
            if error.reason == "NOT_FOUND" and len(shards) > 1:
                info = describe_table(shards, self._open.table, deadline)
                if self.info is None or options_at_creation(info) == options_at_creation(self.info):
                    return Unavailable(f"on shard {self._shard}, {error} yet")
            if error.reason == "SCHEMA_MISMATCH" and len(shards) > 1:
                whole = whole_schema(describe_table(shards, self._open.table, deadline))
                if whole is not None and _is_only_newer(Schema(self.outbox.schema), whole):
                    return Unavailable(
                        f"shard {self._shard} lacks keys that were added on others; if add_keys "
                        f"was interrupted, repeating it finishes it ({error})"
                    )
        except Error as failure:
            return Unavailable(str(failure)) if is_absence(failure) else failure
        if isinstance(error, Unavailable):
            shards.reconsider()
        return error

    def _nothing_is_owed(self, error: Error) -> bool:
        """Without records to lose, only a clean close of a stream that is ours is worth a retry."""
        stream_is_gone = isinstance(error, Fenced | NotFound) and error.reason != "DROPPED"
        return self.outbox.unconfirmed_records() == 0 and (stream_is_gone or not self.is_clean)

    def _converse(self) -> None:
        self._connection = connection = self._shards.connection(self._shard)
        if not write_locally(connection, self):
            write_by_grpc(connection, self)
        if not self.finishing or self.outbox.unconfirmed_records():
            raise Unavailable(f"the daemon at {connection.address} ended the writer's call early")

    def opening(self) -> bytes:
        return service_pb2.WriteRequest(open=self._open).SerializeToString()

    def is_calm(self) -> bool:
        return self.outbox.obstacle is self._silence

    def hear(self, message: bytes) -> service_pb2.WriteResponse:
        outbox = self.outbox
        self._connection.note_reply(0)
        response = parse_reply(service_pb2.WriteResponse, message)
        if max(response.accepted, response.durable) > outbox.last_sealed().sequence:
            raise malformed("it confirms records that were never sent")
        if response.waiting_for:
            self._look_for_pacing()
        with outbox.lock:
            if response.HasField("opened"):
                self._note_opened(response.opened)
            if response.waiting_for:
                outbox.obstacle = f"the daemon is waiting for {response.waiting_for}"
            elif response.accepted > outbox.accepted.sequence or not self._was_out_of_room():
                self.last_error = None
                outbox.obstacle = self._silence
            is_held = bool(response.waiting_for) and outbox.max_unaccepted < math.inf
            outbox.held_back = is_held or self._was_out_of_room()
            outbox.confirm(response.accepted, response.durable)
        return response

    def _look_for_pacing(self) -> None:
        """The daemon is waiting for something. The table may have become paced since it opened."""
        if self.outbox.max_unaccepted < math.inf or self._open.imported:
            return
        if time.monotonic() < self._asked_about_pacing_at + 1:
            return
        self._asked_about_pacing_at = time.monotonic()
        request = service_pb2.DescribeTableRequest(table=self._open.table).SerializeToString()
        with contextlib.suppress(Error):
            reply = self._shards.call(self._shard, "DescribeTable", request, Deadline(0))
            self._note_pacing(parse_reply(service_pb2.DescribeTableResponse, reply).info)

    def _note_pacing(self, info: table_pb2.TableInfo) -> None:
        limit = max(int(MAX_PACED_RECORDS * self._share), 1)
        is_limited = holds_writers_back(info) and not self._open.imported
        self.outbox.max_unaccepted = limit if is_limited else math.inf

    def _was_out_of_room(self) -> bool:
        return self.last_error is not None and self.last_error.reason == "NO_ROOM"

    def _note_opened(self, opened: service_pb2.WriteResponse.Opened) -> None:
        if len(opened.streams) != len(self._open.streams):
            raise malformed("it does not answer for each stream")
        broken = [
            name
            for name, s in zip(self._open.streams, opened.streams, strict=True)
            if not s.continued
        ]
        if self.info is not None and broken:
            _log.warning(
                "table %r no longer has the earlier records of %r%s; writing goes on after a gap",
                self._open.table,
                broken[0],
                f" and {len(broken) - 1} more streams" if broken[1:] else "",
            )
        self._open.epoch = opened.epoch
        self._open.table_fingerprint = opened.table_fingerprint
        self._note_pacing(opened.info)
        self.outbox.locate(opened.streams)
        # Last, since the user's thread starts to write once it sees this.
        self.info = opened.info
