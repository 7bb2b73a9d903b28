"""Reads a whole table piece by piece, while actors may go on writing."""

from __future__ import annotations

import bisect
import functools
import operator
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from replayring._base.arguments import Key, key_name
from replayring._base.errors import AlreadyExists, InvalidArgument, NotFound
from replayring._cluster.remote_table import RemoteTable
from replayring._datasets import _index
from replayring._records.schema import Schema
from replayring._records.wire import open_reply, parse_reply
from replayring.v1 import service_pb2 as pb
from replayring.v1 import table_pb2, tensor_pb2

# Pairs of a shard's number and one of its streams.
Streams: TypeAlias = list[tuple[int, table_pb2.StreamInfo]]


@dataclass(frozen=True)
class Reply:
    stream: str
    start: int
    count: int
    follows_gap: bool
    has_priorities: bool
    # A serialized ReadResponse.
    message: bytes

    def columns(self, keys: Collection[Key]) -> dict[Key, Any]:
        records = open_reply(self.message)[0]
        return {key: functools.reduce(operator.getitem, key, records) for key in keys}


class TableReader:
    """Reads the records that the table held when the reader was made, if it still does."""

    def __init__(
        self,
        table: RemoteTable,
        schema: Schema,
        request: pb.ReadRequest,
        streams: Streams | None = None,
    ) -> None:
        """`request` says what to ask for besides the records. `streams` may be parts of streams."""
        self._table, self._request = table, request
        self._record_bytes, self._added_keys = schema.record_bytes, set(schema.defaults)
        self._streams = table.streams() if streams is None else streams
        self.total = sum(stream.end - stream.oldest for _, stream in self._streams)
        # The size of texts is known only from replies, so the first ones are short.
        self._step = 1 if schema.has_text else self._fitting(0)

    def __iter__(self) -> Iterator[Reply]:
        for shard, stream in self._streams:
            yield from self._replies(shard, stream)

    def _fitting(self, reply_bytes_per_record: int) -> int:
        return 1 + _index.PIECE_BYTES // (8 + max(self._record_bytes, reply_bytes_per_record))

    def _replies(self, shard: int, stream: table_pb2.StreamInfo) -> Iterator[Reply]:
        edges = [*stream.gaps, stream.end]
        start, following = stream.oldest, None
        while start < stream.end:
            stop = min(start + self._step, edges[bisect.bisect(edges, start)])
            try:
                message = self._read(shard, stream.name, start, stop)
            except NotFound:
                return
            except InvalidArgument as error:
                if error.reason != "TOO_LARGE" or stop - start == 1:
                    raise
                self._step = (stop - start) // 2
                continue
            response = parse_reply(pb.ReadResponse, message)
            if response.stream_id != stream.id:
                # It was dropped, and this is a new stream of the same name.
                return
            self._check_keys(shard, response)
            count = response.records.nodes[0].batch_size[0]
            if count:
                follows_gap = response.start != following or response.start in stream.gaps
                has_priorities = len(response.priorities) == count
                yield Reply(
                    stream.name, response.start, count, follows_gap, has_priorities, message
                )
                following = response.start + count
                self._step = min(4 * self._step, self._fitting(len(message) // count))
            start = stop

    def _check_keys(self, shard: int, response: pb.ReadResponse) -> None:
        keys = {tuple(leaf.key.path) for leaf in response.records.leaves}
        if keys and (absent := self._added_keys - keys):
            raise AlreadyExists(
                f"shard {shard} lacks the key {key_name(min(absent))}, which others have; "
                "if add_keys was interrupted, repeating it finishes it"
            )

    def _read(self, shard: int, stream: str, start: int, stop: int) -> bytes:
        request, session = self._request, self._table.session
        request.stream, request.start, request.stop = stream, start, stop
        return session.shards.call(shard, "Read", request.SerializeToString(), session.deadline())


def read_keys(
    table: RemoteTable, schema: Schema, keys: Collection[Key], streams: Streams | None = None
) -> TableReader:
    leaves = [leaf for leaf in schema.layout.leaves if tuple(leaf.key.path) in keys]
    paths = [leaf.key for leaf in leaves]
    request = pb.ReadRequest(table=table.name, keys=paths, accepts_ragged=True)
    return TableReader(table, Schema(tensor_pb2.Layout(leaves=leaves)), request, streams)
