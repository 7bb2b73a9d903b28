"""How to build nested dicts from the data of a reply."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np

from replayring._records.compression import decompress
from replayring._records.dtypes import (
    BY_WIRE,
    Array,
    RaggedType,
    Shape,
    decode_texts,
    dtype_of,
    load_json,
)
from replayring._records.payload import field_prefix
from replayring._records.ragged import decode_ragged
from replayring._records.tags import FIXED64, LAYOUT_FIELD, SHARED_SIZE_FIELD
from replayring._records.tree import Node, Records
from replayring.v1 import tensor_pb2

_SHARED_SIZE_TAG = SHARED_SIZE_FIELD << 3 | FIXED64


def _check_shape(tensor: tensor_pb2.Tensor, leading: Shape) -> None:
    shape = tuple(tensor.shape)
    # Each text takes at least the four bytes of its length.
    least = 4 * math.prod(shape) if BY_WIRE[tensor.dtype].is_text else 0
    if (
        min(shape, default=0) < 0
        or shape[: len(leading)] != leading
        or tensor.size < least
        or (tensor.HasField("ragged") and shape != leading)
    ):
        raise ValueError(f"a leaf of {tensor.size} bytes has the shape {shape}")


class Plan:
    """A parsed layout. Replies that have the same layout share one, and so skip its parsing."""

    def __init__(self, serialized: bytes) -> None:
        layout = tensor_pb2.Layout.FromString(serialized)
        self.size = max(
            (leaf.tensor.offset + leaf.tensor.size for leaf in layout.leaves), default=0
        )
        # The daemon lists every node, parents first.
        self.nodes = {
            tuple(node.key.path): Node(tuple(node.batch_size), tuple(node.names), node.device)
            for node in layout.nodes
        }
        for leaf in layout.leaves:
            _check_shape(leaf.tensor, self.batch_size)
        numbers = {key: number for number, key in enumerate(self.nodes)}
        self._children = [(numbers[key[:-1]], key[-1]) for key in self.nodes if key]

        def place(key: tensor_pb2.Key) -> tuple[int, str]:
            """The number of the key's parent among the nodes, and its name there."""
            return numbers[tuple(key.path[:-1])], key.path[-1]

        self._leaves = [
            (
                *place(leaf.key),
                dtype_of(leaf.tensor),
                tuple(leaf.tensor.shape),
                leaf.tensor.offset,
                leaf.tensor.size,
            )
            for leaf in layout.leaves
        ]
        self._compressed = {
            place(leaf.key): leaf.compressed.SerializeToString()
            for leaf in layout.leaves
            if leaf.HasField("compressed")
        }
        self._non_tensors = [(*place(entry.key), entry.json) for entry in layout.non_tensors]
        # How a reply with this layout begins.
        self._front = field_prefix(LAYOUT_FIELD, len(serialized)) + serialized
        has_text = any(dtype.is_text for _, _, dtype, *_ in self._leaves)
        # The quick path of `build`, for a layout that has nothing but arrays of numbers.
        self._arrays = None
        if not (has_text or self._non_tensors):
            self._arrays = [(p, n, shape, t.numpy, at) for p, n, t, shape, at, _ in self._leaves]

    def rest_of_shared(self, reply: bytes, lent: Array) -> bytes | None:
        """What follows the layout in a reply that has this layout, and its data in `lent`.

        Such a reply is recognized without parsing: it is too short to hold its data, and ends with
        `shared_size`. None for any other reply, and if the layout has text, whose size varies.
        """
        if len(reply) < self.size <= len(lent) and self._arrays and reply.startswith(self._front):
            rest = reply[len(self._front) :]
            if len(rest) >= 9 and rest[-9] == _SHARED_SIZE_TAG:
                return rest
        return None

    @property
    def batch_size(self) -> Shape:
        """[slices, slice_len], or [records] for a flat batch."""
        return self.nodes[()].batch_size

    def build(self, data: Array) -> Records:
        dicts: list[Records] = [{}]
        child: Records
        for parent, name in self._children:
            dicts[parent][name] = child = {}
            dicts.append(child)
        if self._arrays is not None:
            ndarray = np.ndarray
            for parent, name, shape, numpy, offset in self._arrays:
                dicts[parent][name] = ndarray(shape, numpy, data, offset)
            return dicts[0]
        for parent, name, dtype, shape, offset, size in self._leaves:
            if not dtype.is_text:
                dicts[parent][name] = np.ndarray(shape, dtype.numpy, data, offset)
            elif isinstance(dtype, RaggedType):
                dicts[parent][name] = decode_ragged(dtype, shape, data[offset : offset + size])
            elif (parent, name) in self._compressed:
                form = tensor_pb2.Layout.Compressed.FromString(self._compressed[parent, name])
                dicts[parent][name] = decompress(form, shape, data[offset : offset + size])
            else:
                texts = decode_texts(dtype, shape, data[offset : offset + size])
                dicts[parent][name] = texts if shape else texts[()]
        for parent, name, text in self._non_tensors:
            dicts[parent][name] = load_json(text)
        return dicts[0]

    def with_leading(self, leading: Shape) -> Plan:
        """A copy whose `to_tensordict` takes data with these as its first dimensions."""
        plan = copy.copy(self)
        plan.nodes = {
            key: Node(leading + node.batch_size[len(leading) :], node.names, node.device)
            for key, node in self.nodes.items()
        }
        return plan

    def to_tensordict(self, records: Records) -> Any:
        from replayring._records.torch import to_tensordict

        return to_tensordict(records, self.nodes)
