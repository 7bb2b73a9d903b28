"""How long a batch takes."""

import time

import numpy as np

from tests.bench.baselines import bare_call, bare_server, cpp_times, torchrl_ensemble, torchrl_ring
from tests.bench.measuring import duration, interleave, spread
from tests.bench.workloads import LATENT, LENGTH, SLICES, VECTOR, WORKLOADS, rows

_TIMES_FASTER_THAN_ENSEMBLE = {"vector": 20, "latent": 8, "pixels": 4}


def _sampling(table, workload):
    return lambda: table.sample(SLICES).data, workload.check


def sample(report, server, client):
    """Beside TorchRL and bare gRPC."""
    for workload in WORKLOADS:
        _sample_one(report, server, workload.fill(client, "t"), workload)
        client.drop_table("t")


def _sample_one(report, server, table, workload):
    def from_torchrl(buffer):
        def check(batch):
            workload.check(batch.select("action", *workload.payload).contiguous().to_dict())

        return lambda: buffer.sample(SLICES * LENGTH), check

    name = workload.name
    with bare_server() as bare:
        times = interleave(
            {
                "ours": _sampling(table, workload),
                "bare": bare_call(bare, workload.batch_bytes),
                "ensemble": from_torchrl(torchrl_ensemble(workload)),
                "ring": from_torchrl(torchrl_ring(workload, workload.records_held)),
            }
        )
        cpp = cpp_times("sample", server.address, bare, table.name)
    most = None if workload is VECTOR else 1.5
    report.faster(
        f"{name}: Python against TorchRL's ensemble",
        times["ours"],
        times["ensemble"],
        _TIMES_FASTER_THAN_ENSEMBLE[name],
    )
    report.faster(f"{name}: Python against TorchRL's one ring", times["ours"], times["ring"], 1)
    report.within(f"{name}: Python against bare gRPC", times["ours"], times["bare"], most)
    report.within(f"{name}: C++ against bare gRPC", cpp["ours"], cpp["bare"], most)
    report.within(
        f"{name}: C++, left in gRPC's buffers as the bare call's are",
        cpp["in_place"],
        cpp["bare"],
        most,
    )


def scale(report, server, client):
    """Large tables beside small ones, with a step written to 16 streams between samples."""
    shapes = {
        "100k": (100_000, 16),
        "10M": (10_000_000, 16),
        "16": (1_000_000, 16),
        "4096": (1_000_000, 4096),
    }
    tables = {name: VECTOR.fill(client, name, *shape) for name, shape in shapes.items()}
    streams = [str(number) for number in range(16)]
    writers = {name: table.vector_writer(streams, resume=True) for name, table in tables.items()}
    ends = {name: records // count for name, (records, count) in shapes.items()}

    def write(name):
        writers[name].append(rows(VECTOR.records(ends[name], 1), [0] * 16))
        writers[name].flush()
        ends[name] += 1

    times = interleave(
        {name: _sampling(table, VECTOR) for name, table in tables.items()}, between=write
    )
    report.within("vector: 10M records against 100,000", times["10M"], times["100k"], 1.5)
    report.within("vector: 4,096 streams against 16", times["4096"], times["16"], 1.5)


def priorities(report, server, client):
    uniform = VECTOR.fill(client, "uniform")
    prioritized = VECTOR.fill(client, "prioritized", fallback="priority")
    handles = prioritized.sample(20_000, keys=["is_init"]).handles
    prioritized.update_priorities(handles, np.random.default_rng(0).exponential(size=handles.shape))
    times = interleave(
        {"priority": _sampling(prioritized, VECTOR), "uniform": _sampling(uniform, VECTOR)}
    )
    report.within("vector: prioritized against uniform", times["priority"], times["uniform"], 1.3)


def tensordict(report, server, client):
    batch = VECTOR.fill(client, "t", 100_000).sample(SLICES)
    times = interleave(
        {"build": (batch.to_tensordict, lambda built: VECTOR.check(built.to_dict()))}
    )["build"]
    report.line(
        "vector: `to_tensordict`", spread(times), "", "", "at most 0.2 ms", np.median(times) <= 2e-4
    )
    cpp = cpp_times("where")
    report.within("pixels: C++ `Where` against `memcpy`", cpp["ours"], cpp["bare"])


def prefetch(report, server, client):
    """The training step sleeps, as Python does while an accelerator works."""
    step = 0.02
    for workload in WORKLOADS:
        waits = []
        with workload.fill(client, workload.name, 200_000).batches(SLICES, prefetch=2) as batches:
            # The first batches fault in the heap.
            for _ in range(10):
                batch = next(batches)
            for _ in range(250):
                time.sleep(step)
                started = time.perf_counter()
                batch = next(batches)
                waits.append(time.perf_counter() - started)
        workload.check(batch.data)
        share = np.mean(waits) / step
        report.line(
            f"{workload.name}: a learner's wait with prefetch",
            spread(waits),
            f"a step of {duration(step)}",
            f"{share:.2%} on average",
            "under 1%",
            share < 0.01,
        )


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
        {"update": (update, check), "sample": _sampling(table, LATENT)}, between=draw
    )
    report.within("latent: writing back against sampling", times["update"], times["sample"], 1.5)
