"""A Write call on the local channel, which the user's thread and the sender's take turns to drive.

Waking another thread costs several times as much as a send. So while all is well the socket is
left to the user's thread, and the sender only looks in now and then. It takes over whatever needs
a wait. If the user's thread is interrupted in its turn, the call ends, and the next one resends.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from google.protobuf.message import DecodeError

from replayring._transport.local import LocalError, LocalSocket
from replayring._write.chunks import Chunk
from replayring._write.local_output import LocalOutput, NeedsGrpc
from replayring._write.outbox import Outbox
from replayring._write.requests import MAX_QUIET_BYTES, Requests
from replayring._write.wake_ups import Timer
from replayring.v1.service_pb2 import WriteResponse

# With less, a tight loop would send its records one by one. No timer runs for ever.
_MIN_HOLD_SECONDS, _MAX_HOLD_SECONDS = 0.0002, 1e8
# The next record is expected within this many times the last interval, and this much more.
_SLACK, _SLACK_SHARE_OF_HOLD = 1.25, 0.05


class LocalWrite:
    """`hold_or_send` and `send_here` are for the user's thread. The rest needs the turn."""

    def __init__(
        self, socket: LocalSocket, output: LocalOutput, outbox: Outbox, requests: Requests
    ) -> None:
        self._socket, self._output, self._outbox, self.requests = socket, output, outbox, requests
        # Whoever pops its entry has the turn, and puts it back afterwards.
        self.turn: list[None] = []
        self.taken_at = 0.0
        # The user's thread has left work, or was interrupted in its turn.
        self.needs_sender = self.is_in_doubt = False
        # The sender has no timer, so it must be told that there is something to watch over.
        self.is_unwatched = False
        # The user's thread has read responses since the sender last looked.
        self.has_listened = False
        # A response or an error that the user's thread has received, and left to the sender.
        self._unheard: bytes | None = None
        self._failure: Exception | None = None
        self._hold_seconds = min(max(outbox.linger.seconds, _MIN_HOLD_SECONDS), _MAX_HOLD_SECONDS)
        # When it runs out, the sender sends the records that are held.
        self.timer = Timer(self._hold_seconds)
        # Records can be held for as long as the next is expected before this time.
        self._hold_until, self._last_put_at = 0.0, time.monotonic()

    def hold_or_send(self, records: int) -> bool:
        """Called after each put. False if sending it is left to the sender's own timer.

        The last put that is expected before the timer runs out sends them all, and restarts it. So
        the sender wakes only if the records stop coming.
        """
        now = time.monotonic()
        gap, self._last_put_at = (now - self._last_put_at) * _SLACK, now
        if now + gap < self._hold_until:
            return True
        # With nothing else held, a record waits only if another is likely to join it.
        is_frequent = gap < self._hold_seconds
        is_alone = self.requests.sent.puts + 1 >= self._outbox.puts
        if not (is_alone and is_frequent) and not self.send_here(records):
            return False
        if is_frequent:
            self.timer.restart()
            self._hold_until = now + self._hold_seconds * (1 - _SLACK_SHARE_OF_HOLD)
        return True

    def send_here(self, records: int, seconds: float = 0) -> bool:
        """Sends the first `records`, and if given `seconds`, waits for them to be accepted.

        False if that is left to the sender.
        """
        if self.needs_sender or not self.turn:
            return False
        self.taken_at = now = time.monotonic()
        try:
            try:
                self.turn.pop()
            except IndexError:
                return False
            try:
                is_done = self._work_here(records, now + seconds if seconds else 0)
            except (LocalError, NeedsGrpc) as failure:
                is_done, self._failure = False, failure.with_traceback(None)
            must_ring = self.is_unwatched or not is_done
            self.needs_sender, self.is_unwatched = not is_done, False
            self.turn.append(None)
            if must_ring:
                self._outbox.has_work.ring()
        except BaseException:
            self.needs_sender = self.is_in_doubt = True
            self._outbox.has_work.ring()
            raise
        return is_done

    def _work_here(self, records: int, until: float) -> bool:
        outbox, requests, output = self._outbox, self.requests, self._output
        if outbox.error is not None or (output.lent and not self._listen_here()):
            return False
        while requests.sent.records < records:
            chunk = outbox.chunk_after(requests.sent, records)
            if chunk is None or not self._send_chunk(chunk, until > 0) or output.unsent:
                return False
        if not until:
            return outbox.is_roomy()
        if question := requests.follow_up(is_awaited=True):
            output.add(question)
            if not output.send():
                return False
        while outbox.accepted.records < records:
            if not self._socket.wait(until) or not self._listen_here(records):
                return False
        return True

    def _listen_here(self, records: int = 0) -> bool:
        """Takes confirmations, but none after that of `records`. False at any other response."""
        self.has_listened = True
        while (message := self._socket.take()) is not None:
            try:
                response = WriteResponse.FromString(message)
            except DecodeError:
                response = None
            if (
                response is None
                or response.waiting_for
                or not self._socket.is_usable
                or not response.durable <= response.accepted <= self.requests.sent.sequence
            ):
                self._unheard = message
                return False
            self._output.release(response.accepted)
            self._outbox.confirm(response.accepted, response.durable)
            if 0 < records <= self._outbox.accepted.records:
                break
        return True

    def _send_chunk(self, chunk: Chunk, is_awaited: bool = False) -> bool:
        """False if it must wait for room in the ring."""
        output, requests = self._output, self.requests
        if chunk.schema_message is not requests.schema_message:
            for message in requests.schemas_before(chunk):
                output.add(message)
        if chunk.size <= MAX_QUIET_BYTES:
            output.send_inline(requests.take(chunk, is_awaited), chunk)
        elif output.try_lend(chunk):
            requests.take(chunk, is_awaited=True)
        else:
            return False
        return True

    def send(self) -> bool:
        """Sends what is due. False if some must wait. Only the sender calls it, and `listen`."""
        if self._failure is not None:
            raise self._failure
        output, requests = self._output, self.requests
        while output.send():
            if question := requests.follow_up(only_sync=True):
                output.add(question)
            elif (chunk := requests.next_chunk()) is None:
                if question := requests.follow_up():
                    output.add(question)
                return output.send()
            elif not self._send_chunk(chunk):
                if output.lent:
                    break
                output.make_ring(chunk)
                # Whether or not that worked, the sender looks around before it goes on.
                self._outbox.has_work.ring()
                break
        return False

    def listen(self, hear: Callable[[bytes], WriteResponse]) -> bool:
        """Gives each response to `hear`. False if the call has ended well."""
        message, self._unheard = self._unheard, None
        if message is None:
            message = self._socket.take()
        while message is not None and self._socket.is_usable:
            self._output.release(hear(message).accepted)
            message = self._socket.take()
        return self._socket.is_usable
