"""The Python client's unary calls over the local channel."""

import math
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import replayring
from replayring._transport.connection import Connection
from replayring.v1 import service_pb2 as pb
from tests.support.cluster import names_on
from tests.support.grpc_calls import grpc_calls
from tests.support.processes import eventually, paused, replace_file, script
from tests.support.queues import BRIEF
from tests.support.records import assert_same_bits, episodes, steps, stored, write

pytestmark = pytest.mark.local_channel


def wide(count):
    return steps(count) | {"wide": np.repeat(np.arange(count)[:, None], 1024, axis=1)}


def buffers_in(server):
    return Path(f"/proc/{server.process.pid}/maps").read_text().count("memfd:")


def use(table, stream="env"):
    """Makes each kind of frequent call."""
    batch = table.sample(40)
    assert (batch.data["wide"] == batch.handles["position"][:, None]).all()
    assert table.update(batch.handles, {"wide": batch.data["wide"]}).updated.all()
    assert table.update_priorities(batch.handles, np.ones(40)).updated.all()
    assert table.can_sample(1)
    assert stored(table, stream) == list(range(9))
    version = table.client.publish("p", {"w": np.arange(100_000)})
    np.testing.assert_equal(table.client.fetch("p"), (version, {"w": np.arange(100_000)}))


@pytest.mark.parametrize("shards", [1, 2])
def test_frequent_calls_leave_grpc_alone_unless_told_otherwise(start_shards, shards):
    cluster = start_shards(shards)
    table = cluster.client().create_table("t", stream_capacity=9, fallback="priority")
    names = names_on(table)
    for name in names:
        write(table, wide(9), name)
    # Over shards, a first try that is slow leaves a call to gRPC.
    eventually(
        lambda: use(table, names[0]) or all(c.is_local for c in table.client._shards.connections)
    )
    with grpc_calls() as calls:
        for _ in range(3):
            use(table, names[0])
    assert calls == []
    # One for requests, and one for batches.
    assert all(buffers_in(server) >= 2 for server in cluster.servers.values())
    with grpc_calls() as calls:
        use(cluster.client(shared_memory=False).table("t"), names[0])
    assert {"Sample", "Update", "UpdatePriorities", "CanSample", "Read", "Fetch"} <= set(calls)
    assert not {"OpenLocalChannel", "ShareMemory"} & set(calls)


def test_leases_leave_grpc_alone(make_table):
    table = write(make_table(slice_len=1, fallback="none", lease=BRIEF), wide(40))
    eventually(lambda: table.sample(40).release() or table.client._shards.connections[0].is_local)
    with grpc_calls() as calls:
        table.sample(40).release()
        batch = table.sample(40)
        time.sleep(1.2 * BRIEF)
        assert batch.ack({"wide": -batch.data["wide"]})
    assert calls == []
    assert (table.read("env")["wide"] == -wide(40)["wide"]).all()


def elsewhere(invitation):
    invitation.socket += "-elsewhere"


def impostor(invitation):
    invitation.proof = invitation.proof[::-1]


def released(invitation):
    raise replayring.Error("Method not found")


@pytest.mark.parametrize("spoil", [elsewhere, impostor, released])
def test_a_daemon_without_a_channel_for_us_costs_one_try(make_table, monkeypatch, spoil):
    made, invite = write(make_table(fallback="priority"), wide(9)), Connection._invite

    def spoilt(*arguments):
        invitation = pb.OpenLocalChannelResponse.FromString(invite(*arguments))
        spoil(invitation)
        return invitation.SerializeToString()

    monkeypatch.setattr(Connection, "_invite", spoilt)
    table = pickle.loads(pickle.dumps(made))
    with grpc_calls() as calls:
        for _ in range(3):
            use(table)
    assert (calls.count("OpenLocalChannel"), calls.count("Sample")) == (1, 3)


def test_a_large_request_goes_by_grpc_if_no_buffer_can_be_made(make_table, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    table = pickle.loads(pickle.dumps(write(make_table(fallback="priority"), wide(9))))
    monkeypatch.setattr(os, "posix_fallocate", full)
    with grpc_calls() as calls:
        use(table)
    assert calls == ["OpenLocalChannel", "Update", "Publish"]


def test_errors_are_those_of_grpc(server, make_table):
    table, empty = write(make_table(), steps(1)), make_table()
    handles, gone = table.sample(1).handles, make_table()
    table.client.drop_table(gone.name)

    def errors(shared_memory):
        client = replayring.Client(server.address, shared_memory=shared_memory)
        own, none, lost = (client._table_of(t._remote.info) for t in (table, empty, gone))
        for call in [
            lambda: none.sample(1, timeout=0),
            lambda: none.sample(1, timeout=0.01),
            lambda: own.sample(10**7),
            lambda: own.sample(1, keys=["other"]),
            lambda: own.update_priorities(handles, np.ones(1)),
            lambda: own.read("other"),
            lambda: lost.sample(1),
            lambda: lost.update_priorities(handles, np.ones(1)),
            lambda: client.fetch("never", timeout=0),
        ]:
            with pytest.raises(replayring.Error) as caught:
                call()
            yield caught.type, caught.value.reason, str(caught.value)
        assert own.sample(1).starts == [0]

    assert list(errors(True)) == list(errors(False))


@pytest.mark.parametrize(
    "options",
    [
        {"fallback": "priority"},
        {"slice_len": 3},
        {"slice_len": 3, "strict_length": False},
        {"slice_len": 3, "strict_length": False, "pad_output": True},
        {"episodes": True},
    ],
)
def test_a_seed_repeats_its_batches_by_every_way(server, make_table, options):
    def make(shared_memory):
        table = make_table(seed=1, **options)
        for stream in "ab":
            write(table, wide(20) | episodes(2, 7, 11), stream)
        return replayring.Client(server.address, shared_memory=shared_memory).table(table.name)

    far, near = make(False), make(True)
    with make(True).batches(9) as ahead:
        for _ in range(9):
            expected = far.sample(9)
            for batch in (near.sample(9), pickle.loads(pickle.dumps(next(ahead)))):
                assert_same_bits(batch.data, expected.data)
                for name in ("streams", "starts", "lengths", "weights", "fresh"):
                    assert np.array_equal(getattr(batch, name), getattr(expected, name))
                assert np.array_equal(batch.handles["position"], expected.handles["position"])


def test_what_a_batch_says_of_its_slices_outlives_its_buffer(make_table):
    table = write(make_table(fallback="priority"), wide(99))
    table.sample(99)
    batch = table.sample(40)
    values, kept = batch.data["value"].copy(), [batch.handles["position"], batch.starts]
    address = batch.data["wide"].ctypes.data
    del batch
    assert table.sample(40).data["wide"].ctypes.data == address
    assert all(np.array_equal(positions, values) for positions in kept)


def test_a_sample_is_drawn_when_it_is_asked_for(make_table):
    table = make_table(1)
    with table.writer("env") as writer:
        for value in range(20):
            writer.extend(steps(1, value))
            writer.flush()
            assert table.sample(1).data["value"] == [value]
    assert table.stats().sampled == 20


def test_threads_share_a_client_and_one_that_waits_holds_up_no_other(make_table):
    table, empty = write(make_table(fallback="priority"), wide(9)), make_table()

    def learn(slices):
        for _ in range(50):
            batch = table.sample(slices)
            assert batch.data["wide"].shape == (slices, 1024)
            assert (batch.data["wide"] == batch.starts[:, None]).all()

    with ThreadPoolExecutor(5) as pool:
        waiting = pool.submit(empty.sample, 1)
        eventually(lambda: empty.stats().waiting_samplers)
        list(pool.map(learn, [1, 5, 6, 7]))
        write(empty, steps(1, 3))
        assert waiting.result().data["value"] == [3]


def test_a_frozen_daemon_times_out_and_its_late_reply_goes_to_no_other_call(server, make_table):
    table = write(make_table(), wide(9))
    table.sample(5)
    with paused(server.process), pytest.raises(replayring.Timeout, match="to answer"):
        table.sample(5, timeout=0)
    with grpc_calls() as calls:
        assert [len(table.sample(slices).data["wide"]) for slices in (4, 6)] == [4, 6]
    assert calls == []


def test_a_frozen_daemon_times_out_while_signals_keep_coming(server, make_table):
    code = """
        table.sample(5)
        print("ready")
        input()
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        try:
            table.sample(5, timeout=0)
        except replayring.Timeout:
            print("timed out")
    """
    with script(write(make_table(), wide(9)), code) as learner:
        assert learner.stdout.readline() == "ready\n"
        with paused(server.process):
            assert learner.communicate("\n", timeout=20)[0] == "timed out\n"


def test_the_channel_comes_back_with_the_daemon(start_shards, tmp_path):
    cluster = start_shards(1, folder=tmp_path)
    table = cluster.client().create_table("t", stream_capacity=9, fallback="priority")
    use(write(table, wide(9)))
    empty = table.client.create_table("empty", stream_capacity=9)
    with ThreadPoolExecutor() as pool:
        for end in (cluster.stop, cluster.kill):
            waiting = pool.submit(empty.clear() or empty.sample, 1, math.inf)
            eventually(lambda: empty.stats().waiting_samplers)
            table.client.checkpoint()
            end(0)
            with pytest.raises(replayring.Unavailable):
                table.sample(1, timeout=0)
            cluster.start(0)
            write(empty, steps(1, 5))
            assert waiting.result(20).data["value"] == [5]
            with grpc_calls() as calls:
                use(table)
            assert set(calls) <= {"OpenLocalChannel"}


def test_roles_and_tokens_hold_on_a_socket_that_is_open(tmp_path):
    listed, own = tmp_path / "tokens", tmp_path / "own"
    listed.write_text("admin secret-admin\nactor secret-actor\nlearner secret-learner\n")
    own.write_text("secret-admin")

    def reason(table):
        try:
            return table.sample(1) and ""
        except replayring.PermissionDenied as denial:
            return denial.reason

    with replayring.LocalServer("--token-file", str(listed)) as server:
        client = replayring.Client(server.address, token_file=own)
        table = write(client.create_table("t", stream_capacity=9), steps(1))
        assert reason(table) == ""
        with grpc_calls() as calls:
            for token, expected in [
                ("secret-actor", "FORBIDDEN"),
                ("secret-guess", "UNAUTHENTICATED"),
                ("secret-learner", ""),
            ]:
                replace_file(own, token)
                assert reason(table) == expected
            replace_file(listed, "admin secret-admin\n")
            eventually(lambda: reason(table) == "UNAUTHENTICATED")
        assert calls == []


def test_a_forked_child_is_refused_and_leaves_its_parents_sockets_alone(make_table):
    code = """
        batches = table.batches(1)
        table.sample(1)
        if os.fork() == 0:
            for call in (lambda: table.sample(1), lambda: next(batches)):
                try:
                    call()
                except replayring.Error as error:
                    print("forked" in str(error))
            batches.close()
            del batches, table
            os._exit(0)
        os.wait()
        print([len(next(batches)) for _ in range(4)], len(table.sample(2)))
        print(type(batches._source).__name__)
    """
    with script(write(make_table(), steps(1)), code) as learner:
        assert learner.communicate(timeout=60)[0] == "True\nTrue\n[1, 1, 1, 1] 2\nAhead\n"


def test_an_interrupted_wait_leaves_no_waiter_and_takes_no_window(make_table):
    table = make_table(slice_len=1, fallback="none")
    code = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            table.sample(1)
        except KeyboardInterrupt as kept:
            print("interrupted")
            input()
    """
    with script(table, code) as learner:
        assert learner.stdout.readline() == "interrupted\n"
        eventually(lambda: not table.stats().waiting_samplers)
        assert write(table, steps(1)).stats().fresh_queued == 1


def test_a_client_that_is_closed_or_dropped_keeps_no_socket_and_no_thread(start_shards):
    def sockets():
        return Path("/proc/net/unix").read_text().count(f"@replayring-{name}")

    made = write(start_shards(1).client().create_table("t", stream_capacity=1), steps(1))
    made.sample(1)
    name = made.client._shards.connections[0]._local.invitation.socket
    made.client.close()
    # The daemon's listener has the name too.
    eventually(lambda: sockets() == 1)
    threads = set(threading.enumerate())
    table = pickle.loads(pickle.dumps(made))
    table.sample(1)
    assert sockets() == 2
    assert {thread.name for thread in set(threading.enumerate()) - threads} <= {
        "replayring-shelter"
    }
    del table
    eventually(lambda: sockets() == 1)
