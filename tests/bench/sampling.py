"""How long a batch takes."""

import time

import numpy as np

import replayring
from tests.bench import baselines
from tests.bench.measuring import distance, duration, interleave, spread
from tests.bench.raw_tcp import raw_exchange, raw_server
from tests.bench.workloads import LATENT, LENGTH, PIXELS, SLICES, VECTOR, WORKLOADS, rows

# Than TorchRL's ensemble, and than its one ring.
_TIMES_FASTER = {"vector": (35, 4), "latent": (12, 1.5), "pixels": (5, 1.6)}
_CHARTED = {
    "shared": "replayring, shared memory",
    "ours": "replayring, TCP",
    "numpy": "NumPy gather in process",
    "ring": "TorchRL in process, one ring",
    "ensemble": "TorchRL in process, 16 rings",
}


def _sampling(table, workload):
    return lambda: table.sample(SLICES).data, workload.check


def sample(report, server, client):
    """Beside TorchRL and bare gRPC."""
    for workload in WORKLOADS:
        _sample_one(report, server, workload.fill(client, "t"), workload)
        client.drop_table("t")


def _python_times(server, table, workload, bare):
    def from_torchrl(buffer):
        def check(batch):
            workload.check(batch.select("action", *workload.payload).contiguous().to_dict())

        return lambda: buffer.sample(SLICES * LENGTH), check

    source, copy = np.ones((2, workload.batch_bytes), np.uint8)
    with raw_server() as raw:
        exchange = raw_exchange(raw)
        return interleave(
            {
                "ours": _sampling(table, workload),
                "bare": baselines.bare_call(bare, workload.batch_bytes),
                "raw": lambda: exchange(0, workload.batch_bytes),
                "shared": _sampling(replayring.Client(server.address).table("t"), workload),
                "numpy": (baselines.numpy_gather(workload), workload.check_leaves),
                "empty": baselines.bare_call(bare, 0),
                "memcpy": lambda: np.copyto(copy, source),
                "ensemble": from_torchrl(baselines.torchrl_ensemble(workload)),
                "ring": from_torchrl(baselines.torchrl_ring(workload, workload.records_held)),
            },
            rounds=20,
            seconds=0.06,
        )


def _sample_one(report, server, table, workload):
    name, most = workload.name, None if workload is VECTOR else 1.15
    with baselines.bare_server() as bare:
        times = _python_times(server, table, workload, bare)
        cpp = baselines.peer_times("sample", server.address, bare, table.name)
    report.batch_seconds[name] |= {label: np.median(times[key]) for key, label in _CHARTED.items()}

    def over_tcp(measured):
        return distance(measured, times["raw"], "raw TCP")

    ours, (than_ensemble, than_ring) = times["ours"], _TIMES_FASTER[name]
    for other, baseline, target in (
        ("ensemble", times["ensemble"], than_ensemble),
        ("one ring", times["ring"], than_ring),
    ):
        report.faster(
            f"{name}: Python against TorchRL's {other}", ours, baseline, target, over_tcp(ours)
        )
    for client, measured, baseline in (
        ("Python", ours, times["bare"]),
        ("C++", cpp["ours"], cpp["bare"]),
        ("C++, left in pieces,", cpp["in_place"], cpp["bare"]),
    ):
        report.within(
            f"{name}: {client} against bare gRPC", measured, baseline, most, over_tcp(measured)
        )
    for client, measured in (("Python", times["shared"]), ("C++", cpp["shared"])):
        report.within(
            f"{name}: {client} through shared memory against a NumPy gather and an empty call",
            measured,
            np.add(times["numpy"], np.median(times["empty"])),
            1.1 if workload is PIXELS and client == "Python" else None,
            distance(measured, times["memcpy"], "`memcpy`"),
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
    report.within("vector: 10M records against 100,000", times["10M"], times["100k"], 1.2)
    report.within("vector: 4,096 streams against 16", times["4096"], times["16"], 1.2)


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
    cpp = baselines.peer_times("where")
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
