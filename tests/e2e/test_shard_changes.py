"""Shards that move, and races inside the Python client. tests/scenarios has the other changes."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import replayring
from replayring.v1 import service_pb2 as pb
from tests.support.cluster import PORT, Cluster, alone, names_on
from tests.support.dns import Dns
from tests.support.processes import eventually, paused
from tests.support.records import step, steps, stored, write


@contextlib.contextmanager
def actors(table, names):
    """They write their positions until the block ends, and then all must be stored."""
    stop = threading.Event()

    def act(name):
        with table.writer(name) as writer:
            count = 0
            while not stop.wait(0.002):
                writer.append(step(count))
                count += 1
        return count

    with ThreadPoolExecutor(len(names)) as pool:
        counts = pool.map(act, names)
        try:
            eventually(lambda: all(s.end > 8 for s in table.streams() if s.name in names))
            yield
        finally:
            stop.set()
        for name, count in zip(names, counts, strict=True):
            assert stored(table, name) == list(range(count))
    assert not any(stream.gaps for stream in table.streams())


def test_a_placement_from_before_a_change_is_not_used(start_shards, monkeypatch):
    cluster = start_shards(2)
    table = cluster.client().create_table("t", stream_capacity=9)
    name = names_on(table)[1]
    table.drop_stream(name)
    table.client.drain(1)
    locate, rival = replayring._write.lanes.locate, cluster.client().table("t")

    def locate_and_dawdle(*arguments):
        places = locate(*arguments)
        monkeypatch.undo()
        rival.client.drain(1, draining=False)
        write(rival, {"value": [1]}, name)
        return places

    monkeypatch.setattr("replayring._write.lanes.locate", locate_and_dawdle)
    write(table, {"value": [2]}, name)
    assert [(s.shard, s.end) for s in table.streams() if s.name == name] == [(1, 2)]


def test_opening_a_known_stream_does_not_upset_the_placing_of_a_new_one(start_shards, monkeypatch):
    cluster = start_shards(3)
    table = write(cluster.client().create_table("t", stream_capacity=9), steps(1), "known")
    table.client.drain(2)
    locate, rounds = replayring._write.lanes.locate, []

    def locate_with_a_rival(shards, name, streams, deadline):
        rounds.append(locate(shards, name, streams, deadline))
        locate(shards, name, ["known"], deadline)
        assert len(rounds) == 1
        return rounds[0]

    monkeypatch.setattr("replayring._write.lanes.locate", locate_with_a_rival)
    assert stored(write(table, steps(1), "new"), "new") == [0]


def test_kept_slices_do_not_outlive_a_clear(start_shards):
    cluster = start_shards(2)
    table = cluster.client().create_table("t", stream_capacity=9)
    batch = write(table, steps(1), names_on(table)[1]).sample(1)
    with paused(cluster.servers[1].process), pytest.raises(replayring.Timeout):
        table.sample(1, timeout=0)
    eventually(lambda: any(table._session.gatherers["t", "default"].ledger._kept.values()))
    cluster.client().table("t").clear()
    assert not table.can_sample(1)
    table.client.drop_table("t")
    with pytest.raises(replayring.NotFound):
        table.update(batch.handles, {"value": [1]})


def test_a_draining_shard_refuses_an_insert_into_a_new_stream(start_shards):
    cluster = start_shards(2)
    cluster.client().create_table("t", stream_capacity=1).client.drain(1)
    records = {"leaves": [{"key": {"path": ["x"]}, "tensor": {"dtype": 1, "shape": [0]}}]}
    insert = pb.InsertRequest(table="t", stream="s", records=records)
    with pytest.raises(grpc.RpcError, match="draining"):
        alone(cluster.address(1), "Insert", insert)


def test_a_data_folder_belongs_to_one_shard(tmp_path):
    replayring.LocalServer("--data-dir", str(tmp_path), "--shard-index", "2").stop()
    for flags in ((), ("--shard-index", "1")):
        with pytest.raises(replayring.Unavailable, match="that of shard 2, but --shard-index is"):
            replayring.LocalServer("--data-dir", str(tmp_path), *flags)
    replayring.LocalServer("--data-dir", str(tmp_path), "--shard-index", "2").stop()


def test_shards_come_back_under_their_names_at_each_others_addresses(tmp_path):
    with Cluster(2, folder=tmp_path) as cluster, Dns({}) as dns:
        hosts = [cluster.address(index).split(":")[0] for index in range(2)]
        dns.names = {"a.test": hosts[0], "b.test": hosts[1]}
        cluster.listed = [dns.target(name, PORT) for name in dns.names]
        table = cluster.start_all().client().create_table("t", stream_capacity=10**6, slice_len=2)
        names = names_on(table)
        with actors(table, names):
            cluster.stop(0)
            cluster.stop(1)
            cluster.start(0, listen=cluster.address(1))
            cluster.start(1, listen=cluster.address(0))
            # The old names lead to the wrong shards for a while.
            with pytest.raises(replayring.Unavailable):
                table.sample(1, timeout=1.5)
            dns.names = {"a.test": hosts[1], "b.test": hosts[0]}
            eventually(lambda: set(table.sample(50, fresh=False).streams) == set(names))
        assert [stream.shard for stream in table.streams()] == [
            names.index(n) for n in sorted(names)
        ]


def test_a_daemon_that_moved_is_found_though_its_old_address_stays_silent(server):
    port = int(server.address.split(":")[1])
    with socket.create_server(("127.0.0.2", port)) as old, Dns({"a.test": "127.0.0.2"}) as dns:
        client = replayring.Client(dns.target("a.test", port), timeout=15)
        with ThreadPoolExecutor() as pool:
            tables = pool.submit(client.list_tables)
            with old.accept()[0]:
                dns.names = {"a.test": "127.0.0.1"}
                assert tables.result() == []
