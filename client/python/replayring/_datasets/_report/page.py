"""Puts the report together."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from replayring._base.arguments import Key
from replayring._base.errors import InvalidArgument
from replayring._cluster.remote_table import RemoteTable
from replayring._cluster.stats import TableStats
from replayring._datasets._reading import Streams
from replayring._datasets._report import sections
from replayring._datasets._report.charts import bar
from replayring._datasets._report.episodes import Episode, EpisodeLog
from replayring._datasets._report.frames import image_fields, read_film
from replayring._datasets._report.markup import Markup, byte_size, grid, tag
from replayring._datasets._report.survey import Survey, survey_table
from replayring._records.options import decode_options
from replayring._records.schema import Schema
from replayring._records.table_info import DEFAULT_VIEW, options_by_view
from replayring.v1.table_pb2 import TableInfo, TableOptions

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_STREAMS = 24
_FILM_RECORDS = 200
_USUAL_OPTIONS = (
    ("strict_length", True),
    ("truncated_key", ("next", "truncated")),
    ("init_key", ("is_init",)),
)
_COUNTS = {
    "sampled": "records sampled",
    "fresh_queued": "queued",
    "fresh_served": "served fresh",
    "fresh_dropped": "dropped",
    "awaited": "awaited",
    "leased": "leased",
    "finished": "finished",
    "given_up": "given up",
    "stale_dropped": "stale",
}


def write_report(table: RemoteTable, path: Path, reward_key: Key | None, max_bytes: int) -> Path:
    if path.is_dir():
        raise InvalidArgument(f"{str(path)!r} is a folder, and a report is one file")
    streams, stats = table.streams(), table.stats()
    schema = table.fetch_schema(table.session.deadline())
    held = sum(stream.end - stream.oldest for _, stream in streams)
    body = [tag("h1", table.name), tag("p", time.strftime("replayring table, %Y-%m-%d %H:%M %Z"))]
    if schema is None:
        body += [_tiles(table.info, stats, streams, None), tag("p.note", "It has no records yet.")]
    else:
        mean_bytes = stats.bytes / max(stats.size, 1)
        survey = survey_table(table, schema, streams, mean_bytes, reward_key, max_bytes)
        body += [_tiles(table.info, stats, streams, survey.episodes), _coverage(survey, held)]
        body += sections.alarms(survey.keys)
        if held:
            body += sections.episodes(survey.episodes)
            body += _films(table, schema, streams, survey.episodes, max_bytes)
        body += sections.keys(survey.keys)
    body += [*_views(table.info, stats), *_streams(table.info, streams)]
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", table.name),
        tag("style", Markup((resources.files(__package__) / "style.css").read_text("utf-8"))),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"<!doctype html>\n{tag('html', head, tag('body', *body), lang='en')}\n", "utf-8"
    )
    return path


def _tiles(info: TableInfo, stats: TableStats, streams: Streams, log: EpisodeLog | None) -> Markup:
    def tile(name: str, value: str, detail: str, *more: Markup) -> Markup:
        return tag("div.card", tag("small", name), tag("b", value), *more, tag("small", detail))

    options, shards = info.options, len({shard for shard, _ in streams})
    room = min(options.stream_capacity * max(len(streams), 1), options.max_records or 2**63)
    full = max(stats.size / room, stats.bytes / options.max_bytes if options.max_bytes else 0)
    each = byte_size(stats.bytes / max(stats.size, 1))
    limit = f"of up to {options.stream_capacity:,} records"
    reuse = stats.sampled + sum(view.sampled for view in stats.views.values())
    return tag(
        "div.tiles",
        tile("records", f"{stats.size:,}", f"{full:.0%} full", bar(full)),
        tile("memory", byte_size(stats.bytes), f"{each} a record"),
        tile("streams", f"{len(streams):,}", f"on {shards} shards" if shards > 1 else limit),
        tile("episodes", f"{len(log.whole) if log else 0:,}", "whole, among those read"),
        tile(
            "inserted", f"{stats.inserted:,}", f"{reuse / max(stats.inserted, 1):.2f} samples each"
        ),
    )


def _coverage(survey: Survey, held: int) -> Markup:
    least, most = (pick(summary.records for summary in survey.keys) for pick in (min, max))
    if least == held:
        return tag("p.note", f"All {held:,} records were read." if held else "It has no records.")
    read = f"{least:,}" if least == most else f"{least:,} to {most:,}, depending on the key,"
    return tag(
        "p.note",
        tag("b", "This is a sample. "),
        f"Of {held:,} records, {read} were read, in windows spread over the table.",
        " An episode that is longer than a window is missed." if most < held else None,
    )


def _films(
    table: RemoteTable, schema: Schema, streams: Streams, log: EpisodeLog, max_bytes: int
) -> Iterator[Markup]:
    if not (fields := image_fields(schema, table.info.options)):
        return
    if log.reward_key and (scored := [e for e in log.whole if math.isfinite(e.total)]):
        episode = max(scored, key=lambda e: (e.total, e.start))
        which = f"The episode with the highest return, {episode.total:.6g}"
    elif log.whole:
        episode, which = max(log.whole, key=lambda e: e.start), "The latest episode"
    else:
        stream = max((stream for _, stream in streams), key=lambda s: s.end - s.oldest)
        start = max(stream.oldest, stream.end - _FILM_RECORDS)
        episode, which = Episode(stream.name, start, stream.end - start, 0), "The newest records"
    budget = max_bytes // len(fields)
    shown = [read_film(table, schema, streams, field, episode, budget) for field in fields]
    yield from sections.films(shown, episode, which)


def _options(options: TableOptions) -> Iterator[Markup]:
    for name, value in decode_options(options).items():
        if value is not None and (name, value) not in _USUAL_OPTIONS:
            text = repr(list(value) if name == "defaults" else value)
            yield tag("code.option", f"{name}={text[:200]}{'…' * (len(text) > 200)}")


def _views(info: TableInfo, stats: TableStats) -> Iterator[Markup]:
    figures = {DEFAULT_VIEW: stats} | stats.views
    counts = [n for n in _COUNTS if n == "sampled" or any(getattr(s, n) for s in figures.values())]
    rows = (
        tag(
            "tr",
            tag("td", tag("code", name)),
            tag("td", *_options(options)),
            *(tag("td.number", f"{getattr(figures[name], count):,}") for count in counts),
        )
        for name, options in options_by_view(info).items()
        if name in figures
    )
    yield tag("h2", "Views")
    yield tag("p", "The ways in which learners sample these records.")
    yield grid(("view", "options", *(f">{_COUNTS[count]}" for count in counts)), rows)


def _streams(info: TableInfo, streams: Streams) -> Iterator[Markup]:
    rows = [
        tag(
            "tr",
            tag("td", tag("code", s.name)),
            tag("td", bar((s.end - s.oldest) / info.options.stream_capacity)),
            *(tag("td.number", f"{n:,}") for n in (s.end - s.oldest, s.oldest, len(s.gaps), shard)),
        )
        for shard, s in streams[:_MOST_STREAMS]
    ]
    if rows:
        which = f"The first {len(rows)} of {len(streams):,}" if streams[len(rows) :] else "All"
        yield tag("h2", "Streams")
        yield tag("p", f"{which}, in order of name.")
        yield grid(("stream", "fill", ">records", ">oldest position", ">gaps", ">shard"), rows)
