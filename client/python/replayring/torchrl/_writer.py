"""A round-robin writer that appends to a table's streams."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from tensordict import is_tensorclass
from tensordict.utils import expand_as_right
from torchrl.data import Writer

from replayring._base.errors import InvalidArgument
from replayring._records.leaves import as_array
from replayring.torchrl._addressing import resolve
from replayring.torchrl._internals import graft


class TableWriter(Writer):  # type: ignore[misc]
    """Goes in front of the class of the script's writer. The table holds all of its state."""

    # The sampler that runs in this process, which must be told of every write.
    local_sampler: str | None

    @staticmethod
    def adopt(writer: Any, local_sampler: str | None) -> Any:
        for name in ("_cursor_value", "_write_count_value"):
            vars(writer).pop(name, None)
        writer.local_sampler = local_sampler
        return graft(writer, TableWriter)

    @property
    def tracks_generations(self) -> bool:
        return bool(self._track_generations)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rng": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def add(self, data: Any) -> Any:
        index = self._write(data, self._storage.ndim - 1)
        return int(index) if self._storage.ndim == 1 else index

    def extend(self, data: Any) -> Any:
        index = self._write(data, self._storage.ndim)
        self._storage.link.settle_briefly()
        return index

    def _write(self, data: Any, rank: int) -> Any:
        storage = self._storage
        if self.local_sampler is not None and not storage.link.is_owner:
            raise InvalidArgument(
                f"a copy of this buffer cannot write: its {self.local_sampler} runs in the "
                "process that called `remote`, and must see every write"
            )
        sets_index = storage.has_index and not is_tensorclass(data)
        if sets_index and data.is_locked:
            raise RuntimeError('the writer sets "index" in the data, which must not be locked')
        slots, lanes, _ = storage.append(data, rank)
        index = torch.from_numpy(slots)
        if sets_index:
            data.set("index", expand_as_right(index.reshape(data.shape[:rank]), data))
        if storage.ndim > 1:
            others = np.unravel_index(lanes, storage.link.slots.lane_shape)
            index = torch.from_numpy(np.stack([slots, *others], -1))
        for buffer in storage._attached_entities:
            # The daemon has given its own sampler's records their first priority.
            if self.local_sampler is not None or getattr(buffer, "_writer", None) is not self:
                buffer.mark_update(int(index) if rank == 0 else index)
        return index

    def write_at(self, index: Any, data: Any) -> Any:
        raise InvalidArgument("a table only appends; to change records, use rb[index] = data")

    def generations_of(self, index: Any) -> Any:
        if not self.tracks_generations:
            return Writer.generations_of(self, index)
        storage, link = self._storage, self._storage.link
        if (drawn := storage.thread.drawn) is not None:
            rows, shape = drawn.rows_of(index)
            if rows is not None:
                return torch.from_numpy(drawn.places.generation[rows].reshape(shape))
        slots = as_array(torch.as_tensor(index[0] if isinstance(index, tuple) else index))
        if not isinstance(index, tuple) and slots.ndim > 1 and slots.shape[-1] == storage.ndim > 1:
            slots = slots[..., 0]
        handles = resolve(storage, slots.ravel(), np.full(slots.size, storage.member or 0))
        generations, is_held = np.full(slots.size, -1), handles["position"] >= 0
        generations[is_held] = link.places(handles[is_held]).generation
        return torch.from_numpy(generations.reshape(slots.shape))

    @property
    def _cursor(self) -> int:
        last, storage = self._storage._last_cursor_index, self._storage
        return 0 if last is None else int(last + 1) % int(storage._total_shape[0])

    @property
    def _write_count(self) -> int:
        """TorchRL counts along the first dimension only."""
        link, member = self._storage.link, self._storage.member
        if member is None:
            link.find_lanes()
            return int(link.write_count // link.slots.lanes)
        ends = [s.end for _, s in link.listing() if link.slots.lane_of(s.name) == member]
        return int(sum(ends) + link.slots.offsets.get(member, 0))

    def _empty(self, empty_write_count: bool = True) -> None:
        self._storage._whole_table().clear(keeps_count=not empty_write_count)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The storage's checkpoint has the cursor and the count."""

    def dumps(self, path: Any) -> None:
        """See `load_state_dict`."""

    def loads(self, path: Any) -> None:
        """See `load_state_dict`."""
