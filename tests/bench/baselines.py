"""TorchRL in process, and gRPC with nothing behind it."""

import contextlib
import logging
import subprocess
from collections import defaultdict

import grpc
from tensordict import TensorDict
from torchrl.data import (
    LazyTensorStorage,
    ReplayBufferEnsemble,
    SliceSampler,
    TensorDictReplayBuffer,
)

from tests.bench.workloads import LENGTH, SLICES, STREAMS
from tests.support.processes import BIN

logging.getLogger("torchrl").setLevel(logging.WARNING)


def torchrl_ring(workload, capacity, fill=True):
    sampler = SliceSampler(slice_len=LENGTH, end_key=("next", "done"))
    ring = TensorDictReplayBuffer(storage=LazyTensorStorage(capacity), sampler=sampler)
    for part in workload.episodes(capacity if fill else 1):
        ring.extend(TensorDict(part, len(part["action"])))
    return ring


def torchrl_ensemble(workload):
    members = [torchrl_ring(workload, workload.records_held // STREAMS) for _ in range(STREAMS)]
    return ReplayBufferEnsemble(*members, p="sampleable", num_buffer_sampled=SLICES)


@contextlib.contextmanager
def bare_server():
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [BIN / "bench_peer", "serve"], stdin=pipe, stdout=pipe, text=True
    ) as peer:
        yield peer.stdout.readline().strip()


def bare_call(address, size):
    options = [
        ("grpc.max_receive_message_length", -1),
        ("grpc.enable_retries", 0),
        ("grpc.enable_http_proxy", 0),
    ]
    get = grpc.insecure_channel(address, options).unary_unary("/bare/Get")
    return lambda: get(str(size).encode())


def cpp_times(*arguments):
    output = subprocess.run([BIN / "bench_peer", *arguments], check=True, stdout=subprocess.PIPE)
    times = defaultdict(list)
    for line in output.stdout.decode().splitlines():
        name, seconds = line.split()
        times[name].append(float(seconds))
    return times
