"""What all of replayring's buffers have besides TorchRL's own methods, or in place of them."""

from __future__ import annotations

import contextlib
import time
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, is_tensor_collection
from torchrl.data import ReplayBuffer

from replayring._base.arguments import KeyLike
from replayring._base.errors import InvalidArgument
from replayring._records.n_step import as_n_step
from replayring._records.options import decode_options
from replayring._table import Table
from replayring.torchrl._addressing import as_parts
from replayring.torchrl._link import Link
from replayring.torchrl._n_step import check_sampler
from replayring.torchrl._reading import held

_POLL_SECONDS = 0.01


class Connected(ReplayBuffer):  # type: ignore[misc]
    # False if a sampler runs in this process, whose state TorchRL's locks must guard.
    _daemon_draws = True

    def _links(self) -> list[Link]:
        return [self._storage.link]

    @property
    def table(self) -> Table:
        links = self._links()
        if len(links) != 1:
            raise InvalidArgument("each member of this ensemble has its own table: rb[0].table")
        return links[0].table

    def _drop_locks(self) -> None:
        """A write that pacing holds back must not keep learners from sampling."""
        if self._daemon_draws:
            self._replay_lock = self._write_lock = contextlib.nullcontext()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._drop_locks()

    def share(self, shared: bool = True) -> Any:
        """The records are always shared. This shares the transforms' state and the counters."""
        super().share(shared)
        self._drop_locks()
        return self

    def flush(self, durable: bool = False, timeout: float | None = None) -> None:
        """Waits for this process's writes, even those that pacing holds back, and its updates."""
        for link in self._links():
            link.flush(durable, timeout)

    def set_n_step(
        self, n_step: int | None, gamma: float | None = None, reward_key: KeyLike | None = None
    ) -> None:
        """Replaces all three for this process's samples, other than those that are prefetched."""
        steps, links = as_n_step(n_step, gamma, reward_key), self._links()
        for link in links if steps is not None else ():
            local_sampler = None if self._daemon_draws else "sampler of this buffer"
            check_sampler(decode_options(link.table._remote.info.options), local_sampler)
        for link in links:
            link.n_step = steps

    def shutdown(self, timeout: float | None = None) -> None:
        super().shutdown(timeout)
        self.flush(timeout=timeout)
        for link in self._links():
            link.close()

    def wait_until_sampleable(
        self, min_items: int | None = None, timeout: float | None = None, cancel_event: Any = None
    ) -> bool:
        """TorchRL waits to be told of a write, which other processes cannot do."""
        if timeout is not None and (not isinstance(timeout, int | float) or timeout <= 0):
            return bool(super().wait_until_sampleable(min_items, timeout, cancel_event))
        end = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not super().wait_until_sampleable(min_items, _POLL_SECONDS, cancel_event):
            if time.monotonic() >= end or (cancel_event is not None and cancel_event.is_set()):
                return False
        return True

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._after_loading()

    def loads(self, path: Any) -> None:
        super().loads(path)
        self._after_loading()

    def _after_loading(self) -> None:
        """Batches that were saved while prefetched are kept only if their indices are slots."""
        if any(
            link.by_reference or not all(link.slots.is_home(s.name) for _, s in link.listing())
            for link in self._links()
        ):
            with self._futures_lock:
                self._clear_prefetch_queue_locked()

    def _refuse_replacing(self, *arguments: Any, **keywords: Any) -> Any:
        raise InvalidArgument(
            "a remote buffer keeps its storage, sampler and writer; to sample its records in "
            "another way, use rb.table.view"
        )

    set_storage = set_sampler = set_writer = _refuse_replacing


class OneTable(Connected):
    """TorchRL changes `storage[:]` in place, which here is a copy, so these write it back."""

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, str) or (isinstance(index, tuple) and isinstance(index[0], str)):
            self.set_(index, self._transpose(value) if self.dim_extend else value)
        elif isinstance(index, tuple) and len(index) > 1:
            # As in reading, the index applies to `rb[:]`, which has time last.
            storage = self._storage
            grid = held(storage.link, storage.member).swapaxes(0, self.dim_extend)
            storage.overwrite(np.asarray(grid[as_parts(storage, index)]), value)
        else:
            super().__setitem__(index, value)

    def set_(self, key: Any, value: Any) -> Any:
        return self.update_({key: value})

    def set_at_(self, key: Any, value: Any, index: Any) -> Any:
        part = self._storage[index].select(key)
        part.set_(key, value)
        self._storage[index] = part
        return self

    def update_(
        self, input_dict_or_td: Any, clone: bool = False, *, keys_to_update: Any = None
    ) -> Any:
        given = input_dict_or_td if is_tensor_collection(input_dict_or_td) else None
        given = TensorDict(input_dict_or_td, []) if given is None else given
        keys = keys_to_update or list(given.keys(True, True))
        shape = torch.Size([self._storage._len_along_dim0, *self._storage._total_shape[1:]])
        stored = TensorDict({key: self._storage.get(key) for key in keys}, shape)
        for key in keys:
            stored.set_(key, given.get(key))
        self._storage[:] = stored
        return self
