"""Samples one view from several shards, as docs/shards.md describes."""

from __future__ import annotations

import time

from replayring._base.arguments import Deadline
from replayring._base.bell import sleep
from replayring._base.shelter import sheltered
from replayring._cluster.gathering import Gathering
from replayring._cluster.leases import Leases
from replayring._cluster.ledger import Ledger
from replayring._cluster.shards import Shards
from replayring._records.batch import Batch
from replayring._transport.retries import Canceller, pauses
from replayring.v1 import service_pb2 as pb
from replayring.v1.table_pb2 import TableOptions

# An offer says what a shard can serve. Older ones than this are fetched again before a sample.
_OFFER_SECONDS = 1.0


class Gatherer:
    """Thread-safe."""

    def __init__(self, shards: Shards, options: TableOptions, leases: Leases) -> None:
        self._shards = shards
        self.ledger = Ledger(options, leases)

    @sheltered
    def can_sample(self, request: pb.SampleRequest, deadline: Deadline) -> bool:
        call, waits = Gathering(self._shards, self.ledger, request, deadline, None), pauses()
        try:
            call.exchange({}, None)
            while not self.ledger.offers and not call.shards_differ:
                if deadline.passed():
                    raise call.obstacle()
                sleep(deadline.clip(next(waits)))
                call.exchange({}, None)
            return call.is_complete() or call.plan() is not None or call.may_begin_epoch()
        finally:
            call.keep_the_rest()

    @sheltered
    def sample(
        self, request: pb.SampleRequest, deadline: Deadline, canceller: Canceller | None
    ) -> Batch:
        """The batch is empty if the request names an epoch that is over."""
        call, waits = Gathering(self._shards, self.ledger, request, deadline, canceller), pauses()
        try:
            has_own_offers = time.monotonic() > self.ledger.offered_at + _OFFER_SECONDS
            if has_own_offers:
                call.exchange({}, call.pinned_epoch)
            while not call.fill():
                # The offers of an earlier call are no reason to wait or to time out.
                if has_own_offers:
                    call.give_back_leases()
                    if deadline.passed():
                        raise call.obstacle()
                    call.wait(deadline.clip(next(waits)))
                call.exchange({}, call.pinned_epoch)
                has_own_offers = True
            return call.finish()
        finally:
            call.keep_the_rest()
