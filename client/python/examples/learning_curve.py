"""Draws learning curves."""

from __future__ import annotations

from matplotlib.figure import Figure

# The number of updates, and the mean return after them.
Curve = list[tuple[int, float]]


def save_curves(runs: dict[str, list[Curve]], goal: float, path: str) -> None:
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    for number, (label, curves) in enumerate(runs.items()):
        for curve in curves:
            style = {"color": f"C{number}", "label": label if curve is curves[0] else None}
            axes.plot(*zip(*curve, strict=True), marker="o", markevery=[-1], **style)
    axes.axhline(goal, color="gray", linestyle=":", label="goal")
    axes.set(xlabel="updates", ylabel="mean return of 100 episodes", title="CartPole-v1")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)
