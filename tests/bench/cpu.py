"""What is left for the environment and for training: a client's CPU, and a learner's waits."""

import contextlib
import time
from collections import defaultdict

import numpy as np

import replayring
from tests.bench.measuring import duration, spread
from tests.bench.worker import NO_RELEASE, first_release, worker

_WORKER, _ROUNDS = "tests.bench.cpu_worker", 3
# The seconds between steps, and the steps of one turn. A training step sleeps, as Python does while
# an accelerator works.
_LEARNER_PACE, _ACTOR_PACE = (0.02, 20), (0.002, 400)


def learner(report, server, client, workloads):
    """The sleeper has a process of its own, so it bears nothing of what a client leaves running."""
    with worker(_WORKER) as sleeper, worker(_WORKER) as ours:
        for workload in workloads:
            with replayring.Client(server.address) as near:
                workload.fill(near, "t")
            extra = np.median(
                [
                    ours("learn", *_LEARNER_PACE, workload.name, server.address)
                    - sleeper("sleep", *_LEARNER_PACE)
                    for _ in range(_ROUNDS)
                ]
            )
            client.drop_table("t")
            measure = f"{workload.name}, same host: a learner's CPU for a prefetched batch"
            report.line(measure, duration(extra), "", "", "under 40 µs", extra < 40e-6)


def _actor_seconds(workload, releases):
    """Above the sleeper's, by release and by whether shared memory is on."""
    extra = defaultdict(list)
    with contextlib.ExitStack() as stack:
        sleeper = stack.enter_context(worker(_WORKER))
        actors = {
            release: stack.enter_context(worker(_WORKER, variables=variables))
            for release, variables in releases.items()
        }
        for _ in range(_ROUNDS):
            asleep = sleeper("sleep", *_ACTOR_PACE)
            for release, actor in actors.items():
                for shared in (True, False):
                    seconds = actor("act", *_ACTOR_PACE, workload.name, shared)
                    extra[release, shared].append(seconds - asleep)
    return {key: np.median(measured) for key, measured in extra.items()}


def actor(report, server, client, workloads):
    releases = {"ours": None} | ({"first": first_release()} if first_release() else {})
    for workload in workloads:
        seconds = _actor_seconds(workload, releases)
        for where, shared, part in (("same host", True, 8), ("TCP", False, 3)):
            measure = f"{workload.name}, {where}: an actor's CPU a step against release 0.1.0"
            ours, first = seconds["ours", shared], seconds.get(("first", shared))
            if first is None:
                report.line(measure, duration(ours), "", NO_RELEASE)
                continue
            figures = duration(ours), duration(first), f"1/{first / ours:.1f}"
            report.line(measure, *figures, f"at most 1/{part}", ours <= first / part)


def prefetch(report, server, client, workloads):
    step = _LEARNER_PACE[0]
    for workload in workloads:
        waits = []
        with workload.fill(client, "t", 200_000).batches(workload.slices, prefetch=2) as batches:
            # The first batches fault in the heap.
            for _ in range(10):
                batch = next(batches)
            for _ in range(150):
                time.sleep(step)
                started = time.perf_counter()
                batch = next(batches)
                waits.append(time.perf_counter() - started)
        workload.check(batch.data)
        client.drop_table("t")
        share = np.mean(waits) / step
        figures = spread(waits), f"a step of {duration(step)}", f"{share:.2%} on average"
        measure = f"{workload.name}, TCP: a learner's wait with prefetch"
        report.line(measure, *figures, "under 1%", share < 0.01)
