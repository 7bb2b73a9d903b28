"""Reverb, as a worker in its own environment and in a network with only loopback."""

import subprocess
import sys

import reverb
import tensorflow as tf

from tests.bench.measuring import records_a_second
from tests.bench.worker import require_isolation, serve, take_output
from tests.bench.workloads import LENGTH, SLICES, WORKLOADS

ADDRESS = "127.0.0.1:50150"
_BATCHES_AHEAD = 8


def run_server(workload):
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

    def sample(seconds):
        # What it fetched while others had their turn would cost it no time.
        for _ in range(_BATCHES_AHEAD):
            batch = next(batches)
        workload.check(batch)
        return records_a_second(lambda: len(next(batches)["action"]) * LENGTH, seconds=seconds)

    return sample


def run_client(workload, answers):
    client, windows = reverb.Client(ADDRESS), workload.windows()
    client.server_info(timeout=60)
    write, flush = window_writer(client, windows)
    for _ in range(0, workload.records_held, len(windows) * LENGTH):
        write()
    flush()
    write_steps, flush_steps = step_writer(client, workload.steps())
    serve(
        answers,
        sample=sampler(workload, windows[0]),
        steps=lambda seconds: records_a_second(write_steps, flush_steps, seconds),
        windows=lambda seconds: records_a_second(write, flush, seconds),
    )


def main(name, role="client"):
    require_isolation()
    if role == "server":
        run_server(WORKLOADS[name])
        return
    answers = take_output()
    # In one process, Reverb would leave out gRPC.
    command = [sys.executable, "-m", __spec__.name, name, "server"]
    with subprocess.Popen(command, stdin=subprocess.PIPE):
        run_client(WORKLOADS[name], answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
