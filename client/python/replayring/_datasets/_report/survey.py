"""Reads a bounded sample of a table, and sums it up."""

from __future__ import annotations

import bisect
import itertools
from dataclasses import dataclass

from replayring._base.arguments import Key, key_name
from replayring._base.errors import InvalidArgument
from replayring._cluster.remote_table import RemoteTable
from replayring._datasets._boundaries import REWARD_KEYS, Boundaries
from replayring._datasets._reading import Streams, read_keys
from replayring._datasets._report.episodes import EpisodeLog
from replayring._datasets._report.summary import KeySummary
from replayring._records.schema import Field, Schema
from replayring.v1.table_pb2 import StreamInfo

_MOST_RECORDS = 1_000_000
_MOST_STREAMS = 1000
_WINDOWS = 32
# Keys up to this size are read for more records than images and texts are.
_SMALL_BYTES = 256
_GOLDEN_RATIO = 0.6180339887498949


@dataclass(frozen=True)
class Survey:
    keys: list[KeySummary]
    episodes: EpisodeLog


def survey_table(
    table: RemoteTable,
    schema: Schema,
    streams: Streams,
    mean_bytes: float,
    reward_key: Key | None,
    max_bytes: int,
) -> Survey:
    """`mean_bytes` is what the daemon keeps for a record: a guess at the size of its texts."""
    log = EpisodeLog(Boundaries(table.info, schema), _reward(schema, reward_key))
    small = [f for f in schema.fields if f.key in log.keys or _is_small(f)]
    large = [f for f in schema.fields if f.key not in log.keys and not _is_small(f)]
    summaries: dict[Key, KeySummary] = {}
    groups = [fields for fields in (small, large) if fields]
    for fields in groups:
        size = sum(f.nbytes for f in fields) + mean_bytes * any(f.dtype.is_text for f in fields)
        budget = max_bytes // len(groups)
        parts = spread(streams, max(1, min(_MOST_RECORDS, int(budget / max(size, 1)))))
        reader = read_keys(table, schema, {field.key for field in fields}, parts)
        own = {field.key: KeySummary(field, reader.total) for field in fields}
        gaps = {stream.name: set(stream.gaps) for _, stream in streams}
        spent = 0
        for reply in reader:
            columns = reply.columns(own)
            for key, summary in own.items():
                summary.add(columns[key], reply)
            if fields is small:
                log.add(columns, reply, reply.start == 0 or reply.start in gaps[reply.stream])
            # Texts and compressed ragged keys can be far larger than the guess.
            spent += len(reply.message)
            if spent > 2 * budget + (1 << 20):
                break
        summaries |= own
    return Survey([summaries[field.key] for field in schema.fields], log)


def _is_small(field: Field) -> bool:
    return not field.dtype.is_text and field.nbytes <= _SMALL_BYTES


def _reward(schema: Schema, given: Key | None) -> Key | None:
    def holds_numbers(key: Key) -> bool:
        dtype = schema.field(key).dtype
        return not dtype.is_text and dtype.numpy.kind != "c"

    if given is not None and not holds_numbers(given):
        raise InvalidArgument(f"reward_key {key_name(given)} does not hold real numbers")
    return given or next((k for k in REWARD_KEYS if k in schema and holds_numbers(k)), None)


def spread(streams: Streams, count: int) -> Streams:
    """Up to `count` records, in windows all over the table that end with its last record."""
    streams = [(shard, stream) for shard, stream in streams if stream.end > stream.oldest]
    edges = [0, *itertools.accumulate(stream.end - stream.oldest for _, stream in streams)]
    total = edges[-1]
    if total <= count and len(streams) <= _MOST_STREAMS:
        return streams
    count = min(count, total, total * _MOST_STREAMS // len(streams))
    windows, parts = min(_WINDOWS, count), Streams()
    for number in range(windows):
        low, high = total * number // windows, total * (number + 1) // windows
        # At even distances, the windows could all fall on the same part of equally long streams.
        shift = 1 - (windows - 1 - number) * _GOLDEN_RATIO % 1
        start = low + int(shift * (high - low - count // windows))
        stop, first = start + count // windows, bisect.bisect(edges, start) - 1
        # Each stream takes a call, and very short ones may crowd into one window.
        last = min(bisect.bisect_left(edges, stop), first + 2 * _MOST_STREAMS // windows)
        for index in range(first, last):
            shard, stream = streams[index]
            offset = stream.oldest - edges[index]
            parts.append((shard, clip(stream, start + offset, stop + offset)))
    return parts


def clip(stream: StreamInfo, start: int, stop: int) -> StreamInfo:
    start, stop = max(start, stream.oldest), min(stop, stream.end)
    gaps = [gap for gap in stream.gaps if start < gap < stop]
    return StreamInfo(name=stream.name, id=stream.id, oldest=start, end=stop, gaps=gaps)
