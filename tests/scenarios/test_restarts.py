"""One daemon that crashes, freezes or is cut off."""

import random
from concurrent.futures import ThreadPoolExecutor

from tests.scenarios.driver import fails
from tests.support.processes import IS_LONG, eventually, paused
from tests.support.proxy import Proxy
from tests.support.records import steps, stored, write

BOTH_TRANSPORTS = True


def test_each_record_is_stored_once_through_crashes(peer, start_shards, tmp_path):
    cluster = start_shards(1, folder=tmp_path)
    table = cluster.client().create_table("t", stream_capacity=10**5)
    writer = peer.connect(cluster.listed[0]).writer("env", max_bytes=20_000)
    with ThreadPoolExecutor() as pool:
        for first in range(0, 90_000, 30_000):
            writing = pool.submit(writer.extend, first, 30_000)
            eventually(lambda first=first: table.streams()[0].end > first + 5000)
            cluster.kill(0)
            cluster.start(0)
            writing.result()
    writer.close()
    assert peer.read(stream="env") == list(range(90_000))
    assert table.streams()[0].gaps == ()


def test_a_writer_resends_what_was_flushed_but_not_durable(peer, start_shards, tmp_path):
    cluster = start_shards(1, folder=tmp_path)
    table = cluster.client().create_table("t", stream_capacity=999, slice_len=100)
    writer = peer.connect(cluster.listed[0]).writer("env")
    for first in range(0, 300, 75):
        writer.extend(first, 75).flush(durable=first == 75)
        if first == 150:
            table.client.checkpoint()
        cluster.kill(0)
        cluster.start(0)
    writer.close()
    assert peer.sample(slices=3).values == list(range(300))


def test_a_durable_flush_outlives_both_sides(peer, start_shards, tmp_path):
    cluster = start_shards(1, folder=tmp_path)
    table = cluster.client().create_table("t", stream_capacity=9)
    peer.connect(cluster.listed[0]).writer("env").extend(7, 1).flush(durable=True)
    peer.kill()
    cluster.kill(0)
    cluster.start(0)
    assert stored(table) == [7]


def test_a_writer_is_told_when_a_restart_has_lost_its_table(peer, start_shards):
    cluster = start_shards(1)
    cluster.client().create_table("t", stream_capacity=9)
    writer = peer.connect(cluster.listed[0]).writer("env").store(0, 1)
    cluster.kill(0)
    writer.extend(1, 1)
    with fails("Timeout", "records to be stored"):
        writer.flush(timeout=0.05)
    cluster.start(0)
    for call in (writer.flush, writer.close):
        with fails("NotFound", "no table"):
            call()


def test_a_daemon_that_is_away_is_unavailable(peer, start_shards):
    address = start_shards(1, start=False).listed[0]
    with fails("Unavailable", address):
        peer.connect(address, timeout=0.1)


def test_a_lost_acknowledgement_stores_nothing_twice(peer, server, client):
    table = client.create_table("t", stream_capacity=9, slice_len=6)
    with Proxy(server.address) as link:
        writer = peer.connect(link.address, shared_memory=False).writer("env").store(0, 1)
        link.loses_replies = True
        writer.extend(1, 4)
        eventually(lambda: table.stats().size == 5)
        with fails("Timeout"):
            writer.flush(timeout=0.05)
        link.cut()
        writer.extend(5, 1).close()
    assert stored(table) == [0, 1, 2, 3, 4, 5]
    assert table.stats().fresh_queued == 1


def test_cuts_at_any_moment_lose_and_double_nothing(peer, server, client):
    table = client.create_table("t", stream_capacity=10**5, slice_len=10)
    dice, count = random.Random(1), 0
    with Proxy(server.address) as link:
        writer = peer.connect(link.address, shared_memory=False).writer("a", "b", max_bytes=20_000)
        for _ in range(400):
            size = dice.randrange(100)
            writer.extend(count, size)
            count += size
            if dice.random() < 0.05:
                link.cut()
        writer.close()
    assert stored(table, "a") == stored(table, "b") == list(range(count))
    assert table.stats().fresh_queued == 2 * (count // 10)


def test_a_frozen_daemon_blocks_a_writer_at_its_limit_and_loses_nothing(peer, server, client):
    table = write(client.create_table("t", stream_capacity=999), steps(1))
    writer = peer.connect(server.address).writer("env", max_bytes=900)
    with paused(server.process):
        with fails("Timeout", "room in the writer's buffer.*not answered"):
            writer.extend(1, 500, timeout=0.05)
        # A record has 9 bytes.
        assert writer.taken() == 100
    writer.extend(101, 400).close()
    assert stored(table) == list(range(501))


if IS_LONG:

    def test_keepalive_notices_a_frozen_daemon(peer, server, client):
        table = client.create_table("t", stream_capacity=9)
        with Proxy(server.address) as link:
            batch = peer.connect(link.address, shared_memory=False, timeout=1e9).start(
                "sample", slices=1
            )
            eventually(lambda: table.stats().waiting_samplers == 1)
            with paused(server.process):
                # A call without a timeout never fails: it only connects again.
                eventually(lambda: link.connections > 1, seconds=40)
            write(table, steps(1))
            assert batch.result().values == [0]
