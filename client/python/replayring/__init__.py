"""The client of replayring, a replay-buffer daemon for distributed reinforcement learning."""

from replayring._batch import Batch
from replayring._client import Client
from replayring._credentials import Tls
from replayring._errors import (
    AlreadyExists,
    Error,
    Fenced,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Timeout,
    Unavailable,
)
from replayring._handles import HANDLE
from replayring._local_server import LocalServer
from replayring._prefetch import Batches
from replayring._shards import ShardInfo
from replayring._stats import StreamInfo, TableStats
from replayring._table import Table
from replayring._updates import UpdateResult
from replayring._writer import VectorWriter, Writer

__version__ = "0.1.0"

__all__ = [
    "HANDLE",
    "AlreadyExists",
    "Batch",
    "Batches",
    "Client",
    "Error",
    "Fenced",
    "InvalidArgument",
    "LocalServer",
    "NotFound",
    "PermissionDenied",
    "ResourceExhausted",
    "ShardInfo",
    "StreamInfo",
    "Table",
    "TableStats",
    "Timeout",
    "Tls",
    "Unavailable",
    "UpdateResult",
    "VectorWriter",
    "Writer",
]
