"""A receipt names leases: it is tickets joined, one for each reply of a shard."""

from __future__ import annotations

from replayring._base.errors import InvalidArgument

TICKET_BYTES = 24
# How `Slices.receipt` starts in a reply. Looking for it is far quicker than parsing.
RECEIPT_TAG = bytes([12 << 3 | 2, TICKET_BYTES])


def as_receipt(receipt: object) -> bytes:
    if not isinstance(receipt, bytes | bytearray | memoryview):
        raise InvalidArgument(
            f"a receipt is the bytes of `batch.receipt`, or several joined, not {receipt!r:.80}",
            "BAD_REQUEST",
        )
    joined = bytes(receipt)
    if len(joined) % TICKET_BYTES:
        message = (
            f"the receipt is damaged: its {len(joined)} bytes are no multiple of {TICKET_BYTES}"
        )
        raise InvalidArgument(message, "BAD_REQUEST")
    return joined


def tickets_of(receipt: bytes) -> list[bytes]:
    return [receipt[start : start + TICKET_BYTES] for start in range(0, len(receipt), TICKET_BYTES)]


def shard_of(ticket: bytes) -> int:
    return int.from_bytes(ticket[:2], "little")
