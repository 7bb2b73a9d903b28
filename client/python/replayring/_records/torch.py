"""Builds TensorDicts that share memory with a reply. Importing this imports torch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict

from replayring._base.arguments import Key
from replayring._records.dtypes import BFLOAT16, Array, Shape
from replayring._records.tree import Node, Records


def to_tensor(array: Array) -> Any:
    # Comparing with BFLOAT16.numpy would import ml_dtypes.
    if array.dtype.type.__name__ == BFLOAT16.name:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_non_tensor(values: Any, batch_size: Shape) -> Any:
    if not isinstance(values, np.ndarray):
        return NonTensorData(values, batch_size=batch_size)
    if values.size == 0:
        return NonTensorData(None, batch_size=values.shape)
    return NonTensorStack(*(to_non_tensor(row, ()) for row in values))


def _usable(device: str) -> str | None:
    """A label names the sender's device, which this machine may not have."""
    try:
        torch.empty(0, device=device)
    except (AssertionError, ImportError, RuntimeError):
        return None
    return device


def to_tensordict(records: Records, nodes: dict[Key, Node], key: Key = ()) -> Any:
    node = nodes[key]
    entries = {}
    for name, value in records.items():
        if isinstance(value, np.ndarray) and value.dtype != object:
            entries[name] = to_tensor(value)
        elif isinstance(value, dict) and (*key, name) in nodes:
            entries[name] = to_tensordict(value, nodes, (*key, name))
        else:
            entries[name] = to_non_tensor(value, node.batch_size)
    return TensorDict(
        entries,
        node.batch_size,
        device=_usable(node.device) if node.device else None,
        names=[name or None for name in node.names] or None,
    )
