"""What a learner does beside sampling."""

import itertools

import numpy as np

import replayring
from tests.bench.baselines import peer_times
from tests.bench.measuring import interleave, median
from tests.bench.peers import cpprb
from tests.bench.workloads import ATARI, EPISODE, LATENT, SLICES, VECTOR, rows


def _check_weights(weights):
    assert 0 < weights.min() < weights.max() <= 1, "the priorities have no effect"


def _our_priorities(workload, table, priorities):
    handles = table.sample(workload.records_held, keys=["action"]).handles
    table.update_priorities(handles, np.resize(priorities, len(handles)))

    def step():
        batch = table.sample(workload.slices)
        return batch.data, batch.weights, table.update_priorities(batch.handles, priorities)

    def check(result):
        data, weights, update = result
        workload.check(data)
        _check_weights(weights)
        assert update.updated.all()

    return step, check


def _cpprb_priorities(workload, priorities):
    buffer, held = cpprb.prioritized(workload), workload.records_held
    buffer.update_priorities(np.arange(held), np.resize(priorities, held))

    def step():
        batch = buffer.sample(workload.slices)
        buffer.update_priorities(batch["indexes"], priorities)
        return batch

    def check(batch):
        cpprb.check(workload, batch)
        _check_weights(batch["weights"])

    return step, check


def priority_updates(report, server, client, workloads):
    """Both have an alpha of 0.6 and a beta of 0.4, and return importance weights."""
    near = replayring.Client(server.address)
    for workload in workloads:
        priorities = np.random.default_rng(0).exponential(size=workload.slices).astype(np.float32)
        table = workload.fill(near, "t", fallback="priority")
        contenders = {
            "ours": _our_priorities(workload, table, priorities),
            "cpprb": _cpprb_priorities(workload, priorities),
        }
        times = interleave(contenders, seconds=0.05)
        measure = f"{workload.name}, same host: a sample and its priority update against cpprb"
        report.faster(measure, times["ours"], times["cpprb"], 1 if workload is ATARI else 2)
        near.drop_table("t")


def lockstep(report, server, client, workloads):
    """One process acts and learns: each sample may draw the step that was written before it."""
    for workload in workloads:
        table = workload.fill(replayring.Client(server.address), workload.name)
        buffer, episode = cpprb.filled(workload), workload.records(0, EPISODE)
        steps = [rows(episode, step) for step in range(EPISODE)]
        our_steps, their_steps = itertools.cycle(steps), itertools.cycle(map(cpprb.columns, steps))
        with table.writer("0", resume=True) as writer:
            times = interleave(
                {
                    "ours": _our_lockstep(workload, table, writer, our_steps),
                    "cpprb": _cpprb_lockstep(workload, buffer, their_steps),
                },
                seconds=0.05,
            )
        measure = "`append`, `flush` and `sample` against cpprb's `add` and `sample`"
        report.faster(f"{workload.name}, same host: {measure}", times["ours"], times["cpprb"], 1)


def _our_lockstep(workload, table, writer, steps):
    end = workload.records_held

    def step():
        nonlocal end
        writer.append(next(steps))
        writer.flush()
        end += 1
        return table.sample(workload.slices).data

    def check(data):
        assert table.streams()[0].end == end, "a step that was flushed is not stored"
        workload.check(data)

    return step, check


def _cpprb_lockstep(workload, buffer, steps):
    def step():
        buffer.add(**next(steps))
        return buffer.sample(workload.slices)

    return step, lambda batch: cpprb.check(workload, batch)


def prioritized_slices(report, server, client):
    uniform = VECTOR.fill(client, "uniform")
    prioritized = VECTOR.fill(client, "prioritized", fallback="priority")
    handles = prioritized.sample(20_000, keys=["is_init"]).handles
    prioritized.update_priorities(handles, np.random.default_rng(0).exponential(size=handles.shape))
    times = interleave(
        {"priority": VECTOR.sampling(prioritized), "uniform": VECTOR.sampling(uniform)},
        seconds=0.05,
    )
    report.within("vector: prioritized against uniform", times["priority"], times["uniform"], 1.3)


def tensordict(report, server, client):
    batch = VECTOR.fill(client, "t", 100_000).sample(SLICES)
    times = interleave(
        {"build": (batch.to_tensordict, lambda built: VECTOR.check(built.to_dict()))}, rounds=3
    )["build"]
    report.line(
        "vector: `to_tensordict`", median(times), "", "", "at most 0.2 ms", np.median(times) <= 2e-4
    )
    cpp = peer_times("where")
    report.within("pixels: C++ `Where` against `memcpy`", cpp["ours"], cpp["bare"])


def write_back(report, server, client):
    table, last = LATENT.fill(client, "t"), {}

    def draw(_):
        last["batch"] = table.sample(SLICES)
        last["handles"] = last["batch"].handles

    def update():
        data = last["batch"].data
        return table.update(last["handles"], {"state": data["state"], "belief": data["belief"]})

    def check(result):
        assert result.updated.all()

    draw(None)
    times = interleave(
        {"update": (update, check), "sample": LATENT.sampling(table)}, seconds=0.08, between=draw
    )
    report.within("latent: writing back against sampling", times["update"], times["sample"], 1.5)
