"""Timing, and the table of results."""

import time
from collections import defaultdict

import numpy as np


def interleave(contenders, rounds=12, seconds=0.15, between=None):
    """Times each contender's calls in turns, so that all see the same machine. Returns seconds.

    A contender is a function, or a function and a check of its result, which is not timed.
    """
    times = defaultdict(list)
    for _ in range(rounds):
        for name, contender in contenders.items():
            call, check = contender if isinstance(contender, tuple) else (contender, None)
            result, stop, count = call(), time.perf_counter() + seconds, 0
            while count < 3 or time.perf_counter() < stop:
                if between is not None:
                    between(name)
                started = time.perf_counter()
                result = call()
                times[name].append(time.perf_counter() - started)
                count += 1
            if check is not None:
                check(result)
    return times


def records_a_second(work, finish=lambda: None, seconds=1):
    """`work` returns the number of records that it moved."""
    started, records = time.perf_counter(), 0
    while time.perf_counter() < started + seconds:
        records += work()
    finish()
    return records / (time.perf_counter() - started)


def duration(seconds):
    if seconds >= 1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e6:.3g} µs" if seconds < 1e-4 else f"{seconds * 1e3:.3g} ms"


def rate(seconds_per_byte):
    return f"{1e-9 / np.median(seconds_per_byte):.3g} GB/s"


def spread(times):
    return f"{duration(np.median(times))} (p99 {duration(np.percentile(times, 99))})"


def ratio(times, others):
    return np.median(times) / np.median(others)


class Report:
    """Prints a Markdown table, a line at a time."""

    def __init__(self):
        self.misses = 0
        # For the chart: by workload and contender.
        self.batch_seconds = defaultdict(dict)
        print("| measure | replayring | baseline | result | target | against its limit |")
        print("|---|---|---|---|---|---|")

    def line(self, measure, ours, baseline, result, target="none", met=True, limit=""):
        self.misses += not met
        verdict = target if met else f"{target}: **missed**"
        print(f"| {measure} | {ours} | {baseline} | {result} | {verdict} | {limit} |", flush=True)

    def faster(self, measure, ours, baseline, times, limit=""):
        speedup = ratio(baseline, ours)
        figures = spread(ours), spread(baseline), f"{speedup:.1f}x faster"
        self.line(measure, *figures, f"{times}x", speedup >= times, limit)

    def within(self, measure, ours, baseline, most=None, limit=""):
        cost = ratio(ours, baseline)
        target = "none" if most is None else f"at most {most}x"
        figures = spread(ours), spread(baseline), f"{cost:.2f}x the time"
        self.line(measure, *figures, target, most is None or cost <= most, limit)

    def share(self, measure, ours, baseline, least, limit=""):
        """Both are seconds a byte."""
        part = ratio(baseline, ours)
        figures = rate(ours), rate(baseline), f"{part:.0%}"
        self.line(measure, *figures, f"{least:.0%}" if least else "none", part >= least, limit)


def distance(times, floor, name):
    return f"{ratio(times, floor):.1f}x {name}"
