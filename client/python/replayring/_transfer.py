"""Tables to and from TensorDict's memory-mapped format. Importing this imports torch."""

from __future__ import annotations

import base64
import itertools
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tensordict import TensorDict
from tqdm import tqdm

from replayring._arguments import Key
from replayring._dtypes import BYTES, Array
from replayring._errors import InvalidArgument, NotFound
from replayring._schema import Field, Schema, infer_schema
from replayring._stats import StreamInfo
from replayring._torch import to_non_tensor, to_tensor
from replayring._tree import Tree, flatten
from replayring._wire import Records
from replayring._writer import Writer

if TYPE_CHECKING:
    from replayring._table import Table

# Beside the TensorDict's own files: which records belong to which stream, and where its gaps are.
_INDEX = "replayring.json"
_FORMAT = 1
_PIECE_BYTES = 16 << 20


def _bar(total: int, what: str, shown: bool) -> Any:
    return tqdm(total=total, desc=what, unit=" records", unit_scale=True, disable=not shown)


def _leaf(records: Records, key: Key) -> Array:
    value: Any = records
    for name in key:
        value = value[name]
    return np.asarray(value)


def _pieces(table: Table, stream: StreamInfo, step: int) -> Iterator[tuple[int, Records]]:
    """The first position and the records of each, none of which spans a gap."""
    edges = sorted({*range(stream.oldest, stream.end, step), *stream.gaps, stream.end})
    for start, stop in itertools.pairwise(edges):
        try:
            first, records, _ = table._read(stream.name, start, stop, None)
        except NotFound:
            return
        yield first, records


def _copy_out(table: Table, schema: Schema, folder: Path, progress: bool) -> int:
    streams = table.streams()
    total = sum(stream.end - stream.oldest for stream in streams)
    nothing = table.read(streams[0].name, 0, 0, as_tensordict=True)
    texts: dict[Field, list[Array]] = {f: [] for f in schema.fields if f.dtype.is_text}
    numbers = [field for field in schema.fields if field not in texts]
    blank = nothing.exclude(*(field.key for field in texts)).new_zeros(1)
    out = blank.expand(total).memmap_like(folder / "all")
    runs: list[dict[str, Any]] = []
    rows = 0
    step = 1 + _PIECE_BYTES // (1 + table.stats().bytes // total)
    with _bar(total, f"exporting {table.name!r}", progress) as bar:
        for stream in streams:
            following = None
            for first, records in _pieces(table, stream, step):
                count = len(_leaf(records, schema.fields[0].key))
                if count and (first != following or first in stream.gaps):
                    runs.append({"stream": stream.name, "start": first, "count": 0})
                if count:
                    runs[-1]["count"] += count
                    following = first + count
                for field in numbers:
                    out[field.key][rows : rows + count] = to_tensor(_leaf(records, field.key))
                for field, parts in texts.items():
                    parts.append(_leaf(records, field.key))
                rows += count
                bar.update(count)
    if rows == total:
        (folder / "all").rename(folder / "done")
    else:
        # Actors overwrote some records before they were read.
        out[:rows].memmap(folder / "done", copy_existing=True)
    if texts and rows:
        _add_texts(folder / "done", texts)
    encoded = [field.key for field in texts if field.dtype is BYTES]
    index = {"format": _FORMAT, "runs": runs, "base64": encoded}
    (folder / "done" / _INDEX).write_text(json.dumps(index, indent=1))
    return rows


def _add_texts(folder: Path, texts: dict[Field, list[Array]]) -> None:
    saved = TensorDict.load_memmap(folder, allow_pickle=False).unlock_()
    for field, parts in texts.items():
        values = np.concatenate(parts)
        if field.dtype is BYTES:
            # TensorDict would pickle them.
            values = np.frompyfunc(lambda raw: base64.b64encode(raw).decode(), 1, 1)(values)
        saved[field.key] = to_non_tensor(values, ())
    saved.memmap_(folder)


def export_table(table: Table, path: Path, progress: bool) -> int:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InvalidArgument(f"{str(path)!r} exists already, and is not an empty folder")
    schema = table._schema(table.client._deadline(None))
    if schema is None or table.stats().size == 0:
        raise InvalidArgument(f"table {table.name!r} has no records to export")
    path.parent.mkdir(parents=True, exist_ok=True)
    # An export that fails leaves nothing that looks like a whole one.
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}-", dir=path.parent))
    try:
        rows = _copy_out(table, schema, scratch, progress)
        (scratch / "done").replace(path)
    finally:
        shutil.rmtree(scratch)
    return rows


def _load(path: Path) -> tuple[Any, list[tuple[str, int]], list[Key]]:
    """The flat records; the stream and the length of each run of them; the keys in base64."""
    try:
        records = TensorDict.load_memmap(path, mode="r", allow_pickle=False)
        index = json.loads((path / _INDEX).read_bytes()) if (path / _INDEX).exists() else None
    except Exception as error:
        raise InvalidArgument(f"{str(path)!r} is no memory-mapped TensorDict: {error}") from error
    if records.ndim == 0:
        raise InvalidArgument(f"the TensorDict in {str(path)!r} has no batch dimension for time")
    if index is None:
        length = records.batch_size[-1]
        count = records.numel() // max(length, 1)
        return records.reshape(-1), [(f"{path.name}/{n}", length) for n in range(count)], []
    if index["format"] > _FORMAT:
        raise InvalidArgument(f"{str(path)!r} was exported by a newer replayring")
    runs = [(run["stream"], run["count"]) for run in index["runs"]]
    if sum(count for _, count in runs) != len(records):
        raise InvalidArgument(f"{_INDEX} does not match the {len(records)} records beside it")
    return records, runs, [tuple(key) for key in index["base64"]]


def _decoded(records: Any, encoded: list[Key]) -> Tree:
    tree = flatten(records)
    for key in encoded:
        texts = np.array(records.get(key).tolist(), object)
        tree.leaves[key] = np.frompyfunc(base64.b64decode, 1, 1)(texts)
    return tree


def import_table(table: Table, path: Path, prefix: str, progress: bool) -> int:
    records, runs, encoded = _load(path)
    runs = [(prefix + stream, count) for stream, count in runs if count]
    if not runs:
        return 0
    if taken := {stream for stream, _ in runs} & {stream.name for stream in table.streams()}:
        raise InvalidArgument(f"the table has a stream {min(taken)!r} already; give a prefix=")
    first = _decoded(records[:1], encoded)
    schema = table._schema(table.client._deadline(None)) or infer_schema(first, (1,))
    schema.columns(first, (1,))
    step = 1 + _PIECE_BYTES // (1 + schema.record_bytes)
    row = 0
    with _bar(len(records), f"importing into {table.name!r}", progress) as bar:
        for stream, count in runs:
            # Opening a stream again leaves the gap that was there.
            with Writer(table, [stream], (), imported=True) as writer:
                for start in range(row, row + count, step):
                    piece = records[start : min(start + step, row + count)]
                    writer.extend(_decoded(piece, encoded))
                    bar.update(len(piece))
            row += count
    return row
