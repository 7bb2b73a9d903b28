"""How fast records go in, and the memory that they take."""

import time

import numpy as np
from tensordict import TensorDict

import replayring
from tests.bench.baselines import bare_server, peer_times, torchrl_ring
from tests.bench.measuring import distance, interleave
from tests.bench.raw_tcp import raw_exchange, raw_server
from tests.bench.workloads import EPISODE, LENGTH, PIXELS, VECTOR, WORKLOADS, rows
from tests.support.processes import resident_bytes


def append(report, server, client):
    """Each figure is the mean of a long run, and ours includes the flush."""
    episode = VECTOR.records(0, EPISODE)
    records = [rows(episode, step) for step in range(EPISODE)]
    tensordicts = list(TensorDict(episode, EPISODE).unbind(0))
    ring = torchrl_ring(VECTOR, 100_000, fill=False)
    table = client.create_table("t", stream_capacity=100_000, slice_len=LENGTH)
    ours, theirs = [], []
    with table.writer("env") as writer:
        for _ in range(10):
            started = time.perf_counter()
            for record in records * 50:
                writer.append(record)
            writer.flush()
            ours.append((time.perf_counter() - started) / (50 * EPISODE))
            started = time.perf_counter()
            for tensordict in tensordicts:
                ring.add(tensordict)
            theirs.append((time.perf_counter() - started) / EPISODE)
    np.testing.assert_equal(table.read("env", 499 * EPISODE), episode)
    report.faster("vector: Python `append` against TorchRL's `add`", ours, theirs, 25)


def extend(report, server, client):
    table = PIXELS.fill(client, "t")
    with bare_server() as bare, raw_server() as raw:
        cpp = peer_times("extend", server.address, bare, table.name)
        go = peer_times(server.address, "", "", "extend", program="go_peer")
        exchange, size = raw_exchange(raw), 470 << 20
        floor = np.divide(interleave({"raw": lambda: exchange(size, 1)}, rounds=3)["raw"], size)
    for measure, ours, baseline, least in (
        ("C++ `Extend` against a bare gRPC stream", cpp["ours"], cpp["bare"], 0.85),
        ("the same from borrowed memory, which is copied", cpp["borrowed"], cpp["bare"], 0),
        ("Go `Extend`, which copies, against C++ that does", go["ours"], cpp["borrowed"], 0.7),
        ("the same against C++ that does not", go["ours"], cpp["ours"], 0.7),
    ):
        report.share(f"pixels: {measure}", ours, baseline, least, distance(ours, floor, "raw TCP"))


def memory(report, server, client):
    """The daemon's peak resident size, with its rings filled and then overwritten 10 times."""
    for workload in WORKLOADS:
        with replayring.LocalServer() as own:
            table = workload.fill(replayring.Client(own.address), "t", laps=11)
            workload.check(table.sample(16).data)
            peak = resident_bytes(own.process.pid, "VmHWM") / 2**20
            held = table.stats().bytes / 2**20
        result = f"{peak / held:.2f}x, or {peak - held:.0f} MiB more"
        report.line(
            f"{workload.name}: resident memory against record bytes",
            f"{peak:.0f} MiB",
            f"{held:.0f} MiB",
            result,
            "1.05x + 64 MiB",
            peak <= 1.05 * held + 64,
        )
