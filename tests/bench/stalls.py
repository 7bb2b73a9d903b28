"""Whether a long call holds up the others."""

import contextlib
import multiprocessing
import subprocess
import sys
import tempfile
import time

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

import replayring
from replayring.v1 import service_pb2 as pb
from tests.bench.measuring import duration
from tests.support.records import write

_PROBES = ("another table", "the same table", "liveness")
_ROUNDS = 5


def _probe(address, pipe):
    """Calls each in turn until it is told to stop, and sends when each call began and ended."""
    client = replayring.Client(address, shared_memory=False)
    other, same = client.table("other"), client.table("big")
    check = health_pb2_grpc.HealthStub(grpc.insecure_channel(address)).Check

    def sample_same():
        with contextlib.suppress(replayring.NotFound):
            same.sample(1, keys=["x"], fresh=False)

    alive = health_pb2.HealthCheckRequest(service="liveness")
    probes = dict(
        zip(_PROBES, (lambda: other.sample(1), sample_same, lambda: check(alive)), strict=True)
    )
    while pipe.recv():
        calls = {name: [] for name in probes}
        while not pipe.poll():
            for name, probe in probes.items():
                started = time.monotonic()
                probe()
                calls[name].append((started, time.monotonic()))
        pipe.recv()
        pipe.send(calls)


def _waits_during(pipe, call, waits):
    pipe.send(True)
    time.sleep(0.05)
    start = time.monotonic()
    call()
    stop = time.monotonic()
    pipe.send(True)
    for name, calls in pipe.recv().items():
        waits[name] += [end - begin for begin, end in calls if end > start and begin < stop]
    return stop - start


def _beside_a_busy_core():
    spin = "import time\nstop = time.monotonic() + 1\nwhile time.monotonic() < stop: pass"
    subprocess.run([sys.executable, "-S", "-c", spin], check=True)


def _huge_sample(client):
    table = client.create_table("big", stream_capacity=20, slice_len=1, cross_episodes=True)
    with table.vector_writer([str(number) for number in range(50_000)]) as writer:
        writer.extend({"x": np.zeros((50_000, 20)), "y": np.zeros((50_000, 20, 4), np.float32)})
    # Left as bytes, so that the caller takes no core.
    channel = grpc.insecure_channel(client.address, [("grpc.max_receive_message_length", -1)])
    call = channel.unary_unary("/replayring.v1.ReplayService/Sample")
    request = pb.SampleRequest(table="big", slices=1_000_000, fresh=False).SerializeToString()
    return lambda: call(request)


def _masked_update(client):
    frames = np.random.default_rng(0).integers(0, 4, (1040, 3, 64, 64), np.uint8)
    table = client.create_table(
        "big", stream_capacity=1040, slice_len=1, cross_episodes=True, compression={"y": "zstd"}
    )
    handles = write(table, {"x": np.zeros(1040), "y": frames}).sample(1040).handles.ravel()
    mask = np.broadcast_to([True, False, True], (1040, 3))
    return lambda: table.update(handles, {"y": frames}, mask)


def _drop(client):
    table = client.create_table("big", stream_capacity=3_000_000, compression={"y": "lz4"})
    write(table, {"x": np.zeros(3_000_000), "y": np.zeros((3_000_000, 64), np.uint8)})
    return lambda: client.drop_table("big")


def _idle_checkpoint(client):
    table = client.create_table("big", stream_capacity=5_000_000, slice_len=1)
    write(table, {"x": np.zeros(5_000_000, np.uint8), "next": {"done": np.ones(5_000_000, bool)}})
    client.checkpoint()
    return lambda: [client.checkpoint() for _ in range(10)]


_LONG_CALLS = {
    "a sample of 1,000,000 slices on 50,000 streams": _huge_sample,
    "a masked update of 12.8 MB of a zstd key": _masked_update,
    "dropping 3,000,000 compressed rows": _drop,
    "ten checkpoints of 5,000,000 unchanged one-step episodes": _idle_checkpoint,
}


def _measure(client, prepare):
    write(client.create_table("other", stream_capacity=9), {"x": np.zeros(9)})
    call = prepare(client)
    pipe, far_end = multiprocessing.Pipe()
    prober = multiprocessing.get_context("spawn").Process(
        target=_probe, args=(client.address, far_end)
    )
    prober.start()
    idle, busy, seconds = {name: [] for name in _PROBES}, {name: [] for name in _PROBES}, []
    # The first round waits for the prober to start.
    pipe.send(True)
    pipe.send(True)
    pipe.recv()
    for _ in range(_ROUNDS):
        if "big" not in client.list_tables():
            call = prepare(client)
        _waits_during(pipe, _beside_a_busy_core, idle)
        seconds.append(_waits_during(pipe, call, busy))
    pipe.send(False)
    prober.join()
    return idle, busy, np.median(seconds)


def stalls(report, *_):
    """Small calls from another process, during a long one and beside a process that spins."""
    for what, prepare in _LONG_CALLS.items():
        with (
            tempfile.TemporaryDirectory() as folder,
            replayring.LocalServer("--data-dir", folder) as server,
            replayring.Client(server.address, shared_memory=False) as client,
        ):
            idle, busy, seconds = _measure(client, prepare)
        for name in _PROBES:
            ours, usual = np.percentile(busy[name], 99), np.percentile(idle[name], 99)
            report.line(
                f"{name}: p99 during {what} ({duration(seconds)})",
                f"{duration(ours)} (longest {duration(max(busy[name]))})",
                f"{duration(usual)} (longest {duration(max(idle[name]))})",
                f"{ours / usual:.1f}x the time",
                "at most 3x",
                ours <= 3 * usual,
            )
