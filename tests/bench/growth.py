"""Whether time and memory grow faster than the job."""

import tempfile
import time

import numpy as np

import replayring
from tests.bench.measuring import duration
from tests.support.processes import resident_bytes

USUAL = {"records": 1_000_000, "streams": 1000, "keys": 20}


def _job(folder, records, streams, keys):
    """Fills a durable table, samples as many records, and restarts. Returns seconds and bytes."""
    piece = {f"key-{number}": np.zeros((streams, 20), np.float32) for number in range(keys)}
    piece["next"] = {"done": np.zeros((streams, 20), bool)}
    started = time.perf_counter()
    with replayring.LocalServer("--data-dir", folder) as server:
        client = replayring.Client(server.address)
        table = client.create_table("t", stream_capacity=records // streams, slice_len=10)
        with table.vector_writer([str(number) for number in range(streams)]) as writer:
            for _ in range(records // streams // 20):
                writer.extend(piece)
        for _ in range(records // 1000):
            table.sample(100)
        memory = resident_bytes(server.process.pid, "VmHWM")
    with replayring.LocalServer("--data-dir", folder) as server:
        assert replayring.Client(server.address).table("t").stats().size == records
    return time.perf_counter() - started, memory


def growth(report, *_):
    def run(**changes):
        with tempfile.TemporaryDirectory() as folder:
            return _job(folder, **USUAL | changes)

    seconds, memory = run()
    for name, usual in USUAL.items():
        more_seconds, more_memory = run(**{name: 10 * usual})
        report.line(
            f"writing, sampling and restarting with {10 * usual:,} {name} against {usual:,}",
            f"{duration(more_seconds)}, {more_memory >> 20} MiB",
            f"{duration(seconds)}, {memory >> 20} MiB",
            f"{more_seconds / seconds:.1f}x the time, {more_memory / memory:.1f}x the memory",
            "at most 10x",
            more_seconds <= 10 * seconds and more_memory <= 10 * memory,
        )
