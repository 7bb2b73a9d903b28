"""What TorchRL's interface adds to a table's own sample."""

import numpy as np
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, SliceSampler, TensorDictReplayBuffer

from replayring.torchrl import remote
from tests.bench.measuring import interleave, median
from tests.bench.workloads import LENGTH, SAC, VECTOR


def overhead(report, server, client):
    _compare(report, client, VECTOR, SliceSampler(slice_len=LENGTH))
    _compare(report, client, SAC, None)


def _compare(report, client, workload, sampler):
    storage, size = LazyTensorStorage(workload.records_held), workload.batch_records
    rb = TensorDictReplayBuffer(storage=storage, sampler=sampler, batch_size=size)
    table = remote(rb, client, workload.name).table
    for part in workload.pieces(workload.records_held):
        rb.extend(TensorDict(part, [len(part["action"])]))
    contenders = {
        "table": workload.sampling(table),
        "remote": (rb.sample, lambda batch: workload.check(batch.numpy())),
    }
    times = interleave(contenders, seconds=0.05)
    added = np.median(times["remote"]) - np.median(times["table"])
    figures = median(times["remote"]), median(times["table"]), f"{added * 1e6:.0f} µs more"
    measure = f"{workload.name}: `remote`'s sample against the table's"
    report.line(measure, *figures, "at most 0.1 ms more", added <= 1e-4)
    rb.shutdown()
