"""RemoteReplayBuffer."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from os import PathLike
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, is_tensor_collection
from torchrl.data import ReplayBuffer
from torchrl.envs.transforms import Compose

from replayring._base.arguments import Deadline, KeyLike, as_int, as_key, key_name
from replayring._base.errors import InvalidArgument, Timeout
from replayring._base.shelter import sheltered
from replayring._client import Client
from replayring._records.dtypes import Array
from replayring._records.leaves import as_array
from replayring._sample.prefetch import Batches
from replayring._sample.sampler import Sampler, may_pipeline
from replayring._table import Table
from replayring._transport.connection import Canceller
from replayring._transport.credentials import Tls
from replayring._update.requests import as_priorities
from replayring.torchrl._index import to_handles, to_index
from replayring.torchrl._patches import as_torchrl_result, flatten_patch, flatten_version
from replayring.torchrl._samplers import read_sampler, read_storage, read_writer
from replayring.torchrl._samples import to_sample
from replayring.torchrl._streams import Streams

_Sample = tuple[Any, dict[Any, Any]]
# Seconds in which a daemon that is well answers.
_PATIENCE = 1.0
# TorchRL's keywords, with the values that ask for nothing that this buffer does not do.
_HARMLESS = {
    "shared": (None, False, True),
    "delayed_init": (None, False, True),
    "compilable": (None, False),
    "dim_extend": (None, 0),
    **dict.fromkeys(("collate_fn", "generator", "checkpointer", "transform_factory"), (None,)),
}


def _open_table(client: Client, name: str, schema: Any, options: dict[str, Any]) -> Table:
    if schema is not None and is_tensor_collection(schema) and schema.ndim:
        schema = schema.reshape(-1)[0]
    if options.get("stream_capacity") is not None:
        return client._join_table(name, schema, options)
    # The table exists already. Creating it again compares it with what was asked for.
    table = client.table(name)
    return client._join_table(name, schema, {**table.options, **options})


class RemoteReplayBuffer:
    """A table that stands wherever a `TensorDictReplayBuffer` does; see docs/torchrl.md.

    `sampler` is one of TorchRL's own, read for its options. `capacity`, or a lazy `storage`, is the
    size of the whole table, and `stream_capacity` that of each stream; with none of them the table
    must exist. `schema` is an example record, whose keys are filled with zeros in writes that lack
    them. Other keywords are table options.
    """

    # Collectors read these two.
    _storage = None
    shared = True

    def __init__(
        self,
        address: str | Sequence[str] | Client,
        table: str,
        *,
        sampler: Any = None,
        batch_size: int | None = None,
        capacity: int | None = None,
        storage: Any = None,
        writer: Any = None,
        schema: Any = None,
        transform: Any = None,
        prefetch: int | None = None,
        pin_memory: bool = False,
        device: Any = None,
        routing_key: KeyLike | None = None,
        routing_dim: int | None = None,
        priority_key: KeyLike = "td_error",
        token: str | None = None,
        token_file: str | PathLike[str] | None = None,
        timeout: float | None = None,
        tls: Tls | bool | None = None,
        **options: Any,
    ) -> None:
        options = {k: v for k, v in options.items() if v not in _HARMLESS.get(k, ())}
        if routing_key is not None and routing_dim is not None:
            raise InvalidArgument("routing_key and routing_dim exclude each other")
        if prefetch and batch_size is None:
            raise InvalidArgument("prefetch needs a batch_size")
        if pin_memory and not torch.accelerator.is_available():
            raise InvalidArgument("pin_memory needs an accelerator, and torch finds none")
        if isinstance(address, Client) and (token, token_file, timeout, tls) != (None,) * 4:
            raise InvalidArgument("a Client has its own token, timeout and tls")
        if storage is not None and capacity is not None:
            raise InvalidArgument("storage and capacity exclude each other")
        self.batch_size = None if batch_size is None else as_int("batch_size", batch_size, low=1)
        self.sampler = sampler() if callable(sampler) else sampler
        self.routing_key = None if routing_key is None else as_key(routing_key)
        self.routing_dim = None if routing_dim is None else as_int("routing_dim", routing_dim)
        self.priority_key = priority_key
        self.transform = Compose()
        for step in (
            transform
            if isinstance(transform, Compose)
            else [transform] * bool(transform is not None)
        ):
            self.append_transform(step)
        self._prefetch = as_int("prefetch", prefetch or 0, low=0)
        self._pin_memory = pin_memory
        self._device = device
        self._with_generation = writer is not None and read_writer(writer)
        self._fills_absent_keys = schema is not None
        if storage is not None:
            capacity, storage_device = read_storage(storage)
            self._device = storage_device if device is None else device
        implied = {} if sampler is None else read_sampler(self.sampler, self.batch_size)
        if capacity is not None:
            implied["max_records"] = capacity
            options.setdefault("stream_capacity", capacity)
        if twice := sorted(implied.keys() & options.keys()):
            raise InvalidArgument(f"{twice[0]} is set by the sampler or the capacity already")
        if not isinstance(address, Client):
            seconds = 60.0 if timeout is None else timeout
            address = Client(address, token, seconds, tls, token_file=token_file)
        self.table = _open_table(address, table, schema, implied | options)
        self._options = self.table.options
        self._start()

    def _start(self) -> None:
        """Sets up what belongs to one process."""
        self._streams = Streams(self.table, self._fills_absent_keys)
        self._lock = threading.Lock()
        self._batches: Batches[_Sample] | None = None
        # Those that came with records which may not be stored yet.
        self._first_priorities: list[tuple[Array, Any]] = []

    def __getstate__(self) -> dict[str, Any]:
        own = ("_streams", "_lock", "_batches", "_first_priorities")
        return {name: value for name, value in vars(self).items() if name not in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def __repr__(self) -> str:
        return f"RemoteReplayBuffer({self.table.client.address!r}, {self.table.name!r})"

    def __getattr__(self, name: str) -> Any:
        hint = "" if name.startswith("_") else "; docs/torchrl.md lists what it has"
        if name in ("state_dict", "load_state_dict", "dumps", "loads", "save", "load"):
            hint = "; the daemon keeps the data: see --data-dir and `table.export_memmap`"
        raise AttributeError(f"RemoteReplayBuffer has no attribute {name!r}{hint}")

    def share(self, shared: bool = True) -> RemoteReplayBuffer:
        """It is always shared."""
        return self

    def append_transform(self, transform: Any, *, invert: bool = False) -> RemoteReplayBuffer:
        return self.insert_transform(len(self.transform), transform, invert=invert)

    def insert_transform(
        self, index: int, transform: Any, *, invert: bool = False
    ) -> RemoteReplayBuffer:
        if not callable(transform):
            raise InvalidArgument(f"a transform must be a Transform or callable, not {transform!r}")
        # TorchRL's buffer knows how to wrap a plain function, and how to invert.
        step = ReplayBuffer().append_transform(transform, invert=invert).transform[0]
        step.reset_parent()
        self.transform.insert(index, step)
        return self

    def add(self, data: Any) -> Any:
        """Writes one step. Every batch dimension counts streams."""
        if self.routing_dim is not None:
            raise InvalidArgument("with routing_dim, use extend")
        return self._write(data, has_time=False, update_priority=True)

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Any:
        """Without routing, the last batch dimension is time, and the others count streams."""
        index = self._write(data, has_time=True, update_priority=update_priority is not False)
        # A collector tells its parent of a batch as soon as this returns.
        with contextlib.suppress(Timeout):
            self._settle(_PATIENCE)
        return index

    def _write(self, data: Any, has_time: bool, update_priority: bool) -> Any:
        if not is_tensor_collection(data) or data.ndim < has_time:
            raise InvalidArgument("expected a TensorDict" + " with a batch dimension" * has_time)
        records = self.transform.inv(data) if len(self.transform) else data
        if records is None or records.numel() == 0 or 0 in records.batch_size:
            return torch.zeros(0, dtype=torch.long)
        flat = records.reshape(-1)
        priority = (
            flat.get(self.priority_key, None) if self._is_prioritized and update_priority else None
        )
        priorities = None if priority is None else as_priorities(self._reduce(priority, len(flat)))
        members, layout = self._members(records, flat, has_time)
        # Single transitions need not keep environments of different layouts apart.
        handles = self._streams.write(flat, members, layout if "slice_len" in self._options else 0)
        index = torch.from_numpy(to_index(handles))
        if priorities is not None:
            self._first_priorities.append((handles, priorities.copy()))
            if not has_time:
                self._settle()
        is_writable = records is data and isinstance(data, TensorDict) and not data.is_locked
        if self._is_prioritized and is_writable:
            data.set("index", index.reshape(data.batch_size))
        if self.routing_key is None and self.routing_dim is None:
            return index if records.ndim else int(index)
        generation = torch.from_numpy(handles["stream"].copy())
        routed = TensorDict(index=index, index_generation=generation, batch_size=len(index))
        return routed if records.ndim else routed[0]

    def _members(self, records: Any, flat: Any, has_time: bool) -> tuple[Array, int]:
        """The member of each record, and how many there are; 0 if that is open."""
        shape = tuple(records.batch_size)
        if self.routing_key is not None:
            ids = flat.get(self.routing_key, None)
            members = np.zeros(0) if ids is None else as_array(ids).ravel()
            if members.dtype.kind not in "iu" or len(members) != len(flat) or members.min() < 0:
                raise InvalidArgument(
                    f"the routing_key {key_name(self.routing_key)} must hold one integer for each "
                    "record, from 0 up"
                )
            return members, 0
        if self.routing_dim is not None:
            if not -len(shape) <= self.routing_dim < len(shape):
                raise InvalidArgument(f"routing_dim {self.routing_dim} is not in {list(shape)}")
            return np.indices(shape)[self.routing_dim].ravel(), shape[self.routing_dim]
        count = math.prod(shape[:-1] if has_time else shape)
        return np.repeat(np.arange(count), shape[-1] if has_time else 1), count

    def _settle(self, timeout: float | None = None) -> None:
        """Lets this process see its own writes, except those that the daemon holds back."""
        if self._first_priorities:
            self._settle_with_priorities(timeout)
        else:
            self._streams.settle(timeout)

    @sheltered
    def _settle_with_priorities(self, timeout: float | None) -> None:
        with self._lock:
            waiting = self._first_priorities[:]
            del self._first_priorities[: len(waiting)]
        try:
            is_settled = self._streams.settle(timeout)
            if waiting:
                handles, priorities = map(np.concatenate, zip(*waiting, strict=True))
                late = ~self.table.update_priorities(handles, priorities).updated
                waiting = (
                    [(handles[late], priorities[late])] if late.any() and not is_settled else []
                )
        finally:
            with self._lock:
                self._first_priorities[:0] = waiting

    def flush(self, durable: bool = False, timeout: float | None = None) -> None:
        """Waits for this process's writes, even those that pacing holds back, and its updates."""
        self._streams.flush(durable, timeout)
        self._settle(timeout)
        self.table.flush_updates(timeout)

    def close(self) -> None:
        """Flushes and stops the threads. Later writes go to new streams."""
        self._stop_prefetching()
        self.flush()
        self._streams.close()

    def synchronize(self) -> None:
        """Waits for background updates."""
        self.table.flush_updates()

    def shutdown(self, timeout: float | None = None) -> None:
        self.flush(timeout=timeout)
        self.close()

    def _slices(self, batch_size: int | None) -> int:
        batch_size = self.batch_size if batch_size is None else as_int("batch_size", batch_size)
        if batch_size is None:
            raise InvalidArgument("give a batch_size, to the constructor or to this call")
        length: int = self._options.get("slice_len", 1)
        if batch_size % length:
            raise InvalidArgument(
                f"the slice length {length} must divide the batch_size {batch_size}"
            )
        if getattr(self.sampler, "num_slices", None) not in (None, batch_size // length):
            raise InvalidArgument(f"with num_slices, the batch_size must stay {self.batch_size}")
        return batch_size // length

    def _fetch(self, slices: int, deadline: Deadline, canceller: Canceller | None) -> _Sample:
        # A scheduler anneals beta on the sampler.
        beta = getattr(self.sampler, "beta", None)
        if beta is not None and self.sampler.alpha != self._options["priority_alpha"]:
            raise InvalidArgument("a table's alpha is fixed, but the sampler's has been changed")
        fetch = Sampler(self.table._view, slices, beta=None if beta is None else float(beta))
        data, info = to_sample(fetch(deadline, canceller), self._options, self._with_generation)
        if self._device is not None:
            data = data.to(self._device)
        if len(self.transform):
            data = self.transform(data)
        if self._pin_memory:
            data = data.apply(lambda leaf: leaf.pin_memory() if leaf.is_cpu else leaf)
        return data, info

    def sample(
        self,
        batch_size: int | None = None,
        return_info: bool = False,
        include_info: bool | None = None,
        *,
        wait: bool = True,
        timeout: float | None = None,
    ) -> Any:
        """`batch_size` counts records. Unlike TorchRL's, it waits for data unless told not to."""
        slices = self._slices(batch_size)
        seconds = self.table._session.seconds(timeout if wait else 0)
        deadline = Deadline(seconds)
        self._settle(max(seconds, _PATIENCE))
        if self._prefetch and batch_size in (None, self.batch_size):
            data, info = self._take_prefetched(slices, deadline)
        else:
            data, info = self._fetch(slices, deadline, None)
        if include_info is False:
            data = data.exclude("index", "index_generation", "priority_weight")
        return (data, info) if return_info else data

    def _take_prefetched(self, slices: int, deadline: Deadline) -> _Sample:
        if (batches := self._batches) is not None:
            # A batch may be on its way, even if the caller will not wait for data.
            is_patient = deadline.clip(_PATIENCE) == _PATIENCE
            try:
                return batches._take(deadline if is_patient else Deadline(_PATIENCE))
            except Timeout:
                raise
            except Exception:
                self._stop_prefetching()
                raise
        first = self._fetch(slices, deadline, None)
        self._start_prefetching(slices)
        return first

    @sheltered
    def _start_prefetching(self, slices: int) -> None:
        # A copy samples, so that the thread does not keep this buffer alive.
        twin = object.__new__(type(self))
        vars(twin).update(self.__getstate__())
        with self._lock:
            self._batches = self._batches or Batches(
                lambda *limits: twin._fetch(slices, *limits),
                functools.partial(may_pipeline, self.table._view),
                self._prefetch,
                self.table.client.timeout,
            )

    @sheltered
    def _stop_prefetching(self) -> None:
        with self._lock:
            batches, self._batches = self._batches, None
        if batches is not None:
            batches.close()

    def next(self) -> Any:
        return self.sample()

    def __iter__(self) -> Iterator[Any]:
        while True:
            yield self.sample()

    def can_sample(self, batch_size: int | None = None) -> bool:
        slices = self._slices(batch_size)
        batches = self._batches
        if batches is not None and batch_size in (None, self.batch_size) and batches._has_one():
            return True
        self._settle()
        return self.table.can_sample(slices)

    def __len__(self) -> int:
        self._settle()
        return self.table.stats().size

    @property
    def write_count(self) -> int:
        """The records that all processes have written since the table was created or emptied."""
        self._settle()
        return self.table.stats().inserted

    def empty(self, empty_write_count: bool = True) -> None:
        if not empty_write_count:
            raise InvalidArgument("replayring cannot honour empty_write_count=False")
        self._stop_prefetching()
        self._settle()
        self.table.clear()

    def end_streams(self) -> None:
        """Ends every stream with a gap, which no slice spans. No stored flag changes."""
        self._streams.flush(durable=False, timeout=None)
        self.table.end_streams()

    @property
    def _is_prioritized(self) -> bool:
        return bool(self._options["fallback"] == "priority")

    def _reduce(self, priority: Any, count: int) -> Any:
        """One number for each record, as the sampler's `reduction` says."""
        rows = torch.as_tensor(priority).detach().reshape(count, -1)
        reduced = getattr(torch, getattr(self.sampler, "reduction", "max"))(rows, dim=1)
        return reduced if isinstance(reduced, torch.Tensor) else reduced.values

    def update_priority(self, index: Any, priority: Any) -> None:
        """Like TorchRL's, it does nothing unless the sampler is a prioritized one."""
        if self._is_prioritized:
            handles, values = to_handles(index), as_array(priority).ravel()
            self._settle()
            self.table.update_priorities(handles, values[0] if values.size == 1 else values)

    def update_tensordict_priority(self, data: Any) -> None:
        if self._is_prioritized:
            index, priority = data.get("index", None), data.get(self.priority_key, None)
            if index is None or priority is None:
                raise InvalidArgument(f'the TensorDict needs "index" and {self.priority_key!r}')
            self.update_priority(index, self._reduce(priority, index.numel()))

    def submit_update_if_present(
        self,
        *,
        index: Any,
        generation: Any,
        patch: Any,
        version_key: KeyLike | None = None,
        version: Any = None,
        require_newer: bool = False,
    ) -> Future[Any]:
        """`update_if_present` in the background, in order with this process's other updates."""
        handles = to_handles(index, generation)
        shape = tuple(generation.shape)
        self._settle()
        update = self.table.update_async(
            handles,
            flatten_patch(patch, shape),
            version_key=version_key,
            version=flatten_version(version),
            require_newer=require_newer,
        )
        return as_torchrl_result(update, shape, version_key)

    def update_if_present(self, **arguments: Any) -> Any:
        """Takes the arguments of `submit_update_if_present`, and waits for its result."""
        result = self.submit_update_if_present(**arguments)
        self.table.flush_updates()
        return result.result()
