"""Each client works in full through a gateway, with shards that it has no other way to reach."""

import contextlib

import pytest

import replayring
from tests.scenarios.driver import fails
from tests.scenarios.test_views import units_in
from tests.support.processes import eventually
from tests.support.views import SPREAD


@pytest.fixture
def hidden(start_shards, start_gateway, tmp_path):
    """Nothing listens at the addresses that the shards list. Only the gateway has the real ones."""
    cluster = start_shards(3, folder=tmp_path, start=False)
    real = [cluster.address(10 + index) for index in range(3)]
    for index, address in enumerate(real):
        cluster.start(index, listen=address)
    return cluster, start_gateway(",".join(real), listen=cluster.address(9))


def create(peer, gateway, **options):
    peer.run("connect", address=gateway.address, timeout=20)
    peer.create_table(options={"stream_capacity": 100} | options)
    peer.table()


def test_writing_sampling_and_administration(peer, hidden):
    cluster, gateway = hidden
    create(peer, gateway, slice_len=2, fallback="none", lease=600)
    writer = peer.writer(*SPREAD).store(0, 2)
    batch = peer.sample(slices=3)
    assert sorted(stream >> 48 for stream, _ in batch.handles[::2]) == [0, 1, 2]

    gateway.kill()
    writer.extend(2, 2)
    gateway.start()
    assert peer.ack(receipt=batch.receipt, values=[7] * 6) is True
    writer.close()
    assert [peer.read(stream=stream) for stream in SPREAD] == [[7, 7, 2, 3]] * 3
    eventually(lambda: not peer.stats().missing)
    assert peer.stats().units == [0, 3, 0, 0]
    peer.drain(shard=2)
    assert [(s["up"], s["draining"]) for s in peer.shards()] == [(True, i == 2) for i in range(3)]

    cluster.kill(1)
    batch = peer.sample(slices=2)
    assert (sorted(batch.streams), batch.missing) == (sorted([SPREAD[0], SPREAD[2]]), [1])
    assert peer.stats().missing == [1]
    cluster.start(1, listen=cluster.address(11))
    assert peer.sample(slices=1).streams == [SPREAD[1]]
    with fails("NotFound", "absent"):
        peer.read(stream="absent")


def test_views_epochs_and_alterations(peer, hidden):
    create(peer, hidden[1])
    writer = peer.writer(*SPREAD).store(0, 4)
    peer.create_view(view="ppo", options={"slice_len": 2, "fallback": "epoch"})
    assert peer.list_views() == ["default", "ppo"]
    batches = peer.epoch(view="ppo", slices=4)
    assert [(b.shape, b.ends_epoch) for b in batches] == [([4, 2], False), ([2, 2], True)]
    assert units_in(*batches) == sorted((stream, i) for stream in SPREAD for i in (0, 2))

    peer.add_key(name="extra", value=-1)
    writer.extend(4, 1, extra=True).close()
    peer.alter(view="ppo", options={"slice_len": 5})
    [batch] = peer.epoch(view="ppo", slices=4)
    assert (sorted(batch.streams), batch.extras) == (sorted(SPREAD), [-1, -1, -1, -1, 4] * 3)
    assert peer.episodes() == [[stream, 0, 5, False, 10] for stream in sorted(SPREAD)]
    peer.drop_view(view="ppo")
    assert peer.list_views() == ["default"]


def test_shards_that_have_no_list(peer, start_gateway):
    with contextlib.ExitStack() as stack:
        shards = [
            stack.enter_context(replayring.LocalServer("--shard-index", str(i))) for i in range(3)
        ]
        gateway = start_gateway(",".join(shard.address for shard in shards))
        create(peer, gateway, slice_len=1)
        peer.writer(*SPREAD).store(0, 1)
        assert sorted(stream >> 48 for stream, _ in peer.sample(slices=3).handles) == [0, 1, 2]
        # A client that had gone past the gateway would not miss it.
        peer.connect(gateway.address, timeout=1)
        gateway.stop()
        with fails("Unavailable"):
            peer.stats()


def test_a_shard_that_is_added_is_found(peer, start_shards, start_gateway, tmp_path):
    cluster = start_shards(2, folder=tmp_path)
    create(peer, start_gateway(cluster.listed[0]), slice_len=1)
    writer = peer.writer(SPREAD[0]).store(0, 1)
    cluster.listed.append(cluster.address(2))
    cluster.start(2)
    for index in range(2):
        cluster.restart(index)
    writer.store(1, 1)
    peer.writer(SPREAD[2]).store(0, 1)
    assert sorted(stream >> 48 for stream, _ in peer.sample(slices=3).handles) == [0, 0, 2]
