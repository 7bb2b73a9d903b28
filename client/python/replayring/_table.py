"""A table, as seen from a client."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from os import PathLike
from pathlib import Path
from typing import Any

from replayring._base.arguments import Deadline, KeyLike, as_bool, as_int, as_keys, as_name
from replayring._base.errors import InvalidArgument, Timeout
from replayring._cluster.remote_table import RemoteTable
from replayring._cluster.shards import Need
from replayring._cluster.stats import StreamInfo, TableStats
from replayring._records.batch import Batch
from replayring._records.options import decode_options
from replayring._records.wire import open_reply, parse_reply
from replayring._sample.out import OutArrays
from replayring._sample.prefetch import Batches
from replayring._sample.sampler import Sampler, may_pipeline
from replayring._update.queue import UpdateQueue
from replayring._update.requests import UpdateResult
from replayring._update.updater import Updater
from replayring._write.writer import MAX_BYTES, MAX_DELAY, VectorWriter, Writer
from replayring.v1 import service_pb2 as pb
from replayring.v1 import table_pb2


class Table:
    """Get one from `Client.create_table` or `Client.table`. It is thread-safe and can be pickled.

    A `timeout` is in seconds. None means the client's, and `math.inf` waits for ever.
    """

    def __init__(self, client: Any, remote: RemoteTable, updates: UpdateQueue) -> None:
        # The `Client` that made it, for users and pickles. Its type would need an import circle.
        self.client = client
        self.name = remote.name
        self._remote, self._session = remote, remote.session
        self._updater = Updater(remote, updates)
        self._usual_sampler: tuple[int, Sampler] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.client, self._remote.info.SerializeToString())

    def __repr__(self) -> str:
        return f"<Table {self.name!r} at {self.client.address}>"

    @property
    def options(self) -> dict[str, Any]:
        """As `create_table` takes them."""
        return decode_options(self._remote.info.options)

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
            self._remote,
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
            self._remote,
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
        deadline = self._session.deadline(timeout)
        if out is not None:
            if keys is not None:
                raise InvalidArgument("out selects the keys, so keys must not be given too")
            return self._sample_into(OutArrays(out), slices, deadline, fresh, pad_value, beta)
        if keys is not None or pad_value is not None or beta is not None or fresh is not True:
            return Sampler(self._remote, slices, keys, fresh, pad_value, beta)(deadline, None)
        # Most learners ask for the same each time.
        usual = self._usual_sampler
        if (
            usual is None
            or usual[0] != slices
            or type(slices) is not int
            or usual[1].info is not self._remote.info
        ):
            usual = self._usual_sampler = slices, Sampler(self._remote, slices)
        return usual[1](deadline, None)

    def _sample_into(self, out: OutArrays, slices: int, deadline: Deadline, *options: Any) -> Batch:
        sampler = Sampler(self._remote, slices, list(out.arrays), *options)
        while (schema := self._remote.known_schema or self._remote.fetch_schema(deadline)) is None:
            if deadline.passed():
                raise Timeout("timed out waiting for records; the table is empty", "TIMEOUT")
            time.sleep(deadline.clip(0.02))
        out.check(schema, self._remote.info.options, slices)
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
            Sampler(self._remote, slices, keys, fresh, pad_value, beta),
            functools.partial(may_pipeline, self._remote),
            as_int("prefetch", prefetch, low=0),
            self._session.seconds(timeout),
        )

    def can_sample(self, slices: int, fresh: bool = True) -> bool:
        """Whether `sample` would be served now."""
        slices, fresh = as_int("the number of slices", slices), as_bool("fresh", fresh)
        request = pb.CanSampleRequest(table=self.name, slices=slices, fresh=fresh)
        deadline = self._session.deadline()
        reply = self._session.shards.call_only("CanSample", request.SerializeToString(), deadline)
        if reply is not None:
            return parse_reply(pb.CanSampleResponse, reply).can_sample
        sample = pb.SampleRequest(table=self.name, slices=slices, fresh=fresh)
        return self._session.gatherer_of(self._remote.info).can_sample(sample, deadline)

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
        reply = next(iter(self._remote.ask("Read", request, Need.ONE).any().values()))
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

        return export_table(self._remote, Path(path), progress, as_bool("compressed", compressed))

    def import_memmap(
        self, path: str | PathLike[str], prefix: str = "", progress: bool = True
    ) -> int:
        """Adds the records of a memory-mapped TensorDict as new streams. Returns their number.

        An export keeps its streams, with `prefix` before their names. In any other TensorDict the
        last batch dimension is time. The records are neither queued as fresh nor paced. An import
        that fails drops its streams again.
        """
        from replayring.datasets._import import import_table

        return import_table(self._remote, self._updater, Path(path), prefix, progress)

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
        deadline = self._session.deadline(timeout)
        arguments = (patch, mask, version_key, version, require_newer)
        return self._updater.apply(
            self._updater.encode_patch(deadline, handles, *arguments), deadline
        )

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
        deadline = self._session.deadline(timeout)
        arguments = (patch, mask, version_key, version, require_newer)
        return self._updater.submit(
            self._updater.encode_patch(deadline, handles, *arguments), timeout
        )

    def update_priorities(
        self, handles: Any, priorities: Any, timeout: float | None = None
    ) -> UpdateResult:
        """A slice is drawn by the priority of its first record."""
        update = self._updater.encode_priorities(handles, priorities)
        return self._updater.apply(update, self._session.deadline(timeout))

    def update_priorities_async(
        self, handles: Any, priorities: Any, timeout: float | None = None
    ) -> Future[UpdateResult]:
        """See `update_async`."""
        return self._updater.submit(self._updater.encode_priorities(handles, priorities), timeout)

    def flush_updates(self, timeout: float | None = None) -> None:
        """Returns once the client's background updates so far are applied."""
        self._updater.flush(self._session.deadline(timeout))

    def stats(self) -> TableStats:
        """The sums over the shards that are there."""
        return self._remote.stats()

    def streams(self) -> list[StreamInfo]:
        """In order of name."""
        return [
            StreamInfo(stream.name, stream.oldest, stream.end, tuple(stream.gaps), shard)
            for shard, stream in self._remote.streams()
        ]

    def end_streams(self) -> None:
        """Leaves a gap after the newest stored record of every stream. Writers go on."""
        self._remote.command("EndStreams", pb.EndStreamsRequest(table=self.name))

    def clear(self) -> None:
        """Removes the records and resets the counts. Streams keep their positions and writers."""
        self._remote.command("ClearTable", pb.ClearTableRequest(table=self.name))
        self._session.gatherers.pop(self.name, None)

    def drop_stream(self, stream: str) -> None:
        self._remote.drop_stream(stream)


def _restore(client: Any, info: bytes) -> Table:
    """Pickles name this function, so it must keep its name and its module."""
    table: Table = client._table_of(table_pb2.TableInfo.FromString(info))
    return table
