"""Writes an import's records into new streams, all or none."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from replayring._base.errors import Error, NotFound, PermissionDenied, Unavailable
from replayring._cluster.remote_table import RemoteTable
from replayring._datasets._index import Piece
from replayring._datasets._reporting import progress_bar, warn
from replayring._records.dtypes import Array
from replayring._update.updater import Updater
from replayring._write.writer import VectorWriter


class Loader:
    """If a load fails or is interrupted, it drops the streams that it has made."""

    def __init__(self, table: RemoteTable, updater: Updater, losses: list[str]) -> None:
        self._table, self._updater, self._losses = table, updater, losses
        self._opened: dict[str, None] = {}
        self._writer: VectorWriter | None = None
        self._sets_priorities = True

    def load(self, pieces: Iterable[Piece], total: int, prefix: str, progress: bool) -> None:
        try:
            self._load(pieces, total, prefix, progress)
        except BaseException:
            self._undo()
            raise

    def _load(self, pieces: Iterable[Piece], total: int, prefix: str, progress: bool) -> None:
        table = self._table
        with progress_bar(total, f"importing into {table.name!r}", progress) as bar:
            for run, own in itertools.groupby(pieces, lambda piece: piece.run):
                for count in self._write(prefix + run.stream, own):
                    bar.update(count)
        held = sum(s.end - s.oldest for _, s in table.streams() if s.name in self._opened)
        if held < total:
            self._losses.append(
                f"table {table.name!r} holds only {held:,} of the {total:,} imported records; its "
                "stream_capacity, max_records or max_bytes pushed out the oldest"
            )

    def _write(self, stream: str, pieces: Iterable[Piece]) -> Iterator[int]:
        """Yields the count of each piece. Opening a stream again leaves the gap that was there."""
        self._opened[stream] = None
        self._writer = writer = VectorWriter(self._table, [stream], (1,), imported=True)
        for piece in pieces:
            handles = writer.route(piece.records, np.zeros(piece.count, np.int64))
            if piece.priorities is not None and self._sets_priorities:
                writer.flush()
                self._prioritize(handles, piece.priorities)
            yield piece.count
        writer.close()

    def _prioritize(self, handles: Array, priorities: Array) -> None:
        why = f"table {self._table.name!r} has no priorities"
        if self._table.has_priorities:
            update = self._updater.encode_priorities(handles, priorities)
            try:
                result = self._updater.apply(update, self._table.session.deadline())
            except PermissionDenied as error:
                why = str(error)
            else:
                if result.missing_shards and not result.updated.any():
                    raise Unavailable("a shard went away while it was given priorities")
                return
        self._sets_priorities = False
        self._losses.append(f"the export's priorities were not imported: {why}")

    def _undo(self) -> None:
        # A writer that still holds records would bring its stream back.
        if self._writer is not None:
            self._writer._abort(Error("the import has failed"))
        left = list(self._opened)
        try:
            while left:
                with contextlib.suppress(NotFound):
                    self._table.drop_stream(left[-1])
                left.pop()
        except Error as error:
            warn(
                f"the failed import has left {len(left):,} streams in table {self._table.name!r}, "
                f"of which the last, {left[-1]!r}, is incomplete; it could not drop them: {error}",
                depth=3,
            )
