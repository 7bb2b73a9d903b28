"""One call of a Gatherer: its exchanges with the shards, until it has a batch."""

from __future__ import annotations

import functools
import math
import time

from replayring._base.arguments import Deadline, as_int
from replayring._base.bell import sleep
from replayring._base.errors import (
    SHARDS_CHANGED,
    Error,
    InvalidArgument,
    NotFound,
    Timeout,
    fresh_copy,
)
from replayring._base.limits import MAX_SLICES
from replayring._cluster.epochs import could_begin, is_used_up, newest_epoch
from replayring._cluster.fan_out import FanOut, is_absence, is_silent, silence_of
from replayring._cluster.held import HeldParts, agree
from replayring._cluster.ledger import Ledger
from replayring._cluster.parts import Part, empty_batch, join
from replayring._cluster.placement import describe_table
from replayring._cluster.shards import Shards
from replayring._cluster.split import split
from replayring._cluster.versions import version_key_for, without_stale
from replayring._records.batch import Batch
from replayring._records.n_step import STEPS, n_step_was_ignored
from replayring._records.table_info import no_epochs, view_options
from replayring._records.wire import parse_reply
from replayring._transport.connection import Connection
from replayring._transport.retries import Canceller, is_transient
from replayring._transport.shared_memory import Loan
from replayring.v1 import service_pb2 as pb
from replayring.v1.shard_pb2 import Offer

_POLL_SECONDS = 0.5

# By shard: the slices to ask for, and the most of them that are fresh.
_Plan = dict[int, tuple[int, int]]


class Gathering:
    """Use it in one sheltered job, and end it with `keep_the_rest`."""

    def __init__(
        self,
        shards: Shards,
        ledger: Ledger,
        request: pb.SampleRequest,
        deadline: Deadline,
        canceller: Canceller | None,
    ) -> None:
        as_int("the number of slices", request.slices, 1, MAX_SLICES)
        self._shards, self._ledger, self._request = shards, ledger, request
        self._deadline, self._canceller = deadline, canceller
        self.pinned_epoch = request.epoch or None
        # The last exchange met a change that has reached only some shards.
        self.shards_differ = False
        self._has_asked = self._has_doubted_epochs = False
        # Why each shard gave no part, and which of them said that they could serve a batch.
        self._reasons: dict[int, Error] = {}
        self._willing: set[int] = set()
        self._away: set[int] = set()
        # Leftover parts serve any later request of the same kind: the same but for these fields.
        kind = pb.SampleRequest.FromString(request.SerializeToString())
        for field in ("slices", "at_least", "epoch"):
            kind.ClearField(field)
        self._message = kind.SerializeToString()
        kind.ClearField("priority_beta")
        kind.ClearField("min_version")
        self._kind = kind.SerializeToString()
        self._held = HeldParts(self._take_kept(), self.pinned_epoch)
        self._held.choose(ledger.offers)

    def _take_kept(self) -> list[Part]:
        """Drops the stale slices. Parts that cannot be judged stay kept."""
        request, kept = self._request, self._ledger.take_kept(self._kind)
        if not kept or not request.HasField("min_version"):
            return kept
        usable: list[Part] = []
        try:
            info = describe_table(self._shards, request.table, self._deadline)
            key = version_key_for(request, view_options(info, request.view))
            for part in list(kept):
                if (runs := without_stale(part, key, request.min_version)) is not None:
                    kept.remove(part)
                    usable += runs
        finally:
            self._ledger.keep(self._kind, kept)
        return usable

    def keep_the_rest(self) -> None:
        self._ledger.keep(self._kind, self._held.all)

    def give_back_leases(self) -> None:
        """Call it before a wait, or two learners could each hold what the other lacks."""
        if any(part.slices.receipt for part in self._held.all):
            self._ledger.give_back(self._held.all)
            self._held.choose(self._ledger.offers)
            self._ledger.leases.await_releases(_POLL_SECONDS)

    def _lacks(self) -> int:
        return self._request.slices - self._held.count()

    def _needs(self) -> int:
        """What is lacking even for a short batch. With a fallback, `at_least` has no effect."""
        has_fallback = any(offer.fallback_weight for offer in self._ledger.offers.values())
        if has_fallback or not self._request.at_least:
            return self._lacks()
        return self._request.at_least - self._held.count()

    def _epoch(self) -> int | None:
        """The batch's epoch, which is 0 before the first. None if the view has no epochs."""
        if self._held.joinable:
            return self._held.joinable[0].slices.epoch or None
        return self.pinned_epoch or newest_epoch(self._ledger.offers.values())

    def _is_epoch_over(self) -> bool:
        offers, epoch = self._ledger.offers, self._epoch()
        return (
            epoch is not None
            and is_used_up(offers.values(), epoch)
            and all(s in offers or c.away for s, c in enumerate(self._shards.connections))
        )

    def may_begin_epoch(self) -> bool:
        return (
            not (self.pinned_epoch or self._held.joinable)
            and self._is_epoch_over()
            and any(could_begin(o, self._request.fresh) for o in self._ledger.offers.values())
        )

    def is_complete(self) -> bool:
        # Older offers may be those of a view that has since been made anew.
        may_be_empty = self.pinned_epoch is not None and self._has_asked
        return self._needs() <= 0 or (
            (may_be_empty or bool(self._held.joinable)) and self._is_epoch_over()
        )

    def plan(self) -> _Plan | None:
        """None if the shards offer too little."""
        offers = dict(sorted(self._ledger.offers.items()))
        shares = split(
            list(offers.values()),
            self._lacks(),
            self._request.fresh,
            self._ledger.random.random,
            at_least=max(self._needs(), 1),
            epoch=self._epoch(),
        )
        if shares is None:
            return None
        return {shard: share for shard, share in zip(offers, shares, strict=True) if share[0]}

    def fill(self) -> bool:
        """Tops the parts up. A shard that fails loses its offer, and so is not in the next plan."""
        # Each shard that fails costs an exchange, and so do the end and the start of an epoch.
        for _ in range(len(self._shards) + (1 if self._epoch() is None else 3)):
            if self._lacks() <= 0:
                break
            if (plan := self.plan()) is not None:
                self.exchange(plan, self._epoch())
            elif self.may_begin_epoch():
                self.exchange({}, (self._epoch() or 0) + 1)
            else:
                break
        return self.is_complete()

    def _offer_request(self, slices: int, epoch: int | None, seconds: float | None) -> bytes:
        request = self._request
        return pb.CanSampleRequest(
            table=request.table,
            view=request.view,
            slices=slices,
            fresh=request.fresh,
            epoch=epoch,
            timeout_seconds=seconds,
        ).SerializeToString()

    def _part_request(self, slices: int, max_fresh: int, epoch: int | None) -> bytes:
        share = pb.SampleRequest(
            slices=slices,
            max_fresh=max_fresh,
            timeout_seconds=0,
            at_least=1 if self._request.at_least else None,
            epoch=epoch,
            # The daemon heeds it only for padded episodes, which the view may have become.
            spare_padding=True,
        )
        return self._message + share.SerializeToString()

    def exchange(self, plan: _Plan, epoch: int | None) -> None:
        """Asks each shard for its part, or else for its offer. All begin `epoch` together."""
        ledger, calls = self._ledger, FanOut(self._canceller)
        connections = self._shards.connections
        offer_request = self._offer_request(self._request.slices, epoch, None)
        self._reasons = {s: silence_of(connection) for s, connection in enumerate(connections)}
        self._willing = set()
        offers: dict[int, Offer] = {}
        loans: dict[int, Loan] = {}
        ledger.offered_at = time.monotonic()
        try:
            for shard, connection in enumerate(connections):
                if is_silent(connection):
                    continue
                if shard in plan:
                    # With no deadline, no reply is cut off.
                    loans[shard] = loan = connection.memory.lend()
                    request = self._part_request(*plan[shard], epoch) + loan[0]
                    calls.start(shard, connection, "Sample", request, None)
                else:
                    calls.start(shard, connection, "CanSample", offer_request, None)
            for shard, outcome in calls.outcomes():
                if isinstance(outcome, Error):
                    self._reasons[shard] = outcome
                elif shard in plan:
                    del self._reasons[shard]
                    offers[shard] = self._receive_part(connections[shard], outcome, loans[shard])
                else:
                    offers[shard] = self._receive_offer(shard, outcome)
        finally:
            calls.leave(
                {
                    s: functools.partial(ledger.keep_late, self._kind, loan[1])
                    for s, loan in loans.items()
                }
            )
        self.shards_differ = not agree(offers.values())
        ledger.offers = {} if self.shards_differ else offers
        self._has_asked = True
        self._away = {shard for shard, reason in self._reasons.items() if is_absence(reason)}
        # The reply of a shard that an earlier exchange gave up on may have come since.
        self._held.all += self._take_kept()
        received = self._held.all
        self._held.discard_outdated(offers)
        # No part fits offers that differ, so all wait until the change is finished.
        self._held.choose(offers)
        leased = [part for part in received if part.slices.receipt]
        ledger.give_back([part for part in leased if part not in self._held.joinable])
        self._mend(offers, epoch)

    def _receive_part(self, connection: Connection, reply: bytes, loan: Loan) -> Offer:
        self._held.all.append(part := Part(reply, loan[1]))
        if receipt := part.slices.receipt:
            self._ledger.leases.hold(receipt, part.slices.lease_seconds, part)
        if part.memory is not loan[1]:
            connection.expect_batches(len(part.memory), loan)
        return part.offer

    def _receive_offer(self, shard: int, reply: bytes) -> Offer:
        answer = parse_reply(pb.CanSampleResponse, reply)
        if answer.can_sample:
            self._willing.add(shard)
        goal = answer.waiting_for or "a batch"
        self._reasons[shard] = Timeout(f"timed out waiting for {goal}", "TIMEOUT")
        return answer.offer

    def _mend(self, offers: dict[int, Offer], epoch: int | None) -> None:
        """Deals with what an exchange has shown: errors, new shards, or tables that differ."""
        ledger, request, reasons = self._ledger, self._request, self._reasons.values()
        for reason in reasons:
            if isinstance(reason, NotFound | Timeout) or is_transient(reason):
                continue
            if isinstance(reason, InvalidArgument) and self._may_have_lost_epochs(epoch):
                self.exchange({}, None)
                return
            if reason.reason != SHARDS_CHANGED:
                raise reason
        if any(reason.reason == SHARDS_CHANGED for reason in reasons):
            self._shards.refresh(self._deadline)
            self.exchange({}, epoch)
            return
        if self.pinned_epoch and offers and newest_epoch(offers.values()) is None:
            raise no_epochs(request.view)
        if self._away:
            self._shards.reconsider()
        is_lacking = any(isinstance(reason, NotFound) for reason in reasons)
        is_due = not offers or time.monotonic() > ledger.mended_at + 1
        # A table that was made anew may differ in ways that no fingerprint covers.
        generations = {shard: offer.generation for shard, offer in offers.items()}
        is_renewed = any(ledger.generations.get(s, now) != now for s, now in generations.items())
        if self.shards_differ or is_renewed or (is_lacking and is_due):
            ledger.mended_at = time.monotonic()
            ledger.expire()
            info = describe_table(self._shards, request.table, self._deadline)
            if not offers and not self._away:
                # Raises NotFound if no shard has the view.
                view_options(info, request.view)
        ledger.generations = ledger.generations | generations

    def _may_have_lost_epochs(self, sent_epoch: int | None) -> bool:
        """True once, if the epoch that was refused came from offers and not from the caller."""
        if sent_epoch is None or self.pinned_epoch or self._has_doubted_epochs:
            return False
        self._has_doubted_epochs = True
        return True

    def wait(self, pause: float) -> None:
        """Waits until a shard has more to offer, but no longer than a poll or `pause`."""
        wanted, calls = self._wanted(), FanOut(self._canceller)
        if not wanted or self.plan() is not None or self.may_begin_epoch():
            sleep(pause)
            return
        seconds = self._deadline.clip(_POLL_SECONDS)
        try:
            for shard, connection in enumerate(self._shards.connections):
                if shard in wanted:
                    request = self._offer_request(wanted[shard], None, seconds)
                    calls.start(shard, connection, "CanSample", request, None)
            next(calls.outcomes(), None)
        finally:
            calls.abort()

    def _wanted(self) -> dict[int, int]:
        """By shard, the slices that it must be able to serve for another look to be worthwhile."""
        offers, request = self._ledger.offers, self._request
        if not offers or self._epoch() is not None:
            return {s: 1 for s, offer in offers.items() if not could_begin(offer, request.fresh)}
        # For the shards to make up what is lacking, one must gain at least its share of that.
        queued = sum(offer.fresh_queued for offer in offers.values() if not offer.held_back)
        gain = max(-((queued - self._needs()) // len(offers)), 1)
        return {s: min(offer.fresh_queued + gain, request.slices) for s, offer in offers.items()}

    def obstacle(self) -> Error:
        """The most telling reason for having no batch: first a lack of room, last an absence."""
        if self.shards_differ:
            return Timeout(
                "timed out waiting for the shards to agree: they differ in the options of view "
                f"{self._request.view!r} or in the table's keys. If an alter or "
                "add_keys was interrupted, repeating it finishes it",
                "TIMEOUT",
            )
        ranks = [
            (s in self._away, not is_transient(reason), s in self._willing, s)
            for s, reason in self._reasons.items()
        ]
        if not ranks:
            return Timeout("timed out waiting for a batch", "TIMEOUT")
        shard = min(ranks)[-1]
        reason = self._reasons[shard]
        if shard in self._away or not isinstance(reason, Timeout):
            return fresh_copy(reason)
        away = f"; shards {sorted(self._away)} are away" if self._away else ""
        return Timeout(
            f"{reason} (on shard {shard}; the others have no batch either{away})", "TIMEOUT"
        )

    def finish(self) -> Batch:
        ledger, request, parts = self._ledger, self._request, self._held.joinable
        missing = tuple(s for s, c in enumerate(self._shards.connections) if c.away)
        if not parts:
            return empty_batch(request.epoch, missing)
        if request.HasField("n_step") and (plain := [p for p in parts if STEPS not in p.data]):
            self._held.all = [part for part in self._held.all if part not in plain]
            ledger.give_back(plain)
            raise n_step_was_ignored()
        weights = [offer.smallest_weight for offer in ledger.offers.values()]
        has_beta = request.HasField("priority_beta")
        return join(
            # By shard and not as they came, so that a seed repeats its batches.
            sorted(parts, key=lambda part: part.offer.generation),
            min(request.slices, self._held.count()),
            ledger.random,
            smallest_weight=min(filter(None, weights), default=math.inf),
            beta=request.priority_beta if has_beta else parts[0].offer.priority_beta,
            ends_epoch=self._lacks() >= 0 and self._is_epoch_over(),
            missing_shards=missing,
        )
