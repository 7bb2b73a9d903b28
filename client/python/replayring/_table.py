"""A table, as seen from a client."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf.message import Message

from replayring._base.arguments import Deadline, KeyLike, as_bool, as_int, as_keys, as_name
from replayring._base.errors import InvalidArgument, Timeout
from replayring._cluster.placement import describe_table
from replayring._cluster.shards import Need, Replies
from replayring._cluster.stats import StreamInfo, TableStats, table_stats
from replayring._records.batch import Batch
from replayring._records.handles import as_handles
from replayring._records.options import decode_options
from replayring._records.schema import Schema
from replayring._records.wire import open_reply
from replayring._sample.out import Destination
from replayring._sample.prefetch import Batches
from replayring._sample.sampler import Sampler
from replayring._update.requests import Update, UpdateResult, encode_priorities, encode_update
from replayring._write.writer import MAX_BYTES, MAX_DELAY, VectorWriter, Writer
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
        self._usual_sampler: tuple[int, Sampler] | None = None
        self._known_schema = Schema(info.schema) if info.HasField("schema") else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.client, self._info.SerializeToString())

    def __repr__(self) -> str:
        return f"<Table {self.name!r} at {self.client.address}>"

    @property
    def options(self) -> dict[str, Any]:
        """As `create_table` takes them."""
        return decode_options(self._info.options)

    def _schema(self, deadline: Deadline) -> Schema | None:
        """Asks the daemon, since the table may have been dropped and made anew."""
        self._learn(describe_table(self.client._shards, self.name, deadline))
        return self._known_schema

    def _propose_schema(self, schema: Schema, deadline: Deadline) -> Schema:
        """Shard 0 decides, and the others learn of it from their writers."""
        request = pb.ProposeSchemaRequest(table=self.name, schema=schema.layout)
        reply = self.client._shards.call(0, "ProposeSchema", request.SerializeToString(), deadline)
        self._known_schema = Schema(pb.ProposeSchemaResponse.FromString(reply).schema)
        return self._known_schema

    def _note_change(self) -> None:
        if gatherer := self.client._gatherers.get(self.name):
            gatherer.expire()

    def _ask(self, method: str, request: Message, need: Need) -> Replies:
        deadline = self.client._deadline(None)
        return self.client._shards.ask(method, request.SerializeToString(), deadline, need)

    def _command(self, method: str, request: Message) -> None:
        self.client._shards.command(
            method, request.SerializeToString(), self.client._deadline(None)
        )
        self._note_change()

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

    def sample(
        self,
        slices: int,
        timeout: float | None = None,
        keys: Iterable[KeyLike] | None = None,
        fresh: bool = True,
        *,
        pad_value: float | None = None,
        beta: float | None = None,
        out: Any = None,
    ) -> Batch:
        """Returns fresh windows and then fallback slices, waiting until it can serve them all.

        `keys` selects leaves or whole nodes. `fresh=False` leaves the fresh queue and the pacing
        alone. `pad_value` replaces the data of padded records. `beta` overrides `priority_beta`.

        `out` is a TensorDict or nested dict of arrays, such as pinned ones. Its keys are sampled
        and copied into them, and the batch's data are views of them.
        """
        deadline = self.client._deadline(timeout)
        if out is not None:
            if keys is not None:
                raise InvalidArgument("out selects the keys, so keys must not be given too")
            return self._sample_into(Destination(out), slices, deadline, fresh, pad_value, beta)
        if keys is not None or pad_value is not None or beta is not None or fresh is not True:
            return Sampler(self, slices, keys, fresh, pad_value, beta)(deadline, None)
        # Most learners ask for the same each time.
        usual = self._usual_sampler
        if usual is None or usual[0] != slices or type(slices) is not int:
            usual = self._usual_sampler = slices, Sampler(self, slices)
        return usual[1](deadline, None)

    def _sample_into(
        self, out: Destination, slices: int, deadline: Deadline, *options: Any
    ) -> Batch:
        sampler = Sampler(self, slices, list(out.arrays), *options)
        while (schema := self._known_schema or self._schema(deadline)) is None:
            if deadline.passed():
                raise Timeout("timed out waiting for records; the table is empty", "TIMEOUT")
            time.sleep(deadline.clip(0.02))
        out.check(schema, self._info.options, slices)
        return out.fill(sampler(deadline, None))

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
            Sampler(self, slices, keys, fresh, pad_value, beta),
            self._may_pipeline,
            as_int("prefetch", prefetch, low=0),
            self.client._seconds(timeout),
        )

    def _may_pipeline(self) -> bool:
        # Requests that overlap may be served in any order, and a seed promises one. A shard whose
        # replies queued up would be taken for one that is away.
        first, *others = self.client._shards.connections
        return not self._info.options.HasField("seed") and not others and first.is_far()

    def can_sample(self, slices: int, fresh: bool = True) -> bool:
        """Whether `sample` would be served now."""
        slices, fresh = as_int("the number of slices", slices), as_bool("fresh", fresh)
        request = pb.CanSampleRequest(table=self.name, slices=slices, fresh=fresh)
        deadline = self.client._deadline(None)
        reply = self.client._shards.call_only("CanSample", request.SerializeToString(), deadline)
        if reply is not None:
            return pb.CanSampleResponse.FromString(reply).can_sample
        sample = pb.SampleRequest(table=self.name, slices=slices, fresh=fresh)
        return self.client._gatherer(self._info).can_sample(sample, deadline)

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
        request = pb.ReadRequest(
            table=self.name,
            stream=as_name("stream name", stream),
            start=None if start is None else as_int("start", start),
            stop=None if stop is None else as_int("stop", stop),
            keys=[] if keys is None else [{"path": key} for key in as_keys("keys", keys)],
        )
        reply = next(iter(self._ask("Read", request, Need.ONE).any().values()))
        records, plan, _ = open_reply(reply)
        return plan.to_tensordict(records) if as_tensordict else records

    def export_memmap(
        self, path: str | PathLike[str], progress: bool = True, *, compressed: bool = False
    ) -> int:
        """Saves the records, stream after stream, as one flat TensorDict. Returns their number.

        `TensorDict.load_memmap(path)` opens it. Actors may go on writing meanwhile. A `compressed`
        export is about the table's size, and only `import_memmap` reads it.
        """
        from replayring.datasets._export import export_table

        return export_table(self, Path(path), progress, as_bool("compressed", compressed))

    def import_memmap(
        self, path: str | PathLike[str], prefix: str = "", progress: bool = True
    ) -> int:
        """Adds the records of a memory-mapped TensorDict as new streams. Returns their number.

        An export keeps its streams, with `prefix` before their names. In any other TensorDict the
        last batch dimension is time. The records are neither queued as fresh nor paced. An import
        that fails drops its streams again.
        """
        from replayring.datasets._import import import_table

        return import_table(self, Path(path), prefix, progress)

    def _encode_update(self, deadline: Deadline, handles: Any, *arguments: Any) -> Update:
        handles = as_handles(handles)
        if self._known_schema is not None:
            try:
                return encode_update(self.name, self._known_schema, handles, *arguments)
            except InvalidArgument as error:
                if error.reason != "SCHEMA_MISMATCH":
                    raise
        schema = self._schema(deadline)
        if schema is None:
            # The table is empty, so every handle is stale.
            return encode_update(self.name, Schema(tensor_pb2.Layout()), handles, {})
        return encode_update(self.name, schema, handles, *arguments)

    def _apply(self, update: Update, deadline: Deadline) -> UpdateResult:
        self.client._updates.flush(deadline)
        return self._send(update, deadline)

    def _submit(self, update: Update, timeout: float | None) -> Future[UpdateResult]:
        seconds = self.client._seconds(timeout)
        return self.client._updates.submit(
            lambda: self._send(update, Deadline(seconds)), update.size, Deadline(seconds)
        )

    def _send(self, update: Update, deadline: Deadline) -> UpdateResult:
        result, offers = update.send(self.client._shards, deadline)
        if gatherer := self.client._gatherers.get(self.name):
            gatherer.note(offers)
        return result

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
        deadline = self.client._deadline(timeout)
        arguments = (patch, mask, version_key, version, require_newer)
        return self._apply(self._encode_update(deadline, handles, *arguments), deadline)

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
        deadline = self.client._deadline(timeout)
        arguments = (patch, mask, version_key, version, require_newer)
        return self._submit(self._encode_update(deadline, handles, *arguments), timeout)

    def update_priorities(
        self, handles: Any, priorities: Any, timeout: float | None = None
    ) -> UpdateResult:
        """A slice is drawn by the priority of its first record."""
        update = encode_priorities(self.name, as_handles(handles), priorities)
        return self._apply(update, self.client._deadline(timeout))

    def update_priorities_async(
        self, handles: Any, priorities: Any, timeout: float | None = None
    ) -> Future[UpdateResult]:
        """See `update_async`."""
        return self._submit(encode_priorities(self.name, as_handles(handles), priorities), timeout)

    def flush_updates(self, timeout: float | None = None) -> None:
        """Returns once the client's background updates so far are applied."""
        self.client._updates.flush(self.client._deadline(timeout))

    def stats(self) -> TableStats:
        """The sums over the shards that are there."""
        replies = self._ask("Stats", pb.StatsRequest(table=self.name), Need.ONE)
        shards = [pb.StatsResponse.FromString(reply).tables[0] for reply in replies.any().values()]
        return table_stats(shards, replies.away)

    def streams(self) -> list[StreamInfo]:
        """In order of name."""
        request = pb.DescribeTableRequest(table=self.name, list_streams=True)
        streams = [
            StreamInfo(stream.name, stream.oldest, stream.end, tuple(stream.gaps), shard)
            for shard, reply in self._ask("DescribeTable", request, Need.ALL).any().items()
            for stream in pb.DescribeTableResponse.FromString(reply).streams
        ]
        return sorted(streams, key=lambda stream: stream.name)

    def end_streams(self) -> None:
        """Leaves a gap after the newest stored record of every stream. Writers go on."""
        self._command("EndStreams", pb.EndStreamsRequest(table=self.name))

    def clear(self) -> None:
        """Removes the records and resets the counts. Streams keep their positions and writers."""
        self._command("ClearTable", pb.ClearTableRequest(table=self.name))
        self.client._gatherers.pop(self.name, None)

    def drop_stream(self, stream: str) -> None:
        request = pb.DropStreamRequest(table=self.name, stream=as_name("stream name", stream))
        self._command("DropStream", request)


def _restore(client: Client, info: bytes) -> Table:
    return Table(client, table_pb2.TableInfo.FromString(info))
