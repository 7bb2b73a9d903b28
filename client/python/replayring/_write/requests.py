"""What one Write call sends after `open`, by either transport."""

from __future__ import annotations

import math
import time
from typing import Protocol

from replayring._transport.retries import Canceller
from replayring._write.chunks import Chunk
from replayring._write.outbox import Outbox
from replayring.v1.service_pb2 import WriteRequest, WriteResponse

CLOSE = WriteRequest(close={}).SerializeToString()
SYNC = WriteRequest(sync={}).SerializeToString()
REPORT = WriteRequest(report={}).SerializeToString()
# Protobuf merges it into the chunk that follows it in a message.
QUIET = WriteRequest(chunk={"quiet": True}).SerializeToString()
# Beside a larger chunk, a response costs next to nothing.
MAX_QUIET_BYTES = 128 << 10
# One chunk in this time asks for a response. If none comes along, a message of its own does.
_ASK_SECONDS, LATEST_ASK_SECONDS = 0.25, 0.3
_LONGEST_WAIT_SECONDS = 3600.0


class Party(Protocol):
    """The writer's side of a call, which outlasts it. See Sender."""

    outbox: Outbox
    canceller: Canceller
    # The call is to end once all is confirmed, and if `is_clean`, with CLOSE.
    finishing: bool
    is_clean: bool

    def opening(self) -> bytes:
        """The call's first message."""

    def hear(self, message: bytes) -> WriteResponse:
        """Checks a response and acts on it."""

    def is_calm(self) -> bool:
        """Whether nothing is known to hold the chunks back."""


class Requests:
    """For one thread at a time."""

    def __init__(self, outbox: Outbox, opened: WriteResponse.Opened, knows_report: bool) -> None:
        self._outbox = outbox
        self.is_persistent = opened.persistent
        self._lacks_schema = not opened.info.HasField("schema")
        # The message that only asks for a response. If the daemon knows none, every chunk asks.
        self.question = REPORT if knows_report else b"" if opened.persistent else SYNC
        self.sent = outbox.durable
        self.schema_message = b""
        # The last chunk that the daemon has been asked to answer, and when that was.
        self._asked, self._asked_at = self.sent.sequence, -math.inf
        # How many records are due to be sent, and how many a Sync has covered. The records
        # that an earlier call left unconfirmed are due at once.
        self._due, self._synced = outbox.records, 0

    def note_time(self) -> None:
        """The sender calls it whenever it wakes, even while another thread is sending."""
        if self._outbox.linger.has_run_out():
            self.make_all_due()

    def make_all_due(self) -> None:
        self._due = self._outbox.records

    def next_chunk(self) -> Chunk | None:
        """It stays the next one until it is given to `take`."""
        return self._outbox.chunk_after(self.sent, max(self._due, self._outbox.hurried))

    def schemas_before(self, chunk: Chunk) -> list[bytes]:
        if chunk.schema_message is self.schema_message:
            return []
        # An emptied table would take added keys for ones that every write must have.
        first = self._outbox.first_schema_message
        needs_first = self._lacks_schema and chunk.schema_message is not first
        self._lacks_schema, self.schema_message = False, chunk.schema_message
        return [first, chunk.schema_message] if needs_first else [chunk.schema_message]

    def take(self, chunk: Chunk, is_awaited: bool = False) -> bytes:
        """Counts the chunk as sent, and returns what its message must start with."""
        outbox, now = self._outbox, time.monotonic()
        self.sent = chunk.end
        if (
            not is_awaited
            and now < self._asked_at + _ASK_SECONDS
            and chunk.size <= MAX_QUIET_BYTES
            and self.question
            and outbox.hurried <= outbox.accepted.records
            and outbox.is_roomy()
        ):
            return QUIET
        self._asked, self._asked_at = chunk.end.sequence, now
        return b""

    def follow_up(self, is_awaited: bool = False, only_sync: bool = False) -> bytes:
        """The Sync or Report that the chunks so far need now, if any."""
        outbox, sent = self._outbox, self.sent
        must_sync = self.is_persistent and self._synced < outbox.hurried_durably <= sent.records
        if must_sync:
            self._synced = sent.records
        elif (
            only_sync
            or self._asked == sent.sequence
            or not (
                is_awaited
                or outbox.hurried > outbox.accepted.records
                or time.monotonic() >= self._asked_at + LATEST_ASK_SECONDS
                or not outbox.is_roomy()
            )
        ):
            return b""
        self._asked, self._asked_at = sent.sequence, time.monotonic()
        return SYNC if must_sync else self.question

    def seconds_to_wait(self, may_ask: bool = True) -> float:
        """How long the sender may sleep, unless the outbox rings. It may be infinite."""
        wake_at = self._outbox.linger.ends_at or math.inf
        if may_ask and self._asked != self.sent.sequence:
            wake_at = min(wake_at, self._asked_at + LATEST_ASK_SECONDS)
        seconds = max(wake_at - time.monotonic(), 0)
        return seconds if seconds == math.inf else min(seconds, _LONGEST_WAIT_SECONDS)
