"""`./run python -m tests.formats.writing N` writes the folders of the current format, N.

A folder that a release has written is never written again.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import replayring
from tests.formats.eras import write_era
from tests.formats.folders import CONFIGURATION, HERE
from tests.support.queues import QUEUE
from tests.support.records import steps, write

# Of 2, 1 and 3 records.
EPISODES = {"value": np.arange(6), "next": {"done": np.isin(np.arange(6), [1, 2, 5])[:, None]}}


def noted(count, first=0):
    return steps(count, first) | {
        "note": [f"step {value}" for value in range(first, first + count)]
    }


def write_crashed(folder):
    """It has every kind of file and of event, and ends in a crash."""
    with replayring.LocalServer("--data-dir", folder) as server:
        client = replayring.Client(server.address)
        options = {"slice_len": 2, "fallback": "priority", "priority_alpha": 1, "max_records": 99}
        table = write(client.create_table("replay", stream_capacity=8, seed=1, **options), noted(3))
        write(table, noted(3, 3))
        # A segment that is mostly dead has its live records moved to a file of their own.
        write(
            client.create_table("filler", stream_capacity=1),
            {"x": np.zeros((1, 3 << 20), np.uint8)},
        )
        client.drop_table("filler")
        client.checkpoint()
        handles = table.sample(1).handles
        table.update(handles, {"value": [[100, 101]]})
        table.update_priorities(handles[0, 0], 1e9)
        write(table, noted(1, 50), "short")
        client.publish("policy", {"w": np.arange(3.0), "tag": "first"})
        viewed = write(client.create_table("viewed", stream_capacity=9, slice_len=2), EPISODES)
        viewed.view("epochs", fallback="epoch", seed=1).sample(2)
        viewed.view("episodes", episodes=True, fallback="none").sample(1)
        ranked = viewed.view("ranked", fallback="priority", priority_alpha=1)
        ranked.update_priorities(viewed.handles("env", 4, 5), [1e9])
        viewed.add_keys({"tag": "old"})
        viewed.update(viewed.handles("env", 0, 1), {"tag": ["new"]})
        viewed.view("dropped", slice_len=1)
        write_era(client, "saved")
        client.checkpoint()

        viewed.drop_view("dropped")
        viewed.alter(stream_capacity=20, slice_len=3)
        ranked.alter(priority_alpha=0.9)
        viewed.add_keys({"logp": np.float32(-1)})
        viewed.view("late", slice_len=2)

        write(table, noted(1, 6), resume=True)
        later = write(client.create_table("later", stream_capacity=4), steps(2))
        later.clear()
        write(later, steps(1), "dropped").drop_stream("dropped")
        write(later, steps(2, 7)).end_streams()
        client.drop_table(client.create_table("dropped", stream_capacity=1).name)
        write_era(client, "logged")
        server.process.kill()


def write_stopped(folder, configuration):
    """It has what only a clean stop keeps."""
    with replayring.LocalServer("--data-dir", folder, "--config", configuration) as server:
        client = replayring.Client(server.address)
        client.table("configured").alter(stream_capacity=20)
        seeded = write(client.create_table("seeded", stream_capacity=99, seed=5), steps(50))
        # It has so many units that they get files of their own.
        queue = write(client.create_table("queue", stream_capacity=2200, **QUEUE), steps(2200))
        receipts = {name: queue.sample(2).receipt for name in ("finished", "open")}
        queue.ack(receipts["finished"])
        handles = seeded.sample(3).handles.view(np.int64)
        client.publish("notes", receipts | {"handles": handles})
        client.drain(0)
        # While the client still holds its lease.
        server.stop()


if __name__ == "__main__":
    crashed, stopped = (HERE / f"format-{sys.argv[1]}{end}" for end in ("", "-stopped"))
    assert not crashed.exists()
    assert not stopped.exists()
    write_crashed(str(crashed))
    with tempfile.NamedTemporaryFile("w") as file:
        Path(file.name).write_text(CONFIGURATION)
        write_stopped(str(stopped), file.name)
    for folder in (crashed, stopped):
        (folder / "lock").unlink()
