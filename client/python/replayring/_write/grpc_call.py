"""A Write call over gRPC: the sender reads its responses, and a thread of gRPC's sends."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import grpc

from replayring._base.arguments import Deadline
from replayring._base.errors import Error
from replayring._base.shelter import block
from replayring._transport.connection import Connection
from replayring._write.requests import CLOSE, REPORT, Party, Requests

# After this many chunks, a writer is likely to go on for long enough to repay an extra call.
_CHUNKS_BEFORE_PROBE = 8


class _Call:
    def __init__(self, party: Party) -> None:
        self._party = party
        # Set once the streams are open.
        self.requests: Requests | None = None
        self.is_over = False

    def messages(self) -> Iterator[bytes]:
        party, outbox = self._party, self._party.outbox
        yield party.opening()
        while True:
            alarm = outbox.has_work.listen()
            if self.is_over:
                return
            seconds = math.inf
            if (requests := self.requests) is not None:
                yield from self._due(requests)
                if party.finishing and not outbox.unconfirmed_records():
                    break
                seconds = requests.seconds_to_wait()
            block(alarm, None if seconds == math.inf else seconds)
            outbox.has_work.forget(alarm)
        if party.is_clean:
            yield CLOSE

    def _due(self, requests: Requests) -> Iterator[bytes]:
        requests.note_time()
        while not self.is_over:
            if sync := requests.follow_up(only_sync=True):
                yield sync
            if (chunk := requests.next_chunk()) is None:
                break
            self._party.outbox.tidy()
            yield from requests.schemas_before(chunk)
            prefix = requests.take(chunk)
            yield b"".join([prefix, *chunk.parts] if prefix else chunk.parts)
        if question := requests.follow_up():
            yield question


def _knows_report(connection: Connection) -> bool:
    """A daemon that is too old for Report would end the call. It lacks OpenLocalChannel too."""
    with contextlib.suppress(Error):
        connection.call("OpenLocalChannel", b"", Deadline(0))
        return True
    return False


def write_by_grpc(connection: Connection, party: Party) -> None:
    """Returns when the call has ended well."""
    outbox, call = party.outbox, _Call(party)
    probe_at = outbox.accepted.sequence + _CHUNKS_BEFORE_PROBE
    must_probe = False
    responses = party.canceller.watch(connection.write(call.messages()))
    try:
        for message in responses:
            response = party.hear(message)
            if response.HasField("opened") and call.requests is None:
                call.requests = Requests(outbox, response.opened, knows_report=False)
                must_probe = not call.requests.question
                outbox.has_work.ring()
            elif party.finishing:
                outbox.has_work.ring()
            elif call.requests and must_probe and response.accepted >= probe_at:
                must_probe = False
                if _knows_report(connection):
                    call.requests.question = REPORT
    except grpc.RpcError as cause:
        raise connection.diagnose(cause, responses.token) from None
    finally:
        call.is_over = True
        outbox.has_work.ring()
