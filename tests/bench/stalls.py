"""Whether a long call holds up small ones from another process."""

import contextlib
import itertools
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections import defaultdict

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

import replayring
from tests.bench.long_calls import LONG_CALLS
from tests.bench.measuring import duration, median
from tests.support.records import write

_ROUNDS = 3
_SPIN = "import time\nstop = time.monotonic() + 0.3\nwhile time.monotonic() < stop: pass"


def _probes(address):
    client = replayring.Client(address, shared_memory=False)
    other, same = client.table("other"), client.table("big")
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    check = health_pb2_grpc.HealthStub(channel).Check
    alive = health_pb2.HealthCheckRequest(service="liveness")

    def sample_same():
        with contextlib.suppress(replayring.NotFound):
            same.sample(1, keys=["x"], fresh=False)

    return {
        "another table": lambda: other.sample(1),
        "the same table": sample_same,
        "liveness": lambda: check(alive),
    }


def _call_until_told(probe, pipe):
    """Says when it has begun, and returns when each call began and ended."""
    probe()
    pipe.send("begun")
    calls, is_last = [], False
    while not is_last:
        is_last, started = pipe.poll(), time.monotonic()
        probe()
        calls.append((started, time.monotonic()))
    pipe.recv()
    return calls


def _prober(address, pipe):
    probes = _probes(address)
    with contextlib.suppress(EOFError):
        while True:
            pipe.send(_call_until_told(probes[pipe.recv()], pipe))


def _waits_during(pipe, probe, call):
    """Returns the call's seconds, and those of the probes from its start to just past its end."""
    pipe.send(probe)
    pipe.recv()
    start = time.monotonic()
    call()
    stop = time.monotonic()
    pipe.send("stop")
    probes = [(begin, end) for begin, end in pipe.recv() if end > start]
    during = [end - begin for begin, end in probes if begin < stop]
    return stop - start, during or [probes[0][1] - probes[0][0]]


def _spin():
    subprocess.run([sys.executable, "-S", "-c", _SPIN], check=True)


def _measure(client, calls, probes):
    """One probe runs at a time, or one that is held up would hide the others' waits."""
    idle, busy, seconds = defaultdict(list), defaultdict(list), []
    write(client.create_table("other", stream_capacity=9), {"x": np.zeros(9)})
    calls = itertools.chain([next(calls)], calls)
    pipe, far_end = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    prober = context.Process(target=_prober, args=(client.address, far_end))
    prober.start()
    far_end.close()
    with pipe:
        for probe, call in zip(probes, calls, strict=False):
            idle[probe] += _waits_during(pipe, probe, _spin)[1]
            took, waits = _waits_during(pipe, probe, call)
            busy[probe] += waits
            seconds.append(took)
    prober.join()
    return idle, busy, seconds


def _p99(waits):
    """Each counts by its length, as for callers who come at random.

    A probe that is held up makes no more calls, so a plain p99 would leave a long stall out.
    """
    return np.percentile(waits, 99, weights=waits, method="inverted_cdf")


def stalls(report, *_):
    """Each cell is the p99 during the call, and its ratio to that beside a process that spins."""
    probes = ["another table"] * _ROUNDS + ["the same table", "liveness"]
    for what, calls in LONG_CALLS.items():
        with (
            tempfile.TemporaryDirectory() as folder,
            replayring.LocalServer("--data-dir", folder) as server,
            replayring.Client(server.address, shared_memory=False) as client,
        ):
            idle, busy, seconds = _measure(client, calls(client), probes)
        report.cell(what, "it takes", median(seconds))
        for probe in idle:
            ours, usual = _p99(busy[probe]), _p99(idle[probe])
            text = f"{duration(ours)}, {ours / usual:.1f}x"
            report.cell(what, probe, text, "≤ 3", ours <= 3 * usual)
