"""The data folder of each released format must open, whole, in every later release."""

import numpy as np
import pytest

import replayring
from tests.formats.folders import ERAS, FOLDERS, opened
from tests.support.records import slices_of, step, stored

KINDS = ("fenced", "frames", "imported", "queue", "sized", "views")
SINCE_2 = ["viewed", *(f"{era}-{kind}" for era in ERAS for kind in KINDS)]


def test_the_first_format_is_there():
    assert FOLDERS[0].name == "format-1"


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_committed_folder_opens_whole(folder, tmp_path):
    with opened(folder, tmp_path) as client:
        assert client.list_tables() == sorted(
            ["later", "replay", *SINCE_2 * (folder != FOLDERS[0])]
        )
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
