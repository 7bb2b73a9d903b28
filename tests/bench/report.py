"""The results, as Markdown tables: an overview, and then a table for each group."""

import re
from collections import defaultdict

from tests.bench.measuring import duration, median, rate, ratio
from tests.bench.workloads import WORKLOADS

SAME_HOST, TCP = "replayring, same host", "replayring, TCP"
IN_PROCESS, REVERB, RAY, LIMIT = "fastest in process", "Reverb", "TorchRL on Ray", "the limit"
OVERVIEW = (SAME_HOST, TCP, IN_PROCESS, REVERB, RAY, LIMIT)


class Report:
    def __init__(self):
        # Where cells go. Whoever runs a group sets it.
        self.group = None
        self.misses = 0
        # For the overview and the chart, by workload and then by column of OVERVIEW.
        self.batch_seconds = defaultdict(dict)
        # The name of the fastest peer in process, by workload.
        self.fastest = {}
        self._cells = defaultdict(lambda: defaultdict(dict))

    def cell(self, row, column, text, target=None, met=True):
        if target is not None:
            text += f" ({self._verdict(target, met)})"
        self._cells[self.group][row][column] = text

    def speedup(self, row, column, times, least=None):
        """A cell that says how many times as fast we are."""
        self.cell(row, column, f"{times:.2f}x", least and f"≥ {least}", not least or times >= least)

    def cost(self, row, column, times, most=None):
        """A cell that says how many times as much we take."""
        self.cell(row, column, f"{times:.2f}x", most and f"≤ {most}", not most or times <= most)

    def line(self, measure, ours, baseline, result, target=None, met=True):
        """A whole row, in a group whose measures have little in common."""
        self.cell(measure, "replayring", ours)
        self.cell(measure, "baseline", baseline)
        self.cell(measure, "result", result)
        self.cell(measure, "target", "" if target is None else self._verdict(target, met))

    def faster(self, measure, ours, baseline, least=None):
        times = ratio(baseline, ours)
        figures = median(ours), median(baseline), f"{times:.2f}x as fast"
        self.line(measure, *figures, least and f"{least}x", not least or times >= least)

    def within(self, measure, ours, baseline, most=None):
        times = ratio(ours, baseline)
        figures = median(ours), median(baseline), f"{times:.2f}x the time"
        self.line(measure, *figures, most and f"at most {most}x", not most or times <= most)

    def share(self, measure, ours, baseline, least=None):
        """Both are seconds a byte."""
        part = ratio(baseline, ours)
        figures = rate(ours), rate(baseline), f"{part:.0%}"
        self.line(measure, *figures, least and f"{least:.0%}", not least or part >= least)

    def tables(self):
        """Markdown, by the name of the group."""
        tables = {"overview": _markdown("batch", self._overview())} if self.batch_seconds else {}
        return tables | {name: _markdown("measure", rows) for name, rows in self._cells.items()}

    def _verdict(self, target, met):
        self.misses += not met
        return target if met else f"{target}: **missed**"

    def _overview(self):
        used = [c for c in OVERVIEW if any(c in times for times in self.batch_seconds.values())]
        rows = {}
        for name in filter(self.batch_seconds.__contains__, WORKLOADS):
            times = self.batch_seconds[name]
            row = {column: duration(times[column]) if column in times else "" for column in used}
            if IN_PROCESS in times:
                row[IN_PROCESS] += f", {self.fastest[name]}"
            rows[title(name)] = row
        return rows


def title(name):
    size = WORKLOADS[name].batch_bytes
    return f"{name}, {size / 1e6:.3g} MB" if size >= 1e6 else f"{name}, {size / 1e3:.0f} kB"


def _markdown(corner, rows):
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    lines = [[corner, *columns]]
    lines += [[row, *(cells.get(column, "") for column in columns)] for row, cells in rows.items()]
    header, *body = (f"| {' | '.join(line)} |\n" for line in lines)
    return header + "|---" * len(lines[0]) + "|\n" + "".join(body)


def marker(name):
    return f"<!-- bench: {name} -->\n"


def paste(tables, page):
    """Returns the page's text with each table after its marker, in place of the one there."""
    for name, table in tables.items():
        old = re.escape(marker(name)) + r"(\n(\|.*\n)+)?"
        page = re.sub(old, f"{marker(name)}\n{table}", page)
    return page
