"""Fetches the batches of one epoch, for a `Batches` that then ends."""

from __future__ import annotations

from replayring._base.arguments import Deadline
from replayring._cluster.remote_view import RemoteView
from replayring._records.batch import Batch
from replayring._records.table_info import no_epochs
from replayring._sample.sampler import Sampler
from replayring._transport.retries import Canceller
from replayring.v1.table_pb2 import FALLBACK_EPOCH


def check_has_epochs(view: RemoteView, deadline: Deadline) -> None:
    """Asks before it refuses, since the view may have been altered."""
    if (
        view.known_options(deadline).fallback != FALLBACK_EPOCH
        and view.fetch_options(deadline).fallback != FALLBACK_EPOCH
    ):
        raise no_epochs(view.name)


class EpochSampler:
    """Every request but the first names the epoch, so no learner runs on into the next one."""

    def __init__(self, sampler: Sampler, number: int | None) -> None:
        self._unpinned = sampler
        self._pinned = None if number is None else sampler.in_epoch(number)
        self._is_over = False

    def __call__(self, deadline: Deadline, canceller: Canceller | None) -> Batch:
        if self._is_over:
            raise StopIteration
        batch = (self._pinned or self._unpinned)(deadline, canceller)
        if batch.epoch is None:
            raise no_epochs(self._unpinned.view.name)
        self._pinned = self._pinned or self._unpinned.in_epoch(batch.epoch)
        self._is_over = batch.ends_epoch
        if not len(batch):
            raise StopIteration
        return batch
