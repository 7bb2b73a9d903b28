"""Keeps a Write call open for a writer: sends its chunks, reconnects and resends."""

from __future__ import annotations

import logging
import math
import secrets
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import grpc

from replayring import _exit
from replayring._arguments import Deadline
from replayring._connection import Canceller, Connection, is_transient, pauses
from replayring._errors import Error, Fenced, from_grpc
from replayring._limits import MAX_PACED_RECORDS
from replayring._outbox import Outbox
from replayring.v1 import service_pb2, table_pb2, tensor_pb2

_log = logging.getLogger("replayring")


@dataclass
class _Call:
    opened: bool = False
    over: bool = False


class Sender:
    """Its state is guarded by the outbox's lock."""

    def __init__(
        self, connection: Connection, outbox: Outbox, claim: service_pb2.WriteRequest.Open
    ) -> None:
        self._connection = connection
        self._outbox = outbox
        self._open = claim
        self._open.writer_id = secrets.randbits(63) + 1
        self._persistent = False
        self._canceller = Canceller()
        self._silence = f"the daemon at {connection.address} has not answered"
        outbox.obstacle = self._silence
        # Known once the streams are open.
        self.info: table_pb2.TableInfo | None = None
        # Must be set before the first record is put.
        self.schema: tensor_pb2.Layout | None = None
        self.last_error: Error | None = None
        self.finishing = False
        self.finished = False
        self._clean = False
        # How long the end of the process waits for unconfirmed records.
        self.patience = 0.0
        _exit.add(self._drain)
        threading.Thread(target=self._run, name="replayring-writer", daemon=True).start()

    def finish(self, clean: bool) -> None:
        """Ends the call once all is sent. Only after a clean end can a new writer resume."""
        with self._outbox.lock:
            self._outbox.hurry(durably=True)
            self._clean = self._clean or (clean and not self.finishing)
            self.finishing = True
            self._outbox.changed.notify_all()

    def abort(self, why: Error) -> None:
        self._outbox.fail(why)
        self._canceller.cancel()

    def _drain(self, exit_began: float) -> None:
        outbox = self._outbox
        self.finish(clean=False)
        deadline = Deadline(exit_began + self.patience - time.monotonic())
        try:
            with outbox.lock:
                outbox.wait_until(lambda: not outbox.unconfirmed_records(), deadline, "a flush")
        except Error as error:
            _log.warning("%d records are lost at exit: %s", outbox.unconfirmed_records(), error)

    def _run(self) -> None:
        try:
            self._reconnect_until_done()
        finally:
            _exit.remove(self._drain)

    def _reconnect_until_done(self) -> None:
        outbox = self._outbox
        waits = pauses()
        while outbox.error is None:
            progress = outbox.accepted
            try:
                self._converse()
                break
            except grpc.RpcError as cause:
                error = from_grpc(cause, self._connection.address)
            except Error as cause:
                error = cause
            except Exception as cause:
                error = Error(f"the writer's thread failed: {cause!r}")
            if self.finishing and self._nothing_is_owed(error):
                break
            if not is_transient(error) and error.reason != "DROPPED":
                outbox.fail(error)
                return
            if outbox.accepted > progress:
                waits = pauses()
            with outbox.lock:
                self.last_error = error
                outbox.held_back = self._was_out_of_room()
                outbox.changed.notify_all()
                outbox.obstacle = str(error)
                outbox.changed.wait_for(lambda: outbox.error is not None, next(waits))
        with outbox.lock:
            self.finished = outbox.error is None
            outbox.changed.notify_all()

    def _nothing_is_owed(self, error: Error) -> bool:
        """Without records to lose, only a clean close of a stream that is ours is worth a retry."""
        stream_is_gone = isinstance(error, Fenced) or error.reason == "NOT_FOUND"
        return self._outbox.unconfirmed_records() == 0 and (stream_is_gone or not self._clean)

    def _converse(self) -> None:
        outbox, call = self._outbox, _Call()
        try:
            for message in self._canceller.watch(self._connection.write(self._requests(call))):
                response = service_pb2.WriteResponse.FromString(message)
                with outbox.lock:
                    if response.HasField("opened"):
                        self._note_opened(response.opened)
                        call.opened = True
                    if response.waiting_for:
                        outbox.obstacle = f"the daemon is waiting for {response.waiting_for}"
                    elif response.accepted > outbox.accepted or not self._was_out_of_room():
                        self.last_error = None
                        outbox.obstacle = self._silence
                    is_paced = bool(response.waiting_for) and outbox.max_unaccepted < math.inf
                    outbox.held_back = is_paced or self._was_out_of_room()
                    outbox.confirm(response.accepted, response.durable)
        finally:
            with outbox.lock:
                call.over = True
                outbox.changed.notify_all()

    def _was_out_of_room(self) -> bool:
        return self.last_error is not None and self.last_error.reason == "NO_ROOM"

    def _note_opened(self, opened: service_pb2.WriteResponse.Opened) -> None:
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
        self.info = opened.info
        self._persistent = opened.persistent
        if opened.info.options.HasField("samples_per_insert") and not self._open.imported:
            self._outbox.max_unaccepted = MAX_PACED_RECORDS
        self._outbox.locate(opened.streams)

    def _requests(self, call: _Call) -> Iterator[bytes]:
        """gRPC runs this on a thread of its own."""
        outbox = self._outbox
        yield service_pb2.WriteRequest(open=self._open).SerializeToString()
        sent = synced = 0
        while True:
            with outbox.lock:
                chunk, wait = outbox.chunk_after(sent) if call.opened else (None, None)
                must_sync = self._persistent and synced < outbox.hurried <= sent
                if call.over:
                    return
                if chunk is None and not must_sync:
                    if call.opened and self.finishing and outbox.durable == outbox.last_sequence:
                        break
                    outbox.changed.wait(wait)
                    continue
            if must_sync:
                synced = sent
                yield service_pb2.WriteRequest(sync={}).SerializeToString()
            if chunk is not None:
                if sent == 0:
                    yield service_pb2.WriteRequest(schema=self.schema).SerializeToString()
                sent = chunk.sequence
                yield chunk.serialize()
        if self._clean:
            yield service_pb2.WriteRequest(close={}).SerializeToString()
