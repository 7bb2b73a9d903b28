"""Turns a batch into the flat TensorDict and the info that TorchRL's buffers return."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from replayring._records.batch import Batch
from replayring.torchrl._index import to_index


def to_sample(
    batch: Batch, options: dict[str, Any], with_generation: bool
) -> tuple[Any, dict[Any, Any]]:
    data, handles = batch.to_tensordict(), batch.handles
    rows = np.full(len(batch), handles.shape[1]) if handles.ndim == 2 else batch.lengths
    if handles.ndim == 2:
        data, handles = data.reshape(-1), handles.ravel()
    index = torch.from_numpy(to_index(handles))
    info: dict[Any, Any] = {
        "index": (index,) if "slice_len" in options else index,
        "index_generation": torch.from_numpy(handles["stream"].copy()),
    }
    if options["fallback"] == "priority":
        info["priority_weight"] = torch.from_numpy(np.repeat(batch.weights, rows))
    entries = {**info, "index": index[:, None] if "slice_len" in options else index}
    if not with_generation:
        del entries["index_generation"]
    data.update(entries)
    if batch.missing_shards:
        info["missing_shards"] = batch.missing_shards
    for key in _marks(options):
        if (mark := data.get(key, None)) is not None:
            info[key[0] if len(key) == 1 else key] = mark
    return data, info


def _marks(options: dict[str, Any]) -> list[tuple[str, ...]]:
    keys = [options["init_key"], ("collector", "mask") if options.get("pad_output") else None]
    if truncated := options["truncated_key"]:
        keys += [truncated, (*truncated[:-1], "done"), (*truncated[:-1], "terminated")]
    return [key for key in keys if key]
