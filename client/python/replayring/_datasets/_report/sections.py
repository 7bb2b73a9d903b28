"""The parts of the page that show records."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from replayring._datasets._report.charts import histogram, scatter
from replayring._datasets._report.episodes import Episode, EpisodeLog
from replayring._datasets._report.frames import Film
from replayring._datasets._report.markup import Markup, grid, key_label, number, tag
from replayring._datasets._report.summary import KeySummary, Range
from replayring._records.dtypes import BYTES, RaggedType

_MOST_ALARMS = 6


def _oddities(summary: KeySummary) -> Iterator[Markup]:
    for name, oddity in (("NaN", summary.nan), ("infinite", summary.infinite)):
        if oddity.first is not None:
            stream, position, index = oddity.first
            yield tag(
                "span",
                tag("b", f"{oddity.count:,} {name}"),
                " in ",
                key_label(summary.field.key),
                ", first in stream ",
                tag("code", stream),
                f" at position {position:,}" + (f", index {index}" if index else ""),
            )


def alarms(keys: list[KeySummary]) -> Iterator[Markup]:
    found = [oddity for summary in keys for oddity in _oddities(summary)]
    lines = [tag("p.alarm", oddity) for oddity in found]
    yield from lines[:_MOST_ALARMS]
    if rest := lines[_MOST_ALARMS:]:
        yield tag("details", tag("summary", f"{len(rest):,} more"), *rest)


def episodes(log: EpisodeLog) -> Iterator[Markup]:
    yield tag("h2", "Episodes")
    if not log.whole:
        why = "No episode lies whole among the records that were read."
        yield tag(
            "p", why if log.boundaries.keys else "The records have no end flag or episode id."
        )
        return
    yield tag("p", "Each whole episode, at the position in its stream where it ended.")
    rows = np.array([(e.start + e.length, e.total, e.length) for e in log.whole], float)
    ends, totals, lengths = rows[rows[:, 0].argsort(kind="stable")].T
    charts = []
    for title, values in (("Return", totals), ("Length", lengths))[log.reward_key is None :]:
        finite, extent = np.isfinite(values), Range()
        extent.add(values[finite], 0)
        low, mean, high = map(number, (extent.low, extent.mean, extent.high))
        facts = [f"mean {mean}, from {low} to {high}"] * bool(extent.count)
        facts += [f"{(~finite).sum():,} not finite"] * (not finite.all())
        chart = scatter(ends[finite], values[finite]) if extent.count else None
        charts.append(tag("div.card", tag("b", title), " ", tag("small", "; ".join(facts)), chart))
    yield tag("div.charts", *charts)


def films(shown: list[Film], episode: Episode, which: str) -> Iterator[Markup]:
    yield tag("h2", "Frames")
    span = f", positions {episode.start:,} to {episode.start + episode.length - 1:,}."
    yield tag("p", f"{which}: stream ", tag("code", episode.stream), span)
    for film in shown:
        figures = [
            tag("figure", tag("img", src=url, alt=""), tag("figcaption", f"{position:,}"))
            for position, url in film.frames.items()
        ]
        strip = tag("div.film", *figures) if figures else tag("p", "They have been overwritten.")
        yield tag("div.card", key_label(film.key), strip)


def keys(summaries: list[KeySummary]) -> Iterator[Markup]:
    yield tag("h2", "Keys")
    yield tag(
        "p",
        "Ranges are over all finite elements. A bar is as high as the square root of its count.",
    )
    headings = ("key", "type", ">min", ">mean", ">max", "distribution", ">NaN", ">infinite")
    yield grid((*headings, ">records read"), (row for s in summaries for row in _key_rows(s)))


def _key_rows(summary: KeySummary) -> Iterator[Markup]:
    field, dtype = summary.field, summary.field.dtype
    is_ragged = isinstance(dtype, RaggedType)
    is_text = dtype.is_text and not is_ragged
    kind = dtype.describe(field.shape).removesuffix("[]")
    if is_text:
        kind += ", length in bytes" if dtype is BYTES else ", length in characters"
    elif "complex" in dtype.name:
        kind += ", magnitude"
    counts = (summary.nan.count, summary.infinite.count)
    yield tag(
        "tr",
        tag("td", key_label(field.key)),
        tag("td", tag("small", kind)),
        *_range_cells(summary.lengths if is_text else summary.values),
        *(tag("td.number", tag("span.bad" if n else "small", f"{n:,}")) for n in counts),
        tag("td.number", tag("small", f"{summary.records:,}")),
    )
    if is_ragged:
        label = tag("td", tag("small", "rows in a record"))
        yield tag("tr.examples", tag("td"), label, *_range_cells(summary.lengths))
    if summary.examples:
        examples = (tag("q", example) for example in summary.examples)
        yield tag("tr.examples", tag("td"), tag("td", *examples, colspan=8))


def _range_cells(values: Range) -> list[Markup]:
    if not values.count:
        return [*[tag("td.number")] * 3, tag("td", tag("small", "no finite values"))]
    cells = [tag("td.number", number(value)) for value in (values.low, values.mean, values.high)]
    return [*cells, tag("td", histogram(values) or tag("small", "constant"))]
