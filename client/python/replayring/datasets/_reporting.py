"""What an export or an import tells its caller."""

from __future__ import annotations

import warnings
from typing import Any

from tqdm import tqdm


def progress_bar(total: int, what: str, shown: bool) -> Any:
    return tqdm(total=total, desc=what, unit=" records", unit_scale=True, disable=not shown)


def warn(*messages: str) -> None:
    """For a function that a `Table` method calls: it points at the line that called the table."""
    for message in messages:
        warnings.warn(message, stacklevel=4)
