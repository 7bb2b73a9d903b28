"""The streams of one buffer in one process, and the fitting of a collector's keys to a schema."""

from __future__ import annotations

import os
import secrets
import socket
import threading
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from replayring._base.arguments import Key, key_name
from replayring._base.errors import Error, InvalidArgument
from replayring._records.dtypes import BYTES, STRING, Array
from replayring._records.handles import HANDLE
from replayring._records.tree import Tree, flatten
from replayring._table import Table
from replayring._write.writer import VectorWriter

# What a buffer adds to a TensorDict, which may then be written again.
_OWN_KEYS: list[Key] = [("index",), ("index_generation",), ("priority_weight",)]


class Streams:
    """Thread-safe."""

    def __init__(self, table: Table, fills_absent_keys: bool) -> None:
        self._table = table
        self._fills_absent_keys = fills_absent_keys
        # The main thread may take it: Python runs no signal handler between `with` and a C lock.
        self._lock = threading.RLock()
        self._start_afresh()
        self._dropped: set[Key] = set()

    def write(self, records: Any, members: Array, layout: Hashable) -> Array:
        """Gives each record to its member's stream, and returns their handles.

        Members of different layouts, such as 1 environment and 4, are different streams.
        """
        with self._lock, self._forgetting_failures():
            wanted, which = np.unique(members, return_inverse=True)
            self._open([(layout, member) for member in wanted.tolist()])
            places = np.array([self._places[layout, member] for member in wanted.tolist()])[which]
            handles = np.empty(len(members), HANDLE)
            for number in np.unique(places[:, 0]):
                rows = np.flatnonzero(places[:, 0] == number)
                part = records if len(rows) == len(members) else records[rows.tolist()]
                handles[rows] = self._route(self._writers[number], part, places[rows, 1])
            return handles

    def _open(self, members: list[tuple[Hashable, int]]) -> None:
        if new := [member for member in members if member not in self._places]:
            names = [f"{self._prefix}/{len(self._writers)}/{member}" for _, member in new]
            writer = self._table.vector_writer(names)
            self._writers.append(writer)
            self._places |= {member: (len(self._writers) - 1, i) for i, member in enumerate(new)}

    def _route(self, writer: VectorWriter, records: Any, streams: Array) -> Array:
        knew_schema = self._table._remote.known_schema is not None
        try:
            return writer.route(self._fit(records), streams)
        except InvalidArgument as error:
            # Another process may have made the table's first write.
            if knew_schema or error.reason != "SCHEMA_MISMATCH":
                raise
        self._table._remote.fetch_schema(self._table._session.deadline())
        return writer.route(self._fit(records), streams)

    def _fit(self, records: Any) -> Tree:
        tree, schema = flatten(records), self._table._remote.known_schema
        for key in _OWN_KEYS:
            tree.leaves.pop(key, None)
        if schema is None:
            return tree
        if self._fills_absent_keys:
            for field in schema.fields:
                if field.key not in tree.leaves and field.key not in schema.defaults:
                    blank = {STRING: "", BYTES: b""}.get(
                        field.dtype, None if field.dtype.is_text else 0
                    )
                    tree.leaves[field.key] = np.full(
                        (len(records), *field.shape), blank, field.dtype.numpy
                    )
            return tree
        if any(key not in schema and key not in self._dropped for key in tree.leaves):
            # The table may have gained the key.
            schema = self._table._remote.fetch_schema(self._table._session.deadline()) or schema
        extra = {key for key in tree.leaves if key not in schema}
        if unreported := sorted(extra - self._dropped):
            self._dropped |= extra
            warnings.warn(
                f"replayring drops {', '.join(map(key_name, unreported))}: the table's first write "
                "lacked these keys. To keep them, give RemoteReplayBuffer a schema= that has them.",
                stacklevel=2,
            )
        for key in extra:
            del tree.leaves[key]
        return tree

    def settle(self, timeout: float | None = None) -> bool:
        """Waits until the records so far can be sampled. False if the daemon holds some back."""
        with self._forgetting_failures():
            settled = [writer._settle(timeout) for writer in list(self._writers)]
        return all(settled)

    def flush(self, durable: bool, timeout: float | None) -> None:
        with self._forgetting_failures():
            for writer in list(self._writers):
                writer.flush(durable, timeout)

    def close(self) -> None:
        with self._lock, self._forgetting_failures():
            for writer in self._writers:
                writer.close()
            self._start_afresh()

    def _start_afresh(self) -> None:
        # For each member: which writer has its stream, and the stream's number there. It goes
        # first, so that an interrupt leaves no member with a writer that is gone.
        self._places: dict[tuple[Hashable, int], tuple[int, int]] = {}
        self._prefix = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
        self._writers: list[VectorWriter] = []

    @contextmanager
    def _forgetting_failures(self) -> Iterator[None]:
        """A writer that has failed says so once. Later writes go to new streams."""
        try:
            yield
        except Error:
            with self._lock:
                if any(writer._has_failed() for writer in self._writers):
                    self._start_afresh()
            raise
