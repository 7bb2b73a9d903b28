"""Many clients at once."""

import contextlib
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import replayring
from tests.bench.measuring import duration, interleave, spread
from tests.bench.workloads import EPISODE, LATENT, LENGTH, SLICES, STREAMS, VECTOR, rows

# All processes connect and make their first calls during the warm-up, which is not timed. A p99
# needs some hundreds of calls after it.
WARM_UP_SECONDS, SECONDS, STEPS_A_SECOND = 4, 30, 500


def _act(table, stream, barrier):
    steps = [rows(LATENT.records(step, 1), 0) for step in range(EPISODE)]
    first = table.streams()[0].end
    with table.writer(stream, resume=True) as writer:
        barrier.wait()
        start = time.monotonic()
        for count in range((WARM_UP_SECONDS + SECONDS) * STEPS_A_SECOND):
            time.sleep(max(start + count / STEPS_A_SECOND - time.monotonic(), 0))
            if count == WARM_UP_SECONDS * STEPS_A_SECOND:
                warm = time.monotonic()
            writer.append(steps[(first + count) % EPISODE])
    return SECONDS * STEPS_A_SECOND / (time.monotonic() - warm)


def _learn(table, barrier):
    barrier.wait()
    times, warm = [], time.monotonic() + WARM_UP_SECONDS
    while (started := time.monotonic()) < warm + SECONDS:
        batch = table.sample(SLICES)
        table.update(batch.handles, {key: batch.data[key] for key in ("state", "belief")})
        if started >= warm:
            times.append(time.monotonic() - started)
    LATENT.check(batch.data)
    return times


def mixed(report, server, client):
    """Each actor and each learner is a Python process."""
    table = LATENT.fill(client, "t")
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(STREAMS + 2, context) as pool:
        barrier = manager.Barrier(STREAMS + 2, timeout=120)
        actors = [pool.submit(_act, table, str(stream), barrier) for stream in range(STREAMS)]
        learners = [pool.submit(_learn, table, barrier) for _ in range(2)]
        written = sum(actor.result() for actor in actors)
        times = [seconds for learner in learners for seconds in learner.result()]
    report.line(
        "latent: 16 actors write while 2 learners sample and write back",
        f"a sample and its update in {spread(times)}, over {len(times)} rounds",
        f"{STREAMS * STEPS_A_SECOND:,} records/s offered",
        f"{written:,.0f} records/s in, {len(times) * SLICES * LENGTH / SECONDS:,.0f} out",
    )


def writers(report, server, client):
    """Each has its own connection and 10 streams."""
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    table = client.create_table("t", stream_capacity=EPISODE, slice_len=LENGTH)
    window = rows(VECTOR.records(0, LENGTH), np.tile(np.arange(LENGTH), (10, 1)))
    opened, threads, times = [], {}, {}
    with contextlib.ExitStack() as stack:
        for count in (10, 1000):
            while len(opened) < count:
                own = stack.enter_context(
                    replayring.Client(server.address, shared_memory=False)
                ).table("t")
                streams = [f"{len(opened)}-{number}" for number in range(10)]
                opened.append(stack.enter_context(own.vector_writer(streams)))
                opened[-1].extend(window)
            for writer in opened:
                writer.flush()
            assert table.stats().size == count * 10 * LENGTH
            sample = (lambda: table.sample(SLICES, fresh=False).data, VECTOR.check)
            times[count] = np.median(interleave({count: sample}, rounds=4)[count])
            threads[count] = len(os.listdir(f"/proc/{server.process.pid}/task"))
    report.line(
        "vector: the daemon's threads, 1,000 writers of 10,000 streams against 10 of 100",
        f"{threads[1000]}, and a batch in {duration(times[1000])}",
        f"{threads[10]}, and a batch in {duration(times[10])}",
        f"{threads[1000] - threads[10]} more",
        "no more",
        threads[1000] <= threads[10],
    )
