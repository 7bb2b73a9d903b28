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
    RaggedType,
    Shape,
    decode_texts,
    dtype_of,
    encode_texts,
    load_json,
)
from replayring._records.ragged import decode_ragged
from replayring._records.tree import Node, Records
from replayring.v1 import tensor_pb2

_Message = TypeVar("_Message", bound=Message)

_LAYOUT_FIELD, _SHARED_SIZE_FIELD, _PADDING_FIELD, _DATA_FIELD = 1, 4, 14, 15
_VARINT, _FIXED64, _LENGTH_DELIMITED = 0, 1, 2
_SHARED_SIZE_TAG = _SHARED_SIZE_FIELD << 3 | _FIXED64
# Copying this much is quicker than getting NumPy to write into `bytes`.
_MAX_COPIED_BYTES = 64 << 10
_BYTE = np.dtype(np.uint8)


def seal(header: Message, parts: list[Any], size: int) -> bytes:
    """Copies `parts`, which are buffers of `size` bytes in all, into the message's `data`."""
    return b"".join([header.SerializeToString(), field_prefix(_DATA_FIELD, size), *parts])


def field_prefix(number: int, size: int) -> bytes:
    """The tag and the length of a field of `size` bytes, whose number is below 16."""
    prefix = bytearray([number << 3 | _LENGTH_DELIMITED])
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
                or (leaf.tensor.HasField("ragged") and shape != leading)
            ):
                raise ValueError(f"a leaf of {leaf.tensor.size} bytes has the shape {shape}")
        numbers = {key: number for number, key in enumerate(self.nodes)}
        self._children = [(numbers[key[:-1]], key[-1]) for key in self.nodes if key]
        self._leaves = [
            (
                numbers[tuple(leaf.key.path[:-1])],
                leaf.key.path[-1],
                dtype_of(leaf.tensor),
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
        # How a reply with this layout begins.
        self._front = field_prefix(_LAYOUT_FIELD, len(serialized)) + serialized
        has_text = any(dtype.is_text for _, _, dtype, *_ in self._leaves)
        # All that there is to build, unless it is None.
        self._arrays = None
        if not (has_text or self._non_tensors):
            self._arrays = [(p, n, shape, t.numpy, at) for p, n, t, shape, at, _ in self._leaves]

    def rest_of_shared(self, reply: bytes, lent: Array) -> bytes | None:
        """Spares parsing: the other fields of a reply with this layout, whose data is in `lent`.

        It has no room for its data, and ends with `shared_size`. None for any other reply, and if
        the layout has text, whose size varies.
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


def open_reply(reply: bytes) -> tuple[Records, Plan, bytes]:
    """Returns a reply's tensors; their plan; and its other fields, serialized."""
    return open_with_data(reply, None)[:3]


def open_with_data(reply: bytes, lent: Array | None) -> tuple[Records, Plan, bytes, Array]:
    """Also returns the data that the tensors are views of: `lent`, if the daemon has used that."""
    try:
        plan, others, start, stop = _split(reply)
        if start >= 0:
            lent = _writable(reply)[start:stop]
        elif lent is None:
            raise ValueError("its data is in a buffer that was not lent")
        if plan.size > len(lent):
            raise ValueError("a leaf lies beyond its data")
        return plan.build(lent), plan, others, lent
    except (DecodeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise malformed(repr(error)) from None


def _writable(reply: bytes) -> Array:
    if len(reply) <= _MAX_COPIED_BYTES:
        return np.ndarray(len(reply), _BYTE, bytearray(reply))
    return np.asarray(_Writable(reply))


def _split(reply: bytes) -> tuple[Plan, bytes, int, int]:
    """The plan, the other fields, and where the data starts and stops: at -1 if it is shared."""
    layout = others = b""
    offset = start = stop = 0
    end = len(reply)
    while offset < end:
        first, tag = offset, reply[offset]
        offset += 1
        if tag > 0x7F:
            tag, offset = _read_varint(reply, first)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == _LENGTH_DELIMITED:
            size = reply[offset]
            if size > 0x7F:
                size, offset = _read_varint(reply, offset)
            else:
                offset += 1
        elif wire_type == _VARINT:
            size, offset = 0, _read_varint(reply, offset)[1]
        else:
            size = 8 if wire_type == _FIXED64 else 4
        if number == _LAYOUT_FIELD:
            layout = reply[offset : offset + size]
        elif number == _DATA_FIELD:
            start, stop = offset, offset + size
        elif number == _SHARED_SIZE_FIELD and wire_type == _FIXED64:
            start = stop = -1
        elif number != _PADDING_FIELD:
            others += reply[first : offset + size]
        offset += size
    return _cached_plan(layout), others, start, stop
