"""A stand-in for a prioritized sampler's trees, which are where scripts look priorities up."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from replayring._records.dtypes import Array
from replayring._records.handles import make_handles
from replayring._records.leaves import as_array
from replayring._records.wire import parse_reply
from replayring.torchrl._index import PACKED
from replayring.torchrl._link import DAEMON_EPS, Link
from replayring.v1 import service_pb2


class Weights:
    """(priority + eps)^alpha by flat slot, read from the daemon at each use. It cannot be set."""

    def __init__(self, link: Link, reduce: Callable[[Array], Any]) -> None:
        self._link, self._reduce = link, reduce

    def _read(self, size: int) -> Array:
        """The first `size` slots. One that holds nothing weighs 0."""
        link, weights = self._link, np.zeros(size)
        for stream_id, stream in link.listing():
            schema = link.fetch_schema()
            if schema is None or not link.slots.is_home(stream.name):
                continue
            keys = [{"path": min(schema.fields, key=lambda field: field.nbytes).key}]
            message = link.table._read(stream.name, None, None, keys=keys, priorities=True)
            reply = parse_reply(service_pb2.ReadResponse, message)
            handles = make_handles(np.array(stream_id), np.arange(reply.start, reply.stop))
            slots, lanes, _ = link.places(handles)
            flat, alpha = slots * link.slots.lanes + lanes, link.table.options["priority_alpha"]
            priorities = np.array(reply.priorities)
            weights[flat[flat < size]] = (priorities[flat < size] + DAEMON_EPS) ** alpha
        return weights

    def __getitem__(self, index: Any) -> Any:
        slots = as_array(index)
        if ((slots < 0) | (slots >= PACKED)).any():
            raise IndexError("only records that this buffer wrote have a place in its sum tree")
        weights = self._read(int(slots.max(initial=0)) + 1).astype(np.float32)[slots]
        if isinstance(index, torch.Tensor):
            return torch.as_tensor(weights)
        return weights if slots.ndim else float(weights)

    def query(self, start: int, stop: int) -> float:
        return float(self._reduce(self._read(stop)[start:]))
