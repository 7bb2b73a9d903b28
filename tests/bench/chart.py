"""The overview as a picture."""

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tests.bench.report import IN_PROCESS, OVERVIEW, RAY, REVERB, title
from tests.bench.workloads import WORKLOADS

_COLOURS = dict(
    zip(OVERVIEW, ("#c2410c", "#fb923c", "#2563eb", "#7c8ba1", "#b6c2d2", "#111827"), strict=True)
)
_CUT_SHORT = {"hatch": "//", "edgecolor": "white", "linewidth": 0}


def _draw(axes, times, fastest):
    """Networked peers are cut short, or the other bars would be too small to compare."""
    others = [seconds for column, seconds in times.items() if column not in (REVERB, RAY)]
    longest = 1.5 * max(others or times.values())
    for place, column in enumerate(filter(times.__contains__, OVERVIEW)):
        seconds = times[column]
        style = _CUT_SHORT if seconds > longest else {}
        bar = axes.barh(place, min(seconds, longest), color=_COLOURS[column], **style)
        label = f"{seconds * 1e3:.3g}" + (f", {fastest}" if column == IN_PROCESS else "")
        axes.bar_label(bar, [label], padding=3, fontsize=9)
    axes.set_xlim(0, 1.25 * longest)
    axes.set_ylim(len(OVERVIEW) - 0.3, -0.6)


def save_chart(report, path):
    """A panel for each workload. Each has a linear scale of its own."""
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    panels = list(figure.subplots(2, 4).flat)
    for axes in panels:
        axes.set_axis_off()
    # The legend ends the first row, so that the slices have that row to themselves.
    legend = panels.pop(3)
    names = filter(report.batch_seconds.__contains__, WORKLOADS)
    for axes, name in zip(panels, names, strict=False):
        _draw(axes, report.batch_seconds[name], report.fastest.get(name))
        axes.set_title(title(name), loc="left", fontsize=11)
    patches = [Patch(color=colour, label=column) for column, colour in _COLOURS.items()]
    patches.append(Patch(facecolor=_COLOURS[RAY], label="cut short", **_CUT_SHORT))
    legend.legend(handles=patches, title="ms a batch, in Python", loc="center left", frameon=False)
    figure.savefig(path, dpi=90)
