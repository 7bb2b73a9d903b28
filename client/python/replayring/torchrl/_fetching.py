"""How a RemoteReplayBuffer samples: as its table's options say, with the daemon's own marks."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from torchrl.data.replay_buffers import samplers

from replayring._base.arguments import Deadline, Key
from replayring._base.errors import InvalidArgument
from replayring._records.batch import Batch
from replayring._records.dtypes import Array
from replayring._sample.sampler import Sampler
from replayring._transport.retries import Canceller
from replayring.torchrl import _marks
from replayring.torchrl._epochs import Epochs
from replayring.torchrl._index import to_handles
from replayring.torchrl._internals import records_per_item
from replayring.torchrl._link import Link
from replayring.torchrl._n_step import check_items
from replayring.torchrl._nesting import find
from replayring.torchrl._patches import one_each
from replayring.torchrl._snapshot import SavedSampler


def mark_keys(options: dict[str, Any]) -> list[Key]:
    """Those that the daemon may set in the batches of a table with these options."""
    keys = [options["init_key"], ("collector", "mask") if options.get("pad_output") else None]
    if truncated := options["truncated_key"]:
        keys += [truncated, (*truncated[:-1], "done"), (*truncated[:-1], "terminated")]
    return [key for key in keys if key]


def record_weights(batch: Batch) -> Array:
    """Each slice's weight, once for each of its records, padded ones included."""
    return batch.weights.repeat(
        batch.handles.shape[1] if batch.handles.ndim == 2 else batch.lengths
    )


class Fetcher(SavedSampler):
    """It is also the sampler that an ensemble calls. `given` is the script's, or None."""

    ran_out = False

    def __init__(self, link: Link, given: Any, options: dict[str, Any]) -> None:
        self.link, self.given, self.options = link, given, options
        self.drop_last = getattr(given, "drop_last", False)
        self.epochs = Epochs() if options["fallback"] == "epoch" else None
        self._alpha = options.get("priority_alpha")
        if isinstance(given, samplers.PrioritizedSampler):
            given.update_priority = _ToTable(given, weakref.ref(link))

    def count(self, batch_size: int) -> int:
        length: int = self.options.get("slice_len", 1)
        batch_size *= records_per_item(self.given)
        if batch_size % length:
            raise InvalidArgument(
                f"the slice length {length} must divide the batch_size {batch_size}"
            )
        if (wanted := getattr(self.given, "num_slices", None)) not in (None, batch_size // length):
            raise InvalidArgument(f"with num_slices, the batch_size must stay {wanted * length}")
        return batch_size // length

    def fetch(self, count: int, deadline: Deadline, canceller: Canceller | None) -> Batch:
        # A scheduler anneals these two on the script's sampler.
        beta, table = getattr(self.given, "beta", None), self.link.table
        if beta is not None and float(self.given.alpha) != self._alpha:
            table.alter(priority_alpha=float(self.given.alpha))
            self._alpha = float(self.given.alpha)
        beta, steps = None if beta is None else float(beta), self.link.n_step
        sampler = Sampler(table._view, count, beta=beta, n_step=steps)
        fetch = functools.partial(sampler, deadline, canceller)
        batch = fetch() if self.epochs is None else self.epochs.draw(self.link, self, count, fetch)
        if self.given is not None:
            _marks.check_length(batch, self.options.get("slice_len", 1), self.options)
        if steps is not None:
            check_items(batch.data)
        if self.options.get("fresh"):
            self.link.note_fresh(batch)
        return batch

    def sample(self, storage: Any, batch_size: int) -> tuple[Any, dict[Any, Any]]:
        self.link.settle()
        batch = self.fetch(self.count(batch_size), self.link.table._session.deadline(), None)
        drawn = storage.thread.drawn = _marks.flat(self.link, batch)
        if self._alpha is not None:
            drawn.info[("priority_weight",)] = record_weights(batch)
        # An ensemble stacks its members' infos, so this one needs the entries that TorchRL's have.
        for key in mark_keys(self.options):
            if (mark := find(drawn.records, key)) is not None:
                drawn.info[key] = mark
        return drawn.as_result(is_tuple="slice_len" in self.options)

    def can_sample(self, storage: Any, batch_size: int) -> bool:
        count = self.count(batch_size)
        self.link.settle()
        return self.link.table.can_sample(count) and not (self.drop_last and len(storage) < count)

    def _empty(self) -> None:
        self.ran_out = False

    def state_dict(self) -> dict[str, Any]:
        names = [name for name in ("alpha", "beta") if hasattr(self.given, name)]
        return {name: float(getattr(self.given, name)) for name in names}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name in self.state_dict().keys() & state_dict.keys():
            setattr(self.given, name, float(state_dict[name]))


class _ToTable:
    """Replaces `update_priority` on the script's sampler, whose own trees are never drawn from."""

    def __init__(self, sampler: Any, link: weakref.ref[Link] | None = None) -> None:
        self._sampler, self._link = sampler, link

    def __reduce__(self) -> tuple[Any, ...]:
        return _ToTable, (self._sampler,)

    def __call__(self, index: Any, priority: Any, *, storage: Any = None) -> None:
        link = None if self._link is None else self._link()
        if link is None or not (storage is None or hasattr(storage, "link")):
            # A local buffer has this sampler too.
            type(self._sampler).update_priority(self._sampler, index, priority, storage=storage)
        else:
            handles = to_handles(index)
            link.prioritize(handles, one_each(priority, len(handles)))
