"""Shards that fail, restart or answer late."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.scenarios.driver import fails
from tests.scenarios.relay import Hold, Relay
from tests.support.cluster import Cluster, names_on
from tests.support.processes import eventually, paused
from tests.support.proxy import Proxy
from tests.support.records import steps, write

BOTH_TRANSPORTS = True


@contextlib.contextmanager
def actors(peer, table, names):
    """They write their positions until the block ends, and then all must be stored."""
    stop, writers = threading.Event(), [peer.writer(name) for name in names]

    def act():
        count = 0
        while count == 0 or not stop.wait(0.01):
            for writer in writers:
                writer.extend(count, 4)
            count += 4
        return count

    with ThreadPoolExecutor() as pool:
        acting = pool.submit(act)
        try:
            eventually(lambda: all(stream.end > 8 for stream in table.streams()))
            yield
        finally:
            stop.set()
    for name, writer in zip(names, writers, strict=True):
        writer.close()
        assert peer.read(stream=name) == list(range(acting.result()))
    assert not any(stream.gaps for stream in table.streams())


@pytest.mark.parametrize("fault", ["killed", "frozen", "cut off"])
def test_learners_go_on_without_a_shard_and_its_writers_resend(start_peer, tmp_path, fault):
    peer, impatient = start_peer(), start_peer()
    with Cluster(3, folder=tmp_path) as cluster, Proxy(cluster.address(1)) as link:
        cluster.listed[1] = link.address
        table = cluster.start_all().client().create_table("t", stream_capacity=10**6, slice_len=4)
        names = names_on(table)
        # The local channel would go past the link.
        transport = {"shared_memory": False} if fault == "cut off" else {}
        peer.connect(cluster.listed[0], **transport)
        with actors(peer, table, names), contextlib.ExitStack() as trouble:
            before = peer.sample(slices=300, peek=True)
            assert (set(before.streams), before.missing) == (set(names), [])
            if fault == "killed":
                cluster.kill(1)
                trouble.callback(cluster.start, 1)
            elif fault == "frozen":
                trouble.enter_context(paused(cluster.servers[1].process))
            else:
                link.loses_replies = True
                trouble.callback(link.cut)
            # It waits for the shard at the same time as the other.
            impatient.run("connect", address=cluster.listed[0], timeout=0.2, **transport)
            found = impatient.start("table")
            for _ in range(30):
                batch = peer.sample(slices=16)
                assert (len(batch.streams), batch.missing) == (16, [1])
                assert names[1] not in batch.streams
            assert peer.stats().missing == [1]
            applied = peer.update(handles=before.handles, values=before.values)
            assert applied == [name != names[1] for name in before.streams for _ in range(4)]
            found.result()
            assert impatient.read(stream=names[0])[:2] == [0, 1]
            for waits_for_all in impatient.start("open", streams=["new"]), impatient.start("clear"):
                with fails("Unavailable|Timeout", link.address):
                    waits_for_all.result()
            trouble.close()
            eventually(lambda: names[1] in peer.sample(slices=64).streams)
            assert peer.sample(slices=1).missing == []


def test_without_a_shard_stats_count_the_others_and_a_new_name_is_unavailable(peer, start_shards):
    cluster = start_shards(2)
    table = cluster.client().create_table("t", stream_capacity=9)
    for name in names_on(table):
        write(table, steps(4), name)
    cluster.kill(1)
    stats = peer.connect(cluster.listed[0], timeout=0.2).stats()
    assert (stats.size, stats.missing) == (4, [1])
    with fails("Unavailable", cluster.listed[1]):
        peer.writer("new")


def test_the_fresh_windows_of_a_late_reply_are_served_later(peer, start_shards):
    cluster = start_shards(2)
    table = cluster.client().create_table("t", stream_capacity=100, slice_len=2, fallback="none")
    for name in names_on(table):
        write(table, steps(8), name)
    served = [peer.connect(cluster.listed[0]).sample(slices=2)]
    with paused(cluster.servers[1].process):
        served.append(peer.sample(slices=2))
    assert served[1].missing == [1]
    served += [peer.sample(slices=1) for _ in range(4)]
    assert len({key for b in served for key in zip(b.streams, b.starts, strict=True)}) == 8


def test_a_rolling_restart_loses_no_record(peer, start_shards, tmp_path):
    cluster = start_shards(3, folder=tmp_path)
    table = cluster.client().create_table("t", stream_capacity=10**6, slice_len=4)
    with actors(peer.connect(cluster.listed[0]), table, names_on(table)):
        peer.prefetch(slices=8, ahead=2)
        for index in range(3):
            cluster.restart(index)
            batch = peer.next()
            assert batch.values == [start + i for start in batch.starts for i in range(4)]
            eventually(lambda: not peer.next().missing)


def test_a_distant_shard_is_taken_back(peer):
    with Cluster(2) as cluster, Proxy(cluster.address(1)) as link:
        cluster.listed[1] = link.address
        table = cluster.start_all().client().create_table("t", stream_capacity=9)
        name = names_on(table)[1]
        write(table, steps(1), name)
        peer.connect(cluster.listed[0], shared_memory=False)
        link.delay = 0.05
        with paused(cluster.servers[1].process):
            assert peer.stats().missing == [1]
        for _ in range(3):
            assert peer.sample(slices=1, timeout=5).streams == [name]


def test_a_flush_during_one_sample_is_seen_by_the_next(peer):
    with Cluster(2) as cluster, Relay(cluster.address(1)) as relay:
        cluster.listed[1] = relay.address
        table = cluster.start_all().client().create_table("t", stream_capacity=9, slice_len=2)
        writer = peer.connect(cluster.listed[0]).writer(names_on(table)[1]).store(0, 2)
        relay.rewrites["Sample"] = hold = Hold()
        # Its reply says that no window is left, and is out of date when it arrives.
        first = peer.start("sample", slices=1)
        assert hold.has_reply.wait(20)
        writer.store(2, 2)
        hold.may_go.set()
        batches = [first.result(), peer.sample(slices=1)]
    assert sorted((batch.starts, batch.fresh) for batch in batches) == [
        ([0], [True]),
        ([2], [True]),
    ]
