"""How many slices of a batch each shard gives. tests/vectors/split.json pins it for all clients."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from replayring._records.dtypes import Array
from replayring.v1.shard_pb2 import Offer


def split(
    offers: Sequence[Offer], slices: int, fresh: bool, uniforms: Callable[[int], Array]
) -> list[tuple[int, int]] | None:
    """For each offer, its slices and the most of them that are fresh. None if they are too few."""
    open_offers = [Offer() if fresh and offer.held_back else offer for offer in offers]
    weights = [offer.fallback_weight for offer in open_offers]
    if fresh and any(offer.HasField("allowance") for offer in offers):
        allowances = [o.allowance if o.fallback_weight else 0.0 for o in open_offers]
        return [(n, n) for n in _draw(allowances, uniforms(slices))] if any(allowances) else None
    queued = [offer.fresh_queued * fresh for offer in open_offers]
    if (total := sum(queued)) >= slices:
        return [(n, n) for n in _apportion(queued, slices, int(uniforms(1)[0] * total))]
    if not any(weights):
        return None
    drawn = _draw(weights, uniforms(slices - total))
    return [(first + rest, first) for first, rest in zip(queued, drawn, strict=True)]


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
