"""Where each key of a plain export lies, in the layout of a memory-mapped TensorDict."""

from __future__ import annotations

import itertools
import re
import zlib
from pathlib import Path

from replayring._base.arguments import Key
from replayring._datasets._index import INDEX_FILE, Index
from replayring._records.dtypes import RaggedType
from replayring._records.schema import Field, Schema

META_FILE = "meta.json"
PRIORITIES_FILE = "replayring.priorities"
# A node's meta.json uses these names itself, so TensorDict loses entries that have them.
RESERVED_NAMES = ("shape", "device", "_type")
_LONGEST_NAME = 255
# Well within the system's 4,096, which must also hold the export's own path.
_LONGEST_PATH = 2000


def file_name(name: str) -> str:
    """TensorDict's escaping of a key."""
    if name in (".", ".."):
        return "%2E" * len(name)
    return re.sub(r'[\x00-\x20\x7f/<>:"|?*\\%]', lambda match: f"%{ord(match[0]):02X}", name)


def shapes_file(values: Path) -> Path:
    """Where a ragged leaf keeps the shape of each record."""
    return values.with_suffix(".shape.memmap")


class Files:
    """A leaf of numbers is a file. A node, or a leaf of text, is a folder with a meta.json."""

    def __init__(self, root: Path, schema: Schema, renamed: dict[Key, str]) -> None:
        self.root, self.renamed = root, renamed
        self.fields = schema.fields
        self._ragged = {field.key for field in self.fields if isinstance(field.dtype, RaggedType)}
        self._numbers = self._ragged | {f.key for f in self.fields if not f.dtype.is_text}
        self.texts = [field for field in self.fields if field.key not in self._numbers]
        keys = [tuple(node.key.path) for node in schema.layout.nodes]
        keys += [field.key[:-1] for field in self.fields]
        # Parents come first.
        self.nodes = sorted({key[:depth] for key in keys for depth in range(len(key) + 1)})

    @classmethod
    def of(cls, root: Path, index: Index) -> Files:
        return cls(root, index.kept_schema(), {tuple(key): name for key, name in index.renamed})

    def name(self, key: Key) -> str:
        return self.renamed.get(key, key[-1])

    def path(self, key: Key) -> Path:
        if not key:
            return self.root
        suffix = ".memmap" if key in self._numbers else ""
        return self.path(key[:-1]) / (file_name(self.name(key)) + suffix)

    def data(self, field: Field) -> Path:
        path = self.path(field.key)
        return path if field.key in self._numbers else path / META_FILE

    def create(self) -> None:
        """Makes every folder and file, and renames the keys that cannot keep their names."""
        for name in (META_FILE, INDEX_FILE, PRIORITIES_FILE):
            (self.root / name).touch()
        keys = [*self.nodes[1:], *(field.key for field in self.fields)]
        taken = set(keys)
        for key in keys:
            stem = re.sub(r"[^\w-]", "_", key[-1][:24], flags=re.ASCII)
            candidates = (f"{stem}~{number}" for number in itertools.count(1))
            while not self._claim(key):
                self.renamed[key] = next(n for n in candidates if (*key[:-1], n) not in taken)
                taken.add((*key[:-1], self.renamed[key]))

    def _claim(self, key: Key) -> bool:
        path = self.path(key)
        last = shapes_file(path) if key in self._ragged else path
        is_too_long = (
            len(last.name.encode()) > _LONGEST_NAME
            or len(bytes(last.relative_to(self.root))) > _LONGEST_PATH
        )
        if key not in self.renamed and (key[-1] in RESERVED_NAMES or is_too_long):
            return False
        try:
            # Only the file system knows which names it takes for the same.
            if key in self._numbers:
                path.touch(exist_ok=False)
                last.touch(exist_ok=last is path)
            else:
                path.mkdir()
                (path / META_FILE).touch()
        except FileExistsError:
            return False
        return True

    def checksum(self) -> int:
        checksum = 0
        for key in (*self.nodes, *(field.key for field in self.texts)):
            with (self.path(key) / META_FILE).open("rb") as file:
                while block := file.read(1 << 20):
                    checksum = zlib.crc32(block, checksum)
        return checksum
