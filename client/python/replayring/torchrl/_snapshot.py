"""Saves a table's records, priorities and counts, and checks them before they are restored.

A snapshot is a header and pieces. Each piece is a reply of Read, as the daemon sent it.
"""

from __future__ import annotations

import base64
import json
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torchrl.data import Storage
from torchrl.data.replay_buffers.samplers import Sampler

from replayring._base.errors import InvalidArgument, PermissionDenied
from replayring._datasets._reading import TableReader
from replayring.torchrl._link import Link
from replayring.torchrl._restoring import (
    Header,
    restore,
)
from replayring.v1 import service_pb2

_FORMAT = 1
_HEADER_FILE = "replayring.json"


class SavedStorage(Storage):  # type: ignore[misc]
    """A storage whose checkpoint is a snapshot of its table."""

    def _whole_table(self) -> Link:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """Tensors only, which all of TorchRL's checkpoint formats can hold."""
        state = {}

        def keep(name: str, data: bytes) -> None:
            state[name] = torch.frombuffer(bytearray(data), dtype=torch.uint8)

        keep(_HEADER_FILE, json.dumps(_save(self._whole_table(), keep)).encode())
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._load_snapshot(lambda name: state_dict[name].cpu().numpy().tobytes())

    def dumps(self, path: Any) -> None:
        """Only one piece is in memory at a time."""
        link, folder = self._whole_table(), Path(path)
        folder.mkdir(parents=True, exist_ok=True)
        for old in (folder / _HEADER_FILE, *folder.glob("*.piece")):
            old.unlink(missing_ok=True)
        header = _save(link, lambda name, data: (folder / name).write_bytes(data))
        (folder / _HEADER_FILE).write_text(json.dumps(header))

    def loads(self, path: Any) -> None:
        self._load_snapshot(lambda name: (Path(path) / name).read_bytes())

    def _load_snapshot(self, fetch: Callable[[str], bytes]) -> None:
        _load(self._whole_table(), fetch)


class SavedSampler(Sampler):  # type: ignore[misc]
    """A sampler whose state is a few numbers. Its priorities are in the storage's snapshot."""

    def dumps(self, path: Any) -> None:
        Path(path).mkdir(parents=True, exist_ok=True)
        (Path(path) / "sampler.json").write_text(json.dumps(self.state_dict()))

    def loads(self, path: Any) -> None:
        self.load_state_dict(json.loads((Path(path) / "sampler.json").read_text()))


def _save(link: Link, keep: Callable[[str, bytes], object]) -> Header:
    table, slots = link.table, link.slots
    header: Header = {"format": _FORMAT, "table": table.name}
    if link.by_reference:
        _make_durable(link)
        return header | {"size": table.stats().size}
    count, queued, pieces = link.write_count, table.stats().fresh_queued, list[Header]()
    schema = link.fetch_schema()
    link.find_lanes()
    request = service_pb2.ReadRequest(table=table.name, priorities=table._remote.has_priorities)
    for reply in TableReader(table._remote, schema, request) if schema else ():
        keep(f"{len(pieces)}.piece", reply.message)
        where = {"stream": reply.stream, "start": reply.start, "count": reply.count}
        pieces.append(where | {"gap": reply.follows_gap, "crc": zlib.crc32(reply.message)})
    options, streams = table.options, {}
    for name, end in {p["stream"]: p["start"] + p["count"] for p in pieces}.items():
        # Records from here on may be in windows that have yet to be served fresh.
        fresh = link.served.get(name, 0) if options.get("fresh") else end
        if not queued:
            fresh = max(fresh, end + 1 - options.get("slice_len", 1))
        written = end + slots.offsets.get(slots.lane_of(name), 0) if slots.is_home(name) else None
        streams[name] = {"fresh": fresh, "written": written}
    return header | {
        "schema": schema and base64.b64encode(schema.layout.SerializeToString()).decode(),
        "capacities": slots.capacities,
        "first_generation": slots.first_generation,
        "write_count": count,
        "largest_priority": link.largest_priority,
        "streams": streams,
        "pieces": pieces,
    }


def _make_durable(link: Link) -> None:
    link.flush(durable=True)
    try:
        link.table.client.checkpoint()
    except (InvalidArgument, PermissionDenied) as error:
        warnings.warn(
            f"the checkpoint only names table {link.table.name!r}, and the daemon could not save "
            f"all of it: {error}",
            stacklevel=2,
        )


def _load(link: Link, fetch: Callable[[str], bytes]) -> None:
    try:
        header = json.loads(fetch(_HEADER_FILE))
        if header["format"] != _FORMAT:
            raise ValueError(f"its format is {header['format']}, not {_FORMAT}")
        for number, piece in enumerate(header.get("pieces", ())):
            if zlib.crc32(fetch(f"{number}.piece")) != piece["crc"]:
                raise ValueError(f"{number}.piece is damaged")
    except (KeyError, OSError, ValueError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InvalidArgument(
            f"this is not a whole checkpoint of a replayring buffer: {why}. That of a local buffer "
            "loads only into a local one, whose records `extend` can then copy"
        ) from error
    if "pieces" in header:
        with link.lock:
            restore(link, header, fetch)
    elif header["table"] != link.table.name:
        raise InvalidArgument(
            f"the checkpoint names table {header['table']!r}, not {link.table.name!r}"
        )
    elif (size := link.stats().size) < header["size"]:
        warnings.warn(
            f"table {link.table.name!r} had {header['size']:,} records at the checkpoint, which "
            f'only names it, and now has {size:,}; resume with if_exists="join", on the same '
            "daemon and data folder",
            stacklevel=2,
        )
