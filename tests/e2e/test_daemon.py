"""The process: listening, stopping, and the protocol as stock tools see it."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import replayring
from replayring.v1 import service_pb2, tensor_pb2
from tests.support.processes import DAEMON, eventually, script
from tests.support.records import steps, stored, write


def refusal(*flags):
    result = subprocess.run(
        [DAEMON, "serve", "--stop-with-stdin", *flags], input="", capture_output=True, text=True
    )
    assert result.returncode != 0
    assert result.stdout == ""
    return result.stderr


def stock_call(server, method, request):
    with grpc.insecure_channel(server.address) as channel:
        message = request if isinstance(request, bytes) else request.SerializeToString()
        reply = channel.unary_unary(f"/replayring.v1.ReplayService/{method}")(message, timeout=20)
    return getattr(service_pb2, f"{method}Response").FromString(reply)


def insert_request(table, values, **fields):
    tensor = {"dtype": tensor_pb2.D_TYPE_INT64, "shape": [len(values)], "size": 8 * len(values)}
    return service_pb2.InsertRequest(
        table=table.name,
        stream="env",
        records={"leaves": [{"key": {"path": ["value"]}, "tensor": tensor}]},
        data=np.int64(values).tobytes(),
        **fields,
    )


def test_tcp_and_unix_listeners_serve_the_same_tables(tmp_path):
    path = tmp_path / "daemon.sock"
    with replayring.LocalServer("--listen", f"unix:{path}") as server:
        write(replayring.Client(f"unix:{path}").create_table("t", stream_capacity=9), steps(2))
        assert stored(replayring.Client(server.address).table("t")) == [0, 1]
        assert "Address already in use" in refusal("--listen", f"unix:{path}")
        assert "Address already in use" in refusal("--listen", server.address)
    assert not path.exists()


def test_a_socket_left_by_a_crash_is_taken_over_but_a_file_is_not(tmp_path):
    address = f"unix:{tmp_path / 'daemon.sock'}"
    for _ in range(2):
        with replayring.LocalServer(listen=address) as server:
            assert replayring.Client(server.address).list_tables() == []
            server.process.kill()
    (tmp_path / "notes").write_text("mine")
    assert "File exists" in refusal("--listen", f"unix:{tmp_path / 'notes'}")
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--listen", "0.0.0.0:0"], "--allow-insecure"),
        (["--listen", "50151"], "expected HOST:PORT"),
        (["--listen", "127.0.0.1:70000"], "port up to 65535"),
        (["--listen", "unix:/no/such/folder/socket"], "No such file or directory"),
        (["--memory-limit", "lots"], '"lots" is not a size'),
    ],
)
def test_bad_flags_are_refused_with_the_cause(flags, message):
    assert message in refusal(*flags)
    with pytest.raises(replayring.Unavailable, match=message):
        replayring.LocalServer(*flags)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_it_stops_cleanly_with_a_waiting_sampler_and_an_idle_writer(stop):
    with replayring.LocalServer() as server, ThreadPoolExecutor() as pool:
        table = replayring.Client(server.address, timeout=2).create_table("t", stream_capacity=9)
        writer = table.writer("env")
        # A reply that fills the socket starts a poller in gRPC, which must not hold up the exit.
        table.client.publish("large", {"w": np.zeros(20_000_000, np.uint8)})
        table.client.fetch("large")
        sample = pool.submit(table.sample, 1)
        eventually(lambda: table.stats().waiting_samplers == 1)
        server.process.send_signal(stop)
        assert server.process.wait(7) == 0
        with pytest.raises(ConnectionError, match=server.address):
            sample.result()
        writer.close(timeout=0)


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN], ids=["terminal", "nohup"])
def test_a_hangup_stops_it_cleanly_unless_that_is_ignored(handler):
    previous = signal.signal(signal.SIGHUP, handler)
    try:
        server = replayring.LocalServer()
    finally:
        signal.signal(signal.SIGHUP, previous)
    with server:
        server.process.send_signal(signal.SIGHUP)
        if handler == signal.SIG_DFL:
            assert server.process.wait(20) == 0
        else:
            with pytest.raises(subprocess.TimeoutExpired):
                server.process.wait(1)


def test_a_local_server_ends_with_its_parent(make_table):
    with script(make_table(), "print(replayring.LocalServer().address); input()") as parent:
        client = replayring.Client(parent.stdout.readline().strip(), timeout=0)
        client.list_tables()

    def is_gone():
        try:
            client.list_tables()
        except replayring.Unavailable:
            return True

    eventually(is_gone)


def test_a_local_server_starts_in_a_process_with_many_open_files(make_table):
    code = """
        import math, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
        files = [os.dup(0) for _ in range(1024)]
        for timeout in (60, math.inf):
            with replayring.LocalServer(timeout=timeout) as server:
                print(replayring.Client(server.address).list_tables())
    """
    with script(make_table(), code) as parent:
        assert parent.communicate()[0] == "[]\n[]\n"


def test_health_and_reflection_are_standard(server):
    service = "replayring.v1.ReplayService"
    with grpc.insecure_channel(server.address) as channel:
        for name in ("", service):
            health = health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(service=name)
            )
            assert health.status == health_pb2.HealthCheckResponse.SERVING
        reflection = ProtoReflectionDescriptorDatabase(channel)
        assert service in reflection.get_services()
        methods = reflection.FindFileContainingSymbol(service).service[0].method
        assert "Sample" in [method.name for method in methods]


def test_stock_stubs_can_write_and_sample(server, make_table):
    table = make_table(slice_len=4, cross_episodes=True)
    for values in ([0, 1], [2, 3]):
        stock_call(server, "Insert", insert_request(table, values))
    reply = stock_call(server, "Sample", service_pb2.SampleRequest(table=table.name, slices=1))
    tensor = reply.batch.leaves[0].tensor
    assert np.frombuffer(reply.data, np.int64, 4, tensor.offset).tolist() == [0, 1, 2, 3]
    assert (list(tensor.shape), reply.slices.fresh_count) == ([1, 4], 1)


def test_an_insert_with_a_sequence_number_is_safe_to_retry_and_can_be_fenced(server, make_table):
    table = make_table()
    for _ in range(2):
        epoch = stock_call(
            server, "Insert", insert_request(table, [0], writer_id=7, sequence=1)
        ).epoch
    write(table, {"value": [1]})
    with pytest.raises(grpc.RpcError) as caught:
        stock_call(
            server, "Insert", insert_request(table, [2], writer_id=7, sequence=2, epoch=epoch)
        )
    assert caught.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    assert dict(caught.value.trailing_metadata())["replayring-reason"] == "FENCED"
    assert stored(table) == [0, 1]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        ({"size": 7}, "need 16 bytes"),
        ({"offset": 2**64 - 8}, "outside the 16 bytes"),
        ({"dtype": 99}, "dtype 99 is unknown"),
        ({"shape": [-1]}, "negative size"),
        ({"shape": [2**40, 2**40]}, "too many elements"),
        ({"dtype": tensor_pb2.D_TYPE_STRING}, "needs 9 bytes"),
    ],
)
def test_a_malformed_tensor_stores_nothing(server, make_table, spoil, message):
    table = make_table()
    request = insert_request(table, [1, 0])
    request.records.leaves[0].tensor.MergeFrom(tensor_pb2.Tensor(**spoil))
    with pytest.raises(grpc.RpcError, match=message) as caught:
        stock_call(server, "Insert", request)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert table.streams() == []


def test_bytes_that_are_no_message_are_refused(server):
    with pytest.raises(grpc.RpcError, match=r"not a valid replayring\.v1\.SampleRequest"):
        stock_call(server, "Sample", b"\x0a\xff\xff")


def test_a_call_that_ends_before_its_request_is_not_taken_for_an_empty_one():
    with replayring.LocalServer() as server, grpc.insecure_channel(server.address) as channel:
        client = replayring.Client(server.address)
        client.drain(0)
        with pytest.raises(grpc.RpcError, match="no request came"):
            channel.stream_unary("/replayring.v1.ReplayService/DrainShard")(iter(()))
        assert client.shards()[0].draining
