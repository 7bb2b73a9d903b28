"""Builds TensorDicts that share memory with a reply. Importing this imports torch."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict

from replayring._base.arguments import Key
from replayring._records.dtypes import Shape
from replayring._records.ragged import Ragged
from replayring._records.tensors import to_jagged, to_tensor
from replayring._records.tree import Node, Records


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


def to_tensordict(records: Records, nodes: dict[Key, Node]) -> Any:
    leading = nodes[()].batch_size
    if len(leading) == 2 and _has_ragged(records):
        # A jagged tensor has only one batch dimension.
        count = math.prod(leading)
        records = _flat(records, count)
        nodes = {
            key: Node(
                (count, *node.batch_size[2:]), node.names and ("", *node.names[2:]), node.device
            )
            for key, node in nodes.items()
        }
    return _build(records, nodes, (), {})


def _has_ragged(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_ragged, value.values()))
    return isinstance(value, Ragged)


def _flat(value: Any, count: int) -> Any:
    if isinstance(value, dict):
        return {name: _flat(child, count) for name, child in value.items()}
    return value.reshape(count, *value.shape[2:]) if isinstance(value, np.ndarray) else value


def _build(records: Records, nodes: dict[Key, Node], key: Key, offsets: dict[bytes, Any]) -> Any:
    node = nodes[key]
    entries = {}
    for name, value in records.items():
        if isinstance(value, np.ndarray) and value.dtype != object:
            entries[name] = to_tensor(value)
        elif isinstance(value, dict) and (*key, name) in nodes:
            entries[name] = _build(value, nodes, (*key, name), offsets)
        elif isinstance(value, Ragged):
            entries[name] = to_jagged(value, offsets)
        else:
            entries[name] = to_non_tensor(value, node.batch_size)
    return TensorDict(
        entries,
        node.batch_size,
        device=_usable(node.device) if node.device else None,
        names=[name or None for name in node.names] or None,
    )
