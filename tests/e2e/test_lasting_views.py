"""Views and alterations through restarts, crashes, interrupted changes and emptied shards."""

import signal

import numpy as np
import pytest

import replayring
from replayring._records.options import encode_options
from replayring.v1 import service_pb2 as pb
from tests.support.cluster import alone
from tests.support.processes import eventually, paused
from tests.support.records import episodes, slices_of, step, steps, stored, write
from tests.support.views import SPREAD, firsts, spread, spread_values, stranger


def info_on(cluster, shard):
    reply = alone(cluster.address(shard), "DescribeTable", pb.DescribeTableRequest(table="t"))
    return pb.DescribeTableResponse.FromString(reply).info


def alter_only(cluster, shard, **options):
    """What is left of a change whose client died after this shard."""
    request = pb.AlterRequest(table="t", options=encode_options(options), changed=list(options))
    alone(cluster.address(shard), "Alter", request)


@pytest.fixture
def cluster(start_shards):
    return start_shards(3)


@pytest.fixture
def table(cluster):
    return spread(cluster.client().create_table("t", stream_capacity=99, slice_len=2), 8, 8, 8)


def test_a_clean_stop_keeps_fresh_queues_and_epochs_exactly(daemon):
    client = daemon.start()

    def halfway(name):
        table = client.create_table(name, stream_capacity=99, fallback="epoch", seed=1)
        views = [
            table,
            table.view("queue", slice_len=2, fallback="none"),
            table.view("episodes", episodes=True, fallback="none"),
            table.view("windows", slice_len=2, fallback="epoch", seed=2),
        ]
        for stream in SPREAD:
            write(table, episodes(5, 2, 4), stream)
        for view in views:
            view.sample(4)
        return views

    def rest(view):
        batch = view.sample(99, at_least=1)
        return batch.streams, slices_of(batch), batch.epoch, view.stats().sampled

    expected, views = [rest(view) for view in halfway("twin")], halfway("t")
    daemon.stop()
    daemon.start()
    assert [rest(view) for view in views] == expected
    assert [len(streams) for streams, *_ in expected] == [29, 11, 5, 11]


def test_an_epoch_goes_on_through_a_restart_of_every_shard(start_shards, tmp_path):
    cluster = start_shards(3, folder=tmp_path)
    table = spread(cluster.client().create_table("t", stream_capacity=99), 9, 9, 9)
    served = firsts(table.view("v", fallback="epoch").sample(10))
    for shard in range(3):
        cluster.restart(shard)
    served += firsts(*cluster.client().table("t").view("v").epoch(4))
    assert sorted(served) == spread_values(9, 9, 9)


def test_each_change_survives_a_kill_right_after_it(daemon):
    table = write(daemon.start().create_table("t", stream_capacity=9, slice_len=2), steps(9))

    def crash():
        daemon.stop(signal.SIGKILL)
        daemon.start()

    view = table.view("v", slice_len=3)
    crash()
    assert firsts(view.sample(3)) == [0, 3, 6]
    view.alter(slice_len=4)
    crash()
    assert view.sample(1).lengths.tolist() == [4]
    table.alter(stream_capacity=5, evict=True)
    crash()
    assert (stored(table), table.options["stream_capacity"]) == ([4, 5, 6, 7, 8], 5)
    table.add_keys({"logp": 0.5})
    crash()
    write(table, steps(1, 9) | {"logp": [2]})
    crash()
    assert table.read("env")["logp"].tolist() == [0.5] * 4 + [2]
    table.drop_view("v")
    crash()
    assert table.views() == ["default"]
    assert daemon.client.create_table("t", stream_capacity=9, slice_len=2).stats().size == 5


def test_an_interrupted_alteration_mixes_no_batch_and_is_finished_by_repeating_it(cluster, table):
    table.alter(min_size=1)
    table.sample(12)
    alter_only(cluster, 0, slice_len=4)
    for learner in (table, stranger(table)):
        with pytest.raises(replayring.Timeout, match=r"differ in the options.*repeating it"):
            learner.sample(30, timeout=0.2)
        assert not learner.can_sample(1)
    with table.batches(30) as batches:
        stranger(table).alter(slice_len=4)
        batch = next(batches)
    assert (batch.data["value"].shape, set(batch.streams)) == ((30, 4), set(SPREAD))
    assert info_on(cluster, 0) == info_on(cluster, 1) == info_on(cluster, 2)


def test_an_interrupted_change_of_capacity_stops_nobody(cluster, table):
    table.alter(min_size=1)
    alter_only(cluster, 0, stream_capacity=500)
    assert set(stranger(table).sample(12).streams) == set(SPREAD)
    assert spread(table, 1, 1, 1).stats().size == 27


def test_interrupted_keys_hold_a_writer_up_until_they_are_added_again(cluster, table, tmp_path):
    table.alter(min_size=1)
    alter_only(cluster, 0, defaults={"logp": 0.5})
    with pytest.raises(replayring.Timeout, match="add_keys"):
        table.sample(12, timeout=0.1)
    with pytest.raises(replayring.AlreadyExists, match="lacks the key 'logp'"):
        table.export_memmap(tmp_path / "export", progress=False)
    with table.writer(SPREAD[2]) as writer:
        writer.append(step(0) | {"logp": 2})
        with pytest.raises(replayring.Timeout, match="shard 2 lacks keys"):
            writer.flush(timeout=1)
        table.add_keys({"logp": 0.5})
    assert table.read(SPREAD[2], -2)["logp"].tolist() == [0.5, 2]


def test_a_view_that_reached_one_shard_is_completed_by_its_first_learner(cluster, table):
    options = encode_options({"fallback": "epoch"})
    alone(
        cluster.address(0), "CreateView", pb.CreateViewRequest(table="t", view="v", options=options)
    )
    assert sorted(firsts(*table.view("v").epoch(5))) == spread_values(8, 8, 8)


def test_an_interrupted_drop_is_not_undone_and_is_finished_by_repeating_it(cluster, table):
    table.view("v", slice_len=4)
    alone(cluster.address(0), "DropView", pb.DropViewRequest(table="t", view="v"))
    assert set(table.view("v").sample(4).streams) == set(SPREAD[1:])
    assert not info_on(cluster, 0).views
    table.drop_view("v")
    assert table.views() == ["default"]


def test_a_change_that_one_shard_refuses_is_made_on_none(cluster, table):
    before = info_on(cluster, 0)
    with pytest.raises(replayring.InvalidArgument, match="evict=True"):
        spread(table, 0, 0, 9).alter(stream_capacity=10)
    cluster.stop(2)
    for change in (
        lambda: table.alter(slice_len=3, timeout=0.3),
        lambda: table.view("v", slice_len=3, timeout=0.3),
    ):
        with pytest.raises(replayring.Unavailable):
            change()
    assert info_on(cluster, 0) == info_on(cluster, 1) == before


@pytest.mark.parametrize("finder", ["learner", "open writer", "old actor", "new actor"])
@pytest.mark.parametrize("emptied", [0, 2])
def test_an_emptied_shard_gets_views_alterations_and_keys_back(cluster, table, finder, emptied):
    with stranger(table).writer(SPREAD[emptied]) as writer:
        view = table.view("v", slice_len=3)
        view.alter(slice_len=4)
        table.alter(stream_capacity=200)
        table.add_keys({"logp": np.float32(1)})
        before, options = info_on(cluster, 1), table.options
        if finder != "open writer":
            writer.close()
        cluster.restart(emptied)
        if finder == "learner":
            cluster.client(1).table("t").view("v").sample(1)
        elif finder == "open writer":
            writer.append(step(0))
        elif finder == "old actor":
            cluster.client().create_table("t", stream_capacity=99, slice_len=2, schema=step(0))
        else:
            cluster.client().create_table("t", **options)
    assert info_on(cluster, emptied) == before
    write(table, steps(4), SPREAD[emptied])
    batch = cluster.client().table("t").view("v").sample(50)
    assert (set(batch.streams), batch.data["logp"].tolist()) == (set(SPREAD), [[1] * 4] * 50)


def test_a_shard_that_was_made_anew_does_not_take_an_added_key_for_a_required_one(cluster, table):
    first = pb.CreateTableRequest(table="t", options=info_on(cluster, 2).options)
    table.add_keys({"logp": 0.5})
    with table.writer(SPREAD[2]) as writer:
        writer.append(step(0) | {"logp": 1})
        writer.flush()
        # With the others silent, nobody can copy the table before it is made in its first form.
        with paused(cluster.servers[0].process), paused(cluster.servers[1].process):
            cluster.restart(2)
            alone(cluster.address(2), "CreateTable", first)
            writer.append(step(1) | {"logp": 2})
            eventually(lambda: info_on(cluster, 2).HasField("schema"))
    assert info_on(cluster, 2) == info_on(cluster, 0)
    assert table.read(SPREAD[2])["logp"].tolist() == [2]


def test_an_old_actor_is_the_first_to_reach_a_shard_made_with_the_present_options(cluster, table):
    table.alter(slice_len=4)
    present = pb.CreateTableRequest(table="t", options=info_on(cluster, 0).options)
    cluster.restart(1)
    alone(cluster.address(1), "CreateTable", present)
    joined = cluster.client().create_table("t", stream_capacity=99, slice_len=2)
    assert joined.options["slice_len"] == 4
    assert info_on(cluster, 1) == info_on(cluster, 0)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_keys_stay_ragged_or_json_through_a_restart(daemon, how):
    table = daemon.start().create_table("t", stream_capacity=9, ragged=["tokens"], json=["info"])
    write(table, {"tokens": [[1, 2]], "info": [{"a": 1}]})
    table.add_keys({"logp": np.ones(1), "tags": {"b": []}}, ragged=["logp"], json=["tags"])
    daemon.stop(how)
    table = daemon.start().table("t")
    write(table, {"tokens": [[3]], "info": [{}], "logp": [[]], "tags": [{"c": None}]})
    back = table.read("env")
    assert [row.tolist() for row in (*back["tokens"], *back["logp"])] == [[1, 2], [3], [1], []]
    assert [*back["info"], *back["tags"]] == [{"a": 1}, {}, {"b": []}, {"c": None}]
