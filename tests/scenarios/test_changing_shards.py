"""Shards that are added, drained, removed or emptied, or that disagree."""

import grpc
import numpy as np
import pytest

from replayring.v1 import service_pb2 as pb
from tests.scenarios.driver import fails
from tests.scenarios.relay import EndOfCall, Relay
from tests.support.cluster import Cluster, alone, names_on
from tests.support.processes import eventually, paused
from tests.support.records import stored, write


def places_in(table):
    return {stream.name: stream.shard for stream in table.streams()}


@pytest.mark.parametrize("before", [1, 2])
def test_growing_moves_no_stream_and_fencing_holds(start_peer, start_shards, tmp_path, before):
    peer, learner, newcomer = start_peer(), start_peer(), start_peer()
    cluster = start_shards(before, folder=tmp_path)
    table = cluster.client().create_table("t", stream_capacity=100, slice_len=2)
    names = [f"env-{i}" for i in range(12)]
    peer.connect(cluster.listed[0])
    old = [peer.writer(name).store(0, 2) for name in names]
    homes = places_in(table)
    learner.connect(cluster.listed[0]).sample(slices=12)

    cluster.listed = [cluster.address(index) for index in range(before + 1)]
    cluster.start(before)
    for index in range(before):
        # Until every shard lists the new one, a client may not know to look for streams there.
        newcomer.connect(cluster.listed[-1])
        newcomer.writer(*(f"early-{index}-{i}" for i in range(12))).close()
        assert before not in places_in(cluster.client(-1).table("t")).values()
        cluster.restart(index)

    newcomer.connect(cluster.listed[-1]).writer(*names).extend(2, 2).close()
    for name, writer in zip(names, old, strict=True):
        with fails("Fenced", name):
            writer.store(-1, 1)
        assert peer.read(stream=name) == [0, 1, 2, 3]
    peer.writer(*(f"late-{i}" for i in range(12))).extend(0, 2).close()
    places = places_in(table)
    assert {name: places[name] for name in names} == homes
    on_new_shard = {name for name, shard in places.items() if shard == before}
    assert on_new_shard
    eventually(lambda: on_new_shard <= set(learner.sample(slices=100).streams))


def test_a_drained_shard_keeps_its_data_until_it_is_removed(peer, start_shards, tmp_path):
    cluster = start_shards(3, folder=tmp_path)
    table = cluster.client().create_table("t", stream_capacity=100, slice_len=2)
    names = names_on(table)
    peer.connect(cluster.listed[0]).drain(shard=2)
    cluster.kill(2)
    cluster.start(2)
    drained = {"address": cluster.listed[2], "up": True, "draining": True}
    eventually(lambda: peer.shards()[2] == drained)
    peer.writer(*names, *(f"new-{i}" for i in range(20))).extend(0, 4).close()
    assert [name for name, shard in places_in(table).items() if shard == 2] == [names[2]]
    batch = peer.sample(slices=46)
    assert len(set(batch.streams)) == 23
    stranded = peer.writer(names[2])

    cluster.listed.pop()
    cluster.stop(2)
    cluster.restart(0)
    cluster.restart(1)
    eventually(lambda: peer.sample(slices=4).missing == [])
    assert len(peer.shards()) == 2
    assert peer.stats().missing == []
    applied = peer.update(handles=batch.handles, values=batch.values)
    assert applied == [name != names[2] for name in batch.streams for _ in range(2)]
    for call in (lambda: stranded.store(0, 1), lambda: peer.drain(shard=2)):
        with fails("NotFound", "shard 2"):
            call()
    peer.writer(names[2]).extend(0, 1).close()
    assert stored(table, names[2]) == [0]
    for shard in (0, 1):
        peer.drain(shard=shard)
    with fails("ResourceExhausted", "every shard is draining"):
        peer.writer("homeless")


def test_a_shard_that_is_removed_during_a_call_is_not_missing(peer, tmp_path):
    def refuse(reply):
        raise EndOfCall(grpc.StatusCode.UNAVAILABLE)

    def relent(reply):
        relay.rewrites = {}
        return reply

    with Cluster(2, folder=tmp_path) as cluster, Relay(cluster.address(0)) as relay:
        cluster.listed[0] = relay.address
        cluster.start_all().client().create_table("t", stream_capacity=9)
        peer.connect(cluster.listed[0])
        with paused(cluster.servers[1].process):
            cluster.listed.pop()
            cluster.restart(0)
            # The call gets no answer before the client has asked for the shorter list.
            relay.rewrites = {"Stats": refuse, "DescribeShard": relent}
            assert peer.stats().missing == []


def test_a_client_outlives_the_shard_that_it_was_given(peer, start_shards, tmp_path):
    cluster = start_shards(2, folder=tmp_path)
    table = cluster.client().create_table("t", stream_capacity=9)
    peer.connect(cluster.listed.pop()).writer(names_on(table)[0]).extend(0, 1).close()
    cluster.stop(1)
    cluster.restart(0)
    eventually(lambda: peer.sample(slices=1).missing == [])
    assert peer.sample(slices=1).values == [0]


def test_an_emptied_shard_gets_the_table_again(peer, start_shards):
    cluster = start_shards(2)
    name = names_on(cluster.client().create_table("t", stream_capacity=100, slice_len=2))[1]
    writer = peer.connect(cluster.listed[0]).writer(name).store(0, 2)
    cluster.restart(1)
    writer.extend(2, 2).close()
    assert peer.read(stream=name) == [2, 3]


def test_a_drop_that_is_under_way_is_not_undone(peer, start_shards):
    cluster = start_shards(2)
    table = cluster.client().create_table("t", stream_capacity=9)
    peer.connect(cluster.listed[0])
    alone(cluster.address(0), "DropTable", pb.DropTableRequest(table="t"))
    with fails("NotFound", "was dropped"):
        peer.sample(slices=1)
    peer.drop_table()
    assert table.client.list_tables() == []


@pytest.mark.parametrize(
    ("capacity", "dtype", "difference"),
    [
        (8, "INT64", "stream_capacity is 8, not 9"),
        (9, "UINT64", r"expected u?int64\[\], got u?int"),
    ],
)
def test_shards_that_disagree_give_an_error_and_no_batch(
    peer, start_shards, capacity, dtype, difference
):
    cluster = start_shards(2)
    table = cluster.client().create_table("t", stream_capacity=9)
    write(table, {"value": np.arange(3)}, names_on(table)[0])
    peer.connect(cluster.listed[0]).sample(slices=2)
    alone(cluster.address(1), "DropTable", pb.DropTableRequest(table="t"))
    options = {"stream_capacity": capacity}
    alone(cluster.address(1), "CreateTable", pb.CreateTableRequest(table="t", options=options))
    tensor = {"dtype": f"D_TYPE_{dtype}", "shape": [1], "size": 8}
    records = {"leaves": [{"key": {"path": ["value"]}, "tensor": tensor}]}
    insert = pb.InsertRequest(table="t", stream="s", records=records, data=bytes(8))
    alone(cluster.address(1), "Insert", insert)
    for call in (lambda: peer.sample(slices=2), lambda: peer.writer("new"), peer.table):
        with fails("AlreadyExists", f"shards 0 and 1 disagree.*{difference}"):
            call()
