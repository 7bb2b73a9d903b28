"""The daemon's side of the local channel, frame by frame, for a client that keeps the rules."""

import signal

import numpy as np
import pytest

import replayring
from replayring.v1 import service_pb2 as pb
from replayring.v1 import tensor_pb2
from tests.support.monitoring import figures
from tests.support.processes import announced, eventually, replace_file
from tests.support.raw_channel import RawChannel, Reply, frame, lent_frame
from tests.support.raw_requests import chunk, insert, opening, sample, start_write
from tests.support.records import steps, stored, write

TOKENS = "actor secret-actor\nlearner secret-learner\nadmin secret-admin\nadmin secret-some mine\n"


@pytest.fixture
def guarded(tmp_path):
    (tmp_path / "tokens").write_text(TOKENS)
    with (
        replayring.LocalServer("--token-file", str(tmp_path / "tokens")) as server,
        RawChannel(server.address, "secret-actor") as channel,
    ):
        yield channel


@pytest.fixture
def raw(server):
    with RawChannel(server.address) as channel:
        yield channel


@pytest.fixture
def table(client):
    return client.create_table("t", stream_capacity=5000)


def is_waited_for(table):
    return table.stats().waiting_samplers > 0


def steady(method, replies):
    """Without what differs between two calls."""
    varies = method in ("Stats", "OpenLocalChannel", "Publish")
    return [(code, b"" if varies and code == "OK" else body) for code, body, _ in replies]


@pytest.mark.parametrize(
    "token", [None, "wrong", *(line.split()[1] for line in TOKENS.splitlines())]
)
def test_every_call_gives_what_it_gives_over_grpc(guarded, token):
    for method in pb.DESCRIPTOR.services_by_name["ReplayService"].methods:
        request = method.input_type._concrete_class()
        target = request.open if method.name == "Write" else request
        for field, value in (("table", "absent"), ("timeout_seconds", 0)):
            if hasattr(target, field):
                setattr(target, field, value)
        for body in (request, b"\xff\xff"):
            with guarded.connect(token) as connection:
                local = [connection.call(method.name, body)]
            remote = guarded.over_grpc(method.name, [body], token)
            assert steady(method.name, local) == steady(method.name, remote), method.name


def test_the_shard_frame_is_checked_as_the_header_is(raw):
    connection, codes = raw.connect(), []
    for shard in ("1/2", "nonsense", "0/1"):
        connection.sendall(frame("Shard", shard.encode()))
        reply = connection.call("ListTables")
        assert [reply] == raw.over_grpc("ListTables", [b""], shard=shard)
        codes.append(reply.code)
    assert codes[0] != codes[2] == "OK"


def test_records_go_in_and_come_out_as_over_grpc(raw, table):
    (buffer, memory), connection = raw.lend(1 << 20), start_write(raw.connect())
    message = chunk(2, range(3, 4000)).SerializeToString()
    memory[7 : 7 + len(message)] = message
    connection.sendall(frame("Write", chunk(1, range(3))))
    connection.sendall(lent_frame("Write", buffer, 7, len(message)))
    connection.sendall(frame("Write", pb.WriteRequest(close={})))
    *_, confirmation, last = connection.finish()
    assert pb.WriteResponse.FromString(confirmation.body).durable == 2
    assert last == Reply("OK", b"", is_last=True)
    assert stored(table) == list(range(4000))
    read = pb.ReadRequest(table="t", stream="env")
    assert [raw.connect().call("Read", read)] == raw.over_grpc("Read", [read])
    reply = raw.connect().call("Sample", sample(9, shared_buffer=buffer, shared_serial=1))
    response = pb.SampleResponse.FromString(reply.body)
    (leaf,) = (leaf.tensor for leaf in response.batch.leaves if leaf.key.path == ["value"])
    assert leaf.dtype == tensor_pb2.D_TYPE_INT64
    values = np.frombuffer(memory[: response.shared_size], np.int64, 9, leaf.offset)
    assert values.tolist() == list(response.slices.starts)


def test_a_writer_need_not_read_for_its_chunks_to_be_stored(raw, table):
    connection = start_write(raw.connect())
    connection.sendall(b"".join(frame("Write", chunk(i + 1, [i])) for i in range(2000)))
    eventually(lambda: table.stats().size == 2000)


def test_what_was_sent_before_a_half_close_is_served(raw, table):
    frames = [frame("Write", request) for request in (*opening(), chunk(1, [0, 1], quiet=True))]
    connection = raw.stranger()
    connection.sendall(
        frame("Hello", raw.invitation.ticket) + frame("ListTables") * 500 + b"".join(frames)
    )
    replies = connection.finish()
    assert {pb.ListTablesResponse.FromString(r.body).tables[0] for r in replies[1:501]} == {"t"}
    assert pb.WriteResponse.FromString(replies[-2].body).accepted == 1
    assert stored(table) == [0, 1]


@pytest.mark.parametrize("how", ["half-close", "close"])
def test_hanging_up_cancels_a_waiting_call_which_consumes_nothing(raw, client, how):
    table = client.create_table("t", stream_capacity=9, slice_len=1, fallback="none")
    connection = raw.connect()
    connection.sendall(frame("Sample", sample(2)))
    eventually(lambda: is_waited_for(table))
    if how == "half-close":
        assert [reply.code for reply in connection.finish()] == ["CANCELLED"]
    connection.close()
    eventually(lambda: not is_waited_for(table))
    write(table, steps(2))
    assert table.sample(2, timeout=0).data["value"].tolist() == [[0], [1]]


def test_a_call_times_out_or_is_woken_and_the_connection_goes_on(raw, table):
    connection = raw.connect()
    assert connection.call("Sample", sample(1, timeout_seconds=0.05)).reason == "TIMEOUT"
    connection.sendall(frame("Sample", sample(1)) + frame("ListTables"))
    eventually(lambda: is_waited_for(table))
    raw.connect().call("Insert", insert([0]))
    assert pb.SampleResponse.FromString(connection.reply().body).slices.starts == [0]
    assert pb.ListTablesResponse.FromString(connection.reply().body).tables == ["t"]


def test_a_withdrawn_token_ends_on_open_connections_too(guarded, tmp_path):
    admin = replayring.Client(guarded.address, "secret-admin")
    table = admin.create_table("t", stream_capacity=9)
    caller, writer = guarded.connect("secret-actor"), start_write(guarded.connect("secret-actor"))
    assert writer.call("Write", chunk(1, [0])).code == caller.call("ListTables").code == "OK"
    replace_file(tmp_path / "tokens", "admin secret-admin\n")
    eventually(lambda: caller.call("ListTables").code == "UNAUTHENTICATED")
    assert writer.call("Write", chunk(2, [1])).reason == "UNAUTHENTICATED"
    assert stored(table) == [0]
    caller.sendall(frame("Token", b"Bearer secret-admin"))
    assert caller.call("ListTables").code == "OK"


def test_only_this_daemons_ticket_opens_a_connection(raw, guarded):
    ticket = raw.invitation.ticket
    wrong = [b"", ticket[:32], ticket[:-1], ticket + b"0", guarded.invitation.ticket]
    for name, body in [("ListTables", b""), ("Token", ticket), *(("Hello", t) for t in wrong)]:
        connection = raw.stranger()
        reply = connection.call(name, body)
        assert (reply.reason, reply.is_last, connection.reply()) == ("UNAUTHENTICATED", True, None)
    assert raw.stranger().reply() is None


def test_metrics_count_the_calls():
    with replayring.LocalServer("--metrics-listen", "127.0.0.1:0") as server:
        metrics = announced(server, "metrics")
        replayring.Client(server.address).create_table("t", stream_capacity=9)
        with RawChannel(server.address) as raw:
            start_write(raw.connect()).finish()
            connection = raw.connect()
            for name in "t", "t", "absent":
                connection.call("Read", pb.ReadRequest(table=name, stream="env"))
        found = figures(metrics)
    outcomes = [("Write", "OK"), ("Read", "OK"), ("Read", "NOT_FOUND")]
    assert [found["calls_total", name, outcome] for name, outcome in outcomes] == [1, 2, 1]


@pytest.mark.timeout(60)
def test_sigterm_ends_waiting_stalled_and_writing_connections(tmp_path):
    with replayring.LocalServer("--data-dir", str(tmp_path)) as server:
        table = replayring.Client(server.address).create_table("t", stream_capacity=9)
        with RawChannel(server.address) as raw:
            idle, waiting, writer = raw.connect(), raw.connect(), start_write(raw.connect())
            raw.connect().flood(frame("ListTables") * 1000)
            raw.connect().sendall(frame("Sample", sample(1))[:-1])
            waiting.sendall(frame("Fetch", pb.FetchRequest(name="never")))
            writer.sendall(frame("Write", chunk(1, [0], quiet=True)))
            eventually(lambda: table.stats().size == 1)
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait() == 0
            assert idle.reply() is None
            assert waiting.reply().reason == "SHUTTING_DOWN"
            *_, progress, last = iter(writer.reply, None)
            assert pb.WriteResponse.FromString(progress.body).accepted == 1
            assert (last.reason, last.is_last) == ("SHUTTING_DOWN", True)
