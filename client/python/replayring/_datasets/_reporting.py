"""What an export or an import tells its caller."""

from __future__ import annotations

import warnings
from typing import Any

from tqdm import tqdm


def progress_bar(total: int, what: str, shown: bool) -> Any:
    return tqdm(total=total, desc=what, unit=" records", unit_scale=True, disable=not shown)


def warn(*messages: str, depth: int = 1) -> None:
    """Points at the user's line. The caller is `depth` calls below a method of `Table`."""
    for message in messages:
        warnings.warn(message, stacklevel=3 + depth)
