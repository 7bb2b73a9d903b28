"""What goes in front of the class of a buffer that has one storage."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from tensordict import is_tensorclass
from tensordict.utils import expand_as_right
from torchrl.data import (
    LazyTensorStorage,
    PrioritizedReplayBuffer,
    ReplayBuffer,
    TensorDictPrioritizedReplayBuffer,
    TensorDictReplayBuffer,
    TensorStorage,
)

from replayring._records.tree import Records
from replayring.torchrl._addressing import of_records
from replayring.torchrl._connected import OneTable
from replayring.torchrl._internals import graft
from replayring.torchrl._markers import is_flat_tensordict
from replayring.torchrl._marks import Drawn
from replayring.torchrl._nesting import put
from replayring.torchrl._patches import update_if_present

_STOCK = (
    *(ReplayBuffer, PrioritizedReplayBuffer),
    *(TensorDictReplayBuffer, TensorDictPrioritizedReplayBuffer),
)


class RemoteBuffer(OneTable):
    _is_plain: bool

    @staticmethod
    def adopt(buffer: Any, daemon_draws: bool) -> None:
        usual = ReplayBuffer(storage=LazyTensorStorage(1))._collate_fn
        buffer._daemon_draws = daemon_draws
        buffer._is_plain = (
            daemon_draws
            and type(buffer) in _STOCK
            and isinstance(buffer._storage, TensorStorage)
            and buffer._collate_fn is usual
            and not buffer._pin_memory
        )
        graft(buffer, RemoteBuffer)._drop_locks()

    def sample(
        self, batch_size: int | None = None, return_info: bool = False, *more: Any, **keywords: Any
    ) -> Any:
        """A fast path for the usual call. TorchRL's own checks each entry as it sets it."""
        size = self._batch_size if batch_size is None else batch_size
        if (
            not self._is_plain
            or more
            or keywords
            or size is None
            or self._batch_size not in (None, size)
            or self._prefetch
            or self._sample_dependency is not None
            or self._service_shutdown
            or self._transform.transforms
            or self._storage.member is not None
        ):
            return super().sample(batch_size, return_info, *more, **keywords)
        sampler = self._sampler if getattr(self, "_sync", True) else self._prioritized_sampler
        drawn = sampler.draw(size)
        records = drawn.select(slice(None), drawn.shape)
        takes_info = self._is_tensordict and is_flat_tensordict(records)
        if takes_info:
            self._put_info(records, drawn, sampler._cuts_slices)
        data = self._storage.assemble(
            records, drawn.shape, None if takes_info else drawn.places.slot
        )
        if len(drawn.shape) > 1:
            data = sampler._set_sample_names(data)
        self._count(len(drawn.places.slot))
        if not return_info and (takes_info or not self._is_tensordict):
            return data
        info = self._info(drawn, sampler._cuts_slices)
        if self._is_tensordict and not takes_info:
            _set_info(data, info)
        return (data, info) if return_info else data

    def _put_info(self, records: Records, drawn: Drawn, is_tuple: bool) -> None:
        shape = drawn.shape
        for key, value in drawn.info.items():
            put(records, key, value.reshape(shape + value.shape[1:]) if shape[1:] else value)
        if drawn.lane_shape:
            records["index"] = np.stack(drawn.coordinates(), -1)
        else:
            records["index"] = drawn.places.slot.reshape((*shape, 1) if is_tuple else shape)
        if self._writer.tracks_generations:
            records["index_generation"] = drawn.places.generation.reshape(shape)

    def _info(self, drawn: Drawn, is_tuple: bool) -> dict[Any, Any]:
        index, info = drawn.as_result(is_tuple)
        info["index"] = index
        if self._writer.tracks_generations:
            generation = drawn.places.generation.reshape(drawn.shape)
            info["index_generation"] = torch.from_numpy(generation)
        device = self._storage.device
        if getattr(device, "type", "cpu") == "cpu":
            return info
        return {
            key: tuple(part.to(device) for part in v) if isinstance(v, tuple) else v.to(device)
            for key, v in info.items()
        }

    def _count(self, records: int) -> None:
        if self.shared:
            self._increment_counter("_sample_call_count_value", 1)
            self._increment_counter("_sampled_item_count_value", records)
        else:
            with self._readiness_condition:
                self._sample_call_count_value += 1
                self._sampled_item_count_value += records

    def _catch_up_prioritized_sampler(self) -> None:
        """With sync=False, TorchRL here learns of other processes' writes. The daemon knows."""
        if not self._daemon_draws:
            super()._catch_up_prioritized_sampler()

    def update_if_present(
        self,
        *,
        index: Any,
        generation: Any,
        patch: Any,
        version_key: Any = None,
        version: Any = None,
        require_newer: bool = False,
    ) -> Any:
        """The daemon compares and patches at one instant, whatever other processes write."""
        if not self._writer.tracks_generations:
            raise RuntimeError(
                "Conditional updates are not supported unless the writer has track_generations=True"
            )
        handles = of_records(self._storage, index, generation)
        self._storage.thread.drawn = None
        return update_if_present(
            self._storage.link, handles, handles.shape, patch, version_key, version, require_newer
        )


def _set_info(data: Any, info: dict[Any, Any]) -> None:
    if is_tensorclass(data):
        return
    for key, value in info.items():
        value = torch.stack(value, -1) if isinstance(value, tuple) else value
        data.set(key, expand_as_right(value, data) if value.ndim < data.ndim else value)
