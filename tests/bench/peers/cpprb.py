"""cpprb, in process."""

import cpprb

from tests.support.records import leaves


def columns(records):
    """cpprb's keys are flat."""
    return {"/".join(key): leaf for key, leaf in leaves(records).items()}


def filled(workload, kind=cpprb.ReplayBuffer):
    fields = {
        name: {"shape": leaf.shape[1:], "dtype": leaf.dtype}
        for name, leaf in columns(workload.records(0, 1)).items()
    }
    buffer = kind(workload.records_held, fields)
    for part in workload.pieces(workload.records_held):
        buffer.add(**columns(part))
    return buffer


def prioritized(workload):
    return filled(workload, cpprb.PrioritizedReplayBuffer)


def check(workload, batch):
    workload.check_leaves({tuple(name.split("/")): leaf for name, leaf in batch.items()})


def transitions(workload):
    buffer = filled(workload)
    return lambda: buffer.sample(workload.slices), lambda batch: check(workload, batch)
