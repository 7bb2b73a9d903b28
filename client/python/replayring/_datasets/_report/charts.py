"""Small charts in SVG."""

from __future__ import annotations

import math

import numpy as np

from replayring._datasets._report.markup import Markup, number, tag
from replayring._datasets._report.summary import Range
from replayring._records.dtypes import Array

_BINS = 32
_MOST_POINTS = 1500
_TREND_POINTS = 40
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 520, 10, 170


def _fraction(values: Array, low: float, high: float) -> Array:
    # The difference of the largest floats would overflow, and that of their halves does not.
    span = high / 2 - low / 2
    return (values / 2 - low / 2) / span if span else np.full(values.shape, 0.5)


def histogram(values: Range) -> Markup | None:
    if values.low >= values.high:
        return None
    is_whole = isinstance(values.low, int)
    bins = int(min(_BINS, values.high - values.low + 1)) if is_whole else _BINS
    # The random part may lack them.
    extremes = np.array([values.low, values.high], np.float64)
    fractions = _fraction(np.concatenate([*values.kept, extremes]), values.low, values.high)
    counts, width = np.histogram(fractions.clip(0, 1), bins, (0, 1))[0], 128 / bins
    # The square root lets rare values show beside a common one.
    heights = np.ceil(22 * np.sqrt(counts / counts.max()))
    bars = "".join(
        f"M{i * width:.1f} 22v-{h:.0f}h{width - 1:.1f}V22z" for i, h in enumerate(heights)
    )
    return tag("svg.histogram", tag("path", d=bars), viewBox="0 0 128 22", role="img")


def _ticks(low: float, high: float) -> Array:
    """A few round numbers."""
    rough = high / 4 - low / 4
    if rough <= max(1e-300, 1e-12 * abs(high)):
        return np.array([low])
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 1.3 * unit * factor >= rough)
    return step * np.arange(math.ceil(low / step), math.floor(high / step) + 1, dtype=float)


def scatter(x: Array, y: Array) -> Markup:
    """Points in order of x, and the means of groups of neighbours as a line."""
    across, up = (float(x.min()), float(x.max())), (float(y.min()), float(y.max()))

    def to_x(values: Array) -> Array:
        return np.asarray(_LEFT + 8 + (_RIGHT - _LEFT - 16) * _fraction(values, *across))

    def to_y(values: Array) -> Array:
        return np.asarray(_BOTTOM - (_BOTTOM - _TOP) * _fraction(values, *up))

    parts = []
    for tick, at in zip(ticks := _ticks(*up), to_y(ticks), strict=True):
        parts.append(tag("path.rule", d=f"M{_LEFT} {at:.1f}H{_RIGHT}"))
        parts.append(tag("text", number(tick), x=_LEFT - 8, y=f"{at + 4:.1f}", text_anchor="end"))
    for tick, at in zip(ticks := _ticks(*across), to_x(ticks), strict=True):
        parts.append(tag("text", number(tick), x=f"{at:.1f}", y=_BOTTOM + 22, text_anchor="middle"))
    points = np.stack([to_x(x), to_y(y)], axis=1)
    shown = {*range(0, len(x), math.ceil(len(x) / _MOST_POINTS)), int(y.argmin()), int(y.argmax())}
    parts.append(tag("path.points", d="".join(f"M{a:.1f} {b:.1f}h0" for a, b in points[[*shown]])))
    if (groups := min(_TREND_POINTS, len(x) // 8)) > 1:
        means = (group.mean(axis=0) for group in np.array_split(points, groups))
        parts.append(tag("polyline", points=" ".join(f"{a:.1f},{b:.1f}" for a, b in means)))
    return tag("svg.scatter", *parts, viewBox="0 0 540 200", role="img")


def bar(fraction: float) -> Markup:
    return tag("span.bar", tag("span", style=f"width:{100 * min(fraction, 1):.1f}%"))
