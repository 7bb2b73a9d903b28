"""RemoteReplayBuffer, for scripts that are written for a table and not for a local storage."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from multiprocessing.context import get_spawning_popen
from os import PathLike
from types import SimpleNamespace
from typing import Any

import torch
from tensordict import TensorDict, is_tensor_collection
from torchrl.data import (
    LazyTensorStorage,
    PrioritizedSampler,
    ReplayBuffer,
    RoundRobinWriter,
)
from torchrl.envs.transforms import Compose

from replayring._adapting import check_records, connect
from replayring._base.arguments import Deadline, KeyLike, as_int, as_key
from replayring._base.errors import InvalidArgument
from replayring._client import Client
from replayring._records.n_step import as_n_step, keywords
from replayring._transport.credentials import Tls
from replayring._update.requests import as_priorities
from replayring.torchrl._connected import OneTable
from replayring.torchrl._fetching import Fetcher
from replayring.torchrl._index import to_handles, to_index
from replayring.torchrl._link import DAEMON_EPS, PATIENCE, Link
from replayring.torchrl._n_step import check_sampler
from replayring.torchrl._opening import check_choices, open_table
from replayring.torchrl._patches import as_torchrl_result, flatten_patch, flatten_version, one_each
from replayring.torchrl._prefetching import Prefetcher
from replayring.torchrl._routing import members_of, to_tree
from replayring.torchrl._samplers import read_sampler, read_storage, read_writer
from replayring.torchrl._samples import Finisher
from replayring.torchrl._slots import Slots
from replayring.torchrl._storage import TableStorage
from replayring.torchrl._streams import Keys
from replayring.torchrl._writer import TableWriter

# TorchRL's keywords, with the values that ask for nothing that this buffer does not do.
_HARMLESS = {
    "shared": (None, False, True),
    "delayed_init": (None, False, True),
    "compilable": (None, False),
    "dim_extend": (None, 0),
    **dict.fromkeys(("collate_fn", "generator", "checkpointer", "transform_factory"), (None,)),
}


def _as_transform(transform: Any, invert: bool) -> Any:
    if not callable(transform):
        raise InvalidArgument(f"a transform must be a Transform or callable, not {transform!r}")
    # TorchRL's buffer knows how to wrap a plain function, and how to invert.
    step = ReplayBuffer().append_transform(transform, invert=invert).transform[0]
    step.reset_parent()
    return step


class RemoteReplayBuffer(OneTable):
    """A table that stands wherever a `TensorDictReplayBuffer` does; see docs/torchrl.md.

    `sampler` is one of TorchRL's own, read for its options. `capacity`, or a lazy `storage`, is the
    size of the whole table, and `stream_capacity` that of each stream; with none of them the table
    must exist. `schema` is an example record, whose keys are filled with zeros in writes that lack
    them. `if_exists` and `checkpoint` are as for `remote`, but by default it joins a table that has
    records, with a warning. `n_step`, `gamma` and `reward_key` are as for `Table.sample`. Other
    keywords are table options.
    """

    _is_tensordict = True
    # Collectors check this before they hand a buffer to their workers.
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
        if_exists: str | None = None,
        checkpoint: str = "records",
        n_step: int | None = None,
        gamma: float | None = None,
        reward_key: KeyLike | None = None,
        **options: Any,
    ) -> None:
        options = {k: v for k, v in options.items() if v not in _HARMLESS.get(k, ())}
        if routing_key is not None and routing_dim is not None:
            raise InvalidArgument("routing_key and routing_dim exclude each other")
        if prefetch and batch_size is None:
            raise InvalidArgument("prefetch needs a batch_size")
        if pin_memory and not torch.accelerator.is_available():
            raise InvalidArgument("pin_memory needs an accelerator, and torch finds none")
        check_choices("join" if if_exists is None else if_exists, checkpoint)
        if storage is not None and capacity is not None:
            raise InvalidArgument("storage and capacity exclude each other")
        batch_size = None if batch_size is None else as_int("batch_size", batch_size, low=1)
        sampler = sampler() if callable(sampler) else sampler
        if not isinstance(transform, Compose):
            transform = [] if transform is None else [transform]
        state = {
            "batch_size": batch_size,
            "sampler": sampler,
            "routing_key": None if routing_key is None else as_key(routing_key),
            "routing_dim": None if routing_dim is None else as_int("routing_dim", routing_dim),
            "priority_key": priority_key,
            "transform": Compose(*(_as_transform(step, False) for step in transform)),
            "_prefetch": as_int("prefetch", prefetch or 0, low=0),
            "_pin_memory": pin_memory,
            "_device": device,
            "_with_generation": writer is not None and read_writer(writer),
            "_fills_absent_keys": schema is not None,
            "_by_reference": checkpoint == "reference",
            "_n_step": keywords(as_n_step(n_step, gamma, reward_key)),
        }
        if storage is not None:
            capacity, storage_device = read_storage(storage)
            state["_device"] = storage_device if device is None else device
            state["_given_ndim"] = storage.ndim
        implied = {} if sampler is None else read_sampler(sampler, batch_size)
        if capacity is not None:
            implied["max_records"] = capacity
            options.setdefault("stream_capacity", capacity)
        if twice := sorted(implied.keys() & options.keys()):
            raise InvalidArgument(f"{twice[0]} is set by the sampler or the capacity already")
        if n_step is not None:
            check_sampler(implied | options, None)
        client = connect(address, token, token_file, timeout, tls)
        opened = open_table(client, table, schema, implied | options, if_exists)
        has_records = check_records(opened, if_exists)
        self.__setstate__(state | {"table": opened, "_options": opened.options})
        self._link.begin(has_records, if_exists)

    def __getstate__(self) -> dict[str, Any]:
        names = ("batch_size", "sampler", "transform", "routing_key", "routing_dim", "priority_key")
        state = self._state | {name: getattr(self, name) for name in names}
        state["_n_step"] = keywords(self._link.n_step)
        if get_spawning_popen() is not None and isinstance(self.sampler, PrioritizedSampler):
            # TorchRL refuses to send one to a worker, because of its trees.
            names = ("alpha", "beta", "_eps", "reduction", "num_slices", "slice_len")
            state["sampler"] = SimpleNamespace(**{k: getattr(self.sampler, k, None) for k in names})
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Sets up what belongs to one process. Released pickles have this state, or part of it."""
        self._state, self._options = state, state["_options"]
        self.routing_key, self.routing_dim = state["routing_key"], state["routing_dim"]
        self.priority_key = state["priority_key"]
        capacity = self._options.get("max_records", self._options["stream_capacity"])
        keys = Keys.DECLARED if state["_fills_absent_keys"] else Keys.GROWING
        slots = Slots([capacity], (), home=None)
        self._link = Link(state["table"], keys, slots, state.get("_by_reference", False))
        self._link.n_step = as_n_step(**state["_n_step"]) if state.get("_n_step") else None
        self._link.eps = float(getattr(state["sampler"], "_eps", DAEMON_EPS))
        super().__init__(
            storage=LazyTensorStorage(capacity),
            sampler=Fetcher(self._link, state["sampler"], self._options),
            writer=RoundRobinWriter(track_generations=state["_with_generation"]),
            transform=state["transform"],
            batch_size=state["batch_size"],
        )
        TableStorage.adopt(self._storage, self._link, has_index=False)
        TableWriter.adopt(self._writer, None)
        # An ensemble reads the storage, and stacks only what is on one device. TorchRL's is "cpu".
        self._storage.device = torch.device(state["_device"] or "cpu")
        # With no circle of references, dropping the buffer stops its threads at once.
        self._storage._attached_entities.clear()
        super().share(False)
        self.shared = True
        self._prefetcher = Prefetcher(state["table"], state["_prefetch"])

    @property
    def sampler(self) -> Any:
        return self._sampler.given

    @sampler.setter
    def sampler(self, sampler: Any) -> None:
        self._sampler.given = sampler

    @property
    def batch_size(self) -> int | None:
        return self._batch_size

    @batch_size.setter
    def batch_size(self, batch_size: int | None) -> None:
        self._batch_size: int | None = batch_size

    @property
    def transform(self) -> Any:
        return self._transform

    @transform.setter
    def transform(self, transform: Any) -> None:
        self._transform = transform

    def __repr__(self) -> str:
        return f"RemoteReplayBuffer({self.table.client.address!r}, {self.table.name!r})"

    def __getattr__(self, name: str) -> Any:
        hint = "" if name.startswith("_") else "; docs/torchrl.md lists what it has"
        raise AttributeError(f"RemoteReplayBuffer has no attribute {name!r}{hint}")

    def share(self, shared: bool = True) -> RemoteReplayBuffer:
        """Does nothing: every process can reach the table already."""
        return self

    def append_transform(self, transform: Any, *, invert: bool = False) -> RemoteReplayBuffer:
        return self.insert_transform(len(self.transform), transform, invert=invert)

    def insert_transform(
        self, index: int, transform: Any, *, invert: bool = False
    ) -> RemoteReplayBuffer:
        self.transform.insert(index, _as_transform(transform, invert))
        return self

    def add(self, data: Any) -> Any:
        """Writes one step. Every batch dimension counts streams."""
        if self.routing_dim is not None:
            raise InvalidArgument("with routing_dim, use extend")
        return self._write(data, has_time=False, update_priority=True)

    def extend(self, data: Any, *, update_priority: bool | None = None) -> Any:
        """Without routing, the last batch dimension is time, and the others count streams."""
        index = self._write(data, has_time=True, update_priority=update_priority is not False)
        self._link.settle_briefly()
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
        self._warn_of_layout(records.ndim - has_time)
        members, layout = members_of(records, flat, has_time, self.routing_key, self.routing_dim)
        handles = self._link.write(
            lambda rows: to_tree(flat, rows, self.table._remote.known_schema),
            members,
            # Single transitions need not keep environments of different layouts apart.
            layout if "slice_len" in self._options or self._link.n_step else 0,
        )
        index = torch.from_numpy(to_index(handles))
        if priorities is not None:
            self._link.prioritize(handles, priorities, at_once=not has_time)
        is_writable = records is data and isinstance(data, TensorDict) and not data.is_locked
        if self._is_prioritized and is_writable:
            data.set("index", index.reshape(data.batch_size))
        if self.routing_key is None and self.routing_dim is None:
            return index if records.ndim else int(index)
        generation = torch.from_numpy(handles["stream"].copy())
        routed = TensorDict(index=index, index_generation=generation, batch_size=len(index))
        return routed if records.ndim else routed[0]

    def _warn_of_layout(self, stream_dims: int) -> None:
        ndim = self._state.get("_given_ndim")
        is_routed = self.routing_key is not None or self.routing_dim is not None
        if ndim is not None and stream_dims >= ndim and not is_routed:
            del self._state["_given_ndim"]
            warnings.warn(
                f"TorchRL's storage with ndim={ndim} would keep further batch dimensions "
                "inside each item. RemoteReplayBuffer stores single steps, with a stream for each "
                "environment; replayring.torchrl.remote does as TorchRL does.",
                stacklevel=4,
            )

    def close(self) -> None:
        """Flushes and stops the threads. Later writes go to new streams."""
        self._prefetcher.stop()
        self._link.close()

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
        return int(self._sampler.count(batch_size))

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
        self._link.settle(max(seconds, PATIENCE))
        choices = (self._state[name] for name in ("_with_generation", "_device", "_pin_memory"))
        fetch = functools.partial(Finisher(self._sampler, self.transform, *choices), slices)
        # Prefetching would run on past the end of an epoch.
        prefetches = self._prefetcher.ahead and self._sampler.epochs is None
        if prefetches and batch_size in (None, self.batch_size):
            data, info = self._prefetcher.take(fetch, deadline)
        else:
            data, info = fetch(deadline, None)
        if include_info is False:
            data = data.exclude("index", "index_generation", "priority_weight")
        return (data, info) if return_info else data

    def next(self) -> Any:
        return self.sample()

    def __iter__(self) -> Iterator[Any]:
        self._sampler.ran_out = False
        while not self._sampler.ran_out:
            yield self.sample()

    def can_sample(self, batch_size: int | None = None) -> bool:
        self._slices(batch_size)
        if batch_size in (None, self.batch_size) and self._prefetcher.has_one():
            return True
        return bool(self._sampler.can_sample(self._storage, batch_size or self.batch_size))

    def empty(self, empty_write_count: bool = True) -> None:
        self._prefetcher.stop()
        super().empty(empty_write_count)

    def _after_loading(self) -> None:
        self._prefetcher.stop()

    def end_streams(self) -> None:
        """Ends every stream with a gap, which no slice spans. No stored flag changes."""
        self._link.streams.flush(durable=False, timeout=None)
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
            handles = to_handles(index)
            self._link.prioritize(handles, one_each(priority, len(handles)))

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
        self._link.settle()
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
