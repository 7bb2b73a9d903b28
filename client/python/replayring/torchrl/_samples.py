"""Turns a batch into the flat TensorDict and the info that TorchRL's buffers return."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from replayring._batch import Batch
from replayring.torchrl._index import to_index


def to_sample(batch: Batch, options: dict[str, Any]) -> tuple[Any, dict[Any, Any]]:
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
    for key in _marks(options):
        if (mark := data.get(key, None)) is not None:
            info[key[0] if len(key) == 1 else key] = mark
    return data, info


def _marks(options: dict[str, Any]) -> list[tuple[str, ...]]:
    keys = [options["init_key"], ("collector", "mask") if options.get("pad_output") else None]
    if truncated := options["truncated_key"]:
        keys += [truncated, (*truncated[:-1], "done"), (*truncated[:-1], "terminated")]
    return [key for key in keys if key]


def include_info(data: Any, info: dict[Any, Any], with_generation: bool) -> None:
    """The marks are in the data already."""
    for key in ("index", "priority_weight", *["index_generation"] * with_generation):
        if (value := info.get(key)) is None:
            continue
        value = torch.stack(value, -1) if isinstance(value, tuple) else value
        # A transform may have given the batch another shape.
        if data.numel() != len(value):
            raise RuntimeError(
                f"a transform changed the number of records, so {key!r} does not fit the sample; "
                "use sample(include_info=False, return_info=True)"
            )
        data.set(key, value.reshape(*data.batch_size, *value.shape[1:]))
