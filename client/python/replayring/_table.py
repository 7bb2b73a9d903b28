"""A table, as seen from a client."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from replayring._base.arguments import Key, KeyLike, as_bool, as_int, as_key, as_keys, as_name
from replayring._base.errors import InvalidArgument, NotFound
from replayring._cluster.remote_table import RemoteTable
from replayring._cluster.remote_view import RemoteView
from replayring._cluster.shards import Need
from replayring._cluster.stats import StreamInfo
from replayring._records.dtypes import Array
from replayring._records.handles import make_handles
from replayring._records.key_info import KeyInfo, describe_keys
from replayring._records.options import forms_of
from replayring._records.table_info import DEFAULT_VIEW, no_such_view, options_by_view
from replayring._records.tree import flatten
from replayring._records.wire import open_reply, parse_reply
from replayring._update.queue import UpdateQueue
from replayring._update.requests import UpdateResult
from replayring._update.updater import Updater
from replayring._view import View, _Sampling
from replayring._write.writer import MAX_BYTES, MAX_DELAY, VectorWriter, Writer
from replayring.v1 import service_pb2 as pb
from replayring.v1 import table_pb2


class Table(_Sampling):
    """Get one from `Client.create_table` or `Client.table`. It is thread-safe and can be pickled.

    It samples as its view "default". A `timeout` is in seconds. None means the client's, and
    `math.inf` waits for ever.
    """

    def __init__(self, client: Any, remote: RemoteTable, updates: UpdateQueue) -> None:
        super().__init__(RemoteView(remote, DEFAULT_VIEW), Updater(remote, updates))
        # The `Client` that made it, for users and pickles. Its type would need an import circle.
        self.client = client
        self.name = remote.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.client, self._remote.info.SerializeToString())

    def __repr__(self) -> str:
        return f"<Table {self.name!r} at {self.client.address}>"

    @property
    def schema(self) -> dict[str | Key, KeyInfo] | None:
        """Each key's dtype and shape in one record. None until the table has a schema."""
        schema = self._remote.fetch_schema(self._session.deadline())
        return None if schema is None else describe_keys(schema)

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

    def view(self, name: str, *, timeout: float | None = None, **options: Any) -> View:
        """Creates a named way of sampling the records, or joins it if its options agree.

        It takes every option that is not about storage, and starts with the records that are
        held. With no options it only joins, and raises NotFound if there is no such view.
        """
        view, deadline = View(self, as_name("view name", name)), self._session.deadline(timeout)
        if options:
            view._view.create(options, deadline)
        elif name not in options_by_view(self._remote.refresh(deadline)):
            missing = no_such_view(self.name, name)
            advice = "to create it, give an option, such as slice_len=None"
            raise NotFound(f"{missing}; {advice}", missing.reason)
        return view

    def views(self) -> list[str]:
        """Their names: "default", which is the table's own, and then the others in order."""
        return list(options_by_view(self._remote.refresh(self._session.deadline())))

    def drop_view(self, name: str) -> None:
        """The records stay. Learners that wait on the view get NotFound."""
        RemoteView(self._remote, as_name("view name", name)).drop(self._session.deadline())

    def add_keys(
        self,
        values: Any,
        *,
        evict: bool = False,
        timeout: float | None = None,
        ragged: Iterable[KeyLike] | None = None,
        json: Iterable[KeyLike] | None = None,
    ) -> None:
        """Gives `values` to the records that are held, and to later writes that lack the keys.

        `values` is like one record. If the larger records would pass `max_bytes`, it needs `evict`.
        `ragged` and `json` name those of the new keys that are so.
        """
        given = {"ragged": ragged, "json": json}
        forms = {name: as_keys(name, keys) for name, keys in given.items() if keys}
        if not flatten(values, forms_of(forms)).leaves:
            raise InvalidArgument("add_keys needs at least one key and its value")
        self.alter(defaults=values, evict=evict, timeout=timeout, **forms)

    def read(
        self,
        stream: str,
        start: int | None = None,
        stop: int | None = None,
        *,
        keys: Iterable[KeyLike] | None = None,
        as_tensordict: bool = False,
    ) -> Any:
        """The records that are held from position `start` up to `stop`, without marks.

        Negative positions count from the stream's end.
        """
        paths = [] if keys is None else [{"path": key} for key in as_keys("keys", keys)]
        records, plan, _ = open_reply(self._read(stream, start, stop, keys=paths))
        return plan.to_tensordict(records) if as_tensordict else records

    def handles(self, stream: str, start: int | None = None, stop: int | None = None) -> Array:
        """The handles of the records that `read` would return now."""
        reply = parse_reply(pb.ReadResponse, self._read(stream, start, stop, positions_only=True))
        stream_id = np.array(reply.stream_id, np.uint64).view(np.int64)
        return make_handles(stream_id, np.arange(reply.start, reply.stop))

    def _read(self, stream: str, start: int | None, stop: int | None, **fields: Any) -> bytes:
        request = pb.ReadRequest(
            table=self.name,
            stream=as_name("stream name", stream),
            start=None if start is None else as_int("start", start),
            stop=None if stop is None else as_int("stop", stop),
            accepts_ragged=True,
            **fields,
        )
        return next(iter(self._remote.ask("Read", request, Need.ONE).any().values()))

    def export_memmap(
        self, path: str | PathLike[str], progress: bool = True, *, compressed: bool = False
    ) -> int:
        """Saves the records, stream after stream, as one flat TensorDict. Returns their number.

        `TensorDict.load_memmap(path)` opens it. Actors may go on writing meanwhile. A `compressed`
        export is about the table's size, and only `import_memmap` reads it.
        """
        from replayring._datasets._export import export_table

        return export_table(self._remote, Path(path), progress, as_bool("compressed", compressed))

    def import_memmap(
        self, path: str | PathLike[str], prefix: str = "", progress: bool = True
    ) -> int:
        """Adds the records of a memory-mapped TensorDict as new streams. Returns their number.

        An export keeps its streams, with `prefix` before their names. In any other TensorDict the
        last batch dimension is time. The records are neither queued as fresh nor paced. An import
        that fails drops its streams again.
        """
        from replayring._datasets._import import import_table

        return import_table(self._remote, self._updater, Path(path), prefix, progress)

    def import_minari(
        self,
        dataset: Any,
        prefix: str = "",
        progress: bool = True,
        *,
        keys: Mapping[str, KeyLike | None] | None = None,
        reward_dtype: Any = "float32",
    ) -> int:
        """Adds the steps of a `MinariDataset`, or of a local one's id. Returns their number.

        They take the table's layout, or TorchRL's if it has no schema yet. `keys` says otherwise,
        as in `{"observation": "state", "info": None}`. A dataset that the table holds already is
        refused without another `prefix` for its streams. An import that fails drops them again.
        """
        from replayring._datasets._minari.importing import import_dataset

        options = (prefix, progress, keys or {}, reward_dtype)
        return import_dataset(self._remote, self._updater, dataset, *options)

    def export_minari(
        self,
        dataset_id: str,
        progress: bool = True,
        *,
        keys: Mapping[str, KeyLike | None] | None = None,
        finished_only: bool = False,
        **options: Any,
    ) -> Any:
        """Saves the episodes as a local Minari dataset, and returns that.

        `keys` is as in `import_minari`. The other options, such as `env`, `observation_space` and
        `author`, go to `minari.create_dataset_from_buffers`. Actors may go on writing meanwhile.
        """
        from replayring._datasets._minari.exporting import export_dataset

        finished_only = as_bool("finished_only", finished_only)
        return export_dataset(
            self._remote, dataset_id, progress, keys or {}, finished_only, options
        )

    def report(
        self,
        path: str | PathLike[str],
        *,
        reward_key: KeyLike | None = None,
        max_bytes: int = 128 << 20,
    ) -> Path:
        """Writes one HTML file that shows what the table holds, and returns its path.

        Of a large table it reads a sample of about `max_bytes`. It consumes nothing.
        """
        from replayring._datasets._report.page import write_report

        reward = None if reward_key is None else as_key(reward_key)
        return write_report(self._remote, Path(path), reward, as_int("max_bytes", max_bytes, 1))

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

    def flush_updates(self, timeout: float | None = None) -> None:
        """Returns once the client's background updates so far are applied."""
        self._updater.flush(self._session.deadline(timeout))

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
        self._session.forget_gatherers(self.name)

    def drop_stream(self, stream: str) -> None:
        self._remote.drop_stream(stream)


def _restore(client: Any, info: bytes) -> Table:
    """Pickles name this function, so it must keep its name and its module."""
    table: Table = client._table_of(table_pb2.TableInfo.FromString(info))
    return table
