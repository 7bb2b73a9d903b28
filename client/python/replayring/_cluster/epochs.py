"""Where an epoch stands over several shards, each of which counts its own part of it."""

from __future__ import annotations

from collections.abc import Collection

from replayring.v1.shard_pb2 import Offer


def units_left(offer: Offer, epoch: int) -> int:
    """What the shard has yet to serve in `epoch`. One that has not begun it will serve all."""
    if offer.epoch < epoch:
        return int(offer.fallback_weight)
    return offer.epoch_left if offer.epoch == epoch else 0


def newest_epoch(offers: Collection[Offer]) -> int | None:
    """0 if none has begun, and None if the view has no epochs."""
    return max((offer.epoch for offer in offers if offer.HasField("epoch")), default=None)


def is_used_up(offers: Collection[Offer], epoch: int) -> bool:
    """Whether `epoch` has begun, and none of these shards has anything left of it."""
    has_begun = any(offer.epoch >= epoch for offer in offers)
    return has_begun and not any(units_left(offer, epoch) for offer in offers)


def could_begin(offer: Offer, fresh: bool) -> bool:
    """Whether the shard would serve something in a new epoch."""
    return offer.fallback_weight > 0 and not (fresh and offer.held_back)
