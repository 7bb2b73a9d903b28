"""Files in memory, by the C library, since conda's Pythons lack `os.memfd_create` and the seals."""

from __future__ import annotations

import ctypes
import os
import sys

F_ADD_SEALS = 1033
F_SEAL_SHRINK = 2
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2

_libc = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
HAS_MEMFD = hasattr(_libc, "memfd_create")


def create_memfd(name: str) -> int:
    """The descriptor of an empty file that can be sealed."""
    assert _libc is not None
    file: int = _libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if file < 0:
        error = ctypes.get_errno()
        raise OSError(error, os.strerror(error))
    return file
