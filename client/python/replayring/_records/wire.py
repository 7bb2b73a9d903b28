"""Opens replies: a small protobuf header, and a `data` field that protobuf never touches."""

from __future__ import annotations

import functools
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from replayring._base.errors import Error
from replayring._records.dtypes import (
    Array,
)
from replayring._records.plan import Plan
from replayring._records.tags import (
    DATA_FIELD,
    FIXED64,
    LAYOUT_FIELD,
    LENGTH_DELIMITED,
    PADDING_FIELD,
    SHARED_SIZE_FIELD,
    VARINT,
)
from replayring._records.tree import Records

_Message = TypeVar("_Message", bound=Message)

# Copying this much is quicker than getting NumPy to write into `bytes`.
_MAX_COPIED_BYTES = 64 << 10
_BYTE = np.dtype(np.uint8)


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
        if wire_type == LENGTH_DELIMITED:
            size = reply[offset]
            if size > 0x7F:
                size, offset = _read_varint(reply, offset)
            else:
                offset += 1
        elif wire_type == VARINT:
            size, offset = 0, _read_varint(reply, offset)[1]
        else:
            size = 8 if wire_type == FIXED64 else 4
        if number == LAYOUT_FIELD:
            layout = reply[offset : offset + size]
        elif number == DATA_FIELD:
            start, stop = offset, offset + size
        elif number == SHARED_SIZE_FIELD and wire_type == FIXED64:
            start = stop = -1
        elif number != PADDING_FIELD:
            others += reply[first : offset + size]
        offset += size
    return _cached_plan(layout), others, start, stop
