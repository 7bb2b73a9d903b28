"""The entry point: tables and parameters of a daemon."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from google.protobuf.message import Message

from replayring._arguments import Deadline, as_int, as_name, as_seconds
from replayring._connection import Connection
from replayring._errors import InvalidArgument
from replayring._options import encode_options
from replayring._parameters import encode_publish
from replayring._schema import infer_schema, leading_shape
from replayring._table import Table
from replayring._tree import flatten
from replayring._updates import UpdateQueue
from replayring._wire import open_reply
from replayring.v1 import service_pb2 as pb

_Response = TypeVar("_Response", bound=Message)


class Client:
    """It connects on first use, and reconnects by itself. It is thread-safe and can be pickled.

    `address` is HOST:PORT or unix:PATH. `timeout` is the default for every wait, in seconds. A call
    keeps trying for that long while the daemon is away.
    """

    def __init__(
        self,
        address: str | Sequence[str] = "127.0.0.1:50151",
        token: str | None = None,
        timeout: float = 60.0,
    ) -> None:
        if isinstance(address, list | tuple) and len(address) == 1:
            address = address[0]
        if not isinstance(address, str) or not address:
            raise InvalidArgument(f"address must be one HOST:PORT or unix:PATH, not {address!r}")
        self.address = address
        self.timeout = as_seconds("timeout", timeout)
        self._token = token
        self._connection = Connection(address, token)
        self._updates = UpdateQueue()

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self.address, self._token, self.timeout)

    def __repr__(self) -> str:
        return f"<Client of {self.address}>"

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Waits for background updates, and disconnects. A later call connects again."""
        try:
            self._updates.flush(self._deadline(None))
        finally:
            self._connection.close()

    def _seconds(self, timeout: float | None) -> float:
        return self.timeout if timeout is None else as_seconds("timeout", timeout)

    def _deadline(self, timeout: float | None) -> Deadline:
        return Deadline(self._seconds(timeout))

    def _call(
        self, method: str, request: Message, kind: type[_Response], deadline: Deadline | None = None
    ) -> _Response:
        message = request.SerializeToString()
        return kind.FromString(
            self._connection.call(method, message, deadline or self._deadline(None))
        )

    def create_table(self, name: str, *, schema: Any = None, **options: Any) -> Table:
        """Creates a table, or returns the one that exists with the same options.

        `stream_capacity` is required: each stream keeps its newest this many records. `slice_len`
        is the length of a slice; without it the table serves single transitions. `schema` is an
        example record, and by default comes from the first write. docs/tables.md has the rest.
        """
        request = pb.CreateTableRequest(
            table=as_name("table name", name), options=encode_options(options)
        )
        if options.get("stream_capacity") is None:
            raise InvalidArgument("a table needs a stream_capacity", "BAD_OPTIONS")
        if schema is not None:
            example = flatten(schema)
            request.schema.CopyFrom(infer_schema(example, leading_shape(example, 0)).layout)
        return Table(self, self._call("CreateTable", request, pb.CreateTableResponse).info)

    def table(self, name: str) -> Table:
        """Raises NotFound unless the table exists."""
        request = pb.DescribeTableRequest(table=as_name("table name", name))
        return Table(self, self._call("DescribeTable", request, pb.DescribeTableResponse).info)

    def list_tables(self) -> list[str]:
        return list(self._call("ListTables", pb.ListTablesRequest(), pb.ListTablesResponse).tables)

    def drop_table(self, name: str) -> None:
        request = pb.DropTableRequest(table=as_name("table name", name))
        self._call("DropTable", request, pb.DropTableResponse)

    def checkpoint(self, timeout: float | None = None) -> None:
        """Returns once all of the daemon's state is on disk. It needs a daemon with --data-dir."""
        field = pb.CheckpointRequest.TIMEOUT_SECONDS_FIELD_NUMBER
        self._connection.call("Checkpoint", b"", self._deadline(timeout), timeout_field=field)

    def publish(self, name: str, parameters: Any, timeout: float | None = None) -> int:
        """Replaces a named TensorDict or nested dict, and returns its new, higher version."""
        message = encode_publish(as_name("parameter name", name), parameters)
        reply = self._connection.call("Publish", message, self._deadline(timeout))
        return pb.PublishResponse.FromString(reply).version

    def fetch(
        self,
        name: str,
        newer_than: int | None = None,
        timeout: float | None = None,
        *,
        as_tensordict: bool = False,
    ) -> tuple[int, Any]:
        """Returns the newest version and its parameters, waiting if there is none new enough."""
        request = pb.FetchRequest(
            name=as_name("parameter name", name),
            newer_than=None if newer_than is None else as_int("newer_than", newer_than),
        )
        reply = self._connection.call(
            "Fetch",
            request.SerializeToString(),
            self._deadline(timeout),
            timeout_field=pb.FetchRequest.TIMEOUT_SECONDS_FIELD_NUMBER,
        )
        parameters, plan, header = open_reply(reply)
        version = pb.FetchResponse.FromString(header).version
        return version, plan.to_tensordict(parameters) if as_tensordict else parameters
