"""One process's connection to one table, which a buffer's storage, writer and sampler share."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from replayring._adapting import private_daemon_at, refuse_leases
from replayring._base.arguments import Key
from replayring._base.errors import PermissionDenied, Timeout, Unavailable
from replayring._base.shelter import sheltered
from replayring._cluster.stats import StreamInfo, TableStats
from replayring._records.batch import Batch
from replayring._records.dtypes import Array
from replayring._records.n_step import NStep
from replayring._records.schema import Schema
from replayring._table import Table
from replayring.torchrl._markers import is_marker, read_marker
from replayring.torchrl._slots import Places, Slots
from replayring.torchrl._streams import Keys, Rows, Streams, new_prefix

# Seconds to wait where a call should not block, but a healthy daemon will answer.
PATIENCE = 1.0
# What the daemon adds to every priority.
DAEMON_EPS = 1e-8
# Samples that race with writes also look as if the table had grown, so it is asked only this often.
_CAPACITY_SECONDS = 1.0
Listing = list[tuple[int, StreamInfo]]
_OF_ONE_PROCESS = ("streams", "lock", "_learning", "_waiting", "_daemon", "served", "is_owner")


class Link:
    """Thread-safe. A copy joins the table, and writes streams of its own."""

    # The n-step returns that this process's samples ask for.
    n_step: NStep | None = None

    def __init__(self, table: Table, keys: Keys, slots: Slots, by_reference: bool) -> None:
        self.table, self.slots, self.by_reference = table, slots, by_reference
        self._keys = keys
        self.eps, self.largest_priority = DAEMON_EPS, 1.0
        # `revision` rises with each change of the records that this process makes.
        self.revision = 0
        self._count_offset = 0
        self._start(is_owner=slots.home is not None)

    def _start(self, is_owner: bool) -> None:
        refuse_leases(self.table)
        # The owner writes the home streams. Copies only read them.
        self.is_owner = is_owner
        self.streams = Streams(self.table, self._keys, self.slots.home if is_owner else None)
        # A write holds `lock` while pacing holds it back, so samples must never need that one.
        self.lock, self._learning = threading.RLock(), threading.RLock()
        self._settled, self._capacity_expires = self.revision, 0.0
        # Priorities of records that pacing holds back.
        self._waiting: list[tuple[Array, Array]] = []
        # For each stream, the position up to which this process has been served fresh windows.
        self.served: dict[str, int] = {}
        self._daemon = private_daemon_at(self.table.client.address)

    def __getstate__(self) -> dict[str, Any]:
        with contextlib.suppress(Timeout, Unavailable):
            self.settle(PATIENCE)
        return {name: value for name, value in vars(self).items() if name not in _OF_ONE_PROCESS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start(is_owner=False)

    def write(self, records: Rows, members: Array, layout: Hashable = 0) -> Array:
        try:
            return self.streams.write(records, members, layout)
        finally:
            self.revision += 1

    def write_lanes(self, records: Rows, lanes: Array) -> Places:
        """Writes each record to the stream of its lane, and returns TorchRL's slots for them."""
        with self.lock:
            self.streams.open(range(self.slots.lanes), 0)
            is_first, prefix = not self.slots.names, self.streams.prefix
            handles = self.write(records, lanes)
            lasts = dict(zip(lanes.tolist(), handles.tolist(), strict=True))
            self._learn({last[0]: f"{prefix}/0/{lane}" for lane, last in lasts.items()})
            if prefix == self.slots.home:
                self.slots.ends |= {lane: last[1] + 1 for lane, last in lasts.items()}
            places = self._ring_places(handles)
        if is_first and self.eps > DAEMON_EPS and self.stats().inserted == len(handles):
            # The daemon's first priority lacks the sampler's eps. Later records inherit this one.
            with contextlib.suppress(PermissionDenied):
                self.prioritize(handles, np.float64(self.largest_priority))
        return places

    def find_lanes(self, keys: Collection[Key] | None = None) -> bool:
        """Whether the storage's shape is known, from these keys or from the table's."""
        if self.slots.lane_shape is None:
            if keys is None:
                keys = [(key,) for key in self.table.schema or () if isinstance(key, str)]
            for key in keys:
                if len(key) == 1 and is_marker(key) and "lanes" in read_marker(key[0]):
                    self.slots.lane_shape = tuple(read_marker(key[0])["lanes"])
        return self.slots.lane_shape is not None

    def places(self, handles: Array, batch: Batch | None = None) -> Places:
        """Each handle's slot, flat. `batch` has the names of the streams, which saves a call."""
        places, slots = self._ring_places(handles, batch), self.slots
        oldest = max(slots.ends.values(), default=0) - slots.most_rows
        if oldest > 0 and handles["position"].min(initial=oldest) < oldest and self._has_grown():
            return slots.pack_displaced(handles, places)
        return places

    def _has_grown(self) -> bool:
        """Whether the table has been altered to keep more records than the buffer has slots."""
        remote, now = self.table._remote, time.monotonic()
        if now >= self._capacity_expires:
            self._capacity_expires = now + _CAPACITY_SECONDS
            remote.refresh(self.table._session.deadline())
        return remote.info.options.stream_capacity > self.slots.most_rows

    def _ring_places(self, handles: Array, batch: Batch | None = None) -> Places:
        places = self.slots.places(handles)
        if places is None:
            if batch is None:
                self.listing()
            else:
                firsts = np.cumsum(batch.lengths) - batch.lengths
                ids = batch.handles["stream"]
                ids = ids[:, 0] if ids.ndim == 2 else ids[firsts]
                self._learn(dict(zip(ids.tolist(), batch.streams, strict=True)))
            places = self.slots.places(handles)
        assert places is not None
        return places

    def _learn(self, names: dict[int, str]) -> None:
        self.find_lanes()
        with self._learning:
            self.slots.learn(names)

    def listing(self) -> Listing:
        """The streams that hold records, each after its id. Home streams come first."""
        self.settle()
        streams = [
            (int(np.uint64(s.id).view(np.int64)), StreamInfo(s.name, s.oldest, s.end))
            for _, s in self.table._remote.streams()
            if s.end > s.oldest
        ]
        self._learn({stream_id: stream.name for stream_id, stream in streams})
        if not self.is_owner:
            homes = [stream for _, stream in streams if self.slots.is_home(stream.name)]
            self.slots.ends = {self.slots.lane_of(stream.name): stream.end for stream in homes}
        return sorted(streams, key=lambda entry: not self.slots.is_home(entry[1].name))

    def note_fresh(self, batch: Batch) -> None:
        if len(batch) and batch.fresh[0]:
            count = int(batch.fresh.sum())
            stops = (batch.starts + batch.lengths)[:count].tolist()
            self.served.update(zip(batch.streams, stops, strict=False))

    def settle(self, timeout: float | None = None) -> None:
        """Lets this process see its own writes, except those that the daemon holds back."""
        revision = self.revision
        if self._waiting or revision != self._settled:
            settle = self._settle_with_priorities if self._waiting else self.streams.settle
            if settle(timeout):
                self._settled = revision

    def settle_briefly(self) -> None:
        """For `extend`: a collector tells its parent of a batch as soon as that returns."""
        with contextlib.suppress(Timeout):
            self.settle(PATIENCE)

    @sheltered
    def _settle_with_priorities(self, timeout: float | None) -> bool:
        waiting = []
        with contextlib.suppress(IndexError):
            while True:
                waiting.append(self._waiting.pop(0))
        try:
            is_settled = self.streams.settle(timeout)
            if waiting:
                handles, priorities = map(np.concatenate, zip(*waiting, strict=True))
                late = ~self.table.update_priorities(handles, priorities).updated
                is_late = late.any() and not is_settled
                waiting = [(handles[late], priorities[late])] if is_late else []
        except PermissionDenied:
            waiting = []
            raise
        finally:
            self._waiting[:0] = waiting
        return is_settled

    def prioritize(self, handles: Array, priorities: Any, at_once: bool = True) -> None:
        """Takes checked float64 priorities, one or one for each of the flat handles."""
        self.largest_priority = float(priorities.max(initial=self.largest_priority))
        shifted = np.maximum(priorities + (self.eps - DAEMON_EPS), 0)
        if at_once and self.revision == self._settled and not self._waiting:
            self.table.update_priorities(handles, shifted)
            return
        self._waiting.append((handles, np.broadcast_to(shifted, handles.shape)))
        if at_once:
            self.settle()

    def fetch_schema(self) -> Schema | None:
        return self.table._remote.fetch_schema(self.table._session.deadline())

    def schema_with(self, keys: Collection[Key] = ()) -> Schema | None:
        """Asks the daemon only if the known one lacks a key, which others may have added."""
        schema = self.table._remote.known_schema
        is_enough = schema is not None and all(key in schema for key in keys)
        return schema if is_enough else self.fetch_schema()

    def stats(self) -> TableStats:
        self.settle()
        return self.table.stats()

    @property
    def write_count(self) -> int:
        """Records written by all processes. Clearing resets the table's count, hence the offset."""
        inserted = self.stats().inserted
        return inserted + self._fetch_count_offset()

    def _fetch_count_offset(self) -> int:
        with contextlib.suppress(Timeout, Unavailable):
            _, counts = self.table.client.fetch(f"torchrl/{self.table.name}", timeout=0)
            self._count_offset = int(counts["write_count_offset"])
        return self._count_offset

    def set_count_offset(self, offset: int) -> None:
        """Publishes it as a parameter, since collectors' workers read the count too."""
        if offset != self._fetch_count_offset():
            self.table.client.publish(f"torchrl/{self.table.name}", {"write_count_offset": offset})
            self._count_offset = offset

    def begin(self, has_records: bool, if_exists: str | None) -> None:
        """Does what `if_exists` asks of a new buffer."""
        if has_records and if_exists == "clear":
            self.clear()
        elif not has_records and if_exists != "join":
            # An earlier table of this name may have left an offset. An actor's token cannot reset
            # it, and need not, since the learner has.
            with contextlib.suppress(PermissionDenied):
                self.set_count_offset(0)

    def clear(self, keeps_count: bool = False) -> None:
        with self.lock:
            count = self.write_count if keeps_count else 0
            self.table.clear()
            self.set_count_offset(count)
            self.served, self._waiting, self.largest_priority = {}, [], 1.0
            self.revision += 1
            if self.slots.home is not None:
                # Positions never go back, so slot 0 needs new streams.
                self.move_home(new_prefix(), {}, self.slots.next_generation())

    def move_home(self, home: str, offsets: dict[int, int], first_generation: int) -> None:
        """From now on this process writes, and has slots for, the streams named after `home`."""
        self.streams.close()
        self.slots.restart(home, offsets, first_generation)
        self.streams, self.is_owner = Streams(self.table, self._keys, home), True

    def flush(self, durable: bool = False, timeout: float | None = None) -> None:
        self.streams.flush(durable, timeout)
        self.settle(timeout)
        self.table.flush_updates(timeout)

    def close(self) -> None:
        with self.lock:
            self.flush()
            prefix = self.streams.prefix
            self.streams.close()
            if prefix == self.slots.home:
                self.streams.prefix = prefix
