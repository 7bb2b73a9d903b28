"""A RemoteReplayBuffer's prefetching, which begins after a first sample has succeeded."""

from __future__ import annotations

import functools
import threading

from replayring._base.arguments import Deadline
from replayring._base.errors import Timeout
from replayring._base.shelter import sheltered
from replayring._sample.fetcher import Fetch
from replayring._sample.prefetch import Batches
from replayring._sample.sampler import may_pipeline
from replayring._table import Table
from replayring.torchrl._link import PATIENCE
from replayring.torchrl._samples import Sample


class Prefetcher:
    def __init__(self, table: Table, ahead: int) -> None:
        self._table, self.ahead = table, ahead
        self._lock = threading.Lock()
        self._batches: Batches[Sample] | None = None

    def take(self, fetch: Fetch[Sample], deadline: Deadline) -> Sample:
        """A thread keeps `fetch`, which therefore must not keep the buffer alive."""
        if (batches := self._batches) is not None:
            # A batch may be on its way, even if the caller will not wait for data.
            is_patient = deadline.clip(PATIENCE) == PATIENCE
            try:
                return batches._take(deadline if is_patient else Deadline(PATIENCE))
            except Timeout:
                raise
            except Exception:
                self.stop()
                raise
        first = fetch(deadline, None)
        self._start(fetch)
        return first

    def has_one(self) -> bool:
        batches = self._batches
        return batches is not None and batches._has_one()

    @sheltered
    def _start(self, fetch: Fetch[Sample]) -> None:
        pipelines = functools.partial(may_pipeline, self._table._view)
        with self._lock:
            if self._batches is None:
                self._batches = Batches(fetch, pipelines, self.ahead, self._table.client.timeout)

    @sheltered
    def stop(self) -> None:
        with self._lock:
            batches, self._batches = self._batches, None
        if batches is not None:
            batches.close()
