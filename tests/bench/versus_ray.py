"""A batch over TCP, beside TorchRL's Ray service."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.bench.measuring import interleave
from tests.bench.report import RAY
from tests.bench.worker import NO_NETWORK, can_isolate, worker


def _measure(ask, client, workload):
    """Returns our median, and that of each of the peer's transports."""
    with ThreadPoolExecutor(1) as pool:
        loaded = pool.submit(ask, "load", workload.name)
        contender = workload.sampling(workload.fill(client, "t"))
        loaded.result()
    ours, theirs = [], defaultdict(list)
    for _ in range(3):
        for transport, times in ask("sample", 0.1).items():
            theirs[transport] += times
        ours += interleave({"ours": contender}, rounds=1, seconds=0.1)["ours"]
    client.drop_table("t")
    return np.median(ours), {transport: np.median(times) for transport, times in theirs.items()}


def ray(report, server, client, workloads):
    if not can_isolate():
        report.cell(RAY, "result", NO_NETWORK)
        return
    with worker("tests.bench.peers.ray", isolated=True) as ask:
        for workload in workloads:
            ours, theirs = _measure(ask, client, workload)
            faster = min(theirs, key=theirs.get)
            report.batch_seconds[workload.name][RAY] = theirs[faster]
            report.cell("its faster `transport`", workload.name, faster)
            report.speedup("TCP: speed", workload.name, theirs[faster] / ours, 8)
