"""Messages as a small protobuf header and a `data` field that protobuf never touches."""

from __future__ import annotations

import copy
import functools
import math
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from replayring._base.arguments import Key
from replayring._base.errors import Error
from replayring._records.compression import decompress
from replayring._records.dtypes import (
    BY_WIRE,
    Array,
    DType,
    Shape,
    decode_texts,
    encode_texts,
    load_json,
)
from replayring._records.tree import Node, Records
from replayring.v1 import tensor_pb2

_Message = TypeVar("_Message", bound=Message)

_LAYOUT_FIELD, _SHARED_SIZE_FIELD, _PADDING_FIELD, _DATA_FIELD = 1, 4, 14, 15
_VARINT, _FIXED64, _LENGTH_DELIMITED = 0, 1, 2


def seal(header: Message, parts: list[Any], size: int) -> bytes:
    """Copies `parts`, which are buffers of `size` bytes in all, into the message's `data`."""
    prefix = bytearray([_DATA_FIELD << 3 | _LENGTH_DELIMITED])
    while size > 0x7F:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    prefix.append(size)
    return b"".join([header.SerializeToString(), prefix, *parts])


def add_node(layout: tensor_pb2.Layout, key: Key, node: Node) -> None:
    message = layout.nodes.add(batch_size=node.batch_size, names=node.names, device=node.device)
    message.key.path.extend(key)


class Payload:
    """The tensors of a request. It only points at their arrays, until it is sealed."""

    def __init__(self) -> None:
        self._arrays: list[Array | bytes] = []
        self.size = 0

    def add(self, tensor: tensor_pb2.Tensor, dtype: DType, array: Array) -> None:
        tensor.dtype = dtype.wire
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


class Plan:
    """How to build nested dicts from a reply's data. Replies of one layout share a plan."""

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
            shape, leading = tuple(leaf.tensor.shape), self.batch_size
            # Each text takes at least the four bytes of its length.
            least = 4 * math.prod(shape) if BY_WIRE[leaf.tensor.dtype].is_text else 0
            if (
                min(shape, default=0) < 0
                or shape[: len(leading)] != leading
                or leaf.tensor.size < least
            ):
                raise ValueError(f"a leaf of {leaf.tensor.size} bytes has the shape {shape}")
        numbers = {key: number for number, key in enumerate(self.nodes)}
        self._children = [(numbers[key[:-1]], key[-1]) for key in self.nodes if key]
        self._leaves = [
            (
                numbers[tuple(leaf.key.path[:-1])],
                leaf.key.path[-1],
                BY_WIRE[leaf.tensor.dtype],
                tuple(leaf.tensor.shape),
                leaf.tensor.offset,
                leaf.tensor.size,
            )
            for leaf in layout.leaves
        ]
        self._compressed = {
            (
                numbers[tuple(leaf.key.path[:-1])],
                leaf.key.path[-1],
            ): leaf.compressed.SerializeToString()
            for leaf in layout.leaves
            if leaf.HasField("compressed")
        }
        self._non_tensors = [
            (numbers[tuple(entry.key.path[:-1])], entry.key.path[-1], entry.json)
            for entry in layout.non_tensors
        ]

    @property
    def batch_size(self) -> Shape:
        """[slices, slice_len], or [records] for a flat batch."""
        return self.nodes[()].batch_size

    def build(self, data: Array) -> Records:
        dicts: list[Records] = [{}]
        for parent, name in self._children:
            dicts.append({})
            dicts[parent][name] = dicts[-1]
        for parent, name, dtype, shape, offset, size in self._leaves:
            if not dtype.is_text:
                dicts[parent][name] = np.ndarray(shape, dtype.numpy, data, offset)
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


_cached_plan = functools.lru_cache(maxsize=128)(Plan)


class _Writable:
    """Lends a reply's bytes to NumPy as writable, which is sound as nothing else can reach them."""

    def __init__(self, reply: bytes) -> None:
        self._reply = reply
        interface = dict(np.frombuffer(reply, np.uint8).__array_interface__)
        interface["data"] = (interface["data"][0], False)
        self.__array_interface__ = interface


def _read_varint(message: bytes, offset: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = message[offset]
        offset += 1
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, offset


def malformed(why: str) -> Error:
    return Error(f"the daemon's reply is malformed: {why}")


def parse_reply(message_type: type[_Message], reply: bytes) -> _Message:
    try:
        return message_type.FromString(reply)
    except DecodeError as error:
        raise malformed(repr(error)) from None


def open_reply(reply: bytes, shared: Any = None) -> tuple[Records, Plan, bytes]:
    """Returns a reply's tensors, as views of it; their plan; and its other fields, serialized.

    `shared` is the Loan that the request named, if any.
    """
    try:
        return _open_reply(reply, shared)
    except (DecodeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise malformed(repr(error)) from None


def _open_reply(reply: bytes, shared: Any) -> tuple[Records, Plan, bytes]:
    layout = others = b""
    offset = 0
    data = slice(0, 0)
    while offset < len(reply):
        first, tag = offset, reply[offset]
        offset += 1
        if tag > 0x7F:
            tag, offset = _read_varint(reply, first)
        number, wire_type = tag >> 3, tag & 7
        size = 8 if wire_type == _FIXED64 else 4
        if wire_type in (_VARINT, _LENGTH_DELIMITED):
            value, offset = _read_varint(reply, offset)
            size = value if wire_type == _LENGTH_DELIMITED else 0
        if number == _LAYOUT_FIELD:
            layout = reply[offset : offset + size]
        elif number == _DATA_FIELD:
            data = slice(offset, offset + size)
        elif number != _PADDING_FIELD:
            others += reply[first : offset + size]
            if number == _SHARED_SIZE_FIELD and shared is not None:
                shared.is_filled = True
        offset += size
    plan = _cached_plan(layout)
    is_shared = shared is not None and shared.is_filled
    memory = np.asarray(shared) if is_shared else np.asarray(_Writable(reply))[data]
    if plan.size > len(memory):
        raise ValueError("a leaf lies beyond its data")
    return plan.build(memory), plan, others
