"""Adds the records in a folder to a table, all or none."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.json_format import ParseError

from replayring._base.arguments import as_name, key_name
from replayring._base.errors import Error, InvalidArgument
from replayring._cluster.remote_table import RemoteTable
from replayring._datasets._compressed import open_compressed
from replayring._datasets._files import Files
from replayring._datasets._index import Piece, Source, load_index
from replayring._datasets._loading import Loader
from replayring._datasets._plain import open_plain
from replayring._datasets._reporting import warn
from replayring._records.defaults import declared_forms
from replayring._records.dtypes import RaggedType
from replayring._records.schema import Schema
from replayring._update.updater import Updater


def import_table(
    table: RemoteTable, updater: Updater, path: Path, prefix: str, progress: bool
) -> int:
    deadline, losses = table.session.deadline, list[str]()
    known = table.fetch_schema(deadline())
    with _blaming(path):
        source = _open(path, known, losses)
    if source is None:
        return 0
    streams = {as_name("stream name", prefix + run.stream) for run in source.runs}
    if taken := streams & {stream.name for _, stream in table.streams()}:
        raise InvalidArgument(
            f"the table has a stream {min(taken)!r} already; give a prefix=, or drop the stream"
        )
    _check_ragged(table, source.schema)
    pieces = _pieces(source, path)
    first = next(pieces)
    schema = known or table.propose_schema(source.schema, deadline())
    schema.columns(first.records, (first.count,))

    total = sum(run.count for run in source.runs)
    Loader(table, updater, losses).load(itertools.chain([first], pieces), total, prefix, progress)
    warn(*losses)
    return total


def _check_ragged(table: RemoteTable, schema: Schema) -> None:
    ragged = {field.key for field in schema.fields if isinstance(field.dtype, RaggedType)}
    if unnamed := ragged - declared_forms(table.info.options).ragged:
        raise InvalidArgument(
            f"the records have ragged keys, so table {table.name!r} must be created with "
            f"ragged=[{', '.join(map(key_name, sorted(ragged)))}]; it lacks "
            f"{key_name(min(unnamed))}",
            "SCHEMA_MISMATCH",
        )


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Turns all that a damaged file can cause into one error."""
    try:
        yield
    except Error:
        raise
    except ImportError as error:
        extra = "compression" if error.name == "cramjam" else "torchrl"
        raise Error(f"importing {str(path)!r} needs the `{extra}` extra: {error}") from error
    except (LookupError, OSError, ParseError, TypeError, ValueError) as error:
        raise InvalidArgument(f"{str(path)!r} cannot be imported: {error}") from error


def _open(path: Path, known: Schema | None, losses: list[str]) -> Source | None:
    index = load_index(path)
    if index is not None and index.format > 1:
        if index.total == 0:
            return None
        if index.compressed:
            return open_compressed(path, index)
        files = Files.of(path, index)
        if files.checksum() == index.checksum:
            return open_plain(files, index)
        if index.renamed or index.unlisted:
            raise ValueError("it has changed since its export, and has keys that TensorDict lacks")
    # An export that TensorDict has saved over is read as that package reads it.
    from replayring._datasets._tensordict import open_tensordict

    return open_tensordict(path, index, known, losses)


def _pieces(source: Source, path: Path) -> Iterator[Piece]:
    with _blaming(path):
        yield from source.pieces
