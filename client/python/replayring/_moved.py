"""Lets a pickle load that names a private module by the path it had in an earlier release."""

import importlib
import sys

_NEW_PATHS = {
    "_batch": "_records.batch",
    "_credentials": "_transport.credentials",
    "_dtypes": "_records.dtypes",
    "_errors": "_base.errors",
    "_prefetch": "_sample.prefetch",
    "_shards": "_cluster.shards",
    "_stats": "_cluster.stats",
    "_tree": "_records.tree",
    "_updates": "_update.requests",
    "_wire": "_records.wire",
    "_writer": "_write.writer",
}


def register_old_paths() -> None:
    """Python imports a package before any module in it, so `__init__` is early enough for this."""
    for old, new in _NEW_PATHS.items():
        sys.modules[f"replayring.{old}"] = importlib.import_module(f"replayring.{new}")
