"""How fast records go in."""

import time

import numpy as np
from tensordict import TensorDict

import replayring
from tests.bench.baselines import bare_server, peer_times
from tests.bench.measuring import interleave
from tests.bench.peers import cpprb, torchrl
from tests.bench.workloads import EPISODE, LENGTH, PIXELS, VECTOR, rows
from tests.support.processes import BIN


def append(report, server, client):
    """Each figure is the mean of a long run, and ours includes the flush."""
    episode = VECTOR.records(0, EPISODE)
    records = [rows(episode, step) for step in range(EPISODE)]
    tensordicts = list(TensorDict(episode, EPISODE).unbind(0))
    ring = torchrl.ring(VECTOR, 100_000)
    table = client.create_table("t", stream_capacity=100_000, slice_len=LENGTH)
    ours, theirs = [], []
    with table.writer("env") as writer:
        for _ in range(6):
            started = time.perf_counter()
            for record in records * 50:
                writer.append(record)
            writer.flush()
            ours.append((time.perf_counter() - started) / (50 * EPISODE))
            started = time.perf_counter()
            for tensordict in tensordicts:
                ring.add(tensordict)
            theirs.append((time.perf_counter() - started) / EPISODE)
    np.testing.assert_equal(table.read("env", 299 * EPISODE), episode)
    report.faster("vector: Python `append` against TorchRL's `add`", ours, theirs, 25)


def extend(report, server, client):
    table = PIXELS.fill(client, "t")
    with bare_server() as bare:
        cpp = peer_times("extend", server.address, bare, table.name)
    comparisons = [
        ("C++ `Extend` against a bare gRPC stream", cpp["ours"], cpp["bare"], 0.85),
        ("the same from borrowed memory, which is copied", cpp["borrowed"], cpp["bare"], None),
        ("the same on the same host", cpp["shared"], cpp["bare"], None),
    ]
    if (BIN / "go_peer").exists():
        go = peer_times(server.address, "", "", "extend", program="go_peer")["ours"]
        comparisons += [
            ("Go `Extend`, which copies, against C++ that does", go, cpp["borrowed"], 0.7),
            ("the same against C++ that does not", go, cpp["ours"], 0.7),
        ]
    for measure, ours, baseline, least in comparisons:
        report.share(f"pixels: {measure}", ours, baseline, least)


def vector_append(report, server, client, workloads):
    """A step of all streams at once, into full rings. Ours is timed until it can be sampled."""
    for workload in workloads:
        _vector_append(report, replayring.Client(server.address), workload)


def _vector_append(report, near, workload):
    table, buffer = workload.fill(near, workload.name), cpprb.filled(workload)
    step = workload.vector_step(0)
    columns = cpprb.columns(step)
    with workload.vector_writer(table) as writer:

        def write():
            writer.append(step)
            writer.flush()

        times = interleave({"ours": write, "cpprb": lambda: buffer.add(**columns)}, seconds=0.05)
    np.testing.assert_equal(rows(table.read("7", -1), 0), rows(step, 7))
    measure = f"`append` and `flush` of {workload.streams:,} streams against cpprb's `add`"
    report.within(f"{workload.name}, same host: {measure}", times["ours"], times["cpprb"])
