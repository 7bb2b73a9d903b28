"""Export to TensorDict's memory-mapped format, and import from it."""

import importlib
import itertools
import json
import threading
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict

import replayring
from replayring._datasets._reading import TableReader
from tests.support.cluster import names_on
from tests.support.processes import eventually
from tests.support.records import assert_same_bits, slices_of, steps, stored, write

# A warning that a test does not expect fails it.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
both_forms = pytest.mark.parametrize("compressed", [False, True], ids=["plain", "compressed"])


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


def before_each_read(monkeypatch, action):
    """Calls `action` with the number of reads that an export has made."""
    read, counter = TableReader._read, itertools.count()

    def after_the_action(*arguments):
        action(next(counter))
        return read(*arguments)

    monkeypatch.setattr(TableReader, "_read", after_the_action)


@both_forms
def test_records_that_are_overwritten_during_an_export_leave_a_gap_and_a_warning(
    make_table, tmp_path, monkeypatch, compressed
):
    table = write(make_table(5), records(5, 0))
    # The first read takes one record.
    before_each_read(monkeypatch, lambda n: n == 1 and write(table, records(3, 5), resume=True))
    with pytest.warns(UserWarning, match="3 of 5 records were exported") as caught:
        assert table.export_memmap(tmp_path / "out", compressed=compressed) == 3
    assert caught[0].filename == __file__
    target = make_table()
    target.import_memmap(tmp_path / "out")
    assert stored(target) == [0, 3, 4]
    assert target.streams()[0].gaps == (1,)


def test_a_stream_that_is_replaced_during_an_export_is_not_mixed_with_the_new_one(
    make_table, tmp_path, monkeypatch
):
    table = write(make_table(), records(5, 0))

    def replace(reads):
        if reads == 1:
            table.drop_stream("env")
            write(table, records(5, 50))

    before_each_read(monkeypatch, replace)
    with pytest.warns(UserWarning, match="1 of 5 records"):
        table.export_memmap(tmp_path / "out")
    assert TensorDict.load_memmap(tmp_path / "out")["value"].tolist() == [0]


def test_an_export_that_misses_a_shard_fails_and_leaves_nothing(
    start_shards, tmp_path, monkeypatch
):
    cluster = start_shards(2)
    table = cluster.client().create_table("t", stream_capacity=9)
    for name in names_on(table):
        write(table, steps(2), name)

    def lose_the_shards(reads):
        if reads == 1:
            table.client.timeout = 0.2
            cluster.stop(0), cluster.stop(1)

    before_each_read(monkeypatch, lose_the_shards)
    with pytest.raises(replayring.Unavailable):
        table.export_memmap(tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_a_read_that_is_too_large_is_halved(make_table, tmp_path, monkeypatch):
    table, read = write(make_table(), steps(9)), TableReader._read

    def at_most_two(reader, shard, stream, start, stop):
        if stop - start > 2:
            raise replayring.InvalidArgument("too large", "TOO_LARGE")
        return read(reader, shard, stream, start, stop)

    monkeypatch.setattr(TableReader, "_read", at_most_two)
    table.export_memmap(tmp_path / "out")
    assert TensorDict.load_memmap(tmp_path / "out")["value"].tolist() == list(range(9))


@both_forms
def test_texts_pass_through_memory_in_pieces(make_table, tmp_path, monkeypatch, compressed):
    monkeypatch.setattr("replayring._datasets._index.PIECE_BYTES", 100_000)
    source, target = write(make_table(400), {"text": ["x" * 50_000] * 400}), make_table(400)
    # So that the writer holds no more than a piece.
    route = replayring.VectorWriter.route
    monkeypatch.setattr(
        replayring.VectorWriter, "route", lambda w, *rest: (route(w, *rest), w.flush())[0]
    )
    importlib.import_module("replayring._datasets._export")
    tracemalloc.start()
    try:
        source.export_memmap(tmp_path / "out", progress=False, compressed=compressed)
        target.import_memmap(tmp_path / "out", progress=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert target.stats().bytes > 20e6 > 4 * peak


def test_names_that_a_tensordict_cannot_have_are_changed_there_and_come_back(make_table, tmp_path):
    names = ["shape", "device", "_type", "k" * 250, "shape~1", "x"]
    nodes = ["x.memmap", "meta.json", "k" * 256]
    names += nodes
    record = {name: [number] for number, name in enumerate(names)}
    record |= {name: {"inner": record[name]} for name in nodes}
    source, target = write(make_table(), record), make_table()
    with pytest.warns(UserWarning, match="'shape' is 'shape~2'"):
        source.export_memmap(tmp_path / "out")
    loaded = TensorDict.load_memmap(tmp_path / "out")
    assert sorted(leaf.item() for leaf in loaded.values(True, True)) == list(range(len(names)))
    assert (loaded["shape~2"].item(), loaded["shape~1"].item()) == (0, 4)
    target.import_memmap(tmp_path / "out")
    assert_same_bits(target.read("env"), source.read("env"))


def objects(*values):
    return np.fromiter(values, object)


def test_json_lists_of_equal_length_keep_the_schema(make_table, tmp_path):
    source, target = write(make_table(), {"j": objects([1, 2], [3, 4])}), make_table()
    source.export_memmap(tmp_path / "out")
    assert TensorDict.load_memmap(tmp_path / "out")["j"] == [[1, 2], [3, 4]]
    target.import_memmap(tmp_path / "out")
    assert target.read("env")["j"].shape == (2,)
    assert write(target, {"j": objects([5])}).read("env")["j"].tolist() == [[1, 2], [3, 4], [5]]


def test_an_export_of_format_1_keeps_its_json_and_names_what_it_lacks(make_table, tmp_path):
    entries = {
        "lists": NonTensorStack(NonTensorData([1, 2]), NonTensorData([3, 4])),
        "mixed": NonTensorStack("text", NonTensorData({"a": 1})),
        "pairs": NonTensorStack(NonTensorStack("a", "b"), NonTensorStack("c", "d")),
        "shape": torch.zeros(2),
    }
    with pytest.warns(UserWarning, match="load_memmap will not restore"):
        TensorDict(entries, [2]).memmap(tmp_path)
    index = {"format": 1, "runs": [{"stream": "env", "start": 0, "count": 2}], "base64": []}
    (tmp_path / "replayring.json").write_text(json.dumps(index))
    target = make_table()
    with pytest.warns(UserWarning, match="did not save 'shape'"):
        target.import_memmap(tmp_path)
    expected = {
        "lists": objects([1, 2], [3, 4]),
        "mixed": objects("text", {"a": 1}),
        "pairs": np.array([["a", "b"], ["c", "d"]], object),
    }
    assert_same_bits(target.read("env"), expected)


def test_what_tensordict_changes_in_an_export_is_imported(make_table, tmp_path):
    source, target = write(make_table(), records(3, 0)), make_table()
    source.export_memmap(tmp_path)
    loaded = TensorDict.load_memmap(tmp_path).unlock_()
    loaded["added"] = torch.arange(3) * 2
    loaded.memmap_(tmp_path)
    target.import_memmap(tmp_path)
    assert_same_bits(target.read("env"), source.read("env") | {"added": np.arange(3) * 2})


@both_forms
def test_priorities_are_kept_or_their_loss_is_named(make_table, tmp_path, compressed):
    options = {"fallback": "priority", "priority_alpha": 0.5, "priority_beta": 1}
    source, target = make_table(4, **options), make_table(**options)
    with source.vector_writer(["env"]) as writer:
        handles = writer.route(steps(6), [0] * 6)
    source.update_priorities(handles, [9, 9, 1, 4, 16, 64])
    source.export_memmap(tmp_path / "out", compressed=compressed)
    target.import_memmap(tmp_path / "out")
    batch = target.sample(500)
    weights = dict(zip(batch.data["value"].tolist(), batch.weights.tolist(), strict=True))
    assert weights == pytest.approx({2: 1, 3: 1 / 2, 4: 1 / 4, 5: 1 / 8})
    with pytest.warns(UserWarning, match="priorities were not imported: .* has no priorities"):
        assert make_table().import_memmap(tmp_path / "out") == 4


@pytest.mark.parametrize("limit", ["stream_capacity", "max_records"])
def test_a_table_that_is_too_small_warns_with_both_numbers(make_table, tmp_path, limit):
    write(make_table(2000), steps(2000)).export_memmap(tmp_path / "out")
    target = make_table(**{"stream_capacity": 2000, limit: 200})
    with pytest.warns(UserWarning, match="only 200 of the 2,000") as caught:
        assert target.import_memmap(tmp_path / "out") == 2000
    assert caught[0].filename == __file__


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
def test_a_compressed_export_is_about_the_tables_size(make_table, tmp_path, codec):
    frames = np.zeros((200, 100_000), np.uint8)
    frames[:, :1000] = np.random.default_rng(0).integers(0, 256, (200, 1000))
    source = write(make_table(200, compression={"frame": codec}), {"frame": frames})
    source.export_memmap(tmp_path / "small", compressed=True)
    size = sum(file.stat().st_size for file in (tmp_path / "small").iterdir())
    assert size < 1.1 * source.stats().bytes < frames.nbytes / 20
    target = make_table(200)
    target.import_memmap(tmp_path / "small")
    assert_same_bits(target.read("env"), {"frame": frames})
    with pytest.warns(UserWarning, match=r"will take 20\.0 MB; with compressed=True"):
        source.export_memmap(tmp_path / "large")


def cut(data):
    return data[:-3]


def flipped(data):
    return data[:-3] + bytes([data[-3] ^ 1]) + data[-2:]


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("records.bin", cut),
        ("records.bin", flipped),
        ("value.memmap", cut),
        ("value.memmap", None),
        ("text/note/meta.json", cut),
        ("text/note/meta.json", None),
        ("replayring.json", cut),
        ("replayring.json", lambda data: data.replace(b'"count": 3', b'"count": 2')),
    ],
)
def test_a_damaged_export_is_refused_and_leaves_no_stream(make_table, tmp_path, file, damage):
    source, target = write(write(make_table(), records(3, 0)), records(3, 9), "z"), make_table()
    source.export_memmap(tmp_path, compressed=file == "records.bin")
    if damage is None:
        (tmp_path / file).unlink()
    else:
        (tmp_path / file).write_bytes(damage((tmp_path / file).read_bytes()))
    with pytest.raises(replayring.InvalidArgument, match=tmp_path.name):
        target.import_memmap(tmp_path)
    assert target.streams() == []


def test_a_tensordict_that_has_lost_a_file_is_refused(make_table, tmp_path):
    TensorDict({"a": torch.zeros(3), ("b", "c"): torch.zeros(3)}, [3]).memmap(tmp_path)
    (tmp_path / "b/c.memmap").unlink()
    with pytest.raises(replayring.InvalidArgument, match=r"the file of key .*'c'.* is missing"):
        make_table().import_memmap(tmp_path)


def interrupt_the_second_piece(monkeypatch):
    route, counter = replayring.VectorWriter.route, itertools.count()

    def interrupted(*arguments):
        handles = route(*arguments)
        if next(counter) == 1:
            raise KeyboardInterrupt
        return handles

    monkeypatch.setattr(replayring.VectorWriter, "route", interrupted)


def test_an_interrupted_import_takes_its_streams_back_and_can_be_repeated(
    make_table, tmp_path, monkeypatch
):
    write(write(make_table(), steps(3), "a"), steps(3), "b").export_memmap(tmp_path)
    target = write(make_table(), steps(1), "mine")
    interrupt_the_second_piece(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        target.import_memmap(tmp_path)
    assert [stream.name for stream in target.streams()] == ["mine"]
    assert target.import_memmap(tmp_path) == 6
    assert (stored(target, "b"), target.stats().size) == ([0, 1, 2], 7)


def test_an_import_that_finds_no_room_does_not_go_on_once_there_is_some(make_table, tmp_path):
    write(make_table(400), {"frame": np.zeros((400, 100_000), np.uint8)}).export_memmap(tmp_path)
    with replayring.LocalServer("--memory-limit", "32MiB") as server:
        target = replayring.Client(server.address, timeout=2).create_table("t", stream_capacity=400)
        before = set(threading.enumerate())
        with pytest.raises(replayring.Error, match="memory"):
            target.import_memmap(tmp_path, progress=False)
        eventually(lambda: not any("writer" in t.name for t in set(threading.enumerate()) - before))
        assert target.streams() == []


def test_what_a_token_does_not_allow_is_named(make_table, tmp_path, monkeypatch):
    source = make_table(fallback="priority")
    write(write(source, steps(3), "a"), steps(3), "b").export_memmap(tmp_path / "out")
    (tmp_path / "tokens").write_text("actor a\nlearner l\n")
    with replayring.LocalServer("--token-file", str(tmp_path / "tokens")) as server:
        replayring.Client(server.address, "l").create_table("t", **source.options)
        target = replayring.Client(server.address, "a").table("t")
        with pytest.warns(UserWarning, match="priorities were not imported: .*actor"):
            assert target.import_memmap(tmp_path / "out") == 6
        interrupt_the_second_piece(monkeypatch)
        with (
            pytest.warns(UserWarning, match="2 streams .* '2/b', is incomplete"),
            pytest.raises(KeyboardInterrupt),
        ):
            target.import_memmap(tmp_path / "out", prefix="2/")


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
    with pytest.raises(replayring.InvalidArgument, match="stream name"):
        table.import_memmap(tmp_path / "other", prefix="p" * 250)
    (tmp_path / "other/replayring.json").write_text('{"format": 99}')
    with pytest.raises(replayring.InvalidArgument, match="newer replayring"):
        table.import_memmap(tmp_path / "other")
    assert table.stats().streams == 1
