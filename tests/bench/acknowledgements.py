"""Durable acknowledgements a second, from one worker and from many, which share syncs."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import replayring
from tests.bench.measuring import records_a_second

MANY, UNITS, ROUNDS = 16, 960, 3


def _acknowledge(table, count, barrier):
    """Leases `count` units one by one, and then scores each. Returns when that began and ended."""
    batches, patch = [table.sample(1) for _ in range(count)], {"reward": np.ones(1, np.float32)}
    barrier.wait()
    started = time.monotonic()
    assert all(batch.ack(patch) for batch in batches)
    ended = time.monotonic()
    barrier.wait()
    return started, ended


def _rate(table, pool, barrier):
    workers = barrier.parties
    with table.writer("generator", resume=True) as writer:
        writer.extend(
            {"reward": np.zeros(UNITS, np.float32), "next": {"done": np.ones(UNITS, bool)}}
        )
    jobs = [pool.submit(_acknowledge, table, UNITS // workers, barrier) for _ in range(workers)]
    starts, ends = zip(*(job.result() for job in jobs), strict=True)
    assert table.read("generator", -UNITS)["reward"].all()
    return UNITS / (max(ends) - min(starts))


def _plain_rate(path):
    with path.open("ab", buffering=0) as file:

        def append():
            file.write(bytes(100))
            os.fdatasync(file.fileno())
            return 1

        return records_a_second(append, seconds=0.3)


def durable(report, *_):
    context, rates = multiprocessing.get_context("spawn"), []
    with (
        tempfile.TemporaryDirectory() as folder,
        replayring.LocalServer("--data-dir", f"{folder}/data") as server,
        replayring.Client(server.address, shared_memory=False) as client,
        context.Manager() as manager,
        ProcessPoolExecutor(MANY, context) as pool,
    ):
        options = {"episodes": True, "fallback": "none", "lease": 600}
        table = client.create_table("t", stream_capacity=UNITS, **options)
        barriers = [manager.Barrier(workers, timeout=120) for workers in (1, MANY)]
        for _ in range(ROUNDS):
            ours = [_rate(table, pool, barrier) for barrier in barriers]
            rates.append([*ours, _plain_rate(Path(folder, "plain"))])
        assert table.stats().finished == 2 * ROUNDS * UNITS
    one, many, plain = np.median(rates, axis=0)
    for measure, ours, baseline in (
        ("one worker against a file that is synced after each append", one, plain),
        (f"{MANY} workers against one", many, one),
    ):
        figures = f"{ours:,.0f}", f"{baseline:,.0f}", f"{ours / baseline:.2f}x"
        report.line(f"durable acknowledgements a second: {measure}", *figures)
