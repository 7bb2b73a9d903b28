"""`remote`, which moves a script's buffer into a daemon."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import Any

from torchrl.data import ReplayBuffer, ReplayBufferEnsemble
from torchrl.data.replay_buffers import samplers, storages, writers

from replayring._adapting import Address, PrivateDaemon, check_records, connect
from replayring._base.arguments import KeyLike
from replayring._base.errors import InvalidArgument
from replayring._client import Client
from replayring._records.n_step import as_n_step
from replayring._transport.credentials import Tls
from replayring.torchrl._connected import Connected
from replayring.torchrl._drawing import TableSampler
from replayring.torchrl._ensemble import RemoteEnsemble, RoutedTable, fits_one_table
from replayring.torchrl._index import PACKED
from replayring.torchrl._internals import graft
from replayring.torchrl._link import Link
from replayring.torchrl._local_sampler import LocalSampler
from replayring.torchrl._n_step import check_sampler
from replayring.torchrl._opening import BOUNDARIES, IMPLIED, check_choices, open_table
from replayring.torchrl._samplers import exact_options, read_writer, runs_locally
from replayring.torchrl._single import RemoteBuffer
from replayring.torchrl._slots import Slots
from replayring.torchrl._storage import TableStorage
from replayring.torchrl._streams import Keys, new_prefix
from replayring.torchrl._writer import TableWriter

_STORAGES = (
    *(storages.LazyTensorStorage, storages.LazyMemmapStorage),
    *(storages.ListStorage, storages.LazyStackStorage),
)


def remote(
    rb: Any,
    address: Address | None = None,
    table: str = "replay",
    *,
    if_exists: str = "error",
    checkpoint: str = "records",
    schema: Any = None,
    n_step: int | None = None,
    gamma: float | None = None,
    reward_key: KeyLike | None = None,
    token: str | None = None,
    token_file: str | PathLike[str] | None = None,
    timeout: float | None = None,
    tls: Tls | bool | None = None,
    **options: Any,
) -> Any:
    """Makes an empty TorchRL buffer keep its records in a table, and returns it.

    Without an `address` it starts a private daemon, which ends with the buffer. `if_exists` is
    "error", "clear" or "join", for a table that has records. With `checkpoint="reference"`,
    checkpoints name the table and do not copy it. `schema` is an example record. `n_step`, `gamma`
    and `reward_key` are as for `Table.sample`. Other keywords are table options. See
    docs/torchrl.md.
    """
    check_choices(if_exists, checkpoint)
    if isinstance(rb, Connected):
        raise InvalidArgument("this buffer is remote already; build another for another table")
    steps = as_n_step(n_step, gamma, reward_key)
    # A sampler of transitions names no boundaries, and n-step returns need them.
    if implied := sorted(options.keys() & (IMPLIED if steps else IMPLIED + BOUNDARIES)):
        raise InvalidArgument(f"{implied[0]} follows from the buffer, so set it there")
    if address is None and checkpoint == "reference":
        raise InvalidArgument(
            'checkpoint="reference" needs a daemon that outlives the buffer; give the address of '
            "a `replayring serve --data-dir DIR`"
        )
    plans, finish = _plan(rb, table)
    for plan in plans:
        if schema is not None and plan.buffers[0].storage.ndim > 1:
            raise InvalidArgument("with ndim over 1, the schema must come from the first write")
        if plan.local and (paced := options.keys() & {"samples_per_insert", "min_size", "seed"}):
            raise InvalidArgument(f"{min(paced)} has no effect on a {plan.local}, which runs here")
        if steps is not None:
            check_sampler(plan.sampler_options() | options, plan.local)
    daemon = PrivateDaemon() if address is None else None
    client = connect(daemon.address if daemon else address or "", token, token_file, timeout, tls)
    # The buffer is not changed until every table has been accepted.
    opened = [plan.open(client, schema, options, if_exists, checkpoint) for plan in plans]
    for plan, (link, has_records) in zip(plans, opened, strict=True):
        link.begin(has_records, if_exists)
        link.n_step = steps
        plan.adopt(link)
    finish()
    return rb


def _drawing_sampler(buffer: Any) -> Any:
    """With sync=False, a prioritized buffer's `sampler` is only a stand-in for its writers."""
    return getattr(buffer, "prioritized_sampler", buffer.sampler)


@dataclass
class _Plan:
    """One table, and the buffers whose records it will hold."""

    name: str
    buffers: list[Any]
    # The sampler, if it has to run in this process.
    local: str | None

    def sampler_options(self) -> dict[str, Any]:
        first = self.buffers[0]
        return {} if self.local else exact_options(_drawing_sampler(first), first.batch_size)

    def open(
        self, client: Client, schema: Any, options: dict[str, Any], if_exists: str, checkpoint: str
    ) -> tuple[Link, bool]:
        first = self.buffers[0]
        capacities = [min(buffer.storage.max_size, PACKED) for buffer in self.buffers]
        implied = self.sampler_options()
        implied["stream_capacity"] = max(capacities)
        implied["max_records"] = max(capacities) * len(capacities)
        table = open_table(client, self.name, schema, implied | options, if_exists)
        has_records = check_records(table, if_exists)
        if self.local and has_records and if_exists == "join":
            raise InvalidArgument(f"a {self.local} must see every write, so it cannot join a table")
        slots = Slots(capacities, () if first.storage.ndim == 1 else None, new_prefix())
        return Link(table, Keys.OPEN, slots, checkpoint == "reference"), has_records

    def adopt(self, link: Link) -> None:
        for number, buffer in enumerate(self.buffers):
            has_index = isinstance(buffer.writer, writers.TensorDictRoundRobinWriter)
            member = number if len(self.buffers) > 1 else None
            storage = TableStorage.adopt(buffer.storage, link, has_index, member)
            TableWriter.adopt(buffer.writer, self.local)
            if self.local:
                graft(_drawing_sampler(buffer), LocalSampler)
            else:
                TableSampler.adopt(_drawing_sampler(buffer), storage)
            RemoteBuffer.adopt(buffer, daemon_draws=not self.local)


def _plan(rb: Any, name: str) -> tuple[list[_Plan], Callable[[], None]]:
    """The tables, and what to do once their buffers have been changed."""
    if not isinstance(rb, ReplayBuffer) or rb.service_backend != "direct":
        hint = "; call remote(rb.online_buffer)" if hasattr(rb, "online_buffer") else ""
        raise InvalidArgument(
            f"remote takes a ReplayBuffer of this process, not a {type(rb).__name__}{hint}"
        )
    if not isinstance(rb, ReplayBufferEnsemble):
        _check(rb)
        unit = rb._sample_unit and f"{type(rb._sample_unit).__name__} sample unit"
        return [_Plan(name, [rb], unit or runs_locally(_drawing_sampler(rb)))], lambda: None
    members = {n: member for n, member in enumerate(rb._rbs) if not isinstance(member, Connected)}
    for part in ("storage", "sampler", "writer"):
        if len({id(getattr(member, part)) for member in members.values()}) < len(members):
            raise InvalidArgument(f"each member of the ensemble needs a {part} of its own")
    planned = [_plan(member, f"{name}/{number}") for number, member in members.items()]
    if fits_one_table(rb):
        return [_Plan(name, list(rb._rbs), None)], lambda: RoutedTable.adopt(rb)

    def finish() -> None:
        for _, finish_member in planned:
            finish_member()
        rb._daemon_draws = all(member._daemon_draws for member in rb._rbs)
        graft(rb, RemoteEnsemble)._drop_locks()

    return [plan for plans, _ in planned for plan in plans], finish


def _check(buffer: Any) -> None:
    storage, sampler = buffer.storage, _drawing_sampler(buffer)
    if isinstance(storage, TableStorage) or isinstance(sampler, TableSampler | LocalSampler):
        raise InvalidArgument("the buffer's storage or sampler belongs to a remote buffer already")
    if type(storage) not in _STORAGES:
        raise InvalidArgument(
            f"replayring cannot honour a {type(storage).__name__}; it stands in for "
            + ", ".join(kind.__name__ for kind in _STORAGES)
        )
    if len(storage):
        raise InvalidArgument(
            f"remote takes an empty buffer, and this one has {len(storage)} records; to mix it "
            "with a table, make an ensemble of it and a remote buffer"
        )
    if type(storage.checkpointer) is not storage._default_checkpointer:
        raise InvalidArgument(f"replayring cannot honour a {type(storage.checkpointer).__name__}")
    if isinstance(sampler, samplers.ConsumingSampler):
        raise InvalidArgument(
            "replayring cannot honour a ConsumingSampler or consume_after_n_samples, which write "
            'into freed slots; a table with fallback="none" serves each record once'
        )
    read_writer(buffer.writer)
