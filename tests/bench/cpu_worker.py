"""An actor or a learner that mostly sleeps, in a process that does nothing else.

Each job returns the whole process's CPU seconds a step. The actor runs under any release.
"""

import contextlib
import time

import numpy as np

import replayring
from tests.bench.worker import serve, take_output
from tests.bench.workloads import EPISODE, WORKLOADS, rows

_WARM_UP_STEPS = 10


def _paced(step, period, steps, finish=lambda: None):
    """Calls `step` with each number from 0, once a period. The first few are not counted."""
    start = time.monotonic()
    for number in range(_WARM_UP_STEPS + steps):
        if number == _WARM_UP_STEPS:
            before = time.process_time()
        time.sleep(max(start + number * period - time.monotonic(), 0))
        step(number)
    finish()
    return (time.process_time() - before) / steps


def sleep(period, steps):
    return _paced(lambda _: None, period, steps)


def act(period, steps, name, shared_memory):
    """With a daemon of its own release, whose CPU does not count."""
    episode = WORKLOADS[name].records(0, EPISODE)
    records = [rows(episode, step) for step in range(_WARM_UP_STEPS + steps)]
    with (
        replayring.LocalServer() as server,
        replayring.Client(server.address, shared_memory=shared_memory) as client,
    ):
        table = client.create_table("t", stream_capacity=EPISODE, slice_len=2)
        with table.writer("env") as writer:
            seconds = _paced(lambda n: writer.append(records[n]), period, steps, writer.flush)
        np.testing.assert_equal(table.read("env"), rows(episode, slice(len(records))))
    return seconds


def learn(period, steps, name, address):
    workload, data = WORKLOADS[name], None
    with contextlib.ExitStack() as stack:
        table = stack.enter_context(replayring.Client(address)).table("t")
        batches = stack.enter_context(table.batches(workload.slices, prefetch=2))

        def step(_):
            nonlocal data
            data = next(batches).data

        seconds = _paced(step, period, steps)
        workload.check(data)
    return seconds


if __name__ == "__main__":
    serve(take_output(), sleep=sleep, act=act, learn=learn)
