"""The data folder of each released format must open, whole, in every later release.

`./run python -m tests.formats.test_formats NEW_FOLDER` writes one in the current format. A folder
that a release has written is never written again.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import replayring
from tests.support.records import slices_of, step, steps, stored, write

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))
# Of 2, 1 and 3 records.
EPISODES = {"value": np.arange(6), "next": {"done": np.isin(np.arange(6), [1, 2, 5])[:, None]}}


def noted(count, first=0):
    return steps(count, first) | {
        "note": [f"step {value}" for value in range(first, first + count)]
    }


def write_folder(folder):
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
        server.process.kill()


def test_the_first_format_is_there():
    assert FOLDERS[0].name == "format-1"


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_committed_folder_opens_whole(folder, tmp_path):
    with replayring.LocalServer(
        "--data-dir", str(shutil.copytree(folder, tmp_path / "data"))
    ) as server:
        client = replayring.Client(server.address)
        assert client.list_tables() == ["later", "replay", *["viewed"] * (folder != FOLDERS[0])]
        assert client.table("later").streams() == [replayring.StreamInfo("env", 2, 4, (4,))]
        assert stored(client.table("later")) == [7, 8]
        np.testing.assert_equal(client.fetch("policy")[1], {"w": np.arange(3.0), "tag": "first"})
        table = client.table("replay")
        assert table.read("env")["note"].tolist() == [f"step {value}" for value in range(7)]
        assert (stored(table), stored(table, "short")) == ([100, 101, 2, 3, 4, 5, 6], [50])
        assert (table.stats().inserted, table.stats().sampled) == (8, 2)
        batch = table.sample(30)
        assert slices_of(batch)[:2] == [(3, 4), (5, 6)]
        assert set(slices_of(batch)[2:]) == {(100, 101)}
        with table.writer("short", resume=True) as writer:
            writer.append(step(51) | {"note": ""})
        assert slices_of(table.sample(1)) == [(50, 51)]


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_a_committed_folder_has_its_views_alterations_and_added_keys(folder, tmp_path):
    with replayring.LocalServer(
        "--data-dir", str(shutil.copytree(folder, tmp_path / "data"))
    ) as server:
        table = replayring.Client(server.address).table("viewed")
        assert set(table.views()) - {"default"} == {"episodes", "epochs", "late", "ranked"}
        assert table.options["stream_capacity"] == 20
        assert table.read("env")["tag"].tolist() == ["new"] + ["old"] * 5
        assert table.read("env")["logp"].tolist() == [-1] * 6
        assert slices_of(table.sample(1)) == [(3, 4, 5)]
        assert slices_of(table.view("late").sample(2)) == [(0, 1), (3, 4)]
        assert table.view("episodes").sample(9, at_least=1).lengths.tolist() == [1, 3]
        assert set(table.view("ranked").sample(30).data["value"].tolist()) == {4}
        rest = table.view("epochs").sample(9)
        assert (len(set(rest.data["value"].tolist())), rest.epoch, rest.ends_epoch) == (4, 1, True)


if __name__ == "__main__":
    write_folder(sys.argv[1])
