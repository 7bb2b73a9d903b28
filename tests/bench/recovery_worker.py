"""Times a restart on the small records of a vector writer. It runs under any release."""

import tempfile
import time

import numpy as np

import replayring
from tests.bench.worker import serve, take_output

STREAMS, STEPS, KEYS = 1000, 1000, 20


def _step(step):
    values = np.arange(STREAMS, dtype=np.float32) + step
    return {f"key-{n}": values + n for n in range(KEYS)} | {"next": {"done": values % 500 == 0}}


def _fill(folder):
    with replayring.LocalServer("--data-dir", folder) as server:
        client = replayring.Client(server.address)
        table = client.create_table("t", stream_capacity=STEPS, slice_len=10)
        with table.vector_writer([str(number) for number in range(STREAMS)]) as writer:
            for step in range(STEPS):
                writer.append(_step(step))


def _restart(folder):
    started = time.perf_counter()
    with replayring.LocalServer("--data-dir", folder) as server:
        seconds = time.perf_counter() - started
        table = replayring.Client(server.address).table("t")
        assert table.stats().size == STREAMS * STEPS
        assert np.array_equal(table.read("7")["key-3"], np.arange(STEPS) + 7 + 3)
    return seconds


def main():
    with tempfile.TemporaryDirectory() as folder:
        _fill(folder)
        serve(take_output(), restart=lambda: _restart(folder))


if __name__ == "__main__":
    main()
