"""TorchRL's slots and generations, to and from handles.

TorchRL writes record n of a ring to slot n % capacity, in generation n // capacity. That needs one
writer, so only the streams of the buffer that `remote` returned have slots: its home streams.
Records of copies and other processes get the packed indices of `_index.py`.

A lane is one stream's place in a storage: an environment where `ndim` is over 1, or a member of an
ensemble that shares a table.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from replayring._records.dtypes import Array, Shape
from replayring._records.handles import make_handles
from replayring.torchrl._index import PACKED, first_index, to_handles, to_index


class Places(NamedTuple):
    """Where TorchRL would have each record."""

    slot: Array
    lane: Array
    generation: Array


class Slots:
    def __init__(self, capacities: list[int], lane_shape: Shape | None, home: str | None) -> None:
        """`lane_shape` is None until a write shows it. `home` is the prefix of the home streams."""
        self.capacities, self.lane_shape = capacities, lane_shape
        self.restart(home, {}, 0)

    def restart(self, home: str | None, offsets: dict[int, int], first_generation: int) -> None:
        """`offsets` has the records that came before position 0 of each home stream."""
        self.home, self.offsets, self.first_generation = home, offsets, first_generation
        # By lane, for the home streams that have been written.
        self.ids: dict[int, int] = {}
        self.ends: dict[int, int] = {}
        self._forget()

    def _forget(self) -> None:
        self.names: dict[int, str] = {}
        # A column for each stream, in order of id. It is replaced whole, so readers need no lock.
        self._known = np.zeros((6, 0), np.int64)
        # The id and capacity of the usual buffer's one stream, whose places need few steps.
        self._only: tuple[bytes, int] | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Packed indices differ from process to process."""
        vars(self).update(state)
        self._forget()

    @property
    def lanes(self) -> int:
        return len(self.capacities) * math.prod(self.lane_shape or ())

    def rows(self, lane: int) -> int:
        """The capacity of a lane."""
        if len(self.capacities) > 1:
            return self.capacities[lane]
        return -(-self.capacities[0] // self.lanes)

    @property
    def most_rows(self) -> int:
        """The stream_capacity that the buffer gives its table."""
        return max(self.capacities) if len(self.capacities) > 1 else self.rows(0)

    def lane_of(self, stream: str) -> int:
        last = stream.rpartition("/")[2]
        return int(last) % self.lanes if last.isdecimal() else 0

    def home_stream(self, lane: int) -> str:
        return f"{self.home}/0/{lane}"

    def is_home(self, stream: str) -> bool:
        return self.home is not None and stream == self.home_stream(self.lane_of(stream))

    def next_generation(self) -> int:
        """A generation that no record has had. TorchRL too skips one when it empties a buffer."""
        lasts = [(end - 1 + self.offsets.get(k, 0)) // self.rows(k) for k, end in self.ends.items()]
        return self.first_generation + max(lasts, default=-2) + 2

    def learn(self, names: Mapping[int, str]) -> None:
        """Takes streams' names by id. A stream gets a new id when the daemon has crashed."""
        new = {key: name for key, name in names.items() if key not in self.names}
        columns = [self._describe(key, name) for key, name in new.items()]
        if columns:
            known = np.concatenate([self._known, np.array(columns, np.int64).T], axis=1)
            self._known = known[:, np.argsort(known[0])]
            self.names = self.names | new

    def _describe(self, stream_id: int, name: str) -> tuple[int, ...]:
        """A column of `_known`: id, lane, offset, capacity, first slot and first generation."""
        lane = self.lane_of(name)
        if not self.is_home(name):
            return stream_id, lane, 0, PACKED, first_index(stream_id), stream_id
        self.ids[lane] = stream_id
        if self.lanes == 1 and not self.offsets and not self.first_generation:
            self._only = np.int64(stream_id).tobytes(), self.rows(0)
        return stream_id, lane, self.offsets.get(lane, 0), self.rows(lane), 0, self.first_generation

    def places(self, handles: Array) -> Places | None:
        """Flat, or None if a stream has yet to be learned. A row of 2-D handles has one stream."""
        ids, numbers, known = handles["stream"], handles["position"].reshape(-1), self._known
        if not known.size or not ids.size:
            return None if ids.size else Places(numbers, numbers, numbers)
        ids = ids[:, 0] if ids.ndim == 2 else ids
        if (only := self._only) is not None and ids.tobytes() == only[0] * len(ids):
            turns = numbers // only[1]
            return Places(numbers - turns * only[1], np.zeros(len(turns), np.int64), turns)
        columns = known.take(known[0].searchsorted(ids), axis=1, mode="clip")
        if columns[0].tobytes() != ids.tobytes():
            return None
        if len(numbers) > len(ids):
            columns = columns.repeat(len(numbers) // len(ids), axis=1)
        _, lanes, offset, rows, first_slot, first_generation = columns
        turns, slots = np.divmod(numbers + offset, rows)
        return Places(slots + first_slot, lanes, turns + first_generation)

    def pack_displaced(self, handles: Array, places: Places) -> Places:
        """Gives packed indices to the records whose slots later records have taken."""
        handles, ends = handles.ravel(), np.zeros(self.lanes, np.int64)
        for lane, end in list(self.ends.items()):
            ends[lane] = end
        is_old = handles["position"] < ends[places.lane] - self.most_rows
        return Places(
            np.where(is_old, to_index(handles), places.slot),
            places.lane,
            np.where(is_old, handles["stream"], places.generation),
        )

    def handles(self, slot: Array, lane: Array, generation: Array | None = None) -> Array:
        """The slots' present records, or a generation's. An empty slot gets the position -1."""
        handles = make_handles(np.zeros_like(slot), np.full_like(slot, -1))
        is_packed = slot >= PACKED
        if is_packed.any():
            ids = None if generation is None else generation[is_packed]
            handles[is_packed] = to_handles(slot[is_packed], ids)
        for number, end in list(self.ends.items()):
            rows, offset = self.rows(number), self.offsets.get(number, 0)
            here = (lane == number) & (slot >= 0) & (slot < rows)
            if generation is None:
                positions = end - 1 - (end - 1 + offset - slot[here]) % rows
            else:
                positions = (generation[here] - self.first_generation) * rows + slot[here] - offset
            handles[here] = make_handles(np.array(self.ids[number]), np.maximum(positions, -1))
        return handles
