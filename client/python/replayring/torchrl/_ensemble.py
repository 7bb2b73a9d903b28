"""What goes in front of the class of a ReplayBufferEnsemble."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import (
    LazyTensorStorage,
    ReplayBuffer,
    ReplayBufferEnsemble,
    SliceSampler,
    StreamingSliceSampler,
    TensorDictReplayBuffer,
    TensorStorage,
)

from replayring._base.errors import InvalidArgument
from replayring._records.leaves import as_array
from replayring._records.tree import Records
from replayring.torchrl._addressing import resolve
from replayring.torchrl._assembling import assemble
from replayring.torchrl._connected import Connected
from replayring.torchrl._internals import graft
from replayring.torchrl._link import Link
from replayring.torchrl._markers import is_flat_tensordict
from replayring.torchrl._nesting import merge, put
from replayring.torchrl._patches import update_if_present
from replayring.torchrl._samplers import exact_options, runs_locally
from replayring.torchrl._snapshot import SavedStorage
from replayring.torchrl._storage import member_sizes


def fits_one_table(ensemble: Any) -> bool:
    """Whether a table with a stream for each member draws as the ensemble does, in one call."""
    members, chooser = ensemble._rbs, ensemble.sampler
    usual = ReplayBufferEnsemble(ReplayBuffer(storage=LazyTensorStorage(1)))
    if (
        type(ensemble) is not ReplayBufferEnsemble
        or (ensemble.routing_key is None and ensemble.routing_dim is None)
        or not isinstance(chooser.p, str)
        or ensemble._collate_fn_val is not usual._collate_fn_val
        or any(collate is not usual._collate_fns[0] for collate in ensemble._collate_fns)
        or len(members) < 2
        or not all(_is_simple(member) for member in members)
    ):
        return False
    capacities = [member.storage.max_size for member in members]
    return (
        max(capacities) - min(capacities) <= 1
        and all(_traits(member) == _traits(members[0]) for member in members)
        and ensemble.batch_size == chooser.num_buffer_sampled * members[0].sampler.slice_len
    )


def _is_simple(member: Any) -> bool:
    sampler = member.sampler
    return (
        type(member) in (ReplayBuffer, TensorDictReplayBuffer)
        and isinstance(member.storage, TensorStorage)
        and member.storage.ndim == 1
        and not len(member.transform)
        and type(sampler) in (SliceSampler, StreamingSliceSampler)
        and not runs_locally(sampler)
        and sampler.slice_len is not None
        and sampler.strict_length
        and sampler.output_layout == "flat"
        and not any(sampler.span)
    )


def _traits(member: Any) -> tuple[Any, ...]:
    sampler, writer = member.sampler, member.writer
    marks = sampler.truncated_key, sampler.init_key
    writes = type(writer), writer.tracks_generations, member.storage.device
    return exact_options(sampler, None), marks, writes


class RemoteEnsemble(Connected):
    """Each member has its own table, and TorchRL's ensemble chooses among them."""

    def _links(self) -> list[Link]:
        return list({id(link): link for member in self._rbs for link in member._links()}.values())

    def end_streams(self, **keys: Any) -> None:
        """TorchRL sets the last records' end flags. A table leaves a gap, which no slice spans."""
        if not self._daemon_draws:
            super().end_streams(**keys)
            return
        self.synchronize()
        for link in self._links():
            link.flush()
            link.table.end_streams()


class _SharedStorages(SavedStorage):
    """Goes in front of StorageEnsemble, which would save and clear each member by itself."""

    @property
    def link(self) -> Link:
        link: Link = self._storages[0].link
        return link

    def _whole_table(self) -> Link:
        return self.link


class RoutedTable(RemoteEnsemble):
    """The members are streams of one table."""

    @staticmethod
    def adopt(ensemble: Any) -> None:
        graft(ensemble._storage, _SharedStorages)
        graft(ensemble, RoutedTable)._drop_locks()

    def _first(self) -> Any:
        if any(member._transform.transforms for member in self._rbs):
            raise InvalidArgument("give the members their transforms before calling `remote`")
        return self._rbs[0]

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Any:
        if update_priority is not None:
            raise NotImplementedError("update_priority is not supported by routed ensemble writes.")
        records, members = self._route(data)
        written = TensorDict(buffer_ids=members, index=members.clone(), batch_size=len(members))
        if not len(members):
            return written
        places = self._first().storage.append(records, 1, as_array(members))
        written["index"] = torch.from_numpy(places.slot).to(members.device)
        if self._writer.tracks_generations:
            written["index_generation"] = torch.from_numpy(places.generation).to(members.device)
        self._storage.link.settle_briefly()
        return written

    def _check_size(self, batch_size: int) -> tuple[int, int]:
        shape = self._sampler.num_buffer_sampled, self._rbs[0].sampler.slice_len
        if batch_size != shape[0] * shape[1]:
            raise InvalidArgument(
                f"the members share one table, which draws one slice for each of the "
                f"num_buffer_sampled, so the batch size must be {shape[0] * shape[1]}"
            )
        return shape

    def sample(
        self, batch_size: int | None = None, return_info: bool = False, **keywords: Any
    ) -> Any:
        """TorchRL counts the items of info["index"], slowly if that is a TensorDict, and gets 0.

        So `_sample` gives it an empty tensor there, and the real info under "whole".
        """
        data, info = super().sample(batch_size, True, **keywords)
        return (data, info["whole"]) if return_info else data

    def _sample(self, batch_size: int) -> tuple[Any, Any]:
        first, shape = self._first(), (*self._check_size(batch_size), 1)
        drawn = first.sampler.draw(batch_size)
        slots, lanes, generations = (part.reshape(shape) for part in drawn.places)
        marks: Records = {"index": {"index": slots, "buffer_ids": lanes}}
        for key, mark in drawn.info.items():
            put(marks, key, mark.reshape(shape[:2] + (mark.shape[1:] or (1,))))
        if self._writer.tracks_generations:
            marks["index_generation"] = generations
        records, info = drawn.select(slice(None), shape), assemble(marks, shape, None)
        if self._transform.transforms or not is_flat_tensordict(records):
            data = self._transform(first.storage.assemble(records, shape, slots)).update(info)
        else:
            merge(records, marks)
            data = first.storage.assemble(records, shape, None)
        if self._pin_memory:
            data, info = data.pin_memory(), info.pin_memory()
        return data, {"index": torch.empty(0), "whole": info}

    def can_sample(self, batch_size: int | None = None) -> bool:
        size, first = batch_size or self._batch_size, self._rbs[0]
        self._check_size(size)
        return bool(first.sampler.can_sample(first.storage, size))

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
        if not isinstance(index, TensorDictBase):
            raise TypeError("an ensemble's index is a TensorDict with 'buffer_ids' and 'index'")
        if not self._writer.tracks_generations:
            raise RuntimeError("Conditional updates need writers with track_generations=True")
        shape = tuple(index["buffer_ids"].shape)
        given = index["index"], index["buffer_ids"], generation
        slots, lanes, generations = (as_array(part).ravel() for part in given)
        if not len(slots) == len(lanes) == len(generations):
            raise InvalidArgument("index and generation must address the same number of records")
        if not np.isin(lanes, range(len(self._rbs))).all():
            raise InvalidArgument(f"member ids must lie in [0, {len(self._rbs) - 1}]")
        handles = resolve(self._rbs[0].storage, slots, lanes, generations)
        return update_if_present(
            self._storage.link, handles, shape, patch, version_key, version, require_newer
        )

    @property
    def write_count(self) -> int:
        return int(self._storage.link.write_count)

    def stats(self) -> dict[str, Any]:
        """TorchRL's own would ask the daemon three times for each member."""
        link = self._storage.link
        size, capacity = sum(member_sizes(link)), sum(link.slots.capacities)
        return dict.fromkeys(("size", "storage_size", "sampleable_size"), size) | {
            "write_count": link.write_count,
            "sample_calls": self._counter_value(self._sample_call_count_value),
            "samples_returned": self._counter_value(self._sampled_item_count_value),
            "prefetch_queue_size": len(self._prefetch_queue),
            "initialized": True,
            "capacity": capacity,
            "utilization": size / capacity,
            "num_buffers": len(self._rbs),
        }

    def empty(self, empty_write_count: bool = True) -> None:
        self._storage.link.clear(keeps_count=not empty_write_count)
