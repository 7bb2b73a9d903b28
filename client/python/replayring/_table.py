"""A table, as seen from a client."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replayring._arguments import Deadline, KeyLike, as_bool, as_float, as_int, as_keys, as_name
from replayring._batch import Batch
from replayring._connection import Canceller
from replayring._errors import InvalidArgument
from replayring._handles import as_handles
from replayring._options import decode_options
from replayring._prefetch import Batches, Fetch
from replayring._schema import Schema
from replayring._stats import StreamInfo, TableStats, table_stats
from replayring._updates import UpdateResult, encode_priorities, encode_update
from replayring._wire import Plan, Records, open_reply
from replayring._writer import MAX_BYTES, MAX_DELAY, VectorWriter, Writer
from replayring.v1 import service_pb2 as pb
from replayring.v1 import table_pb2, tensor_pb2

if TYPE_CHECKING:
    from replayring._client import Client


class Table:
    """Get one from `Client.create_table` or `Client.table`. It is thread-safe and can be pickled.

    A `timeout` is in seconds. None means the client's, and `math.inf` waits for ever.
    """

    def __init__(self, client: Client, info: table_pb2.TableInfo) -> None:
        self.client = client
        self.name = info.name
        self._learn(info)

    def _learn(self, info: table_pb2.TableInfo) -> None:
        self._info = info
        self._known_schema = Schema(info.schema) if info.HasField("schema") else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.client, self._info.SerializeToString())

    def __repr__(self) -> str:
        return f"<Table {self.name!r} at {self.client.address}>"

    @property
    def options(self) -> dict[str, Any]:
        """As `create_table` takes them."""
        return decode_options(self._info.options)

    def _describe(self, deadline: Deadline, list_streams: bool = False) -> pb.DescribeTableResponse:
        request = pb.DescribeTableRequest(table=self.name, list_streams=list_streams)
        response = self.client._call("DescribeTable", request, pb.DescribeTableResponse, deadline)
        self._learn(response.info)
        return response

    def _schema(self, deadline: Deadline) -> Schema | None:
        """Asks the daemon, since the table may have been dropped and made anew."""
        self._describe(deadline)
        return self._known_schema

    def _propose_schema(self, schema: Schema, deadline: Deadline) -> Schema:
        request = pb.ProposeSchemaRequest(table=self.name, schema=schema.layout)
        response = self.client._call("ProposeSchema", request, pb.ProposeSchemaResponse, deadline)
        self._known_schema = Schema(response.schema)
        return self._known_schema

    def writer(
        self,
        stream: str,
        resume: bool = False,
        *,
        max_bytes: int = MAX_BYTES,
        max_delay: float = MAX_DELAY,
        timeout: float | None = None,
    ) -> Writer:
        """Opens a stream, fencing the writer that had it and leaving a gap that no slice spans.

        `resume` leaves no gap if that writer was closed. Records are sent within `max_delay`
        seconds. Past `max_bytes` of unconfirmed records, calls block for up to `timeout`.
        """
        return Writer(
            self,
            [stream],
            (),
            resume=resume,
            max_bytes=max_bytes,
            max_delay=max_delay,
            timeout=timeout,
        )

    def vector_writer(
        self,
        streams: Sequence[str],
        resume: bool = False,
        *,
        max_bytes: int = MAX_BYTES,
        max_delay: float = MAX_DELAY,
        timeout: float | None = None,
    ) -> VectorWriter:
        """Like `writer`, with one stream for each environment of a vector environment."""
        if isinstance(streams, str) or not isinstance(streams, Iterable):
            raise InvalidArgument(f"streams must be a list of names, not {streams!r}")
        names = list(streams)
        return VectorWriter(
            self,
            names,
            (len(names),),
            resume=resume,
            max_bytes=max_bytes,
            max_delay=max_delay,
            timeout=timeout,
        )

    def _sampler(
        self,
        slices: int,
        keys: Iterable[KeyLike] | None = None,
        fresh: bool = True,
        pad_value: float | None = None,
        beta: float | None = None,
    ) -> Fetch[Batch]:
        request = pb.SampleRequest(table=self.name, slices=as_int("the number of slices", slices))
        if not as_bool("fresh", fresh):
            request.fresh = False
        for key in () if keys is None else as_keys("keys", keys):
            request.keys.add(path=key)
        if isinstance(pad_value, numbers.Integral):
            request.pad_int = as_int("pad_value", int(pad_value))
        elif pad_value is not None:
            request.pad_float = as_float("pad_value", pad_value)
        if beta is not None:
            request.priority_beta = as_float("beta", beta)
        message, connection = request.SerializeToString(), self.client._connection

        def fetch(deadline: Deadline, canceller: Canceller | None) -> Batch:
            reply = connection.call(
                "Sample",
                message,
                deadline,
                timeout_field=pb.SampleRequest.TIMEOUT_SECONDS_FIELD_NUMBER,
                canceller=canceller,
            )
            return Batch(*open_reply(reply))

        return fetch

    def sample(
        self,
        slices: int,
        timeout: float | None = None,
        keys: Iterable[KeyLike] | None = None,
        fresh: bool = True,
        *,
        pad_value: float | None = None,
        beta: float | None = None,
    ) -> Batch:
        """Returns fresh windows and then fallback slices, waiting until it can serve them all.

        `keys` selects leaves or whole nodes. `fresh=False` leaves the fresh queue and the pacing
        alone. `pad_value` replaces the data of padded records. `beta` overrides `priority_beta`.
        """
        fetch = self._sampler(slices, keys, fresh, pad_value, beta)
        return fetch(self.client._deadline(timeout), None)

    def batches(
        self,
        slices: int,
        prefetch: int = 2,
        timeout: float | None = None,
        keys: Iterable[KeyLike] | None = None,
        fresh: bool = True,
        *,
        pad_value: float | None = None,
        beta: float | None = None,
    ) -> Batches[Batch]:
        """Calls `sample` without end, staying up to `prefetch` batches ahead."""
        return Batches(
            self._sampler(slices, keys, fresh, pad_value, beta),
            as_int("prefetch", prefetch, low=0),
            self.client._seconds(timeout),
        )

    def can_sample(self, slices: int, fresh: bool = True) -> bool:
        """Whether `sample` would be served now."""
        request = pb.CanSampleRequest(
            table=self.name,
            slices=as_int("the number of slices", slices),
            fresh=as_bool("fresh", fresh),
        )
        return self.client._call("CanSample", request, pb.CanSampleResponse).can_sample

    def read(
        self,
        stream: str,
        start: int | None = None,
        stop: int | None = None,
        *,
        keys: Iterable[KeyLike] | None = None,
        as_tensordict: bool = False,
    ) -> Any:
        """The records that are held from position `start` up to `stop`, without marks."""
        _, records, plan = self._read(stream, start, stop, keys)
        return plan.to_tensordict(records) if as_tensordict else records

    def _read(
        self, stream: str, start: int | None, stop: int | None, keys: Iterable[KeyLike] | None
    ) -> tuple[int, Records, Plan]:
        request = pb.ReadRequest(
            table=self.name,
            stream=as_name("stream name", stream),
            start=None if start is None else as_int("start", start),
            stop=None if stop is None else as_int("stop", stop),
            keys=[] if keys is None else [{"path": key} for key in as_keys("keys", keys)],
        )
        reply = self.client._connection.call(
            "Read", request.SerializeToString(), self.client._deadline(None)
        )
        records, plan, header = open_reply(reply)
        return pb.ReadResponse.FromString(header).start, records, plan

    def export_memmap(self, path: str | PathLike[str], progress: bool = True) -> int:
        """Saves the records, stream after stream, as one flat TensorDict. Returns their number.

        `TensorDict.load_memmap(path)` opens it. Actors may go on writing meanwhile.
        """
        from replayring._transfer import export_table

        return export_table(self, Path(path), progress)

    def import_memmap(
        self, path: str | PathLike[str], prefix: str = "", progress: bool = True
    ) -> int:
        """Adds the records of a memory-mapped TensorDict as new streams. Returns their number.

        An export keeps its streams, with `prefix` before their names. In any other TensorDict the
        last batch dimension is time. The records are neither queued as fresh nor paced.
        """
        from replayring._transfer import import_table

        return import_table(self, Path(path), prefix, progress)

    def _update_sender(
        self, method: str, message: bytes, shape: Any, timeout: float | None
    ) -> Callable[[], UpdateResult]:
        seconds = self.client._seconds(timeout)

        def send() -> UpdateResult:
            reply = self.client._connection.call(method, message, Deadline(seconds))
            return UpdateResult.from_outcomes(pb.UpdateResponse.FromString(reply).outcomes, shape)

        return send

    def _encode_update(self, deadline: Deadline, *arguments: Any) -> bytes:
        if self._known_schema is not None:
            try:
                return encode_update(self.name, self._known_schema, *arguments)
            except InvalidArgument as error:
                if error.reason != "SCHEMA_MISMATCH":
                    raise
        schema = self._schema(deadline)
        if schema is None:
            # The table is empty, so every handle is stale.
            return encode_update(
                self.name, Schema(tensor_pb2.Layout()), arguments[0], {}, None, None, None, False
            )
        return encode_update(self.name, schema, *arguments)

    def update(
        self,
        handles: Any,
        patch: Any,
        mask: Any = None,
        *,
        version_key: KeyLike | None = None,
        version: Any = None,
        require_newer: bool = False,
        timeout: float | None = None,
    ) -> UpdateResult:
        """Patches keys of the records that are still held, all at one instant.

        The leaves of `patch`, and `mask`, start with the shape of `handles`. With `version_key`, a
        record takes the patch and `version` only if that is at least its stored one, or with
        `require_newer` above it. Of duplicate handles the last wins, or the highest version.
        """
        handles, deadline = as_handles(handles), self.client._deadline(timeout)
        message = self._encode_update(
            deadline, handles, patch, mask, version_key, version, require_newer
        )
        self.client._updates.flush(deadline)
        return self._update_sender("Update", message, handles.shape, timeout)()

    def update_async(
        self,
        handles: Any,
        patch: Any,
        mask: Any = None,
        *,
        version_key: KeyLike | None = None,
        version: Any = None,
        require_newer: bool = False,
        timeout: float | None = None,
    ) -> Future[UpdateResult]:
        """Copies the patch and returns. A client's updates of all kinds are applied in order.

        It blocks only while 64 MiB of them wait. If one fails, its future has the error, and the
        next update or `flush_updates` raises it.
        """
        handles, deadline = as_handles(handles), self.client._deadline(timeout)
        message = self._encode_update(
            deadline, handles, patch, mask, version_key, version, require_newer
        )
        send = self._update_sender("Update", message, handles.shape, timeout)
        return self.client._updates.submit(send, len(message), deadline)

    def update_priorities(
        self, handles: Any, priorities: Any, timeout: float | None = None
    ) -> UpdateResult:
        """A slice is drawn by the priority of its first record."""
        handles = as_handles(handles)
        message = encode_priorities(self.name, handles, priorities)
        self.flush_updates(timeout)
        return self._update_sender("UpdatePriorities", message, handles.shape, timeout)()

    def update_priorities_async(
        self, handles: Any, priorities: Any, timeout: float | None = None
    ) -> Future[UpdateResult]:
        """See `update_async`."""
        handles = as_handles(handles)
        message = encode_priorities(self.name, handles, priorities)
        send = self._update_sender("UpdatePriorities", message, handles.shape, timeout)
        return self.client._updates.submit(send, len(message), self.client._deadline(timeout))

    def flush_updates(self, timeout: float | None = None) -> None:
        """Returns once the client's background updates so far are applied."""
        self.client._updates.flush(self.client._deadline(timeout))

    def stats(self) -> TableStats:
        response = self.client._call("Stats", pb.StatsRequest(table=self.name), pb.StatsResponse)
        return table_stats(response.tables[0])

    def streams(self) -> list[StreamInfo]:
        """In order of name."""
        response = self._describe(self.client._deadline(None), list_streams=True)
        return [StreamInfo(s.name, s.oldest, s.end, tuple(s.gaps)) for s in response.streams]

    def end_streams(self) -> None:
        """Leaves a gap after the newest stored record of every stream. Writers go on."""
        self.client._call(
            "EndStreams", pb.EndStreamsRequest(table=self.name), pb.EndStreamsResponse
        )

    def clear(self) -> None:
        """Removes the records and resets the counts. Streams keep their positions and writers."""
        self.client._call(
            "ClearTable", pb.ClearTableRequest(table=self.name), pb.ClearTableResponse
        )

    def drop_stream(self, stream: str) -> None:
        request = pb.DropStreamRequest(table=self.name, stream=as_name("stream name", stream))
        self.client._call("DropStream", request, pb.DropStreamResponse)


def _restore(client: Client, info: bytes) -> Table:
    return Table(client, table_pb2.TableInfo.FromString(info))
