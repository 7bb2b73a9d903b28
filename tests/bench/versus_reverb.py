"""Records a second, in Python, beside Reverb."""

import contextlib
import os
from collections import defaultdict

import numpy as np

import replayring
from tests.bench.measuring import records_a_second
from tests.bench.report import REVERB
from tests.bench.worker import NO_NETWORK, can_isolate, worker
from tests.bench.workloads import LENGTH, SLICES

_ROUNDS, _SECONDS = 3, 0.3
# What each of the peer's jobs is called, and our target for it on the same host.
_JOBS = {
    "sample": ("sampling", 5),
    "steps": ("writing step by step", 3),
    "windows": ("writing whole windows", 3),
}


def _our_jobs(workload, table, stack, streams):
    """Writers start at an episode's first step each time, so sampling has a table of its own."""
    written = table.client.table("written")

    def writing(stream, method, pieces, size):
        writer = stack.enter_context(written.writer(stream))
        put = getattr(writer, method)

        def write():
            for piece in pieces:
                put(piece)
            return len(pieces) * size

        def measure():
            rate = records_a_second(write, writer.flush, _SECONDS)
            np.testing.assert_equal(written.read(stream, -LENGTH), workload.windows()[-1])
            return rate

        return measure

    def sample():
        workload.check(table.sample(SLICES).data)
        return records_a_second(
            lambda: len(table.sample(SLICES).data["action"]) * LENGTH, seconds=_SECONDS
        )

    return {
        "sample": sample,
        "steps": writing(streams[0], "append", workload.steps(), 1),
        "windows": writing(streams[1], "extend", workload.windows(), LENGTH),
    }


def _measure(workload, far, near):
    rates, python = defaultdict(list), os.environ["REVERB_PYTHON"]
    workload.fill(near, "t", fresh=False)
    workload.fill(near, "written", workload.records_held // 4, streams=4, fresh=False)
    with contextlib.ExitStack() as stack:
        # Reverb listens on every interface.
        peer = worker("tests.bench.peers.reverb", workload.name, python=python, isolated=True)
        ask = stack.enter_context(peer)
        ours = {
            "same host": _our_jobs(workload, near.table("t"), stack, "01"),
            "TCP": _our_jobs(workload, far.table("t"), stack, "23"),
        }
        for job in [*_JOBS] * _ROUNDS:
            rates[REVERB, job].append(ask(job, _SECONDS))
            for where, jobs in ours.items():
                rates[where, job].append(jobs[job]())
    for name in ("t", "written"):
        near.drop_table(name)
    return {key: np.median(measured) for key, measured in rates.items()}


def reverb(report, server, client, workloads):
    if not can_isolate():
        report.cell(REVERB, "result", NO_NETWORK)
        return
    for workload in workloads:
        with replayring.Client(server.address) as near:
            name, rates = workload.name, _measure(workload, client, near)
        report.batch_seconds[name][REVERB] = workload.batch_records / rates[REVERB, "sample"]
        for job, (doing, on_same_host) in _JOBS.items():
            theirs = rates[REVERB, job]
            if job != "sample":
                report.cell(f"{doing}: Reverb's records a second", name, f"{theirs:,.0f}")
            for where, least in (("same host", on_same_host), ("TCP", 1)):
                report.speedup(f"{doing}, {where}: speed", name, rates[where, job] / theirs, least)
