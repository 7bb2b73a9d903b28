"""Tables that change under open writers and learners, through crashes and interruptions."""

import signal

import numpy as np
import pytest

from replayring.v1 import service_pb2 as pb
from tests.scenarios.driver import fails
from tests.support.cluster import alone, names_on
from tests.support.processes import eventually, paused
from tests.support.records import steps, stored, write

EXTRA = {"key": {"path": ["extra"]}, "dtype": "D_TYPE_INT64", "value": np.int64(-1).tobytes()}


def alter_alone(address, **options):
    alone(address, "Alter", pb.AlterRequest(table="t", options=options, changed=options))


def info_on(address):
    reply = alone(address, "DescribeTable", pb.DescribeTableRequest(table="t"))
    return pb.DescribeTableResponse.FromString(reply).info


def test_an_open_writer_goes_on_through_alterations_and_a_crash(start_peer, daemon):
    table = daemon.start().create_table("t", stream_capacity=4, slice_len=2)
    actor, learner = (start_peer().connect(daemon.address) for _ in range(2))
    writer = actor.writer("env").store(0, 2)
    with fails("InvalidArgument", "extra"):
        writer.extend(2, 1, extra=True)
    learner.alter(options={"stream_capacity": 20, "slice_len": 3})
    learner.add_key(name="extra", value=-1)
    assert actor.keys() == ["done", "extra", "value"]
    writer.extend(2, 1, extra=True)
    # These are resent, each with the keys that it was written with.
    with paused(daemon.server.process):
        for first in range(3, 9):
            writer.extend(first, 1, extra=first % 2 == 0)
        daemon.stop(signal.SIGKILL)
    daemon.start()
    writer.extend(9, 3).close()

    extras = [-1, -1, 2, -1, 4, -1, 6, -1, 8, -1, -1, -1]
    assert stored(table) == list(range(12))
    assert learner.read(stream="env", key="extra") == extras
    batch = actor.sample(slices=10)
    assert batch.shape == [10, 3]
    assert batch.extras == [extras[value] for value in batch.values]
    assert actor.update(handles=actor.handles(stream="env", start=-1), key="extra", values=[7])[0]
    assert learner.read(stream="env", key="extra", start=-2) == [-1, 7]


@pytest.mark.parametrize("has_extra_first", [False, True])
def test_the_first_write_may_have_or_lack_a_key_with_a_default(peer, client, has_extra_first):
    client.create_table("t", stream_capacity=9, defaults={"extra": np.int64(-1)})
    writer = peer.connect(client.address).writer("env")
    writer.extend(0, 1, extra=has_extra_first).extend(1, 1, extra=not has_extra_first).close()
    assert peer.read(stream="env", key="extra") == ([0, -1] if has_extra_first else [-1, 1])


def test_a_change_that_one_shard_refuses_is_made_on_none(peer, three_shards):
    cluster = three_shards
    table = cluster.client().create_table("t", stream_capacity=9, slice_len=2, min_size=1)
    name = names_on(table)[1]
    write(table, steps(9), name)
    peer.connect(cluster.listed[0])
    with fails("InvalidArgument", "evict"):
        peer.alter(options={"stream_capacity": 4})
    assert [info_on(address).options.stream_capacity for address in cluster.listed] == [9, 9, 9]
    peer.alter(options={"stream_capacity": 4, "min_size": None}, evict=True)
    assert [info_on(address).options.min_size for address in cluster.listed] == [0, 0, 0]
    assert stored(table, name) == [5, 6, 7, 8]


def test_an_interrupted_change_mixes_no_batch_and_is_finished_by_repeating_it(peer, three_shards):
    cluster = three_shards
    names = names_on(cluster.client().create_table("t", stream_capacity=99, slice_len=2))
    writer = peer.connect(cluster.listed[0]).writer(*names).store(0, 12)
    assert peer.sample(slices=60).shape == [60, 2]
    # Shards that have never been altered can tell that they are behind, and catch up by themselves.
    alter_alone(cluster.address(0), slice_len=3)
    assert peer.sample(slices=60).shape == [60, 3]

    alter_alone(cluster.address(0), slice_len=4)
    with fails("Timeout", "repeating it"):
        peer.sample(slices=60, timeout=0.1)
    assert not peer.can_sample(slices=60)
    waiting = peer.start("sample", slices=60)
    peer.alter(options={"slice_len": 4})
    assert (waiting.result().shape, set(waiting.result().streams)) == ([60, 4], set(names))

    alter_alone(cluster.address(0), defaults=[EXTRA])
    with fails("Timeout", "repeating it"):
        peer.sample(slices=60, timeout=0.1)
    writer.extend(12, 1, extra=True)

    def why_it_waits():
        with fails("Timeout") as failure:
            writer.flush(timeout=0.05)
        return str(failure.value)

    eventually(lambda: "lacks keys that were added on others" in why_it_waits())
    peer.add_key(name="extra", value=-1)
    writer.close()
    assert [peer.read(stream=name, key="extra", start=11) for name in names] == [[-1, 12]] * 3
    assert len(peer.sample(slices=60).extras) == 240


@pytest.mark.parametrize("is_created_anew", [False, True])
def test_an_emptied_shard_gets_the_views_and_alterations_back(peer, three_shards, is_created_anew):
    cluster, original = three_shards, {"stream_capacity": 4, "slice_len": 2}
    names = names_on(cluster.client().create_table("t", **original))
    peer.connect(cluster.listed[0]).create_view(view="eval", options={"slice_len": 2})
    writer = peer.writer(names[1]).store(0, 2)
    peer.alter(options={"stream_capacity": 20})
    peer.alter(view="eval", options={"slice_len": 6})
    peer.add_key(name="extra", value=-1)
    writer.extend(2, 1, extra=True).flush()
    with peer.frozen():
        cluster.kill(1)
        cluster.start(1)
        if is_created_anew:
            # As a released actor does it, which knows nothing of alterations.
            alone(
                cluster.address(1),
                "CreateTable",
                pb.CreateTableRequest(table="t", options=original),
            )
    writer.extend(3, 6, extra=True).close()
    eventually(lambda: peer.can_sample(view="eval", slices=1))
    assert peer.sample(view="eval", slices=1).extras == [3, 4, 5, 6, 7, 8]
    assert info_on(cluster.address(1)) == info_on(cluster.address(0))


def test_the_options_at_creation_still_open_a_table_that_has_a_new_shard(peer, three_shards):
    cluster = three_shards
    cluster.client().create_table("t", stream_capacity=4).alter(stream_capacity=9)
    cluster.kill(1)
    cluster.start(1)
    # As its configuration file does it, which has only the present options.
    present = pb.CreateTableRequest(table="t", options={"stream_capacity": 9})
    alone(cluster.address(1), "CreateTable", present)
    peer.run("connect", address=cluster.listed[0], timeout=20)
    peer.create_table(options={"stream_capacity": 4})
    assert info_on(cluster.address(1)) == info_on(cluster.address(0))
    with fails("AlreadyExists", "stream_capacity"):
        peer.create_table(options={"stream_capacity": 5})
