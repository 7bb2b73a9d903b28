"""Timing, and how times are written."""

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


def median(times):
    return duration(np.median(times))


def spread(times):
    return f"{median(times)} (p99 {duration(np.percentile(times, 99))})"


def ratio(times, others):
    return np.median(times) / np.median(others)
