"""The entry point: tables and parameters of a daemon."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from replayring._base.arguments import Key, as_bool, as_int, as_name, as_seconds
from replayring._base.errors import AlreadyExists, InvalidArgument, NotFound, PermissionDenied
from replayring._base.fork import is_forked
from replayring._base.shelter import dismiss_helper, sheltered
from replayring._cluster.placement import check_table, create_table, describe_table
from replayring._cluster.remote_table import RemoteTable
from replayring._cluster.session import Session
from replayring._cluster.shards import Need, ShardInfo, Shards, as_addresses
from replayring._records.inference import infer_schema, leading_shape
from replayring._records.like import shaped_like
from replayring._records.options import encode_options, forms_of
from replayring._records.parameters import encode_publish
from replayring._records.schema import Schema
from replayring._records.sequence_types import TYPES, with_types
from replayring._records.sequences import flatten_example
from replayring._records.wire import open_reply, parse_reply
from replayring._table import Table
from replayring._transport.credentials import Credentials, Tls
from replayring._transport.lent_buffer import IS_POSSIBLE
from replayring._update.queue import UpdateQueue
from replayring.v1 import service_pb2 as pb
from replayring.v1 import shard_pb2
from replayring.v1.table_pb2 import TableInfo


class Client:
    """It connects on first use, and reconnects by itself. It is thread-safe and can be pickled.

    `address` is HOST:PORT or unix:PATH: a daemon, or any one of several shards. It may also list
    them all, in order. `timeout` is the default for every wait, in seconds. A call keeps trying for
    that long while the daemon is away. `tls` is a `Tls`, or True for its defaults. With
    `shared_memory`, frequent calls to a daemon on this host use a Unix socket and shared memory.
    `token_file` holds the token, and is read again when it changes.
    """

    def __init__(
        self,
        address: str | Sequence[str] = "127.0.0.1:50151",
        token: str | None = None,
        timeout: float = 60.0,
        tls: Tls | bool | None = None,
        shared_memory: bool = True,
        token_file: str | PathLike[str] | None = None,
    ) -> None:
        addresses = as_addresses(address)
        self.address = addresses if addresses[1:] else addresses[0]
        seconds = as_seconds("timeout", timeout)
        self._credentials = Credentials.check(token, tls, token_file)
        is_shared = as_bool("shared_memory", shared_memory) and IS_POSSIBLE
        self._shards = Shards(addresses, self._credentials, is_shared)
        self._session = Session(self._shards, seconds)
        self._updates = UpdateQueue()

    @property
    def timeout(self) -> float:
        return self._session.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._session.timeout = seconds

    def __reduce__(self) -> tuple[Any, ...]:
        token, tls = self._credentials.token, self._credentials.tls
        arguments = (self.address, token, self.timeout, tls, self._shards.may_be_local)
        file = self._credentials.token_file
        addresses = [connection.address for connection in self._shards.connections]
        return Client, arguments if file is None else (*arguments, file.path), addresses

    def __setstate__(self, addresses: list[str]) -> None:
        """A copy knows the shards, even if the one that it was given is away by then."""
        self._shards.adopt(addresses)

    def __repr__(self) -> str:
        return f"<Client of {self.address}>"

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Waits for background updates, releases leases, and disconnects until a later call."""
        try:
            self._updates.flush(self._session.deadline())
        finally:
            self._disconnect()
            dismiss_helper()

    @sheltered
    def _disconnect(self) -> None:
        if not is_forked():
            self._updates.close()
        self._session.close()

    def _table_of(self, info: TableInfo) -> Table:
        return Table(self, RemoteTable(self._session, info), self._updates)

    def create_table(self, name: str, *, schema: Any = None, **options: Any) -> Table:
        """Creates a table, or returns the one that has these options or was created with them.

        `stream_capacity` is required: each stream keeps its newest this many records. `slice_len`
        is the length of a slice; without it the table serves single transitions. `schema` is an
        example record, and by default comes from the first write. docs/tables.md has the rest.
        """
        request, deadline = _creation(name, schema, options), self._session.deadline()
        try:
            return self._table_of(create_table(self._shards, request, deadline))
        except AlreadyExists:
            if schema is None:
                raise
            # The table's schema decides whether a tuple is one array or a node, as for a write.
            info, as_stored = describe_table(self._shards, request.table, deadline), request
            with contextlib.suppress(InvalidArgument):
                as_stored = _creation(name, schema, options, Schema(info.schema).forms.leaves)
            if as_stored == request:
                raise
        return self._table_of(create_table(self._shards, as_stored, deadline))

    def _join_table(self, name: str, schema: Any, options: dict[str, Any]) -> Table:
        """Like `create_table`, but with a token that may not create, it checks the table."""
        try:
            return self.create_table(name, schema=schema, **options)
        except PermissionDenied:
            request, deadline = _creation(name, schema, options), self._session.deadline()
            try:
                check_table(self._shards, request, deadline)
            except NotFound:
                pass
            else:
                table = self.table(name)
                if request.HasField("schema") and table._remote.known_schema is None:
                    table._remote.propose_schema(Schema(request.schema), deadline)
                return table
            raise

    def table(self, name: str) -> Table:
        """Raises NotFound unless the table exists."""
        name = as_name("table name", name)
        return self._table_of(describe_table(self._shards, name, self._session.deadline()))

    def list_tables(self) -> list[str]:
        replies = (
            self._shards.ask("ListTables", b"", self._session.deadline(), Need.ONE).any().values()
        )
        return sorted(
            {name for r in replies for name in parse_reply(pb.ListTablesResponse, r).tables}
        )

    def drop_table(self, name: str) -> None:
        request = pb.DropTableRequest(table=as_name("table name", name))
        self._shards.command("DropTable", request.SerializeToString(), self._session.deadline())
        self._session.forget_gatherers(name)

    def shards(self) -> list[ShardInfo]:
        """In order. One daemon is a list of one."""
        return self._shards.describe(self._session.deadline())

    def drain(self, shard: int, draining: bool = True, timeout: float | None = None) -> None:
        """The shard takes no new streams. Those that it has stay, and so do their writers."""
        request = shard_pb2.DrainShardRequest(draining=as_bool("draining", draining))
        deadline = self._session.deadline(timeout)
        self._shards.refresh(deadline)
        self._shards.call(
            as_int("shard", shard, low=0),
            "DrainShard",
            request.SerializeToString(),
            deadline,
            timeout_field=request.TIMEOUT_SECONDS_FIELD_NUMBER,
        )

    def checkpoint(self, timeout: float | None = None) -> None:
        """Returns once all of the daemon's state is on disk. It needs a daemon with --data-dir."""
        field = pb.CheckpointRequest.TIMEOUT_SECONDS_FIELD_NUMBER
        self._shards.command("Checkpoint", b"", self._session.deadline(timeout), field)

    def publish(self, name: str, parameters: Any, timeout: float | None = None) -> int:
        """Replaces a named TensorDict or pytree, and returns its new, higher version."""
        message = encode_publish(as_name("parameter name", name), parameters)
        reply = self._shards.call(0, "Publish", message, self._session.deadline(timeout))
        return parse_reply(pb.PublishResponse, reply).version

    def fetch(
        self,
        name: str,
        newer_than: int | None = None,
        timeout: float | None = None,
        *,
        as_tensordict: bool = False,
        like: Any = None,
    ) -> tuple[int, Any]:
        """Returns the newest version and its parameters, waiting if there is none new enough.

        With `like`, a tree that has the same keys, they come in its types and on its devices.
        """
        if as_tensordict and like is not None:
            raise InvalidArgument("fetch takes either as_tensordict or like, not both")
        request = pb.FetchRequest(
            name=as_name("parameter name", name),
            newer_than=None if newer_than is None else as_int("newer_than", newer_than),
        )
        reply = self._shards.call(
            0,
            "Fetch",
            request.SerializeToString(),
            self._session.deadline(timeout),
            timeout_field=pb.FetchRequest.TIMEOUT_SECONDS_FIELD_NUMBER,
        )
        parameters, plan, header = open_reply(reply)
        version = parse_reply(pb.FetchResponse, header).version
        if as_tensordict:
            parameters.pop(TYPES, None)
            return version, plan.to_tensordict(parameters)
        tree = with_types(parameters)
        return version, tree if like is None else shaped_like(tree, like)


def _creation(
    name: str, schema: Any, options: dict[str, Any], leaves: Iterable[Key] = ()
) -> pb.CreateTableRequest:
    name, inferred = as_name("table name", name), None
    if schema is not None:
        forms = forms_of(options)
        forms = replace(forms, leaves=forms.leaves.union(leaves))
        example = flatten_example(schema, forms)
        inferred = infer_schema(example, leading_shape(example, 0), forms)
    request = pb.CreateTableRequest(
        table=name,
        options=encode_options(options, inferred),
        schema=None if inferred is None else inferred.layout,
    )
    if options.get("stream_capacity") is None:
        raise InvalidArgument("a table needs a stream_capacity", "BAD_OPTIONS")
    return request
