"""Keys with defaults: those that a table has from the start, and those that it gains."""

import ml_dtypes
import numpy as np
import pytest

import replayring
from tests.support.records import assert_same_bits, step, steps, stored, write
from tests.support.views import SPREAD, spread, stranger


def test_held_records_and_later_writes_get_the_value(make_anywhere):
    table = spread(make_anywhere(slice_len=2), 2, 2, 2)
    learner = stranger(table)
    handles = learner.sample(3).handles
    for _ in range(2):
        table.add_keys({"logp": np.float32(-1), "next": {"cost": np.ones(2, np.int8)}})
    spread(learner, 2, 2, 2, first=2)
    data = learner.sample(3).data
    assert_same_bits({"logp": data["logp"]}, {"logp": np.full((3, 2), -1, np.float32)})
    assert data["next"]["cost"].tolist() == [[[1, 1]] * 2] * 3
    assert learner.update(handles, {"logp": np.zeros((3, 2), np.float32)}).updated.all()
    assert [table.read(name)["logp"].tolist() for name in SPREAD] == [[0, 0, -1, -1]] * 3


@pytest.mark.parametrize("how", ["keys", "out", "update"])
def test_a_learner_that_knew_the_old_keys_may_use_a_new_one(make_anywhere, how):
    table = spread(make_anywhere(), 1, 1, 1)
    learner = stranger(table.client.table(table.name))
    handles = learner.sample(1).handles
    table.add_keys({"logp": 0.5})
    if how == "update":
        assert learner.update(handles, {"logp": [2]}).updated.all()
    else:
        wanted = ["logp"] if how == "keys" else {"logp": np.zeros(4, np.float32)}
        assert learner.sample(4, **{how: wanted}).data["logp"].tolist() == [0.5] * 4


def test_an_open_writer_may_have_or_lack_a_new_key_from_call_to_call(make_anywhere):
    table = make_anywhere()
    with stranger(table).writer("env", max_delay=99) as writer:
        writer.append(step(0))
        with pytest.raises(replayring.InvalidArgument, match="'a' is not in the schema"):
            writer.append(step(1) | {"a": 5})
        table.add_keys({"a": np.int16(-1), "z": "none"})
        writer.append(step(1))
        with pytest.raises(replayring.InvalidArgument, match="does not fit int16"):
            writer.append(step(2) | {"a": 0.5})
        writer.append(step(2) | {"a": 5})
        writer.append(step(3))
        writer.extend(steps(2, 4) | {"z": ["x", "y"]})
        writer.append(step(6) | {"a": 6, "z": ""})
        with pytest.raises(replayring.InvalidArgument, match="'value' is missing"):
            writer.append({"a": 1, "next": {"done": False}})
    records = table.read("env")
    assert records["value"].tolist() == list(range(7))
    assert records["a"].tolist() == [-1, -1, 5, -1, -1, -1, 6]
    assert records["z"].tolist() == ["none"] * 4 + ["x", "y", ""]


def test_a_vector_writer_gains_a_key_on_all_its_shards(make_anywhere):
    table = make_anywhere()
    with table.vector_writer(SPREAD) as writer:
        writer.append({"value": np.arange(3)})
        stranger(table).add_keys({"next": {"a": 9}})
        writer.append({"value": np.arange(3), "next": {"a": np.arange(3)}})
        writer.extend({"value": np.zeros((3, 2), np.int64)}, np.array([[True, False]] * 3))
    columns = [table.read(name)["next"]["a"].tolist() for name in SPREAD]
    assert columns == [[9, 0, 9], [9, 1, 9], [9, 2, 9]]


def test_chunks_are_resent_with_the_schema_that_they_had(daemon):
    table = daemon.start().create_table("t", stream_capacity=9, defaults={"a": -1})
    with table.writer("env") as writer:
        writer.append(step(0))
        writer.flush(durable=True)
        daemon.stop()
        writer.append(step(1))
        writer.append(step(2) | {"a": 2})
        writer.append(step(3))
        daemon.start()
    assert (stored(table), table.read("env")["a"].tolist()) == ([0, 1, 2, 3], [-1, -1, 2, -1])


def test_defaults_of_every_kind_are_there_from_the_start(make_anywhere):
    defaults = {
        "half": np.ones(2, ml_dtypes.bfloat16),
        "nan": np.float64("nan"),
        "empty": np.zeros((0, 3), np.int8),
        "deep": {"text": "é", "raw": b"\xff", "json": None},
    }
    table = make_anywhere(defaults=defaults)
    # A plain number takes the default's dtype, even in the write that gives the table its schema.
    write(table, steps(1) | {"nan": [0.1]}, SPREAD[1])
    records = spread(table, 1).read(SPREAD[0])
    assert table.read(SPREAD[1])["nan"].tolist() == [0.1]
    assert np.isnan(records["nan"]).all()
    assert (records["half"].dtype, records["half"].tolist()) == (ml_dtypes.bfloat16, [[1, 1]])
    assert records["empty"].shape == (1, 0, 3)
    assert {key: leaf[0] for key, leaf in records["deep"].items()} == defaults["deep"]
    assert table.client.create_table(table.name, **table.options).stats().size == 2


def test_a_plain_default_takes_its_dtype_from_a_given_schema(make_anywhere):
    table = make_anywhere(schema={"value": 0, "logp": np.float64(0)}, defaults={"logp": 1})
    assert_same_bits(
        write(table, {"value": [3]}).read("env"), {"value": np.array([3]), "logp": np.ones(1)}
    )


@pytest.mark.parametrize(
    ("values", "why"),
    [
        ({}, "at least one key"),
        (["logp"], "expected a dict"),
        ({"x": 1, "y": {}}, "'y' is an empty dict"),
        ({"x": object()}, "'x'.*cannot be stored"),
        ({"value": 1}, "value"),
        ({"value": {"below": 1}}, "value"),
        ({"next": 1}, "next"),
        ({"logp": np.float32(1)}, "logp"),
        ({"logp": np.float64(0)}, "logp"),
        ({"huge": np.zeros(2 << 20, np.uint8)}, "defaults"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_key_is_named_and_nothing_is_added(make_anywhere, values, why):
    table = spread(make_anywhere(defaults={"logp": np.float32(0)}), 1, 1, 1)
    before = table.schema
    with pytest.raises(replayring.InvalidArgument, match=why):
        table.add_keys(values)
    assert table.schema == before
    assert table.sample(9).data["logp"].tolist() == [0] * 9


def test_keys_that_would_pass_max_bytes_need_leave_to_evict(make_anywhere):
    table = write(make_anywhere(max_bytes=80), {"value": np.arange(10)})
    with pytest.raises(replayring.InvalidArgument, match="evict=True"):
        table.add_keys({"more": 0})
    assert stored(table) == list(range(10))
    table.add_keys({"more": 0}, evict=True)
    assert stored(table) == list(range(5, 10))


@pytest.mark.parametrize("compressed", [False, True])
def test_added_keys_are_exported_and_defaults_fill_an_import(make_anywhere, tmp_path, compressed):
    table = spread(make_anywhere(), 2, 2, 2)
    table.add_keys({"extra": {"logp": 0.5, "note": "none"}})
    table.update(table.handles(SPREAD[1], -1), {"extra": {"logp": [2]}})
    table.view("ranked", fallback="priority")
    with pytest.warns(UserWarning, match=r"not those of the views \['ranked'\]"):
        table.export_memmap(tmp_path / "export", progress=False, compressed=compressed)
    target = make_anywhere(defaults={"extra": {"logp": 7.0}, "age": 3})
    assert target.import_memmap(tmp_path / "export", progress=False) == 6
    for name in SPREAD:
        assert_same_bits(target.read(name), table.read(name) | {"age": np.full(2, 3)})


@pytest.mark.parametrize("compressed", [False, True])
def test_a_key_that_is_added_during_an_export_is_left_out(
    make_table, tmp_path, monkeypatch, compressed
):
    table, target = spread(make_table(), 2, 2), make_table()
    expected, call = table.read(SPREAD[1]), table._session.shards.call

    def call_and_add(shard, method, *arguments):
        reply = call(shard, method, *arguments)
        stranger(table).add_keys({"late": {"key": 1}})
        return reply

    with monkeypatch.context() as patch:
        patch.setattr(table._session.shards, "call", call_and_add)
        table.export_memmap(tmp_path / "export", progress=False, compressed=compressed)
    assert ("late", "key") in table.schema
    target.import_memmap(tmp_path / "export", progress=False)
    assert_same_bits(target.read(SPREAD[1]), expected)


def test_a_table_that_is_made_anew_during_a_first_write_does_not_get_the_old_ones_keys(
    client, monkeypatch
):
    old = client.create_table("t", stream_capacity=9)
    old.add_keys({"logp": 0.5})
    propose = old._remote.propose_schema

    def propose_and_replace(*arguments):
        schema = propose(*arguments)
        monkeypatch.setattr(old._remote, "propose_schema", propose)
        client.drop_table("t")
        client.create_table("t", stream_capacity=9)
        return schema

    monkeypatch.setattr(old._remote, "propose_schema", propose_and_replace)
    write(old, steps(2))
    assert client.table("t").read("env").keys() == {"value", "next"}
