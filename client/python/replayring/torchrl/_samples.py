"""Turns a batch into the flat TensorDict and the info that a RemoteReplayBuffer returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from replayring._base.arguments import Deadline
from replayring._records.batch import Batch
from replayring._transport.retries import Canceller
from replayring.torchrl._assembling import assemble
from replayring.torchrl._fetching import Fetcher, mark_keys, record_weights
from replayring.torchrl._index import to_index
from replayring.torchrl._markers import has_markers

Sample = tuple[Any, dict[Any, Any]]


@dataclass(frozen=True)
class Finisher:
    fetcher: Fetcher
    transform: Any
    with_generation: bool
    device: Any
    pins_memory: bool

    def __call__(self, slices: int, deadline: Deadline, canceller: Canceller | None) -> Sample:
        batch = self.fetcher.fetch(slices, deadline, canceller)
        data, info = _to_sample(batch, self.fetcher.options, self.with_generation)
        if self.device is not None:
            data = data.to(self.device)
        if len(self.transform):
            data = self.transform(data)
        if self.pins_memory:
            data = data.apply(lambda leaf: leaf.pin_memory() if leaf.is_cpu else leaf)
        return data, info


def _to_sample(batch: Batch, options: dict[str, Any], with_generation: bool) -> Sample:
    handles = batch.handles
    is_marked = has_markers(batch.data)
    data = assemble(batch.data, handles.shape, None) if is_marked else batch.to_tensordict()
    if handles.ndim == 2:
        data, handles = data.reshape(-1), handles.ravel()
    index = torch.from_numpy(to_index(handles))
    info: dict[Any, Any] = {
        "index": (index,) if "slice_len" in options else index,
        "index_generation": torch.from_numpy(handles["stream"].copy()),
    }
    if options["fallback"] == "priority":
        info["priority_weight"] = torch.from_numpy(record_weights(batch))
    entries = {**info, "index": index[:, None] if "slice_len" in options else index}
    if not with_generation:
        del entries["index_generation"]
    data.update(entries)
    if batch.missing_shards:
        info["missing_shards"] = batch.missing_shards
    for key in mark_keys(options):
        if (mark := data.get(key, None)) is not None:
            info[key[0] if len(key) == 1 else key] = mark
    return data, info
