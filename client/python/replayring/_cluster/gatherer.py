"""Samples one table from several shards, as docs/shards.md describes."""

from __future__ import annotations

import functools
import math
import threading
import time
from collections import defaultdict

import numpy as np

from replayring._base.arguments import Deadline, as_int
from replayring._base.bell import sleep
from replayring._base.errors import Error, NotFound, Timeout, fresh_copy
from replayring._base.limits import MAX_SLICES
from replayring._base.shelter import sheltered
from replayring._cluster.fan_out import FanOut, is_absence, is_silent, silence_of
from replayring._cluster.parts import Part, join
from replayring._cluster.placement import describe_table
from replayring._cluster.shards import CHANGED, Shards
from replayring._cluster.split import split
from replayring._records.batch import Batch
from replayring._records.handles import SHARD_SHIFT
from replayring._records.wire import parse_reply
from replayring._transport.connection import Canceller, is_transient, pauses
from replayring.v1 import service_pb2 as pb
from replayring.v1.shard_pb2 import Offer
from replayring.v1.table_pb2 import TableOptions

# An offer says what a shard can serve. Older ones than this are fetched again before a sample.
_OFFER_SECONDS = 1.0
_POLL_SECONDS = 0.5


class Gatherer:
    """Thread-safe: offers are replaced whole, and kept parts have a lock."""

    def __init__(self, shards: Shards, options: TableOptions) -> None:
        self._shards = shards
        self._random = np.random.default_rng(options.seed if options.HasField("seed") else None)
        self._offers: dict[int, Offer] = {}
        self._offered_at = self._mended_at = -math.inf
        self._lock = threading.Lock()
        # Slices that came too late for their call, or whose call failed, by the kind of request.
        self._kept: dict[bytes, list[Part]] = defaultdict(list)

    def expire(self) -> None:
        """For when this process has changed the table: the next sample asks first."""
        self._offered_at = -math.inf

    def note(self, offers: dict[int, Offer]) -> None:
        self._offers = {shard: offers.get(shard, old) for shard, old in self._offers.items()}

    def _keep(self, kind: bytes, parts: list[Part]) -> None:
        with self._lock:
            self._kept[kind] += filter(len, parts)

    def _keep_late(self, kind: bytes, reply: bytes) -> None:
        self._keep(kind, [Part(reply)])

    @sheltered
    def can_sample(self, request: pb.SampleRequest, deadline: Deadline) -> bool:
        attempt, waits = _Attempt(self, request, deadline, None), pauses()
        try:
            attempt.exchange({})
            while not self._offers:
                if deadline.passed():
                    raise attempt.obstacle()
                sleep(deadline.clip(next(waits)))
                attempt.exchange({})
            return attempt.lacks() <= 0 or attempt.plan() is not None
        finally:
            self._keep(attempt.kind, attempt.parts)

    @sheltered
    def sample(
        self, request: pb.SampleRequest, deadline: Deadline, canceller: Canceller | None
    ) -> Batch:
        attempt, waits = _Attempt(self, request, deadline, canceller), pauses()
        try:
            is_current = time.monotonic() > self._offered_at + _OFFER_SECONDS
            if is_current:
                attempt.exchange({})
            while not attempt.fill():
                if is_current:
                    if deadline.passed():
                        raise attempt.obstacle()
                    attempt.wait(deadline.clip(next(waits)))
                attempt.exchange({})
                is_current = True
            return attempt.finish()
        finally:
            self._keep(attempt.kind, attempt.parts)


class _Attempt:
    """One call of a Gatherer."""

    def __init__(
        self,
        owner: Gatherer,
        request: pb.SampleRequest,
        deadline: Deadline,
        canceller: Canceller | None,
    ) -> None:
        as_int("the number of slices", request.slices, 1, MAX_SLICES)
        self._owner, self._shards = owner, owner._shards
        self._request = request
        self._message = request.SerializeToString()
        self._fresh = request.fresh
        self._deadline, self._canceller = deadline, canceller
        self._reasons: dict[int, Error] = {}
        self._away: set[int] = set()
        kind = pb.SampleRequest.FromString(self._message)
        kind.ClearField("slices")
        kind.ClearField("priority_beta")
        self.kind = kind.SerializeToString()
        with owner._lock:
            self.parts = owner._kept.pop(self.kind, [])

    def lacks(self) -> int:
        return self._request.slices - sum(map(len, self.parts))

    def plan(self) -> dict[int, tuple[int, int]] | None:
        """By shard, the slices to ask for and the most that are fresh. None if too few."""
        offers = dict(sorted(self._owner._offers.items()))
        shares = split(list(offers.values()), self.lacks(), self._fresh, self._owner._random.random)
        if shares is None:
            return None
        return {shard: share for shard, share in zip(offers, shares, strict=True) if share[0]}

    def fill(self) -> bool:
        """Tops the parts up. A shard that fails loses its offer, and so is not in the next plan."""
        for _ in range(len(self._shards) + 1):
            if self.lacks() <= 0 or (plan := self.plan()) is None:
                break
            self.exchange(plan)
        return self.lacks() <= 0

    def _offer_request(self, slices: int, seconds: float | None = None) -> bytes:
        return pb.CanSampleRequest(
            table=self._request.table, slices=slices, fresh=self._fresh, timeout_seconds=seconds
        ).SerializeToString()

    def exchange(self, plan: dict[int, tuple[int, int]]) -> None:
        """Asks each shard for its part, or else for its offer."""
        owner, calls = self._owner, FanOut(self._canceller)
        connections = self._shards.connections
        offer_request = self._offer_request(self._request.slices)
        self._reasons = {s: silence_of(connection) for s, connection in enumerate(connections)}
        offers: dict[int, Offer] = {}
        owner._offered_at = time.monotonic()
        try:
            for shard, connection in enumerate(connections):
                if is_silent(connection):
                    continue
                if shard in plan:
                    # Later fields replace earlier ones. With no deadline, no reply is cut off.
                    slices, max_fresh = plan[shard]
                    share = pb.SampleRequest(slices=slices, max_fresh=max_fresh, timeout_seconds=0)
                    calls.start(
                        shard, connection, "Sample", self._message + share.SerializeToString(), None
                    )
                else:
                    calls.start(shard, connection, "CanSample", offer_request, None)
            for shard, outcome in calls.outcomes():
                if isinstance(outcome, Error):
                    self._reasons[shard] = outcome
                elif shard in plan:
                    self.parts.append(Part(outcome))
                    offers[shard] = self.parts[-1].offer
                    del self._reasons[shard]
                else:
                    answer = parse_reply(pb.CanSampleResponse, outcome)
                    offers[shard] = answer.offer
                    self._reasons[shard] = Timeout(
                        f"timed out waiting for {answer.waiting_for or 'a batch'}", "TIMEOUT"
                    )
        finally:
            calls.leave(dict.fromkeys(plan, functools.partial(owner._keep_late, self.kind)))
        owner._offers = offers
        self._away = {shard for shard, reason in self._reasons.items() if is_absence(reason)}
        self._mend(offers)

    def _mend(self, offers: dict[int, Offer]) -> None:
        """Deals with what an exchange has shown: errors, new shards, or tables that differ."""
        owner, reasons = self._owner, self._reasons.values()
        for reason in reasons:
            is_expected = isinstance(reason, NotFound | Timeout) or is_transient(reason)
            if not is_expected and reason.reason != CHANGED:
                raise reason
        if any(reason.reason == CHANGED for reason in reasons):
            self._shards.refresh(self._deadline)
            self.exchange({})
            return
        if self._away:
            self._shards.reconsider()
        self.parts = [part for part in self.parts if not _is_outdated(part, offers)]
        agree = _agree([*offers.values(), *(part.offer for part in self.parts)])
        is_lacking = any(isinstance(reason, NotFound) for reason in reasons)
        if not agree or (is_lacking and (not offers or time.monotonic() > owner._mended_at + 1)):
            owner._mended_at = time.monotonic()
            if not agree:
                # If they agree by now, the table has been replaced and these may be the old one's.
                self.parts.clear()
                owner._offers = {}
            owner.expire()
            describe_table(self._shards, self._request.table, self._deadline)

    def wait(self, pause: float) -> None:
        """Waits until a shard has more to offer, but no longer than a poll or `pause`."""
        offers, calls = self._owner._offers, FanOut(self._canceller)
        if not offers or self.plan() is not None:
            sleep(pause)
            return
        # For the shards to make up what is lacking, one must gain at least its share of that.
        queued = sum(offer.fresh_queued for offer in offers.values() if not offer.held_back)
        gain = max(-((queued - self.lacks()) // len(offers)), 1)
        seconds = self._deadline.clip(_POLL_SECONDS)
        try:
            for shard, connection in enumerate(self._shards.connections):
                if shard in offers:
                    slices = min(offers[shard].fresh_queued + gain, self._request.slices)
                    calls.start(
                        shard, connection, "CanSample", self._offer_request(slices, seconds), None
                    )
            next(calls.outcomes(), None)
        finally:
            calls.abort()

    def obstacle(self) -> Error:
        """The most telling reason for having no batch: first a lack of room, last an absence."""
        ranks = {s: (s in self._away, not is_transient(r), s) for s, r in self._reasons.items()}
        if not ranks:
            return Timeout("timed out waiting for a batch", "TIMEOUT")
        shard = min(ranks.values())[-1]
        reason = self._reasons[shard]
        if shard in self._away or not isinstance(reason, Timeout):
            return fresh_copy(reason)
        away = f"; shards {sorted(self._away)} are away" if self._away else ""
        return Timeout(
            f"{reason} (on shard {shard}; the others have no batch either{away})", "TIMEOUT"
        )

    def finish(self) -> Batch:
        owner, request = self._owner, self._request
        weights = [offer.smallest_weight for offer in owner._offers.values()]
        beta = (
            request.priority_beta
            if request.HasField("priority_beta")
            else self.parts[0].offer.priority_beta
        )
        missing = tuple(
            s for s, connection in enumerate(self._shards.connections) if connection.away
        )
        smallest = min(filter(None, weights), default=math.inf)
        # By shard and not as they came, so that a seed repeats its batches.
        self.parts.sort(key=lambda part: part.offer.generation)
        return join(self.parts, request.slices, smallest, beta, owner._random, missing)


def _is_outdated(part: Part, offers: dict[int, Offer]) -> bool:
    """Whether its table has been cleared or replaced since."""
    generation = part.offer.generation
    return offers.get(generation >> SHARD_SHIFT, part.offer).generation != generation


def _agree(offers: list[Offer]) -> bool:
    schemas = {offer.schema_fingerprint for offer in offers} - {0}
    return len({offer.options_fingerprint for offer in offers}) <= 1 and len(schemas) <= 1
