"""A TorchRL storage whose records are in a table."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from tensordict import is_tensor_collection, is_tensorclass, lazy_stack, unravel_key
from torchrl.data import LazyStackStorage, ListStorage, Storage, TensorStorage

from replayring._base.arguments import as_key
from replayring._base.errors import InvalidArgument
from replayring._records.dtypes import Array, Shape
from replayring._records.tree import Records, flatten
from replayring.torchrl._addressing import is_key, locate
from replayring.torchrl._assembling import assemble
from replayring.torchrl._first_write import fit_options
from replayring.torchrl._internals import graft, tree_map
from replayring.torchrl._link import Link, Listing
from replayring.torchrl._markers import is_marker
from replayring.torchrl._marks import Drawn
from replayring.torchrl._nesting import map_leaves
from replayring.torchrl._patches import overwrite
from replayring.torchrl._reading import held, read
from replayring.torchrl._slots import Places
from replayring.torchrl._snapshot import SavedStorage
from replayring.torchrl._splitting import Columns, Splitter, as_leaves

# The local storage's own state, which could not be pickled and which the table replaces.
_SHARED_MEMORY = (
    *("_len_value", "_mutation_revision_value", "_last_cursor_index_value"),
    *("_init_lock", "_init_event", "_storage"),
)


class _Thread(threading.local):
    # TorchRL asks a sampler for indices and then the storage for their records. The daemon gives
    # both at once, so the records wait here in between.
    drawn: Drawn | None = None
    # While a local sampler draws: the streams, listed once, and whether it reads only single keys.
    streams: Listing | None = None
    reads_columns = False


class _Columns:
    """Stands for `storage[:]` where only a key or two of it will be read."""

    def __init__(self, storage: TableStorage) -> None:
        self._storage = storage

    def __getitem__(self, key: Any) -> Any:
        return self._storage.get(key)

    def get(self, key: Any, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


class TableStorage(SavedStorage):
    """Goes in front of the class of the script's storage."""

    _storage = None
    supports_conditional_update = True
    link: Link
    # Its lane, in a table that an ensemble's members share.
    member: int | None
    # Whether items have an "index" entry, as TensorDictRoundRobinWriter leaves one.
    has_index: bool
    thread: _Thread

    @staticmethod
    def adopt(storage: Any, link: Link, has_index: bool, member: int | None = None) -> Any:
        for name in _SHARED_MEMORY:
            vars(storage).pop(name, None)
        vars(storage).update(link=link, member=member, has_index=has_index, thread=_Thread())
        vars(storage).update(initialized=True, shared_init=False, _is_prepared=False)
        return graft(storage, TableStorage)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"thread": None, "_rng": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, thread=_Thread())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.link.table!r}, max_size={self.max_size})"

    def __len__(self) -> int:
        if self.thread.streams is not None:
            return sum(stream.end - stream.oldest for _, stream in self.thread.streams)
        if self.member is None:
            return self.link.stats().size
        return member_sizes(self.link)[self.member]

    @property
    def _len(self) -> int:
        return len(self)

    @property
    def _len_along_dim0(self) -> int | None:
        if not self.link.find_lanes():
            return None
        return -(-len(self) // math.prod(self.link.slots.lane_shape or ()))

    @property
    def shape(self) -> Any:
        if isinstance(self, ListStorage):
            return torch.Size([self.max_size])
        rows = self._len_along_dim0
        return None if rows is None else torch.Size([rows, *(self.link.slots.lane_shape or ())])

    @property
    def _total_shape(self) -> Any:
        slots = self.link.slots
        if not self.link.find_lanes():
            return None
        return torch.Size([slots.rows(self.member or 0), *(slots.lane_shape or ())])

    @property
    def _mutation_revision(self) -> int:
        return self.link.revision

    def _bump_mutation_revision(self) -> None:
        self.link.revision += 1

    @property
    def _last_cursor_index(self) -> int | None:
        slots, lane = self.link.slots, self.member or 0
        if not self.link.is_owner:
            self.link.listing()
        if lane not in slots.ends:
            return None
        return (slots.ends[lane] - 1 + slots.offsets.get(lane, 0)) % slots.rows(lane)

    def split(self, data: Any, rank: int) -> tuple[Columns, Shape]:
        """Columns, and the first `rank` dimensions of the data. A list's items count as one."""
        lanes = self.ndim - 1 if rank >= self.ndim - 1 else 0
        is_list = isinstance(self, ListStorage)
        kinds = (list, tuple, range, set, np.ndarray) if is_list else list
        if rank < self.ndim or not isinstance(data, kinds):
            parts = [Splitter(data, rank, lanes)]
            columns, leading = parts[0].columns, parts[0].leading
        else:
            parts = [Splitter(item, rank - 1, lanes) for item in data]
            shapes = [{key: leaf.shape for key, leaf in p.columns.items()} for p in parts]
            if not parts or any(shape != shapes[0] for shape in shapes):
                raise InvalidArgument("expected one or more items with the same keys and shapes")
            columns = {key: np.concatenate([p.columns[key] for p in parts]) for key in shapes[0]}
            leading = (len(parts), *parts[0].leading)
        if self.has_index:
            columns.pop(("index",), None)
        return columns, leading

    def append(self, data: Any, rank: int, lanes: Array | None = None) -> Places:
        """Writes in order of time, and within a step in order of lane."""
        link, (columns, leading) = self.link, self.split(data, rank)
        count = math.prod(leading)
        if not count:
            raise RuntimeError(f"Expected at least one element in extend. Got data={data!r}")
        if self.device == "auto":
            self.device: Any = getattr(data, "device", None)
        if not self._is_prepared:
            self._prepare(columns)
        if lanes is None and self.member is None:
            lanes = np.arange(count) % link.slots.lanes
        self.thread.drawn = None
        return link.write_lanes(
            lambda rows: flatten(as_leaves(columns, rows)),
            np.full(count, self.member) if lanes is None else lanes,
        )

    def _prepare(self, columns: Columns) -> None:
        link = self.link
        if link.table.schema is None:
            link.find_lanes(columns)
            fit_options(link, columns)
        elif not link.find_lanes():
            raise InvalidArgument(
                f"table {link.table.name!r} was not written with ndim={self.ndim}; to mix this "
                "buffer with imported records, import them after its first write"
            )
        self._is_prepared: bool = True
        self._note_shape()

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        if set_cursor:
            raise InvalidArgument("only the buffer that `remote` returned can add to its storage")
        self.overwrite(locate(self, cursor)[0], data)

    def overwrite(self, handles: Array, data: Any) -> None:
        self.thread.drawn = None
        columns, leading = self.split(data, handles.ndim)
        if leading != handles.shape:
            raise InvalidArgument(
                f"the index has the shape {list(handles.shape)}, but the data has {list(leading)}"
            )
        overwrite(self.link, handles.ravel(), columns)

    def get(self, index: Any) -> Any:
        if (drawn := self.thread.drawn) is not None:
            rows, shape = drawn.rows_of(index)
            if rows is not None:
                drawn.unread -= math.prod(shape)
                self.thread.drawn = drawn if drawn.unread > 0 else None
                return self.build(drawn.select(rows, shape), shape, drawn.places.slot[rows])
        if is_key(index):
            return self._column(index)
        if self.thread.reads_columns and isinstance(index, slice) and index == slice(None):
            return _Columns(self)
        handles, is_range = locate(self, index)
        records, handles = self._read(handles, is_range, None)
        return self.build(records, handles.shape, self.link.places(handles.ravel()).slot)

    def _read(self, handles: Array, is_range: bool, keys: Any) -> tuple[Records, Array]:
        records, found = read(self.link, handles.ravel(), keys)
        if not found.all():
            if not is_range or not handles.ndim:
                raise IndexError("the index names a record that the table does not hold")
            # Other writers have pushed the oldest out since they were listed.
            is_whole = found.reshape(len(handles), -1).all(axis=1)
            kept = np.repeat(is_whole, handles[0].size)[found]
            records, handles = map_leaves(lambda leaf: leaf[kept], records), handles[is_whole]
        shape = handles.shape
        return map_leaves(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), records), handles

    def _column(self, name: Any) -> Any:
        key = as_key(unravel_key(name))
        schema = self.link.schema_with([key])
        stored = [field.key for field in schema.fields] if schema else []
        if not any(leaf[: len(key)] == key for leaf in stored):
            if key == ("index",):
                return self.get(slice(0, None))[name]
            raise KeyError(f"key {name!r} is not in table {self.link.table.name!r}")
        markers = [k for k in stored if is_marker(k) and k[:-1] == key[: len(k) - 1] != key]
        handles = held(self.link, self.member, self.thread.streams)
        records, handles = self._read(handles, True, [key, *markers])
        data = assemble(records, handles.shape, None)
        return self._to_device(data.get(name) if is_tensorclass(data) else data[name])

    @contextlib.contextmanager
    def scanning(self, streams: Listing, reads_columns: bool) -> Iterator[None]:
        """For TorchRL's samplers, which ask for the size many times in one draw."""
        self.thread.streams, self.thread.reads_columns = streams, reads_columns
        try:
            yield
        finally:
            self.thread.streams, self.thread.reads_columns = None, False

    def build(self, records: Records, shape: Shape, slots: Array) -> Any:
        """What the script's storage would have returned for an index of this shape."""
        if not isinstance(self, ListStorage) or not shape:
            return self.assemble(records, shape, slots)
        slots = slots.reshape(shape)
        items = [
            self.build(map_leaves(lambda leaf: leaf[i, ...], records), shape[1:], slots[i, ...])  # noqa: B023
            for i in range(shape[0])
        ]
        if not isinstance(self, LazyStackStorage):
            return items
        return lazy_stack(items, self.stack_dim % (items[0].ndim + 1))

    def assemble(self, records: Records, shape: Shape, slots: Array | None) -> Any:
        if self.device == "auto":
            # Only other processes have written. TorchRL would move the info to a device "auto".
            self.device = None
        is_cpu = getattr(self.device, "type", None) == "cpu"
        data = assemble(records, shape, self.device if is_cpu else None)
        if slots is not None and self.has_index and not is_tensorclass(data):
            index = torch.from_numpy(slots.reshape(shape + (1,) * (data.ndim - len(shape))).copy())
            data.set("index", index.expand(data.shape))
        return data if is_cpu else self._to_device(data)

    def _to_device(self, data: Any) -> Any:
        if self.device is None or self.device == "auto":
            return data
        if is_tensor_collection(data):
            return data.to(self.device)
        return tree_map(lambda x: x.to(self.device) if hasattr(x, "to") else x, data)

    def flatten(self) -> Any:
        return self if self.ndim == 1 else TensorStorage(self[:].flatten(0, self.ndim - 1))

    def contains(self, item: Any) -> Any:
        rows = self._len_along_dim0 or 0
        return (item >= -rows) & (item < rows)

    def _content_devices(self) -> Any:
        return Storage._content_devices(self)

    def _share_memory_(self) -> None:
        """Every process reaches the table."""

    def _fork_safe(self) -> bool:
        return False

    def _whole_table(self) -> Link:
        if self.member is not None:
            raise InvalidArgument("the members share one table, so call this on their ensemble")
        self.thread.drawn = None
        return self.link

    def _empty(self) -> None:
        """The writer clears the table, since only it is told whether the count stays."""

    def _load_snapshot(self, fetch: Callable[[str], bytes]) -> None:
        super()._load_snapshot(fetch)
        self._note_shape()

    def _note_shape(self) -> None:
        if self.ndim > 1 and self.link.find_lanes():
            self.max_size: int = self.link.slots.rows(0) * self.link.slots.lanes

    def register_save_hook(self, hook: Any) -> None:
        raise InvalidArgument("replayring cannot honour hooks for saving and loading")

    register_load_hook = register_save_hook


def member_sizes(link: Link) -> list[int]:
    """A stream may hold one record more than its member's capacity, which is not counted."""
    streams, sizes = link.listing(), [0] * link.slots.lanes
    for _, stream in streams:
        sizes[link.slots.lane_of(stream.name)] += stream.end - stream.oldest
    return [min(pair) for pair in zip(sizes, link.slots.capacities, strict=True)]
