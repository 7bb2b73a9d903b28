"""An iterator of batches, which can fetch ahead."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any, Generic

from replayring._base import at_exit
from replayring._base.arguments import Deadline
from replayring._base.fork import check_not_forked, is_forked
from replayring._base.shelter import sheltered
from replayring._sample.ahead import Ahead
from replayring._sample.fetcher import Fetch, Fetcher, T
from replayring._sample.sampler import Sampler


class Batches(Generic[T]):
    """Holds at most `prefetch` batches, counting those on their way.

    An error comes after the batches that were fetched before it. After a timeout, iteration can go
    on. Closing the iterator, or dropping it, discards what it holds, and releases its leases.
    """

    # Ahead needs no thread, but only works on the local channel while nothing fails.
    _source: Ahead | Fetcher[T] | None = None

    def __init__(
        self, fetch: Fetch[T], may_pipeline: Callable[[], bool], prefetch: int, timeout: float
    ) -> None:
        """After the first batch, `may_pipeline` says whether to ask for several at once.

        It ends only if `fetch` raises StopIteration.
        """
        self._closed = False
        self._fetch, self._may_pipeline = fetch, may_pipeline
        # Only a plain Sampler can use Ahead. An adapter's function needs a thread for its work.
        self._sampler = fetch if isinstance(fetch, Sampler) else None
        self._prefetch, self._timeout = prefetch, timeout
        self._lock = threading.Lock()
        check_not_forked()
        if prefetch:
            at_exit.register()
            self._replace(None)

    @sheltered
    def _replace(self, spent: Ahead | Fetcher[T] | None) -> None:
        with self._lock:
            if self._source is not spent or self._closed:
                return
            if spent is not None:
                spent.stop()
            is_troubled = isinstance(spent, Ahead) and spent.has_met_trouble
            source: Ahead | Fetcher[T] | None = None
            if self._sampler is not None and not is_troubled:
                source = Ahead.start(self._sampler, self._prefetch, self._timeout)
            self._source = source or Fetcher(
                self._fetch, self._may_pipeline, self._prefetch, self._timeout
            )

    def __iter__(self) -> Batches[T]:
        return self

    def __next__(self) -> T:
        return self._take(Deadline(self._timeout))

    def _take(self, deadline: Deadline) -> T:
        while True:
            source = self._source
            if self._closed:
                raise StopIteration
            check_not_forked()
            if source is None:
                return self._fetch(deadline, None)
            batch: Any = source.take(deadline)
            if batch is None:
                self._replace(source)
                continue
            if type(source) is Fetcher and self._sampler and Ahead.is_possible(self._sampler):
                source.retire()
            return batch  # type: ignore[no-any-return]

    def _has_one(self) -> bool:
        """Whether a thread has fetched one."""
        return isinstance(source := self._source, Fetcher) and source.has_one()

    def close(self) -> None:
        self._closed = True
        if self._source is not None and not is_forked():
            self._close_source()

    @sheltered
    def _close_source(self) -> None:
        with self._lock:
            source, self._source = self._source, None
        if source is not None:
            source.close()
        if self._sampler is not None:
            self._sampler.view.leases.await_releases()

    def __enter__(self) -> Batches[T]:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        source = self._source
        if source and not source.is_stopped and not sys.is_finalizing() and not is_forked():
            source.stop()
