"""TorchRL's buffers."""

import functools
import logging

from tensordict import TensorDict
from torchrl.data import (
    LazyTensorStorage,
    RandomSampler,
    ReplayBuffer,
    ReplayBufferEnsemble,
    SliceSampler,
    TensorDictReplayBuffer,
)

from tests.bench.workloads import STREAMS

logging.getLogger("torchrl").setLevel(logging.WARNING)


def ring(workload, capacity, **options):
    """Empty. Without `cache_values`, which every write would invalidate."""
    storage = functools.partial(LazyTensorStorage, capacity)
    if workload.length == 1:
        return ReplayBuffer(storage=storage, sampler=RandomSampler, **options)
    sampler = functools.partial(SliceSampler, slice_len=workload.length, end_key=("next", "done"))
    return TensorDictReplayBuffer(storage=storage, sampler=sampler, **options)


def fill(buffer, workload, count):
    for part in workload.pieces(count):
        buffer.extend(TensorDict(part, len(part["action"])))
    return buffer


def _filled(workload, capacity):
    return fill(ring(workload, capacity), workload, capacity)


def sampling(workload, buffer):
    def check(batch):
        keys = "action", ("next", "reward"), ("next", "done"), *workload.payload
        workload.check(batch.select(*keys).contiguous().to_dict())

    return lambda: buffer.sample(workload.batch_records), check


def one_ring(workload):
    return sampling(workload, _filled(workload, workload.records_held))


def ensemble(workload):
    """A ring for each stream."""
    members = [_filled(workload, workload.records_held // STREAMS) for _ in range(STREAMS)]
    buffer = ReplayBufferEnsemble(*members, p="sampleable", num_buffer_sampled=workload.slices)
    return sampling(workload, buffer)
