"""Writes and checks the files of an export."""

from __future__ import annotations

import os
from pathlib import Path


def append(path: Path, *parts: bytes) -> None:
    """No file stays open, since a table may have more leaves than a process has descriptors."""
    with path.open("ab") as file:
        file.writelines(parts)


def check_size(path: Path, expected: int) -> None:
    if (size := path.stat().st_size) != expected:
        raise ValueError(f"{path.name!r} has {size} bytes, but the index counts {expected}")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
