"""The client of replayring, a replay-buffer daemon for distributed reinforcement learning."""

from replayring._base.errors import (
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
from replayring._client import Client
from replayring._cluster.episodes import Episode
from replayring._cluster.shards import ShardInfo
from replayring._cluster.stats import StreamInfo, TableStats
from replayring._local_server import LocalServer
from replayring._moved import register_old_paths as _register_old_paths
from replayring._records.batch import Batch
from replayring._records.handles import HANDLE
from replayring._records.key_info import KeyInfo
from replayring._records.ragged import Ragged
from replayring._sample.prefetch import Batches
from replayring._table import Table
from replayring._transport.credentials import Tls
from replayring._update.requests import UpdateResult
from replayring._view import View
from replayring._write.writer import VectorWriter, Writer

__version__ = "0.2.0"

__all__ = [
    "HANDLE",
    "AlreadyExists",
    "Batch",
    "Batches",
    "Client",
    "Episode",
    "Error",
    "Fenced",
    "InvalidArgument",
    "KeyInfo",
    "LocalServer",
    "NotFound",
    "PermissionDenied",
    "Ragged",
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
    "View",
    "Writer",
]

_register_old_paths()
