"""The overview as a picture."""

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tests.bench.report import IN_PROCESS, OVERVIEW, title
from tests.bench.workloads import WORKLOADS

_COLOURS = dict(
    zip(OVERVIEW, ("#c2410c", "#fb923c", "#2563eb", "#64748b", "#b6c2d2", "#111827"), strict=True)
)


def save_chart(report, path):
    """A panel for each workload. Each has a linear scale of its own."""
    names = [name for name in WORKLOADS if name in report.batch_seconds]
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    panels = list(figure.subplots(2, 4).flat)
    # The legend ends the first row, so that the slices have that row to themselves.
    legend = panels.pop(3)
    for axes, name in zip(panels, names, strict=False):
        times = report.batch_seconds[name]
        for place, column in enumerate(filter(times.__contains__, OVERVIEW)):
            label = f"{times[column] * 1e3:.3g}"
            if column == IN_PROCESS:
                label += f" {report.fastest[name]}"
            bar = axes.barh(place, times[column], color=_COLOURS[column])
            axes.bar_label(bar, [label], padding=3, fontsize=9)
        axes.set_title(title(name), loc="left", fontsize=11)
        axes.set_xlim(0, 1.3 * max(times.values()))
        axes.set_ylim(len(OVERVIEW) - 0.5, -0.6)
    for axes in (*panels, legend):
        axes.set_axis_off()
    patches = [Patch(color=colour, label=column) for column, colour in _COLOURS.items()]
    legend.legend(handles=patches, title="ms a batch, in Python", loc="center", frameon=False)
    figure.savefig(path, dpi=90)
