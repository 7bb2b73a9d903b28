"""Tables that are written twice: before a folder's last checkpoint, and after it."""

import numpy as np
import pytest

from tests.support.records import episodes, steps, write
from tests.support.stub import Refusal, Stub

LEASED = {"episodes": True, "fallback": "none", "lease": 1e6}


def pairs(count, first=0):
    """Episodes of two records, for a stub."""
    values = np.arange(first, first + count)
    return {"value": values, "next.done": values % 2 == 1}


def _write_views(client, name):
    table = client.create_table(name, stream_capacity=5, slice_len=2)
    table.alter(stream_capacity=20, slice_len=3)
    table.view("paced", slice_len=1, samples_per_insert=1, ratio_tolerance=9)
    table.view("keyed", fallback="priority", priority_key="rank", priority_alpha=1)
    columns = {"rank": np.array([0, 0, 1e9, 0, 0, 0]), "run": np.array([4, 4, 4, 4, 9, 9])}
    write(table, episodes(2, 1, 3) | columns)
    table.view("runs", episodes=True, traj_key="run", pad_output=True)
    table.view("epochs", episodes=True, fallback="epoch", seed=1).sample(1)
    table.view("short", slice_len=9, strict_length=False, fresh=False).alter(slice_len=4)
    table.view("paced").sample(2)
    table.view("dropped", slice_len=1)
    table.drop_view("dropped")


def _write_frames(client, name):
    table = client.create_table(
        name,
        stream_capacity=4,
        next_of=True,
        frame_stack={"obs": 2, "last": (2, -1)},
        compression={"obs": "zstd", "packed": "lz4", "tokens": "zstd"},
        ragged=["tokens"],
        json=["info"],
        defaults={"weight": np.float32(0.5)},
    )
    with table.writer("env") as writer:
        for t in range(6):
            # The episode ends at 3, with a final frame that no other record has.
            frames = [t, t + 1, t + 2] if t < 4 else [t + 10, t + 11, t + 12]
            stack = np.array(frames, np.uint8).repeat(16).reshape(3, 16)
            record = {"obs": stack[:2], "last": stack[:2].T, "packed": np.full(32, t, np.int16)}
            record |= {"tokens": np.arange(t % 3), "info": {f"k{t}": [t, "é"]}}
            record["next"] = {"obs": stack[1:], "done": t == 3, "reward": 1.0}
            writer.append(record | ({"weight": 2} if t == 4 else {}))
    table.add_keys({"ids": np.array([7, 8]), "meta": {"a": 1}}, ragged=["ids"], json=["meta"])
    table.update(table.handles("env", 5), {"tokens": [[9, 9, 9]], "meta": [None]})


def _write_queue(client, stub, name):
    """Its episodes are: stale, trained on, scored, given up, leased, released, and new."""
    own = {"defaults": {"reward": -1}, "max_deliveries": 2, "version_key": "value"}
    table = client.create_table(name, stream_capacity=14, **own, **LEASED)
    train = table.view("train", after="default", when_full="block", **LEASED)
    writer = {"table": name, "writer_id": 7, "epoch": 1}
    stub.insert("env", pairs(14), sequence=1, **writer)
    table.sample(2, min_version=2).ack({"reward": [20, 30, 40, 50]})
    train.sample(1).ack()
    for _ in range(2):
        table.sample(1).release()
    assert table.sample(1).receipt
    table.sample(1).release()
    # Four of the six records get in.
    with pytest.raises(Refusal, match="TIMEOUT"):
        stub.insert("env", pairs(6, 14), sequence=2, timeout_seconds=0.5, **writer)


def _write_fenced(client, stub, name):
    table = client.create_table(name, stream_capacity=9)
    for stream in ("taken", "dropped"):
        for writer in (1, 2):
            claim = {"writer_id": writer, "epoch": writer, "sequence": 1}
            stub.insert(stream, pairs(2, 10 * writer), table=name, **claim)
    table.drop_stream("dropped")


def write_era(client, era):
    _write_views(client, f"{era}-views")
    _write_frames(client, f"{era}-frames")
    sized = client.create_table(f"{era}-sized", stream_capacity=9, max_bytes=100)
    write(sized, steps(3) | {"note": ["a" * 30, "b" * 30, "c" * 30]})
    with Stub(client.address) as stub:
        _write_queue(client, stub, f"{era}-queue")
        _write_fenced(client, stub, f"{era}-fenced")
        client.create_table(f"{era}-imported", stream_capacity=9, slice_len=2)
        with stub.write("env", table=f"{era}-imported", imported=True) as call:
            call.store(1, pairs(2))
            call.close()
