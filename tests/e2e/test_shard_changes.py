"""Shards that fail, restart, move, disagree, come and go."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import replayring
from replayring.v1 import service_pb2 as pb
from tests.support.cluster import PORT, Cluster, names_on
from tests.support.dns import Dns
from tests.support.processes import eventually, paused
from tests.support.proxy import Proxy
from tests.support.records import step, steps, stored, write


def alone(address, method, request):
    """A call that one daemon serves as if there were no others."""
    with grpc.insecure_channel(address) as channel:
        return channel.unary_unary(f"/replayring.v1.ReplayService/{method}")(
            request.SerializeToString()
        )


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


@pytest.mark.parametrize("fault", ["killed", "frozen", "cut off"])
def test_learners_go_on_without_a_shard_and_its_writers_resend(tmp_path, fault):
    with Cluster(3, folder=tmp_path) as cluster, Proxy(cluster.address(1)) as proxy:
        cluster.listed[1] = proxy.address
        table = cluster.start_all().client().create_table("t", stream_capacity=10**6, slice_len=4)
        names = names_on(table)
        with actors(table, names), contextlib.ExitStack() as trouble:
            before = table.sample(300, fresh=False)
            assert (set(before.streams), before.missing_shards) == (set(names), ())
            if fault == "killed":
                cluster.kill(1)
                trouble.callback(cluster.start, 1)
            elif fault == "frozen":
                trouble.enter_context(paused(cluster.servers[1].process))
            else:
                proxy.loses_replies = True
                trouble.callback(proxy.cut)
            for _ in range(30):
                batch = table.sample(16)
                assert (len(batch), batch.missing_shards) == (16, (1,))
                assert names[1] not in batch.streams
            assert table.stats().missing_shards == (1,)
            updated = table.update(before.handles, {"value": before.data["value"]}).updated
            assert updated.all(axis=1).tolist() == [name != names[1] for name in before.streams]
            impatient = cluster.client(timeout=0.2).table("t")
            assert stored(impatient, names[0])[:2] == [0, 1]
            for waits_for_all in (lambda: impatient.writer("new"), impatient.clear):
                with pytest.raises(
                    (replayring.Unavailable, replayring.Timeout), match=proxy.address
                ):
                    waits_for_all()
            trouble.close()
            eventually(lambda: names[1] in table.sample(64).streams)
            assert table.sample(1).missing_shards == ()


def test_the_fresh_windows_of_a_late_reply_are_served_later(start_shards):
    cluster = start_shards(2)
    table = cluster.client().create_table("t", stream_capacity=100, slice_len=2, fallback="none")
    for name in names_on(table):
        write(table, steps(8), name)
    served = [table.sample(2)]
    with paused(cluster.servers[1].process):
        served.append(table.sample(2))
    assert served[1].missing_shards == (1,)
    served += [table.sample(1) for _ in range(4)]
    assert len({key for b in served for key in zip(b.streams, b.starts, strict=True)}) == 8


def test_a_rolling_restart_loses_no_record(start_shards, tmp_path):
    cluster = start_shards(3, folder=tmp_path)
    table = cluster.client().create_table("t", stream_capacity=10**6, slice_len=4)
    with actors(table, names_on(table)), table.batches(8) as batches:
        for index in range(3):
            cluster.restart(index)
            assert (np.diff(next(batches).data["value"]) == 1).all()
            eventually(lambda: not next(batches).missing_shards)


@pytest.mark.parametrize("before", [1, 2])
def test_growing_moves_no_stream_and_fencing_holds(start_shards, tmp_path, before):
    cluster = start_shards(before, folder=tmp_path)
    table = cluster.client().create_table("t", stream_capacity=100, slice_len=2)
    learner, names = cluster.client().table("t"), [f"env-{i}" for i in range(12)]
    old = [table.writer(name) for name in names]
    for writer in old:
        writer.extend(steps(2))
        writer.flush()
    homes = {stream.name: stream.shard for stream in table.streams()}
    learner.sample(12)

    cluster.listed = [cluster.address(index) for index in range(before + 1)]
    cluster.start(before)
    for index in range(before):
        # Until every shard lists the new one, a client may not know to look for streams there.
        early = replayring.Client(cluster.listed[-1]).table("t")
        early.vector_writer([f"early-{index}-{i}" for i in range(12)]).close()
        assert before not in {stream.shard for stream in early.streams()}
        cluster.restart(index)

    newcomer = replayring.Client(cluster.listed[-1]).table("t")
    for name, writer in zip(names, old, strict=True):
        write(newcomer, steps(2, 2), name)
        with pytest.raises(replayring.Fenced):
            writer.extend(steps(1)), writer.flush()
        assert stored(table, name) == [0, 1, 2, 3]
    for number in range(12):
        write(table, steps(2), f"late-{number}")
    places = {stream.name: stream.shard for stream in table.streams()}
    assert {name: places[name] for name in names} == homes
    on_new_shard = {name for name, shard in places.items() if shard == before}
    assert on_new_shard
    eventually(lambda: on_new_shard <= set(learner.sample(100).streams))


def test_a_placement_from_before_a_change_is_not_used(start_shards, monkeypatch):
    cluster = start_shards(2)
    table = cluster.client().create_table("t", stream_capacity=9)
    name = names_on(table)[1]
    table.drop_stream(name)
    table.client.drain(1)
    locate, rival = replayring._lanes.locate, cluster.client().table("t")

    def locate_and_dawdle(*arguments):
        places = locate(*arguments)
        monkeypatch.undo()
        rival.client.drain(1, draining=False)
        write(rival, {"value": [1]}, name)
        return places

    monkeypatch.setattr("replayring._lanes.locate", locate_and_dawdle)
    write(table, {"value": [2]}, name)
    assert [(s.shard, s.end) for s in table.streams() if s.name == name] == [(1, 2)]


def test_a_drained_shard_keeps_its_data_until_it_is_removed(start_shards, tmp_path):
    cluster = start_shards(3, folder=tmp_path)
    client = cluster.client()
    table = client.create_table("t", stream_capacity=100, slice_len=2)
    names = names_on(table)
    client.drain(2)
    cluster.kill(2)
    cluster.start(2)
    eventually(lambda: [(s.up, s.draining) for s in client.shards()][2] == (True, True))
    for name in [*names, *(f"new-{i}" for i in range(20))]:
        write(table, steps(4), name)
    assert [stream.name for stream in table.streams() if stream.shard == 2] == [names[2]]
    assert names[2] in table.sample(46).streams
    records = {"leaves": [{"key": {"path": ["x"]}, "tensor": {"dtype": 1, "shape": [0]}}]}
    client.create_table("u", stream_capacity=1)
    with pytest.raises(grpc.RpcError, match="draining"):
        alone(
            cluster.address(2), "Insert", pb.InsertRequest(table="u", stream="s", records=records)
        )
    stranded = table.writer(names[2])

    cluster.listed.pop()
    cluster.stop(2)
    cluster.restart(0)
    cluster.restart(1)
    eventually(lambda: table.sample(4).missing_shards == ())
    assert len(client.shards()) == 2
    with pytest.raises(replayring.NotFound, match="shard 2"):
        stranded.append(step(0)), stranded.flush()
    assert stored(write(table, steps(1), names[2]), names[2]) == [0]
    for shard in (0, 1):
        client.drain(shard)
    with pytest.raises(replayring.ResourceExhausted, match="every shard is draining"):
        table.writer("homeless")


def test_a_client_outlives_the_shard_that_it_was_given(start_shards, tmp_path):
    cluster = start_shards(2, folder=tmp_path)
    table = replayring.Client(cluster.listed.pop(), timeout=20).create_table("t", stream_capacity=9)
    write(table, steps(1), names_on(table)[0])
    cluster.stop(1)
    cluster.restart(0)
    eventually(lambda: table.sample(1).missing_shards == ())
    assert table.sample(1).data["value"] == [0]


def test_a_distant_shard_is_taken_back():
    with Cluster(2) as cluster, Proxy(cluster.address(1)) as proxy:
        cluster.listed[1] = proxy.address
        table = cluster.start_all().client().create_table("t", stream_capacity=9)
        name = names_on(table)[1]
        write(table, steps(1), name)
        proxy.delay = 0.05
        with paused(cluster.servers[1].process):
            assert table.stats().missing_shards == (1,)
        for _ in range(3):
            assert table.sample(1, timeout=5).streams == [name]


def test_opening_a_known_stream_does_not_upset_the_placing_of_a_new_one(start_shards, monkeypatch):
    cluster = start_shards(3)
    table = write(cluster.client().create_table("t", stream_capacity=9), steps(1), "known")
    table.client.drain(2)
    locate, rounds = replayring._lanes.locate, []

    def locate_with_a_rival(shards, name, streams, deadline):
        rounds.append(locate(shards, name, streams, deadline))
        locate(shards, name, ["known"], deadline)
        assert len(rounds) == 1
        return rounds[0]

    monkeypatch.setattr("replayring._lanes.locate", locate_with_a_rival)
    assert stored(write(table, steps(1), "new"), "new") == [0]


def test_kept_slices_do_not_outlive_a_clear(start_shards):
    cluster = start_shards(2)
    table = cluster.client().create_table("t", stream_capacity=9)
    batch = write(table, steps(1), names_on(table)[1]).sample(1)
    with paused(cluster.servers[1].process), pytest.raises(replayring.Timeout):
        table.sample(1, timeout=0)
    eventually(lambda: any(table.client._gatherer(table._info)._kept.values()))
    cluster.client().table("t").clear()
    assert not table.can_sample(1)
    table.client.drop_table("t")
    with pytest.raises(replayring.NotFound):
        table.update(batch.handles, {"value": [1]})


def test_an_emptied_shard_gets_the_table_again(start_shards):
    cluster = start_shards(2)
    table = cluster.client().create_table("t", stream_capacity=100, slice_len=2)
    name = names_on(table)[1]
    with table.writer(name) as writer:
        writer.extend(steps(2))
        writer.flush()
        cluster.restart(1)
        writer.extend(steps(2, 2))
    assert stored(table, name) == [2, 3]


def test_a_drop_that_is_under_way_is_not_undone(start_shards):
    cluster = start_shards(2)
    table = cluster.client().create_table("t", stream_capacity=9)
    alone(cluster.address(0), "DropTable", pb.DropTableRequest(table="t"))
    with pytest.raises(replayring.NotFound, match="was dropped"):
        table.sample(1)
    table.client.drop_table("t")
    assert table.client.list_tables() == []


@pytest.mark.parametrize(
    ("capacity", "dtype", "difference"),
    [(8, "uint8", "stream_capacity is 8, not 9"), (9, "int8", r"expected u?int8\[\], got u?int8")],
)
def test_shards_that_disagree_give_an_error_and_no_batch(start_shards, capacity, dtype, difference):
    cluster = start_shards(2)
    table = cluster.client().create_table("t", stream_capacity=9)
    write(table, {"x": np.zeros(3, np.uint8)}, names_on(table)[0]).sample(2)
    alone(cluster.address(1), "DropTable", pb.DropTableRequest(table="t"))
    options = {"stream_capacity": capacity}
    alone(cluster.address(1), "CreateTable", pb.CreateTableRequest(table="t", options=options))
    leaf = {
        "key": {"path": ["x"]},
        "tensor": {"dtype": f"D_TYPE_{dtype.upper()}", "shape": [1], "size": 1},
    }
    insert = pb.InsertRequest(table="t", stream="s", records={"leaves": [leaf]}, data=b"1")
    alone(cluster.address(1), "Insert", insert)
    for call in (
        lambda: table.sample(2),
        lambda: table.writer("new"),
        lambda: table.client.table("t"),
    ):
        with pytest.raises(
            replayring.AlreadyExists, match=f"shards 0 and 1 disagree.*{difference}"
        ):
            call()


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
