"""Reverb's side of the benchmark, in its own environment and in a network with only loopback.

For each line of its input, "sample", "steps" or "windows", it works for a second and prints the
records a second.
"""

import contextlib
import socket
import subprocess
import sys

import reverb
import tensorflow as tf

from tests.bench.measuring import records_a_second
from tests.bench.workloads import LENGTH, SLICES, WORKLOADS

ADDRESS = "127.0.0.1:50150"


def serve(workload):
    def table(name, records):
        selectors = reverb.selectors.Uniform(), reverb.selectors.Fifo()
        return reverb.Table(name, *selectors, records // LENGTH, reverb.rate_limiters.MinSize(1))

    tables = [table("t", workload.records_held), table("steps", 10_000)]
    server = reverb.Server(tables, port=int(ADDRESS.split(":")[1]))
    sys.stdin.read()
    server.stop()


def window_writer(client, windows):
    """A whole window as one step, which spares Reverb all cutting and joining."""
    writer = client.trajectory_writer(num_keep_alive_refs=1)

    def write():
        for window in windows:
            writer.append(window)
            writer.create_item("t", 1.0, tf.nest.map_structure(lambda c: c[-1], writer.history))
        writer.flush(block_until_num_items=len(windows))
        return len(windows) * LENGTH

    return write, writer.flush


def step_writer(client, steps):
    """A StructuredWriter makes the items in C++, and they do not overlap."""
    structured = reverb.structured_writer
    pattern = structured.pattern_from_transform(
        steps[0], lambda step: tf.nest.map_structure(lambda column: column[-LENGTH:], step)
    )
    is_last = structured.Condition.step_index() % LENGTH == LENGTH - 1
    writer = client.structured_writer([structured.create_config(pattern, "steps", [is_last])])

    def write():
        for step in steps:
            writer.append(step)
        return len(steps)

    return write, writer.flush


def sampler(workload, window):
    dataset = reverb.TrajectoryDataset(
        ADDRESS,
        "t",
        tf.nest.map_structure(lambda leaf: tf.as_dtype(leaf.dtype), window),
        tf.nest.map_structure(lambda leaf: tf.TensorShape(leaf.shape), window),
        max_in_flight_samples_per_worker=3 * SLICES,
    )
    batches = dataset.batch(SLICES).map(lambda batch: batch.data).prefetch(2).as_numpy_iterator()
    workload.check(next(batches))
    return (lambda: next(batches)["action"].shape[0] * LENGTH,)


def main(name, role="client"):
    assert [link for _, link in socket.if_nameindex() if link.startswith("e")] == []
    workload = WORKLOADS[name]
    if role == "server":
        return serve(workload)
    # In one process, Reverb would leave out gRPC.
    command = [sys.executable, "-m", __spec__.name, name, "server"]
    with contextlib.ExitStack() as stack:
        stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        client, windows = reverb.Client(ADDRESS), workload.windows()
        client.server_info(timeout=60)
        write, flush = window_writer(client, windows)
        for _ in range(0, workload.records_held, len(windows) * LENGTH):
            write()
        flush()
        jobs = {
            "windows": (write, flush),
            "steps": step_writer(client, workload.steps()),
            "sample": sampler(workload, windows[0]),
        }
        for line in sys.stdin:
            print(records_a_second(*jobs[line.strip()]), flush=True)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
