"""What more views cost a write, and what an epoch costs a draw."""

import contextlib
import time
from collections import defaultdict

import numpy as np

import replayring
from tests.bench.measuring import interleave
from tests.bench.workloads import EPISODE, LENGTH, STREAMS, positions_in
from tests.support.processes import resident_bytes

# With the table's own, there is one of each way of sampling.
_SEVEN_MORE = {
    "short": {"slice_len": 16},
    "long": {"slice_len": 256, "fresh": False},
    "crossing": {"slice_len": 64, "cross_episodes": True},
    "priority": {"slice_len": LENGTH, "fallback": "priority"},
    "epoch": {"slice_len": 32, "fallback": "epoch"},
    "episodes": {"episodes": True},
    "transitions": {"fallback": "window"},
}


def _table_with(views, workload, client):
    """Its views are there before its records."""
    capacity = workload.records_held // STREAMS
    table = client.create_table("t", stream_capacity=capacity, slice_len=LENGTH)
    for name, options in views.items():
        table.view(name, **options)
    return workload.fill(client, "t")


def _writing(workload, table, writer, stream, count):
    """A contender that carries a stream on, `count` records at a time."""
    end = next(info.end for info in table.streams() if info.name == stream)
    pieces = [workload.at(np.arange(n, n + count)) for n in range(end, end + EPISODE, count)]
    written = 0

    def write():
        nonlocal written
        writer.extend(pieces[written % len(pieces)])
        writer.flush()
        written += 1

    def check(_):
        np.testing.assert_equal(table.read(stream, -count), pieces[(written - 1) % len(pieces)])

    return write, check


def eight_views(report, server, client, workloads):
    for workload in workloads:
        _eight_views(report, workload)


def _eight_views(report, workload):
    sizes, contenders, daemons = {"0": 1, "1": 250}, {}, {}
    with contextlib.ExitStack() as stack:
        for count, views in ((1, {}), (8, _SEVEN_MORE)):
            daemons[count] = daemon = stack.enter_context(replayring.LocalServer())
            near = stack.enter_context(replayring.Client(daemon.address))
            table = _table_with(views, workload, near)
            assert len(table.views()) == count
            for stream, size in sizes.items():
                writer = stack.enter_context(table.writer(stream, resume=True))
                contenders[count, size] = _writing(workload, table, writer, stream, size)
        times = interleave(contenders, seconds=0.05)
        one, eight = (resident_bytes(d.process.pid, "VmHWM") / 2**20 for d in daemons.values())
    subject = f"{workload.name}, eight views against one"
    for size in sizes.values():
        measure = f"{subject}: writing and flushing {size} at a time"
        report.within(measure, times[8, size], times[1, size], 1.3)
    figures = f"{eight:.0f} MiB", f"{one:.0f} MiB", f"{eight / one:.3f}x"
    report.line(f"{subject}: the daemon's memory", *figures, "at most 1.05x", eight <= 1.05 * one)


def _draw(view, workload, batches):
    """Returns the mean seconds of a batch, and the batches' first positions."""
    seconds, starts = 0, []
    for _ in range(batches):
        started = time.perf_counter()
        data = view.sample(workload.slices).data
        seconds += time.perf_counter() - started
        starts.append(positions_in(data["action"])[:: workload.length])
        if len(starts) == 1:
            workload.check(data)
    return seconds / batches, np.concatenate(starts)


def epochs(report, server, client, workloads):
    """Whole epochs are timed, so that the work of beginning one counts."""
    for workload in workloads:
        with replayring.Client(server.address) as near:
            table, times = workload.fill(near, "t"), defaultdict(list)
            unit = {"slice_len": workload.length, "fresh": False} if workload.length > 1 else {}
            uniform = table.view("uniform", fallback="window", **unit)
            epoch = table.view("epoch", fallback="epoch", **unit)
            first = [
                positions_in(batch.data["action"])[:: workload.length]
                for batch in epoch.epoch(workload.slices, keys=["action"])
            ]
            units = np.sort(np.concatenate(first))
            if workload.length == 1:
                assert np.array_equal(units, np.arange(workload.records_held))
            for _ in range(3):
                times["uniform"].append(_draw(uniform, workload, len(first))[0])
                seconds, served = _draw(epoch, workload, len(first))
                assert np.array_equal(np.sort(served), units), "epochs differ in what they serve"
                times["epoch"].append(seconds)
            near.drop_table("t")
        measure = f"{workload.name}, same host: an epoch's batch against a uniform one"
        report.within(measure, times["epoch"], times["uniform"], 1.3)
