"""Puts a table back to a snapshot, with the slots, priorities and fresh windows that it had."""

from __future__ import annotations

import base64
import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from replayring._base.errors import InvalidArgument
from replayring._records.schema import Schema
from replayring._records.tree import Tree, flatten
from replayring._records.wire import open_reply, parse_reply
from replayring._write.writer import VectorWriter
from replayring.torchrl._first_write import fit_options
from replayring.torchrl._keys import add_fields, check_containers, fill_absent
from replayring.torchrl._link import Link
from replayring.torchrl._streams import new_prefix
from replayring.v1 import service_pb2, tensor_pb2

Header = dict[str, Any]
# Streams of several writers are restored in this many turns, so that they age out together.
_TURNS = 16


def restore(link: Link, header: Header, fetch: Callable[[str], bytes]) -> None:
    table, slots = link.table, link.slots
    if header["capacities"] != slots.capacities:
        raise InvalidArgument(
            f"the checkpoint's capacity is {header['capacities']}, not {slots.capacities}"
        )
    saved = header["schema"] and Schema(
        tensor_pb2.Layout.FromString(base64.b64decode(header["schema"]))
    )
    if saved:
        _check_schema(link, saved)
    link.clear()
    if saved:
        _take_schema(link, saved)
    prefix = new_prefix()
    names, offsets = _new_names(link, header, prefix)
    ends: dict[str, int] = {}
    largest = header["largest_priority"]
    with _unpaced(link):
        for number, start, stop in _steps(header):
            piece = header["pieces"][number]
            name, message = names[piece["stream"]], fetch(f"{number}.piece")
            fresh = header["streams"][piece["stream"]]["fresh"]
            has_gap = piece["gap"] and start == 0
            is_old = piece["start"] + start < fresh
            with VectorWriter(
                table._remote, [name], (1,), resume=not has_gap, imported=is_old
            ) as w:
                tree, priorities = _rows(link, message, start, stop)
                handles = w.route(tree, np.zeros(stop - start, np.int64))
            if len(priorities) and table._remote.has_priorities:
                if not ends:
                    # New records get the largest priority ever, whose record may be gone.
                    link.prioritize(handles[:1], np.float64(largest))
                table.update_priorities(handles, priorities)
            ends[name] = int(handles["position"][-1]) + 1
            link.served |= {name: ends[name]} if is_old else {}
    if slots.home is not None:
        link.move_home(prefix, offsets, header["first_generation"])
        link.listing()
        slots.ends = {slots.lane_of(name): end for name, end in ends.items() if slots.is_home(name)}
    link.set_count_offset(header["write_count"] - table.stats().inserted)
    link.revision += 1


def _check_schema(link: Link, saved: Schema) -> None:
    """Refuses records that would not fit the table, before anything is cleared."""
    known = link.fetch_schema()
    if known is None:
        return
    check_containers((field.key for field in saved.fields), known)
    for field in saved.fields:
        if field.key in known and known.field(field.key) != field:
            ours = known.field(field.key)
            raise InvalidArgument(
                f"the checkpoint's key {'.'.join(field.key)!r} is "
                f"{field.dtype.describe(field.shape)}, not {ours.dtype.describe(ours.shape)}"
            )


def _take_schema(link: Link, saved: Schema) -> None:
    remote, keys = link.table._remote, [field.key for field in saved.fields]
    link.find_lanes(keys)
    if remote.known_schema is None and link.slots.home is not None:
        fit_options(link, keys)
    known = remote.known_schema or remote.propose_schema(saved, link.table._session.deadline())
    if new := [field for field in saved.fields if field.key not in known]:
        add_fields(link.table, known, new)


def _new_names(link: Link, header: Header, home: str) -> tuple[dict[str, str], dict[int, int]]:
    """New streams, since writers may still hold the old. Also the offsets of the home streams."""
    names, offsets, writers = {}, {}, dict[str, int]()
    counts = _counts(header)
    for name, stream in header["streams"].items():
        writer, _, last = name.rpartition("/")
        if stream["written"] is None or link.slots.home is None:
            names[name] = f"{home}/{writers.setdefault(writer, len(writers) + 1)}/{last}"
        else:
            names[name] = f"{home}/0/{last}"
            offsets[int(last)] = stream["written"] - counts[name]
    return names, offsets


def _counts(header: Header) -> dict[str, int]:
    counts = dict.fromkeys(header["streams"], 0)
    for piece in header["pieces"]:
        counts[piece["stream"]] += piece["count"]
    return counts


def _steps(header: Header) -> list[tuple[int, int, int]]:
    """Rows of pieces, in the order in which to write them."""
    streams, counts = header["streams"], _counts(header)
    is_alone = len(streams) == 1 or all(s["written"] is not None for s in streams.values())
    done, steps = dict.fromkeys(streams, 0), []
    for number, piece in enumerate(header["pieces"]):
        name, count = piece["stream"], piece["count"]
        step = count if is_alone else max(counts[name] // _TURNS, _TURNS)
        fresh = min(max(streams[name]["fresh"] - piece["start"], 0), count)
        for start, stop in itertools.pairwise(sorted({*range(0, count, step), fresh, count})):
            steps.append(((done[name] + start) / counts[name], number, start, stop))
        done[name] += count
    return [step[1:] for step in sorted(steps)]


def _rows(link: Link, message: bytes, start: int, stop: int) -> tuple[Tree, Any]:
    records, _, header = open_reply(message)
    tree = flatten(records)
    tree.leaves = {key: column[start:stop] for key, column in tree.leaves.items()}
    if (schema := link.table._remote.known_schema) is not None:
        fill_absent(tree, schema, stop - start)
    return tree, np.array(parse_reply(service_pb2.ReadResponse, header).priorities[start:stop])


@contextlib.contextmanager
def _unpaced(link: Link) -> Iterator[None]:
    """Pacing would hold the fresh records back until the loading process samples."""
    options = link.table.options
    pacing = {k: options[k] for k in ("samples_per_insert", "ratio_tolerance") if k in options}
    if pacing:
        link.table.alter(samples_per_insert=None, ratio_tolerance=None)
    try:
        yield
    finally:
        if pacing:
            link.table.alter(**pacing)
