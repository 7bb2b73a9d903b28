"""The parts that one call has received, and which of them may go into the same batch."""

from __future__ import annotations

from collections.abc import Iterable

from replayring._cluster.parts import Part
from replayring._records.handles import SHARD_SHIFT
from replayring.v1.shard_pb2 import Offer


def agree(offers: Iterable[Offer]) -> bool:
    """Whether the shards' parts could be joined."""
    prints = [(offer.options_fingerprint, offer.schema_fingerprint) for offer in offers]
    schemas = {schema for _, schema in prints} - {0}
    return len({options for options, _ in prints}) <= 1 and len(schemas) <= 1


class HeldParts:
    """The `joinable` parts share an epoch and the view's options. The rest await a later call."""

    def __init__(self, parts: list[Part], pinned_epoch: int | None) -> None:
        self.all = parts
        self.joinable: list[Part] = []
        self._pinned_epoch = pinned_epoch

    def count(self) -> int:
        return sum(map(len, self.joinable))

    def choose(self, offers: dict[int, Offer]) -> None:
        """Picks the parts for this batch: those that fit the offers, of the earliest epoch."""
        parts = [p for p in self.all if len(p) and agree([p.offer, *offers.values()])]
        epoch = self._pinned_epoch or min((part.slices.epoch for part in parts), default=0)
        parts = [part for part in parts if part.slices.epoch == epoch]
        self.joinable = [part for part in parts if agree([part.offer, parts[0].offer])]

    def discard_outdated(self, offers: dict[int, Offer]) -> None:
        """Drops the parts whose table has been cleared or replaced, or whose shape has changed."""
        is_settled = agree(offers.values())

        def is_current(offer: Offer) -> bool:
            now = offers.get(offer.generation >> SHARD_SHIFT, offer)
            has_changed = is_settled and not agree([offer, *offers.values()])
            return now.generation == offer.generation and not has_changed

        self.all = [part for part in self.all if is_current(part.offer)]
