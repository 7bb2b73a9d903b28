"""SamplerWithoutReplacement's passes over a buffer, as epochs of a table."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from replayring._base.errors import InvalidArgument
from replayring._records.batch import Batch
from replayring._records.n_step import keywords
from replayring.torchrl._link import Link


class Epochs:
    """Keeps `ran_out` and the count of batches left on the sampler, which end iteration."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # The table's size and this process's revision at the last batch.
        self._seen: tuple[int, int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Epochs, ()

    def draw(self, link: Link, sampler: Any, count: int, fetch: Callable[[], Batch]) -> Batch:
        with self._lock:
            batch = None
            while batch is None:
                batch = self._attempt(link, sampler, count, fetch)
            return batch

    def _attempt(
        self, link: Link, sampler: Any, count: int, fetch: Callable[[], Batch]
    ) -> Batch | None:
        """None if evictions or other learners left too little of the epoch."""
        stats, least = link.stats(), count if sampler.drop_last else 1
        if 0 < stats.size < least:
            raise InvalidArgument(
                f"The batch size ({count}) is greater than the storage capacity ({stats.size}), "
                "so with drop_last there is no batch"
            )
        # TorchRL starts over when the buffer has grown. Other writers would never let a pass end.
        size, revision = self._seen or (stats.size, link.revision)
        has_grown = size != stats.size and revision != link.revision
        self._seen, left = (stats.size, link.revision), stats.epoch_left
        if left and (has_grown or left < least):
            number = (stats.epoch or 0) + 1
            with link.table.epoch(count, number, **keywords(link.n_step)) as batches:
                batch, left = next(batches, None), 0
        else:
            batch = fetch()
        if batch is None or len(batch) < least:
            return None
        left = 0 if batch.ends_epoch else max((left or stats.size) - len(batch), 1)
        sampler.ran_out = left < least
        left = stats.size if sampler.ran_out else left
        sampler._remaining_batches = left // count if sampler.drop_last else -(-left // count)
        return batch
