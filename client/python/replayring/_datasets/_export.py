"""Saves a table into a folder."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from replayring._base.arguments import key_name
from replayring._base.errors import InvalidArgument
from replayring._cluster.remote_table import RemoteTable
from replayring._datasets._compressed import CompressedExport
from replayring._datasets._disk import sync
from replayring._datasets._index import PIECE_BYTES, Index, Run
from replayring._datasets._plain import PlainExport
from replayring._datasets._reading import TableReader
from replayring._datasets._reporting import progress_bar, warn
from replayring._records.schema import Schema
from replayring.v1 import service_pb2, tensor_pb2
from replayring.v1.table_pb2 import FALLBACK_PRIORITY

# A plain export that is this many times the table's size is worth a warning.
_SURPRISING_GROWTH = 4


def export_table(table: RemoteTable, path: Path, progress: bool, compressed: bool) -> int:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InvalidArgument(f"{str(path)!r} exists already, and is not an empty folder")
    schema, stats = table.fetch_schema(table.session.deadline()), table.stats()
    if schema is None or stats.size == 0:
        raise InvalidArgument(f"table {table.name!r} has no records to export")
    _warn_of_growth(table, stats.bytes, stats.size * schema.record_bytes, compressed)
    request = service_pb2.ReadRequest(
        table=table.name,
        priorities=table.has_priorities,
        accepts_ragged=True,
        accepted_codecs=[tensor_pb2.CODEC_LZ4, tensor_pb2.CODEC_ZSTD] if compressed else [],
    )
    reader = TableReader(table, schema, request)
    # Through a link, the export goes where the link leads.
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    # An export that fails leaves nothing that looks like a whole one.
    scratch = Path(tempfile.mkdtemp(prefix=".export-", dir=path.parent))
    try:
        index = _write(table, reader, schema, scratch / "all", compressed, progress)
        (scratch / "all").replace(path)
    finally:
        shutil.rmtree(scratch)
    warn(*_surprises(index, reader.total, request.priorities))
    if names := [v.name for v in table.info.views if v.options.fallback == FALLBACK_PRIORITY]:
        warn(f"an export has only the table's own priorities, and not those of the views {names}")
    return index.total


def _warn_of_growth(table: RemoteTable, held: int, plain: int, compressed: bool) -> None:
    if plain <= max(_SURPRISING_GROWTH * held, PIECE_BYTES):
        return
    growth = f"table {table.name!r} holds {held / 1e6:,.1f} MB, but its export will take"
    if table.info.options.next_of or table.info.options.frame_stack:
        warn(
            f"{growth} up to {plain / 1e6:,.1f} MB, since it has each record's frames in full",
            depth=2,
        )
    elif not compressed:
        warn(
            f"{growth} {plain / 1e6:,.1f} MB; with compressed=True it stays about the table's size",
            depth=2,
        )


def _write(
    table: RemoteTable,
    reader: TableReader,
    schema: Schema,
    folder: Path,
    compressed: bool,
    shown: bool,
) -> Index:
    folder.mkdir()
    export = CompressedExport(folder) if compressed else PlainExport(folder, schema)
    index = Index(priorities=True)
    index.keep_schema(schema)
    with progress_bar(reader.total, f"exporting {table.name!r}", shown) as bar:
        for reply in reader:
            export.add(reply.message)
            if reply.follows_gap:
                index.runs.append(Run(reply.stream, reply.start, 0))
            index.runs[-1].count += reply.count
            index.runs[-1].pieces.append(reply.count)
            index.priorities &= reply.has_priorities
            bar.update(reply.count)
    if not index.runs:
        raise InvalidArgument(f"table {table.name!r} has no records left to export")
    export.finish(index)
    index.save(folder)
    for file in filter(Path.is_file, folder.rglob("*")):
        sync(file)
    return index


def _surprises(index: Index, listed: int, wanted_priorities: bool) -> Iterator[str]:
    if index.total < listed:
        yield (
            f"{index.total:,} of {listed:,} records were exported; the others were overwritten "
            "or dropped before the export reached them"
        )
    if wanted_priorities and not index.priorities:
        yield "the export has no priorities, since the daemon is too old to send them"
    if index.renamed:
        changes = ", ".join(f"{key_name(tuple(key))} is {name!r}" for key, name in index.renamed)
        yield (
            f"a memory-mapped TensorDict cannot have some of these names, so there {changes}; "
            "import_memmap gives the names back"
        )
    if index.unlisted:
        yield (
            "TensorDict.load_memmap cannot stack the lists or ragged values in "
            f"{', '.join(key_name(tuple(key)) for key in index.unlisted)} and will not show them; "
            "import_memmap reads them"
        )
