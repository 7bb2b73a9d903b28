"""Reads records by their handles, for `rb[index]` and for samplers that run in this process."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from replayring._base.arguments import Key
from replayring._records.dtypes import Array
from replayring._records.handles import HANDLE, make_handles
from replayring._records.tree import Records, flatten
from replayring.torchrl._link import Link, Listing
from replayring.torchrl._nesting import map_leaves, nest

# Reading this much that is not wanted costs about as much as one more call.
_SKIPPED_BYTES = 256 << 10
_PIECE_BYTES = 64 << 20
_PIECE_RECORDS = 1 << 20


def held(link: Link, member: int | None, streams: Listing | None = None) -> Array:
    """Handles in the storage's shape: the home streams by slot, and then the others by age."""
    streams, slots = link.listing() if streams is None else streams, link.slots
    lane_shape = slots.lane_shape or ()
    if member is not None:
        streams = [entry for entry in streams if slots.lane_of(entry[1].name) == member]
    parts = [np.empty((0, *lane_shape), HANDLE)]
    for _, group in itertools.groupby(
        streams, lambda entry: entry[1].name.rpartition("/")[0] if lane_shape else entry[0]
    ):
        lanes = sorted(group, key=lambda entry: slots.lane_of(entry[1].name))
        if lane_shape and len(lanes) != slots.lanes:
            continue
        start, stop = max(s.oldest for _, s in lanes), min(s.end for _, s in lanes)
        positions, name = np.arange(start, stop), lanes[0][1].name
        if slots.is_home(name):
            lane = slots.lane_of(name)
            # Only a table that has grown holds records that have lost their slots.
            displaced = positions[: -slots.rows(lane) if member is None else 0]
            positions = positions[-slots.rows(lane) :]
            order = (positions + slots.offsets.get(lane, 0)) % slots.rows(lane)
            positions = np.concatenate([positions[np.argsort(order, kind="stable")], displaced])
        ids = np.array([stream_id for stream_id, _ in lanes])
        grid = make_handles(ids, np.broadcast_to(positions[:, None], (len(positions), len(ids))))
        parts.append(grid.reshape(len(positions), *lane_shape))
    return np.concatenate(parts)


def _runs(positions: Array, record_bytes: int) -> Iterator[Array]:
    """Cuts rising positions into runs that are each worth one call."""
    piece = max(1, min(_PIECE_BYTES // record_bytes, _PIECE_RECORDS))
    is_far = np.diff(positions) > 1 + _SKIPPED_BYTES // record_bytes
    yield from np.split(positions, 1 + np.flatnonzero(is_far | (np.diff(positions // piece) > 0)))


def read(link: Link, handles: Array, keys: list[Key] | None = None) -> tuple[Records, Array]:
    """The records of those flat handles that are still held, and which those are."""
    link.settle()
    schema = link.schema_with()
    if schema is None:
        raise RuntimeError("Cannot get elements out of a non-initialized storage.")
    if not set(handles["stream"].tolist()) <= link.slots.names.keys():
        link.listing()
    chosen = [f for f in schema.fields if keys is None or any(f.key[: len(k)] == k for k in keys)]
    record_bytes = max(1, sum(field.nbytes for field in chosen))
    parts: list[Records] = []
    rows, total = np.full(len(handles), -1), 0
    for stream_id in np.unique(handles["stream"]).tolist():
        here = np.flatnonzero((handles["stream"] == stream_id) & (handles["position"] >= 0))
        if not here.size or stream_id not in link.slots.names:
            continue
        positions, which = np.unique(handles["position"][here], return_inverse=True)
        numbers = []
        for run in _runs(positions, record_bytes):
            part, count = _read_run(link, link.slots.names[stream_id], run, keys)
            numbers += [np.full(len(run) - count, -1), total + np.arange(count)]
            parts += [part] if count else []
            total += count
        rows[here] = np.concatenate(numbers)[which]
    found = rows >= 0
    if not parts:
        empty = {f.key: np.empty((0, *f.shape), f.dtype.numpy) for f in chosen}
        return nest(empty), found
    if any(flatten(part).leaves.keys() != flatten(parts[0]).leaves.keys() for part in parts[-1:]):
        # Another process added keys meanwhile.
        return read(link, handles, keys)
    order = rows[found]
    return map_leaves(lambda *columns: np.concatenate(columns)[order], *parts), found


def _read_run(link: Link, stream: str, run: Array, keys: list[Key] | None) -> tuple[Records, int]:
    """Eviction takes the oldest, so the records that come back are the last of the run."""
    stop = int(run[-1]) + 1
    records = link.table.read(stream, int(run[0]), stop, keys=keys)
    start = stop - len(next(iter(flatten(records).leaves.values()), ()))
    rows = run[run >= start] - start
    is_whole = len(rows) == stop - start
    return records if is_whole else map_leaves(lambda column: column[rows], records), len(rows)
