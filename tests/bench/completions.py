"""The workload "rollouts": batches of a language model's completions, of many lengths."""

import functools
import time
from collections import defaultdict

import numpy as np

ROWS, GROUP_SIZE, BATCHES = 64, 8, 16
RAGGED = ("tokens", "log_probs", "mask")


@functools.cache
def completions(number):
    """Offsets, the values of each ragged key, and rewards. A reward is its row's own number."""
    random = np.random.default_rng(number)
    offsets = np.concatenate([[0], random.integers(256, 4097, ROWS).cumsum()])
    tokens = random.integers(150_000, size=offsets[-1])
    log_probs = -random.random(len(tokens), np.float32)
    values = dict(zip(RAGGED, (tokens, log_probs, tokens % 3 > 0), strict=True))
    return offsets, values, number * ROWS + np.arange(ROWS, dtype=np.float32)


def check(number, columns, rewards):
    """`columns` has an array for each row of each ragged key. Rows may come in any order."""
    offsets, values, written = completions(number)
    assert sorted(rewards) == list(written)
    for key in RAGGED:
        for got, row in zip(columns[key], rewards.astype(int) % ROWS, strict=True):
            assert got.dtype == values[key].dtype
            assert np.array_equal(got, values[key][offsets[row] : offsets[row + 1]])


def time_trips(queue, seconds):
    """Takes batches through a queue one at a time. Returns the times of "get" and of the "trip"."""
    times, stop = defaultdict(list), time.perf_counter() + seconds
    while (count := len(times["get"])) < 4 or time.perf_counter() < stop:
        started = time.perf_counter()
        queue.put(count % BATCHES)
        stored = time.perf_counter()
        got = queue.get()
        times["get"].append(time.perf_counter() - stored)
        queue.finish()
        times["trip"].append(time.perf_counter() - started)
    queue.check((count - 1) % BATCHES, got)
    # The first finds the caches as another contender left them.
    return {measure: each[1:] for measure, each in times.items()}
