"""replayring.json, which says what an export holds. docs/export.md describes its fields."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from replayring._base.errors import InvalidArgument
from replayring._records.dtypes import Array
from replayring._records.schema import Schema
from replayring._records.tree import Tree
from replayring.v1 import tensor_pb2

INDEX_FILE = "replayring.json"
FORMAT = 2
# Records pass through memory in pieces of about this size.
PIECE_BYTES = 16 << 20


@dataclass(eq=False)
class Run:
    """Consecutive records of one stream, with no gap between them."""

    stream: str
    start: int
    count: int
    # The number of records in each piece that it was written in.
    pieces: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Piece:
    run: Run
    count: int
    records: Tree
    priorities: Array | None = None


@dataclass(frozen=True)
class Source:
    """Records to import."""

    schema: Schema
    runs: list[Run]
    pieces: Iterator[Piece]


@dataclass
class Index:
    """Format 1 has only `format`, `runs` and `base64`."""

    format: int = FORMAT
    runs: list[Run] = field(default_factory=list)
    schema: dict[str, Any] = field(default_factory=dict)
    priorities: bool = False
    compressed: bool = False
    # The rest is of a plain export. These leaves hold bytes.
    base64: list[list[str]] = field(default_factory=list)
    # A key, and the name that its last part has in the TensorDict.
    renamed: list[tuple[list[str], str]] = field(default_factory=list)
    # Leaves that have their file, but are not listed in the TensorDict.
    unlisted: list[list[str]] = field(default_factory=list)
    # The CRC-32 of every meta.json, which changes if TensorDict saves over the export.
    checksum: int = 0

    @property
    def total(self) -> int:
        return sum(run.count for run in self.runs)

    def keep_schema(self, schema: Schema) -> None:
        self.schema = json_format.MessageToDict(schema.layout)

    def kept_schema(self) -> Schema:
        return Schema(json_format.ParseDict(self.schema, tensor_pb2.Layout()))

    def save(self, folder: Path) -> None:
        (folder / INDEX_FILE).write_text(json.dumps(asdict(self), indent=1))


def load_index(folder: Path) -> Index | None:
    if not (folder / INDEX_FILE).exists():
        return None
    fields = json.loads((folder / INDEX_FILE).read_bytes())
    if fields["format"] > FORMAT:
        raise InvalidArgument(f"{str(folder)!r} was exported by a newer replayring")
    index = Index(**fields | {"runs": [Run(**run) for run in fields["runs"]]})
    if index.format > 1 and any(sum(run.pieces) != run.count for run in index.runs):
        raise ValueError(f"the counts in {INDEX_FILE} contradict each other")
    return index
