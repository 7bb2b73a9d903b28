"""How many slices of a batch each shard gives. tests/vectors/split.json pins it for all clients."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from replayring._cluster.epochs import units_left
from replayring._records.dtypes import Array
from replayring.v1.shard_pb2 import Offer


def split(
    offers: Sequence[Offer],
    slices: int,
    fresh: bool,
    uniforms: Callable[[int], Array],
    at_least: int | None = None,
    epoch: int | None = None,
) -> list[tuple[int, int]] | None:
    """For each offer, its slices and the most of them that are fresh. None if they are too few.

    They add up to less than `slices` only if a queue has just `at_least`, or if `epoch` ends.
    """
    if epoch is not None:
        return _split_epoch(offers, slices, fresh, uniforms, epoch)
    open_offers = [Offer() if fresh and offer.held_back else offer for offer in offers]
    weights = [offer.fallback_weight for offer in open_offers]
    if fresh and any(offer.HasField("allowance") for offer in offers):
        allowances = [o.allowance if o.fallback_weight else 0.0 for o in open_offers]
        return [(n, n) for n in _draw(allowances, uniforms(slices))] if any(allowances) else None
    queued = [offer.fresh_queued * fresh for offer in open_offers]
    if (total := sum(queued)) >= slices:
        return [(n, n) for n in _apportion(queued, slices, int(uniforms(1)[0] * total))]
    if not any(weights):
        return [(n, n) for n in queued] if total >= (at_least or slices) else None
    drawn = _draw(weights, uniforms(slices - total))
    return [(first + rest, first) for first, rest in zip(queued, drawn, strict=True)]


def _split_epoch(
    offers: Sequence[Offer], slices: int, fresh: bool, uniforms: Callable[[int], Array], epoch: int
) -> list[tuple[int, int]] | None:
    everything = [units_left(offer, epoch) for offer in offers]
    left = [0 if fresh and o.held_back else n for o, n in zip(offers, everything, strict=True)]
    # A shard whose part of the epoch is over serves nothing in it, not even fresh windows.
    queued = [o.fresh_queued if fresh and n else 0 for o, n in zip(offers, left, strict=True)]
    if (total := sum(queued)) >= slices:
        return [(n, n) for n in _apportion(queued, slices, int(uniforms(1)[0] * total))]
    if total + sum(left) > slices:
        drawn = _draw_without_replacement(left, uniforms(slices - total))
    elif any(left) and (left == everything or total + sum(left) == slices):
        drawn = left
    else:
        # Only an epoch's last batch may be short, so this one waits for the shards held back.
        return None
    return [(first + rest, first) for first, rest in zip(queued, drawn, strict=True)]


def _draw_without_replacement(units: list[int], uniforms: Array) -> list[int]:
    """Each uniform picks one of the units that remain, counting through the shards in order."""
    left, total = list(units), sum(units)
    for uniform in uniforms.tolist():
        target, shard = min(int(uniform * total), total - 1), 0
        while target >= left[shard]:
            target -= left[shard]
            shard += 1
        left[shard] -= 1
        total -= 1
    return [before - after for before, after in zip(units, left, strict=True)]


def _draw(weights: list[float], uniforms: Array) -> list[int]:
    edges = np.cumsum(weights)
    # Rounding must not reach past the last positive weight.
    targets = np.minimum(uniforms * edges[-1], np.nextafter(edges[-1], 0))
    counts: list[int] = np.bincount(edges.searchsorted(targets, "right"), None, len(edges)).tolist()
    return counts


def _apportion(queued: list[int], slices: int, offset: int) -> list[int]:
    """Shares in proportion to `queued`, and never above it. The offset decides the rounding."""
    total, counts = sum(queued), []
    for count in queued:
        whole, offset = divmod(offset + slices * count, total)
        counts.append(whole)
    return counts
