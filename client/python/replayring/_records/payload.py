"""Builds requests: a small protobuf header, and a `data` field that protobuf never touches."""

from __future__ import annotations

from typing import Any

import numpy as np
from google.protobuf.message import Message

from replayring._base.arguments import Key
from replayring._records.dtypes import (
    Array,
    DType,
    encode_texts,
)
from replayring._records.tags import DATA_FIELD, LENGTH_DELIMITED
from replayring._records.tree import Node
from replayring.v1 import tensor_pb2


def seal(header: Message, parts: list[Any], size: int) -> bytes:
    """Copies `parts`, which are buffers of `size` bytes in all, into the message's `data`."""
    return b"".join([header.SerializeToString(), field_prefix(DATA_FIELD, size), *parts])


def field_prefix(number: int, size: int) -> bytes:
    """The tag and the length of a field of `size` bytes, whose number is below 16."""
    prefix = bytearray([number << 3 | LENGTH_DELIMITED])
    while size > 0x7F:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    prefix.append(size)
    return bytes(prefix)


def add_node(layout: tensor_pb2.Layout, key: Key, node: Node) -> None:
    message = layout.nodes.add(batch_size=node.batch_size, names=node.names, device=node.device)
    message.key.path.extend(key)


class Payload:
    """The tensors of a request. It only points at their arrays, until it is sealed."""

    def __init__(self) -> None:
        self._arrays: list[Array | bytes] = []
        self.size = 0

    def add(self, tensor: tensor_pb2.Tensor, dtype: DType, array: Array) -> None:
        dtype.set_in(tensor)
        tensor.shape.extend(array.shape)
        tensor.offset = self.size
        if dtype.is_text:
            texts = encode_texts(dtype, array)
            self._arrays += texts
            tensor.size = sum(map(len, texts))
        else:
            self._arrays.append(array)
            tensor.size = array.nbytes
        self.size += tensor.size

    def add_leaf(self, layout: tensor_pb2.Layout, key: Key, dtype: DType, array: Array) -> None:
        leaf = layout.leaves.add()
        leaf.key.path.extend(key)
        self.add(leaf.tensor, dtype, array)

    def seal(self, header: Message) -> bytes:
        parts = [
            part if isinstance(part, bytes) else part.ravel().view(np.uint8)
            for part in self._arrays
        ]
        return seal(header, parts, self.size)
