"""The sender's part in a Write call on the local channel: it opens it, watches it and ends it."""

from __future__ import annotations

import contextlib
import math
import select
import threading
import time

from replayring._base.errors import Timeout
from replayring._records.wire import malformed
from replayring._transport.connection import Connection
from replayring._transport.local import LocalError, LocalSocket
from replayring._write.local_output import LocalOutput, NeedsGrpc
from replayring._write.local_write import LocalWrite
from replayring._write.requests import CLOSE, LATEST_ASK_SECONDS, Party, Requests
from replayring._write.wake_ups import Event, EventAlarm

# How often the sender looks for errors while it leaves the responses to the user's thread.
_CHECK_SECONDS = 0.1
# A longer turn of the user's thread may never end, as when a signal handler closes the writer.
_LONGEST_TURN_SECONDS = 0.5
_CONNECT_SECONDS = 5.0
# Each local call takes three to five descriptors, where any number of gRPC calls share one.
MAX_LOCAL_CALLS = 64
_vacancies = threading.Semaphore(MAX_LOCAL_CALLS)


class _Watch:
    def __init__(self, socket: LocalSocket, party: Party) -> None:
        self._socket, self._party, self._outbox = socket, party, party.outbox
        self._output = LocalOutput(socket)
        self._event = Event()
        self._poll = select.poll()
        self._poll.register(self._event.number, select.POLLIN)
        self._has_turn = True
        # The outbox's records when they last changed, and the time of that.
        self._records, self._active_at = 0, -math.inf

    def run(self) -> bool:
        """True if the call has ended well, and False if an interrupt has left it in doubt."""
        outbox = self._outbox
        try:
            self._say(self._party.opening())
            response = self._party.hear(self._socket.receive() or b"")
            if not response.HasField("opened"):
                raise malformed("it does not open the streams")
            requests = Requests(outbox, response.opened, knows_report=True)
            call = LocalWrite(self._socket, self._output, outbox, requests)
            self._poll.register(call.timer.number, select.POLLIN)
            outbox.local_call = call
            while True:
                alarm = EventAlarm(self._event)
                outbox.has_work.attach(alarm)
                try:
                    if (has_ended_well := self._step(call)) is not None:
                        return has_ended_well
                finally:
                    outbox.has_work.forget(alarm)
        finally:
            outbox.local_call = None
            self._socket.cancel()
            if self._has_turn:
                self._socket.close()
                self._output.drop_ring()

    def _say(self, message: bytes) -> None:
        self._output.add(message)
        self._socket.send(self._output.unsent)
        self._output.unsent = b""

    def _step(self, call: LocalWrite) -> bool | None:
        """Does what there is to do, and waits for more. Returns what `run` does, or None."""
        party, outbox, requests = self._party, self._outbox, call.requests
        outbox.check()
        requests.note_time()
        if not self._has_turn:
            with contextlib.suppress(IndexError):
                call.turn.pop()
                self._has_turn = True
        if call.is_in_doubt:
            return False
        if not self._has_turn:
            if time.monotonic() > call.taken_at + _LONGEST_TURN_SECONDS:
                return False
            outbox.tidy()
            self._wait(call, min(requests.seconds_to_wait(may_ask=False), _CHECK_SECONDS), None)
            return None
        # Sending comes first: after each system call, a busy user's thread may keep the GIL.
        is_sent = call.send()
        if not call.listen(party.hear):
            return True
        is_sent = is_sent or call.send()
        outbox.tidy()
        if party.finishing and not outbox.unconfirmed_records():
            self._end()
            return True
        seconds = requests.seconds_to_wait(may_ask=is_sent)
        is_easy = is_sent and party.is_calm() and outbox.is_roomy()
        if is_easy and not (outbox.is_awaited() or party.finishing):
            self._leave_turn(call, seconds)
        else:
            self._wait(
                call, seconds, select.POLLIN | (select.POLLOUT if self._output.unsent else 0)
            )
        return None

    def _leave_turn(self, call: LocalWrite, seconds: float) -> None:
        """Lets the user's thread send, and waits for at most `seconds`."""
        now, outbox = time.monotonic(), self._outbox
        if self._records != outbox.records:
            self._records, self._active_at = outbox.records, now
        is_idle = not outbox.unconfirmed_records() and now >= self._active_at + _CHECK_SECONDS
        if is_idle:
            self._output.drop_ring(only_if_large=True)
        # A response that the user's thread waits for should not wake this one too.
        events = select.POLLRDHUP if call.has_listened and not is_idle else select.POLLIN
        if not is_idle:
            seconds = min(seconds, _CHECK_SECONDS if call.has_listened else LATEST_ASK_SECONDS)
        call.has_listened = call.needs_sender = self._has_turn = False
        call.is_unwatched = is_idle
        call.turn.append(None)
        self._wait(call, seconds, events)

    def _wait(self, call: LocalWrite, seconds: float, events: int | None) -> None:
        """For the outbox to ring, the timer to run out, or these events of the socket."""
        if events is not None:
            self._poll.register(self._socket, events)
        for number, _ in self._poll.poll(None if seconds == math.inf else seconds * 1e3):
            if number == self._event.number:
                self._event.clear()
            elif number == call.timer.number:
                call.timer.clear()
                call.requests.make_all_due()
        if events is not None:
            self._poll.unregister(self._socket)

    def _end(self) -> None:
        if self._party.is_clean:
            self._say(CLOSE)
        self._socket.finish_sending()
        while (message := self._socket.receive()) is not None:
            self._party.hear(message)


def write_locally(connection: Connection, party: Party) -> bool:
    """Returns True when a call has ended well, or False if gRPC must do."""
    if not _vacancies.acquire(blocking=False):
        return False
    try:
        while True:
            try:
                socket = connection.open_local(_CONNECT_SECONDS)
            except Timeout:
                return False
            if socket is None:
                return False
            try:
                if _Watch(party.canceller.watch(socket), party).run():
                    return True
            except LocalError as cause:
                raise connection.diagnose(cause, socket.token) from None
            except (NeedsGrpc, OSError):
                # The system may have no descriptors or memory to spare.
                socket.cancel()
                return False
    finally:
        _vacancies.release()
