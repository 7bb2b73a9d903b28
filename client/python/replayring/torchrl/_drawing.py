"""What goes in front of the class of a sampler that the daemon draws for."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torchrl.data.replay_buffers import samplers

from replayring._base.errors import InvalidArgument, Timeout, Unavailable
from replayring._cluster.shards import Need
from replayring._records.batch import Batch
from replayring._records.n_step import keywords
from replayring._records.wire import parse_reply
from replayring.torchrl import _marks
from replayring.torchrl._addressing import of_records
from replayring.torchrl._epochs import Epochs
from replayring.torchrl._internals import graft, records_per_item
from replayring.torchrl._link import Link
from replayring.torchrl._n_step import check_items
from replayring.torchrl._patches import one_each
from replayring.torchrl._samplers import slice_options
from replayring.torchrl._snapshot import SavedSampler
from replayring.torchrl._weights import Weights
from replayring.v1 import service_pb2

_EMPTY = "Cannot sample from an empty storage."


class TableSampler(SavedSampler):
    """The daemon draws. The sampler's attributes are read at each sample, so schedulers work."""

    table_storage: Any
    # The generator's state after the last sample.
    _left_at: Any = None

    @staticmethod
    def adopt(sampler: Any, storage: Any) -> None:
        sampler.table_storage, sampler._options = storage, storage.link.table.options
        sampler._epochs = Epochs() if sampler._options["fallback"] == "epoch" else None
        sampler._cuts_slices = isinstance(sampler, samplers.SliceSampler)
        if isinstance(sampler, samplers.PrioritizedSampler):
            storage.link.eps = float(sampler._eps)
            del sampler._sum_tree, sampler._min_tree
            graft(sampler, TablePriorities)
        else:
            graft(sampler, TableSampler)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rng": None, "_left_at": None}

    def sample(self, storage: Any, batch_size: int) -> tuple[Any, dict[Any, Any]]:
        if storage is not self.table_storage:
            raise InvalidArgument("this sampler belongs to a buffer that `remote` has taken")
        storage._whole_table()
        drawn = storage.thread.drawn = self.draw(batch_size)
        return drawn.as_result(self._cuts_slices)

    def draw(self, batch_size: int) -> _marks.Drawn:
        link: Link = self.table_storage.link
        length, count = self._shape(batch_size)
        link.settle()
        if self._rng is not None:
            self._follow_generator(link)
        if self._epochs is None:
            batch = self._fetch(link, count)
        else:
            batch = self._epochs.draw(
                link, self, count, functools.partial(self._fetch, link, count)
            )
        _marks.check_length(batch, length, self._options)
        if link.n_step is not None:
            check_items(batch.data)
        if not self._cuts_slices:
            return self._weigh(_marks.flat(link, batch), batch)
        if self._traj_key_auto:
            # The daemon has found the same key. Scripts read it from the sampler.
            self._resolve_traj_key(self.table_storage)
        if self._options["fresh"]:
            link.note_fresh(batch)
        drawn = self._weigh(_marks.slices(link, batch, self, count, length), batch)
        if len(drawn.places.slot) < length * count:
            self._warn_if_short_batch(torch.from_numpy(drawn.places.slot), length * count)
        return drawn

    def _weigh(self, drawn: _marks.Drawn, batch: Batch) -> _marks.Drawn:
        return drawn

    def _request_beta(self) -> float | None:
        return None

    def _shape(self, batch_size: int) -> tuple[int, int]:
        """The length and number of slices. With `num_slices`, the table follows the batch size."""
        if not self._cuts_slices:
            return 1, int(batch_size)
        length, count = self._adjusted_batch_size(batch_size * records_per_item(self))
        if length != self._options["slice_len"]:
            self._alter(**slice_options(self, int(length)))
        return int(length), int(count)

    def _alter(self, **options: Any) -> None:
        self.table_storage.link.table.alter(**options)
        self._options: dict[str, Any] = self._options | options

    def _fetch(self, link: Link, count: int) -> Batch:
        """As TorchRL, it fails on a buffer with nothing to draw. It does wait for pacing."""
        request: dict[str, Any] = {"beta": self._request_beta()} | keywords(link.n_step)
        try:
            return link.table.sample(count, timeout=0, **request)
        except (Timeout, Unavailable):
            return self._fetch_patiently(link, count, request)

    def _fetch_patiently(self, link: Link, count: int, request: dict[str, Any]) -> Batch:
        if self._options.get("min_size") or self._has_units(link):
            return link.table.sample(count, **request)
        if not link.table.stats().size or not self._cuts_slices:
            raise RuntimeError(_EMPTY)
        raise RuntimeError(
            "Did not find a single trajectory with sufficient length "
            f"(required={self._options['slice_len']})."
        )

    def _has_units(self, link: Link) -> bool:
        if self._cuts_slices:
            return link.table.can_sample(1, fresh=False)
        return link.table.stats().size > 0

    def _follow_generator(self, link: Link) -> None:
        """Seeds the table from the generator, if that is not where the last sample left it."""
        is_moved = self._left_at is None or not torch.equal(self._rng.get_state(), self._left_at)
        seed = int(torch.randint(1 << 62, (), generator=self._rng, device=self._rng.device))
        if is_moved:
            if link.table.options.get("seed") == seed:
                # Only a change of seed starts the daemon's sequence again.
                link.table.alter(seed=seed + 1)
            link.table.alter(seed=seed)
        self._left_at = self._rng.get_state()

    def can_sample(self, storage: Any, batch_size: int) -> bool:
        link = self.table_storage.link
        link.settle()
        if getattr(self, "drop_last", False) and len(storage) < batch_size:
            return False
        if self._cuts_slices and not link.table.stats().size:
            return False
        return bool(link.table.can_sample(self._shape(batch_size)[1]))

    def _sampleable_count(self, storage: Any, batch_size: int) -> int:
        """What an ensemble with p="sampleable" weighs this member by."""
        link, size = self.table_storage.link, len(storage)
        if not self._cuts_slices or not size:
            return size
        self._shape(batch_size)
        if isinstance(self, TablePriorities):
            # The daemon weighs its streams by priority, so TorchRL's scan counts the starts.
            with storage.scanning(link.listing(), reads_columns=True):
                return int(super()._sampleable_count(storage, batch_size))
        request = service_pb2.CanSampleRequest(table=link.table.name, slices=1)
        replies = link.table._remote.ask("CanSample", request, Need.ONE).any().values()
        offers = [parse_reply(service_pb2.CanSampleResponse, reply).offer for reply in replies]
        return round(sum(offer.fallback_weight for offer in offers))

    def mark_update(self, index: Any, *, storage: Any = None) -> None:
        """The daemon keeps its index as it stores records."""

    def add(self, index: Any) -> None:
        """See `mark_update`."""

    extend = add

    def _empty(self) -> None:
        if self._epochs is not None:
            self.ran_out = False

    def state_dict(self) -> dict[str, Any]:
        # The run that goes on and the one that resumes both seed the table at their next sample.
        self._left_at = None
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._left_at = None
        self._empty()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.table_storage.link.table!r})"


class TablePriorities(TableSampler):
    @property
    def _sum_tree(self) -> Weights:
        return Weights(self.table_storage.link, np.sum)

    @property
    def _min_tree(self) -> Weights:
        return Weights(self.table_storage.link, np.min)

    @property
    def _max_priority(self) -> tuple[float, None]:
        return self.default_priority, None

    @property
    def device(self) -> Any:
        return torch.device("cpu")

    @property
    def default_priority(self) -> float:
        """The largest that this process has given. New records get the largest of any."""
        return float(self.table_storage.link.largest_priority)

    def _retransform_priority_trees(self, old_alpha: Any, new_alpha: Any) -> None:
        self._alter(priority_alpha=float(new_alpha))

    def _request_beta(self) -> float | None:
        if float(self._alpha) != self._options["priority_alpha"]:
            self._alter(priority_alpha=float(self._alpha))
        beta = float(self._beta)
        return None if beta == self._options["priority_beta"] else beta

    def _weigh(self, drawn: _marks.Drawn, batch: Batch) -> _marks.Drawn:
        weights = np.repeat(batch.weights, batch.lengths) if self._cuts_slices else batch.weights
        drawn.info = {("priority_weight",): weights} | drawn.info
        return drawn

    def update_priority(self, index: Any, priority: Any, *, storage: Any = None) -> None:
        handles = of_records(self.table_storage, index)
        self.table_storage.link.prioritize(handles, one_each(priority, len(handles)))

    def mark_update(self, index: Any, *, storage: Any = None) -> None:
        self.update_priority(index, self.default_priority)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"alpha": float(self.alpha), "beta": float(self.beta)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.alpha, self.beta = float(state_dict["alpha"]), float(state_dict["beta"])
