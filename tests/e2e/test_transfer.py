"""Export to TensorDict's memory-mapped format, and import from it."""

import ml_dtypes
import numpy as np
import pytest
import torch
from tensordict import TensorDict

import replayring
from tests.support.records import assert_same_bits, slices_of, steps, stored, write


def records(count, first):
    return steps(count, first) | {
        "a/../b": np.arange(count * 2).reshape(count, 2).astype(ml_dtypes.bfloat16),
        "text": {
            "note": [f"é{first + i}" for i in range(count)],
            "raw": [b"\xff" * i for i in range(count)],
        },
    }


def test_an_export_opens_in_tensordict_and_imports_with_its_streams_and_gaps(
    make_table, tmp_path, capsys
):
    source = make_table(5, slice_len=2)
    for stream, count, first in (("a", 4, 0), ("a", 3, 4), ("b", 2, 20)):
        write(source, records(count, first), stream)
    assert source.export_memmap(tmp_path / "out") == 7
    assert "exporting" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    loaded = TensorDict.load_memmap(tmp_path / "out", allow_pickle=False)
    assert loaded["value"].tolist() == [2, 3, 4, 5, 6, 20, 21]
    assert loaded[-1]["text", "note"] == "é21"

    target = make_table(slice_len=2, samples_per_insert=1, ratio_tolerance=1, min_size=7)
    assert target.import_memmap(tmp_path / "out", progress=False) == 7
    for stream in "ab":
        assert_same_bits(target.read(stream), source.read(stream))
    assert target.stats().fresh_queued == 0
    assert set(slices_of(target.sample(200))) == {(2, 3), (4, 5), (5, 6), (20, 21)}
    with pytest.raises(replayring.InvalidArgument, match="has a stream 'a' already"):
        target.import_memmap(tmp_path / "out")
    target.import_memmap(tmp_path / "out", prefix="again/")
    assert stored(target, "again/b") == [20, 21]


def test_any_memory_mapped_tensordict_can_seed_a_paced_table(make_table, tmp_path):
    TensorDict({"value": torch.arange(6000).reshape(2, 3000)}, [2, 3000]).memmap(tmp_path / "demos")
    table = make_table(3000, samples_per_insert=1, ratio_tolerance=1)
    assert table.import_memmap(tmp_path / "demos") == 6000
    assert stored(table, "demos/1") == list(range(3000, 6000))
    assert write(table, {"value": [0]}).stats().size == 6001


def test_records_that_are_overwritten_during_an_export_are_left_out(
    make_table, tmp_path, monkeypatch
):
    table = write(make_table(5), records(5, 0))
    listed = table.streams()
    write(table, records(2, 5))
    monkeypatch.setattr(table, "streams", lambda: listed)
    assert table.export_memmap(tmp_path / "out") == 3
    target = make_table()
    target.import_memmap(tmp_path / "out")
    assert_same_bits(target.read("env"), table.read("env", 2, 5))


def test_bad_paths_and_schemas_change_nothing(make_table, tmp_path):
    table = write(make_table(), steps(2))
    (tmp_path / "mine").write_text("mine")
    with pytest.raises(replayring.InvalidArgument, match="exists already"):
        table.export_memmap(tmp_path)
    with pytest.raises(replayring.InvalidArgument, match="no records"):
        make_table().export_memmap(tmp_path / "out")
    with pytest.raises(replayring.InvalidArgument, match="no memory-mapped TensorDict"):
        table.import_memmap(tmp_path / "nothing")
    TensorDict({"other": torch.zeros(3)}, [3]).memmap(tmp_path / "other")
    with pytest.raises(replayring.InvalidArgument, match="'other' is not in the schema"):
        table.import_memmap(tmp_path / "other")
    assert table.stats().streams == 1
