"""The streams that one buffer writes from one process."""

from __future__ import annotations

import os
import secrets
import socket
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum

import numpy as np

from replayring._base.arguments import Key, key_name
from replayring._base.errors import Error, InvalidArgument, PermissionDenied
from replayring._records.dtypes import Array
from replayring._records.handles import HANDLE
from replayring._records.tree import Tree
from replayring._table import Table
from replayring._write.writer import VectorWriter
from replayring.torchrl._keys import add_fields, fill_absent, new_fields

# Gives some rows of the records that are being written.
Rows = Callable[[Array | slice], Tree]


class Keys(Enum):
    """What becomes of a write whose keys are not the table's."""

    # Absent keys are zeros, and new ones are added.
    OPEN = 1
    # Absent keys are zeros, and new ones are an error.
    DECLARED = 2
    # Absent keys are an error. New ones are added, or dropped if the token may not add keys.
    GROWING = 3


def new_prefix() -> str:
    return f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"


class Streams:
    """Thread-safe. A stream's name is a prefix, its writer's number and its member's number."""

    def __init__(self, table: Table, keys: Keys, prefix: str | None = None) -> None:
        """With a `prefix`, it continues the streams that have it."""
        self._table, self._keys = table, keys
        # The main thread may take it: Python runs no signal handler between `with` and a C lock.
        self._lock = threading.RLock()
        self._start_afresh()
        self.prefix: str = prefix or self.prefix
        self._dropped: set[Key] = set()

    def write(self, records: Rows, members: Array, layout: Hashable) -> Array:
        """Gives each record to its member's stream, and returns their handles.

        Members of different layouts, such as 1 environment and 4, are different streams.
        """
        with self._lock, self._forgetting_failures():
            wanted, which = np.unique(members, return_inverse=True)
            self.open(wanted.tolist(), layout)
            places = np.array([self._places[layout, member] for member in wanted.tolist()])[which]
            handles = np.empty(len(members), HANDLE)
            for number in np.unique(places[:, 0]):
                rows = np.flatnonzero(places[:, 0] == number)
                part = slice(None) if len(rows) == len(members) else rows
                handles[rows] = self._route(self._writers[number], records(part), places[rows, 1])
            return handles

    def open(self, members: Iterable[int], layout: Hashable) -> None:
        with self._lock:
            if new := [member for member in members if (layout, member) not in self._places]:
                number = len(self._writers)
                names = [f"{self.prefix}/{number}/{member}" for member in new]
                self._writers.append(self._table.vector_writer(names, resume=True))
                self._places |= {(layout, member): (number, i) for i, member in enumerate(new)}

    def _route(self, writer: VectorWriter, tree: Tree, streams: Array) -> Array:
        knew_schema = self._table._remote.known_schema is not None
        try:
            return writer.route(self._fit(tree, len(streams)), streams)
        except InvalidArgument as error:
            # Another process may have made the table's first write.
            if knew_schema or error.reason != "SCHEMA_MISMATCH":
                raise
        self._table._remote.fetch_schema(self._table._session.deadline())
        return writer.route(self._fit(tree, len(streams)), streams)

    def _fit(self, tree: Tree, count: int) -> Tree:
        schema = self._table._remote.known_schema
        if schema is None:
            return tree
        for key in self._dropped:
            tree.leaves.pop(key, None)
        if self._keys is not Keys.GROWING:
            fill_absent(tree, schema, count)
        if self._keys is Keys.DECLARED or not new_fields(tree, schema, count):
            return tree
        # Another process may have added them, with a token that this one lacks.
        schema = self._table._remote.fetch_schema(self._table._session.deadline()) or schema
        try:
            if fields := new_fields(tree, schema, count):
                add_fields(self._table, schema, fields)
        except PermissionDenied as error:
            names = ", ".join(sorted(key_name(field.key) for field in fields))
            why = f"the table's first write lacked these keys, and adding them failed: {error}"
            if self._keys is Keys.OPEN:
                raise PermissionDenied(f"cannot write {names}: {why}", error.reason) from None
            warnings.warn(f"replayring drops {names}: {why}", stacklevel=2)
            self._dropped |= {field.key for field in fields}
            return self._fit(tree, count)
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
        self.prefix = new_prefix()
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
