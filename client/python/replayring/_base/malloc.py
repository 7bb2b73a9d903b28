"""Has glibc keep the memory of messages for the next, unless they are very large."""

import ctypes
import sys

# Only glibc has it.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_expected = 0


def expect_in_use(size: int) -> None:
    """glibc trims at twice the largest mapping that was freed, counting those under 32 MiB."""
    global _expected
    size = min(size, 31 << 20)
    if size > _expected:
        _expected = size
        # These pages are never touched.
        bytes(size)


def release_free_memory() -> None:
    """gRPC receives a reply in small pieces, whose pages glibc keeps if any in use lie above."""
    if _malloc_trim is not None:
        _malloc_trim(ctypes.c_size_t(0))
