"""HTML in which every plain string is text."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable

from replayring._base.arguments import Key


class Markup(str):
    """Needs no more escaping."""


def _escape(text: object) -> str:
    """Characters that are invisible, or that reorder their neighbours, are spelled out."""
    if isinstance(text, Markup):
        return text
    return html.escape("".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text)))


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """`name` may have a class, as in "td.number". Children that are None are left out."""
    name, _, kind = name.partition(".")
    attributes |= {"class": kind} if kind else {}
    own = "".join(f' {k.replace("_", "-")}="{_escape(v)}"' for k, v in attributes.items())
    inner = "".join(_escape(child) for child in children if child is not None)
    return Markup(f"<{name}{own}>" + ("" if name in ("img", "meta") else f"{inner}</{name}>"))


def grid(headings: Iterable[str], rows: Iterable[Markup]) -> Markup:
    """A heading that starts with ">" stands over numbers."""
    head = (tag("th.number" if h[:1] == ">" else "th", h.removeprefix(">")) for h in headings)
    return tag("div.card", tag("table", tag("thead", tag("tr", *head)), tag("tbody", *rows)))


def key_label(key: Key) -> Markup:
    return tag("code", *(tag("span.parent", name) for name in key[:-1]), key[-1])


def number(value: float) -> str:
    if isinstance(value, int) or (math.isfinite(value) and 1000 <= abs(value) < 1e9):
        return f"{round(value):,}"
    return "NaN" if math.isnan(value) else f"{value + 0:.4g}"


def byte_size(size: float) -> str:
    power = min(4, int(math.log10(max(size, 1))) // 3)
    return f"{size / 1000**power:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
