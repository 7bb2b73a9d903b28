"""The time for a batch, by workload and contender, as a picture."""

from matplotlib.figure import Figure

from tests.bench.workloads import WORKLOADS


def save_chart(batch_seconds, path):
    figure = Figure(figsize=(11, 3), layout="constrained")
    for axes, workload in zip(figure.subplots(1, 3, sharey=True), WORKLOADS, strict=True):
        times = batch_seconds[workload.name]
        colours = ["#c2410c" if "replayring" in name else "#94a3b8" for name in times]
        bars = axes.barh(list(times), [1e3 * t for t in times.values()], color=colours)
        axes.bar_label(bars, fmt="%.3g", padding=3)
        axes.set_title(f"{workload.name}, {workload.batch_bytes / 1e6:.2g} MB")
        axes.set_xlabel("ms a batch, in Python")
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    figure.savefig(path, dpi=90)
