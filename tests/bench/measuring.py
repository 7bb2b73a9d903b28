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


def duration(seconds):
    if seconds >= 1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e6:.3g} µs" if seconds < 1e-4 else f"{seconds * 1e3:.3g} ms"


def rate(seconds_per_byte):
    return f"{1e-9 / np.median(seconds_per_byte):.2f} GB/s"


def spread(times):
    return f"{duration(np.median(times))} (p99 {duration(np.percentile(times, 99))})"


def ratio(times, others):
    return np.median(times) / np.median(others)


class Report:
    """Prints a Markdown table, a line at a time."""

    def __init__(self):
        self.misses = 0
        print("| measure | replayring | baseline | result | target |\n|---|---|---|---|---|")

    def line(self, measure, ours, baseline, result, target, met):
        self.misses += not met
        verdict = target if met else f"{target}: **missed**"
        print(f"| {measure} | {ours} | {baseline} | {result} | {verdict} |", flush=True)

    def faster(self, measure, ours, baseline, times):
        speedup = ratio(baseline, ours)
        self.line(
            measure,
            spread(ours),
            spread(baseline),
            f"{speedup:.1f}x faster",
            f"{times}x",
            speedup >= times,
        )

    def within(self, measure, ours, baseline, most=None):
        cost = ratio(ours, baseline)
        target = "none" if most is None else f"at most {most}x"
        self.line(
            measure,
            spread(ours),
            spread(baseline),
            f"{cost:.2f}x the time",
            target,
            most is None or cost <= most,
        )
