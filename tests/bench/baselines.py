"""TorchRL and NumPy in process, and gRPC with nothing behind it."""

import contextlib
import logging
import subprocess
from collections import defaultdict

import grpc
import numpy as np
from tensordict import TensorDict
from torchrl.data import (
    LazyTensorStorage,
    ReplayBufferEnsemble,
    SliceSampler,
    TensorDictReplayBuffer,
)

from tests.bench.workloads import EPISODE, LENGTH, SLICES, STREAMS
from tests.support.processes import BIN
from tests.support.records import leaves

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


def numpy_gather(workload):
    """One array for each key, and one indexing of each."""
    episodes = [leaves(episode) for episode in workload.episodes(workload.records_held)]
    columns = {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}
    random, steps = np.random.default_rng(0), np.arange(LENGTH)

    def gather():
        episode, step = np.divmod(random.integers(len(episodes) * starts, size=SLICES), starts)
        index = (episode * EPISODE + step)[:, None] + steps
        return {key: column[index] for key, column in columns.items()}

    starts = EPISODE - LENGTH + 1
    return gather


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


def peer_times(*arguments, program="bench_peer"):
    output = subprocess.run([BIN / program, *arguments], check=True, stdout=subprocess.PIPE)
    times = defaultdict(list)
    for line in output.stdout.decode().splitlines():
        name, seconds = line.split()
        times[name].append(float(seconds))
    return times
