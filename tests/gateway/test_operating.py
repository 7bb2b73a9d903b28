"""The gateway as a process: flags, TLS, health, metrics, limits and stopping."""

import json
import resource
import subprocess
import sys

import numpy as np
import pytest

import replayring
from tests.gateway.tables import QUEUE, create, records, refused, sample, values
from tests.support.certificates import Authority
from tests.support.monitoring import figures, is_serving
from tests.support.own_network import IN_OWN_NETWORK
from tests.support.processes import DAEMON, announced, cli, eventually, replace_file, resident_bytes
from tests.support.proxy import Proxy
from tests.support.records import steps, stored, write
from tests.support.stub import Data, Refusal
from tests.support.views import SPREAD

ANY_PORT = "127.0.0.1:0"


def is_refused(call, reason):
    try:
        call()
    except Refusal as refusal:
        if refusal.reason != reason:
            raise
        return True
    return False


def test_bad_flags_are_named(server, tmp_path):
    cert = Authority(tmp_path).flags()[1]
    valid = ["--shards", server.address, "--listen", ANY_PORT]
    for flags, message in [
        (["--listen", ANY_PORT], "--shards"),
        (["--shards", "", "--listen", ANY_PORT], "--shards"),
        (["--shards", server.address, "--listen", server.address], server.address),
        ([*valid, "--token-file", cert], "--token-file"),
        ([*valid, "--data-dir", tmp_path], "--data-dir"),
        ([*valid, "--memory-limit", "much"], "much"),
        ([*valid, "--log-format", "xml"], "xml"),
        ([*valid, "--tls-cert", cert], "given together"),
        ([*valid, "--shard-tls-cert", cert], "key"),
        ([*valid, "--shard-tls-ca", tmp_path / "none"], "none"),
    ]:
        assert message in cli("gateway", *flags, fails=True), flags


def test_a_mistyped_variable_is_refused(monkeypatch):
    monkeypatch.setenv("REPLAYRING_TLS_CLIENT_CAA", "ca.pem")
    assert "did you mean REPLAYRING_TLS_CLIENT_CA?" in cli("gateway", fails=True)


def test_it_is_alive_at_once_and_ready_when_a_shard_has_answered(start_shards, start_gateway):
    cluster = start_shards(2, start=False)
    address, health = cluster.address(8), cluster.address(9)
    gateway = start_gateway(
        cluster.listed[0], "--health-listen", health, listen=address, start=False
    )
    gateway.launch()
    eventually(lambda: cluster.listed[0] in gateway.log())
    assert (is_serving(health, "liveness"), is_serving(health, "")) == (True, False)
    cluster.start(0)
    gateway.await_listening()
    assert (is_serving(health, ""), is_serving(address, "")) == (True, True)


def test_it_stops_while_it_waits_for_a_shard(start_shards, start_gateway):
    absent = start_shards(1, start=False).listed[0]
    gateway = start_gateway(absent, "--log-format", "json", start=False).launch()
    eventually(lambda: absent in gateway.log())
    gateway.stop()
    assert {"time", "level", "message"} == json.loads(gateway.log().splitlines()[0]).keys()


def test_metrics_count_its_calls(start_shards, start_gateway, connect):
    variables = {"REPLAYRING_METRICS_LISTEN": ANY_PORT, "REPLAYRING_MEMORY_LIMIT": "1GiB"}
    gateway = start_gateway(start_shards(2).listed[0], env=variables)
    metrics, stub = announced(gateway, "metrics"), connect(gateway.address)
    create(stub, 1, 1)
    with refused("NOT_FOUND"):
        stub.Stats(table="absent")
    found = figures(metrics)
    assert (found["calls_total", "Insert", "OK"], found["calls_total", "Stats", "NOT_FOUND"]) == (
        2,
        1,
    )
    assert (found["ready",], found["memory_limit_bytes",]) == (1, 1 << 30)
    # Sums over a job would count the records twice.
    assert not [name for name, *_ in found if name.startswith(("table_", "view_"))]


def test_sigterm_ends_waiting_calls_so_that_they_are_retried(start_shards, start_gateway, connect):
    cluster = start_shards(3)
    gateway = start_gateway(cluster.listed[0])
    stub = connect(gateway.address)
    create(stub, **QUEUE)
    calls = [stub.start("Fetch", name="absent"), stub.start("Sample", table="t", slices=9)]
    calls.append(stub.start("CanSample", table="t", slices=9, timeout_seconds=600))
    with stub.write(SPREAD[1]) as writing:
        eventually(lambda: stub.stats().waiting_samplers > 0)
        gateway.stop()
        with refused("UNAVAILABLE"):
            writing.receive()
    assert [call.code().name for call in calls] == ["UNAVAILABLE"] * 3
    with cluster.client() as client:
        eventually(lambda: client.table("t").stats().waiting_samplers == 0)


def test_calls_past_its_limit_are_refused_at_once(start_shards, start_gateway, connect):
    cluster = start_shards(2)
    stub = connect(start_gateway(cluster.listed[0]).address)
    calls = [stub.start("Fetch", name="policy") for _ in range(2049)]
    eventually(lambda: any(call.done() for call in calls), 60)
    with refused("NO_ROOM", "2048 calls"):
        stub.ListTables()
    with cluster.client() as client:
        client.publish("policy", {"w": np.zeros(1)})
    assert sorted(call.code().name for call in calls) == ["OK"] * 2048 + ["RESOURCE_EXHAUSTED"]
    assert stub.ListTables().tables == []


@pytest.mark.measures_memory
def test_waiting_writes_cannot_fill_its_memory(start_shards, start_gateway, connect):
    gateway = start_gateway(start_shards(3).listed[0], "--memory-limit", "64MiB")
    stub, data = connect(gateway.address), Data()
    create(stub, stream_capacity=1, when_full="WHEN_FULL_BLOCK", **QUEUE)
    layout = data.layout(records(1) | {"value": np.zeros((1, 8 << 20), np.uint8)})
    request = {"table": "t", "stream": SPREAD[1], "records": layout, "data": bytes(data)}
    stub.Insert(**request)
    before = resident_bytes(gateway.process.pid)
    calls = [stub.start("Insert", timeout_seconds=1, **request) for _ in range(40)]
    codes = [call.code().name for call in calls]
    assert "RESOURCE_EXHAUSTED" in codes
    # Past its quota, a recent gRPC also ends connections.
    assert set(codes) <= {"RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED", "UNAVAILABLE"}
    assert resident_bytes(gateway.process.pid, "VmHWM") < before + (128 << 20)
    eventually(lambda: not is_refused(stub.ListTables, None))
    assert len(sample(stub, 1).data) >= 8 << 20


def test_a_batch_past_its_memory_limit_is_served_and_keeps_new_calls_out(
    start_shards, start_gateway, connect
):
    gateway = start_gateway(start_shards(3).listed[0], "--memory-limit", "64MiB")
    stub = connect(gateway.address)
    leave_slices_in(stub, 3)
    stub.CreateTable(table="large", options={"stream_capacity": 1})
    for stream in SPREAD:
        stub.insert(stream, {"value": np.zeros((1, 1 << 20), np.uint8)}, table="large")
    with Proxy(gateway.address) as link:
        slow = connect(link.address)
        slow.ListTables()
        with link.holding_replies():
            batch = slow.start("Sample", table="large", slices=100)
            eventually(lambda: is_refused(stub.ListTables, "NO_ROOM"))
        assert len(batch.result().data) >= 100 << 20
    eventually(lambda: not is_refused(stub.ListTables, "NO_ROOM"))
    assert len(sample(stub, 3, min_version=1).slices.starts) == 3


def leave_slices_in(stub, count):
    """Makes a Sample time out after it has drawn `count` slices of 1 MiB."""
    create(stub, version_key={"path": ["version"]}, **QUEUE)
    for stream, version in [(SPREAD[0], 1)] * count + [(SPREAD[1], 0)]:
        large = {"value": np.zeros((1, 1 << 20), np.uint8), "version": [version]}
        stub.insert(stream, records(1) | large)
    # The second shard's unit turns out to be stale only when the first has sent its own.
    with refused("TIMEOUT"):
        sample(stub, count + 1, min_version=1, timeout_seconds=0)


def test_at_a_limit_on_threads_it_exits_and_says_why(start_shards, start_gateway, connect):
    """Root is exempt from RLIMIT_NPROC, so large stacks in a bounded address space stand for it."""
    cluster, stack = start_shards(3), 256 << 20
    usual = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (stack, usual[1]))
    try:
        gateway = start_gateway(cluster.listed[0], env={"MALLOC_ARENA_MAX": "1"})
    finally:
        resource.setrlimit(resource.RLIMIT_STACK, usual)
    stub, pid = connect(gateway.address), gateway.process.pid
    create(stub, **QUEUE)
    room = resident_bytes(pid, "VmSize") + stack // 2
    resource.prlimit(pid, resource.RLIMIT_AS, (room, room))
    calls = [stub.start("Sample", table="t", slices=1) for _ in range(40)]
    assert gateway.process.wait(20) == 1
    with gateway.process:
        gateway.process = None
    assert "cannot start a thread" in gateway.log()
    assert {Refusal(call.exception()).code for call in calls} == {"UNAVAILABLE"}


def test_min_version_needs_the_version_key_or_a_lease(relayed):
    create(relayed, 2, version_key={"path": ["value"]}, **QUEUE)
    with refused("BAD_REQUEST", "include the version key in keys"):
        sample(relayed, 1, min_version=1, keys=[{"path": ["next"]}])
    assert values(sample(relayed, 2)) == [0, 1]


def test_of_leftovers_exactly_the_fresh_enough_come_back(relayed):
    create(relayed, version_key={"path": ["value"]}, **QUEUE)
    relayed.insert(SPREAD[0], records(6) | {"value": np.array([0, 7, 1, 5, 6, 4])})
    with refused("TIMEOUT"):
        sample(relayed, 6, min_version=1, timeout_seconds=0)
    assert relayed.stats().fresh_queued == 0
    assert values(sample(relayed, 3, min_version=5, timeout_seconds=0)) == [5, 6, 7]
    with refused("TIMEOUT"):
        sample(relayed, 1, timeout_seconds=0)


def test_leftovers_outlast_the_forgetting_of_idle_names(start_shards, start_gateway, connect):
    cluster = start_shards(2)
    stub = connect(start_gateway(cluster.listed[0]).address)
    leave_slices_in(stub, 3)
    with cluster.client() as client:
        for name in map(str, range(260)):
            client.create_table(name, stream_capacity=1)
            assert not stub.CanSample(table=name, slices=1).can_sample
            client.drop_table(name)
    assert len(sample(stub, 3, timeout_seconds=0).slices.starts) == 3


def test_leftover_slices_cannot_keep_calls_out_for_good(start_shards, start_gateway, connect):
    gateway = start_gateway(start_shards(3).listed[0], "--memory-limit", "64MiB")
    stub = connect(gateway.address)
    leave_slices_in(stub, 80)
    eventually(lambda: not is_refused(stub.ListTables, "NO_ROOM"))
    assert "dropped 80 slices" in gateway.log()


def test_many_tokens_keep_their_own_rights(start_shards, start_gateway, connect, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text("admin all\n" + "".join(f"actor a{n} t{n % 2},t\n" for n in range(70)))
    gateway = start_gateway(start_shards(2, "--token-file", str(tokens)).listed[0])
    admin = connect(gateway.address, "all")
    for name in ("t", "t0", "t1"):
        admin.CreateTable(table=name, options={"stream_capacity": 9})
    with connect(gateway.address, "a0").write("env") as call:
        for number in range(70):
            assert connect(gateway.address, f"a{number}").ListTables().tables == [
                "t",
                f"t{number % 2}",
            ]
        call.store(1, records(1))
    assert values(sample(admin, 1)) == [0]
    replace_file(tokens, "admin other\n")
    eventually(lambda: is_refused(admin.ListTables, "UNAUTHENTICATED"))


def test_what_it_holds_for_one_token_is_not_given_to_one_without_the_right(
    start_shards, start_gateway, connect, tmp_path
):
    tokens = tmp_path / "tokens"
    tokens.write_text("learner all\nactor acts\nlearner limited other\n")
    gateway = start_gateway(start_shards(3, "--token-file", str(tokens)).listed[0])
    learner, limited = connect(gateway.address, "all"), connect(gateway.address, "limited")
    leave_slices_in(learner, 2)
    assert learner.stats().fresh_queued == 0
    for stub, reason in (
        (connect(gateway.address), "UNAUTHENTICATED"),
        (connect(gateway.address, "acts"), "PERMISSION_DENIED"),
        (limited, "PERMISSION_DENIED"),
    ):
        for call in (stub.Sample, stub.CanSample):
            with refused(reason):
                call(table="t", slices=1)
    assert list(limited.Stats().tables) == []
    assert len(sample(learner, 2).slices.starts) == 2


@pytest.mark.parametrize("mutual", [False, True])
def test_tls_on_both_sides(start_shards, start_gateway, tmp_path, mutual):
    (tmp_path / "inner").mkdir()
    outer, inner = Authority(tmp_path), Authority(tmp_path / "inner", "shards.test")
    cluster = start_shards(3, *inner.flags(mutual))
    to_shards = [word.replace("--tls", "--shard-tls") for word in inner.client_flags()]
    to_shards = [*to_shards[: 6 if mutual else 2], "--shard-tls-server-name", "shards.test"]
    gateway = start_gateway(cluster.listed[0], *outer.flags(mutual), *to_shards)
    with replayring.Client(gateway.address, tls=outer.mutual_tls, timeout=20) as client:
        table = client.create_table("t", stream_capacity=9)
        assert [stored(write(table, steps(2), name), name) for name in SPREAD] == [[0, 1]] * 3
    for wrong in (None, inner.mutual_tls, *([outer.tls] if mutual else [])):
        with pytest.raises(replayring.Unavailable):
            replayring.Client(gateway.address, tls=wrong, timeout=0.2).list_tables()

    distrustful = start_gateway(cluster.listed[0], "--shard-tls", start=False).launch()
    eventually(lambda: cluster.listed[0] in distrustful.log())


# It starts a shard and a gateway, which ends once it has said what it does.
IN_A_NETWORK_OF_ITS_OWN = """
import subprocess, sys, replayring
daemon, tokens, *flags = sys.argv[1:]
with replayring.LocalServer(*(["--token-file", tokens] if tokens else [])) as shard:
    command = [daemon, "gateway", "--stop-with-stdin", "--shards", shard.address, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as gateway:
        print(gateway.stdout.readline().decode(), end="")
sys.exit(gateway.returncode)
"""


def test_a_public_address_needs_authentication(tmp_path):
    (tmp_path / "tokens").write_text("admin secret\n")
    authority = Authority(tmp_path)

    def starts(*flags, tokens=""):
        command = [*IN_OWN_NETWORK, sys.executable, "-c", IN_A_NETWORK_OF_ITS_OWN, DAEMON, tokens]
        command += ["--listen", "0.0.0.0:0", *flags]
        result = subprocess.run(command, capture_output=True, text=True)
        assert ("on 0.0.0.0:" in result.stdout) != ("--allow-insecure" in result.stderr), result
        return result.returncode == 0

    assert not starts()
    assert not starts(*authority.flags())
    assert starts(*authority.flags(mutual=True))
    assert starts(tokens=tmp_path / "tokens")
    assert starts("--allow-insecure")


@pytest.mark.parametrize("shards", [1, 2])
def test_a_shard_of_several_names_the_gateway_to_a_stock_stub(
    start_shards, start_gateway, connect, caplog, shards
):
    cluster = start_shards(shards)
    create(connect(start_gateway(cluster.listed[0]).address), 1, 1)
    with cluster.client() as client:
        write(client.table("t"), steps(1)).sample(1)
    cli("stats", "--address", cluster.listed[0])
    cluster.restart(0)
    assert "gateway" not in caplog.text
    for _ in range(3):
        connect(cluster.listed[0]).ListTables()
    cluster.stop(0)
    assert caplog.text.count("replayring gateway") == shards - 1
