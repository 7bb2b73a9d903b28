"""Steers glibc's malloc, to reuse the memory of messages and to give back that of huge ones."""

import ctypes
import sys

# Only glibc has it.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_expected = 0


def expect_in_use(size: int) -> None:
    """Has malloc keep enough free memory for `size` bytes, and not return it after each message.

    glibc sets its trim threshold to twice the largest mapping under 32 MiB that has been freed.
    """
    global _expected
    size = min(size, 31 << 20)
    if size > _expected:
        _expected = size
        # Allocated and freed at once. Its pages are never touched, so it costs no memory.
        bytes(size)


def release_free_memory() -> None:
    """gRPC receives a reply in small blocks. glibc keeps freed ones that lie below one in use."""
    if _malloc_trim is not None:
        _malloc_trim(ctypes.c_size_t(0))
