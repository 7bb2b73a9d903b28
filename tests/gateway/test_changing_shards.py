"""A stock stub's view while the shards behind its gateway go, come back and grow in number."""

import numpy as np
import pytest

from tests.gateway.tables import QUEUE, create, records, refused, sample, values, with_data
from tests.support.processes import IS_LONG, eventually
from tests.support.stub import Refusal
from tests.support.views import SPREAD


def shards_of(stub):
    return {s.name: s.id >> 48 for s in stub.DescribeTable(table="t", list_streams=True).streams}


@pytest.mark.parametrize("away", [0, 2])
def test_calls_go_on_without_a_shard_or_wait_for_it(
    start_shards, start_gateway, connect, tmp_path, away
):
    cluster = start_shards(3, folder=tmp_path)
    stub = connect(start_gateway(cluster.listed[0]).address)
    create(stub, 1, 1, 1)
    streams = stub.DescribeTable(table="t", list_streams=True).streams
    handles = np.array(sorted([stream.id, 0] for stream in streams))
    cluster.stop(away)
    with refused("UNAVAILABLE", f"shard {away} is away"):
        with_data(stub.Update, {"value": np.array([0, 1000, 2000])}, handles=handles)
    assert set(values(sample(stub, 200))) == {0, 1000, 2000} - {1000 * away}
    stub.insert(SPREAD[1], records(1, 1001))
    assert stub.column(SPREAD[1]) == [1000, 1001]
    reading = stub.start("Read", table="t", stream=SPREAD[away])
    ending = stub.start("EndStreams", table="t")
    with refused("DEADLINE_EXCEEDED"):
        stub.insert("new", records(1), deadline=0.2)
    assert not ending.done()
    cluster.start(away)
    ending.result()
    assert reading.result().stop == 1
    eventually(lambda: 1000 * away in values(sample(stub, 200)))


def test_no_reply_leaves_a_shard_out_without_saying_so(start_shards, start_gateway, connect):
    cluster = start_shards(3)
    stub = connect(start_gateway(cluster.listed[0]).address)
    create(stub, 1, 1, 1, fallback="FALLBACK_PRIORITY")
    stub.CreateView(table="t", view="once", options={"fallback": "FALLBACK_EPOCH"})
    streams = stub.DescribeTable(table="t", list_streams=True).streams
    handles = np.array(sorted([stream.id, 0] for stream in streams))

    def missing(**fields):
        call = stub.start("Sample", table="t", slices=3, **fields)
        return len(call.result().slices.starts), dict(call.trailing_metadata())

    assert missing() == (3, {})
    cluster.stop(2)
    with refused("UNAVAILABLE", "shard 2 is away"):
        stub.stats()
    with refused("UNAVAILABLE", "shard 2 is away"):
        with_data(stub.Update, {"value": np.array([7, 8, 9])}, handles=handles)
    assert [stub.column(stream) for stream in SPREAD[:2]] == [[7], [8]]
    with refused("UNAVAILABLE", "shard 2 is away"):
        with_data(stub.UpdatePriorities, handles=handles, priorities=np.ones(3))
    reply = with_data(stub.UpdatePriorities, handles=handles[:2], priorities=np.ones(2))
    assert list(reply.outcomes) == [1, 1]
    trailer = {"replayring-missing-shards": "2"}
    assert missing() == (3, trailer)
    assert [missing(view="once", epoch=1) for _ in range(2)] == [(2, trailer), (0, trailer)]
    cluster.stop(0)
    with refused("UNAVAILABLE", "shards 0, 2 are away"):
        stub.stats()


def test_a_call_gives_up_on_a_shard_that_stays_away(start_shards, start_gateway, connect):
    cluster = start_shards(3)
    stub = connect(start_gateway(cluster.listed[0]).address)
    create(stub, 1, 1, 1)
    cluster.kill(2)
    calls = [
        stub.start("ClearTable", table="t"),
        stub.start("Read", table="t", stream=SPREAD[2]),
        stub.start("DescribeTable", table="t", list_streams=True),
        stub.start("ListEpisodes", deadline=30, table="t"),
        stub.start("CreateView", deadline=30, table="t", view="v"),
        stub.start("Alter", deadline=30, table="t", changed=["min_size"]),
    ]
    with refused("UNAVAILABLE"):
        stub.insert(SPREAD[2], records(1))
    assert [call.code().name for call in calls] == ["UNAVAILABLE"] * len(calls)


# That takes ten seconds.
test_a_call_gives_up_on_a_shard_that_stays_away.__test__ = IS_LONG


def test_an_emptied_shard_gets_the_table_again(start_shards, start_gateway, connect):
    cluster = start_shards(3)
    stub = connect(start_gateway(cluster.listed[0]).address)
    create(stub, 1, 1, 1, **QUEUE)
    cluster.restart(2)
    with refused("SCHEMA_MISMATCH"):
        stub.insert(SPREAD[2], {"other": records(1)["value"]})
    stub.insert(SPREAD[2], records(1, 2001))
    assert values(sample(stub, 3)) == [0, 1000, 2001]


@pytest.mark.parametrize("before", [1, 2])
def test_added_shards_are_found(start_shards, start_gateway, connect, tmp_path, before):
    cluster = start_shards(before, folder=tmp_path)
    stub = connect(start_gateway(cluster.listed[0]).address)
    create(stub, 1, **QUEUE)
    cluster.listed = [cluster.address(index) for index in range(3)]
    for index in range(before, 3):
        cluster.start(index)
    for index in range(before):
        cluster.restart(index)

    def is_stored():
        try:
            return stub.insert(SPREAD[2], records(1, 2000), writer_id=7, sequence=1)
        except Refusal as refusal:
            if refusal.code != "UNAVAILABLE":
                raise

    eventually(is_stored)
    assert shards_of(stub) == {SPREAD[0]: 0, SPREAD[2]: 2}
    assert values(sample(stub, 2)) == [0, 2000]


def test_new_streams_avoid_a_draining_shard(start_shards, start_gateway, connect, tmp_path):
    cluster = start_shards(3, folder=tmp_path)
    stub = connect(start_gateway(cluster.listed[0]).address)
    create(stub)
    with cluster.client() as client:
        client.drain(2)
        stub.insert(SPREAD[2], records(1))
        assert shards_of(stub)[SPREAD[2]] != 2
        for draining in (True, False):
            stub.DrainShard(draining=draining)
            assert [shard.draining for shard in client.shards()] == [draining] * 3
            assert stub.DescribeShard().draining == draining


def test_a_checkpoint_saves_every_shard(start_shards, start_gateway, connect, tmp_path):
    cluster = start_shards(3, folder=tmp_path)
    stub = connect(start_gateway(cluster.listed[0]).address)
    create(stub, 1, 1, 1, **QUEUE)
    with cluster.client() as client:
        for stream in SPREAD:
            client.table("t").update(client.table("t").handles(stream), {"value": [7]})
    stub.Checkpoint(timeout_seconds=20)
    for index in range(3):
        cluster.kill(index)
        cluster.start(index)
    assert values(sample(stub, 3)) == [7] * 3
