"""Each limit, just under and just over."""

import functools

import grpc
import numpy as np
import pytest

import replayring
from replayring._records.payload import seal
from replayring.v1 import service_pb2 as pb
from replayring.v1 import tensor_pb2
from tests.support.capped import GIB, MIB, capped_server
from tests.support.records import write

pytestmark = pytest.mark.timeout(120)


@pytest.fixture(scope="module")
def server():
    with capped_server() as running:
        yield running


def nested(depth):
    return functools.reduce(lambda inner, _: {"k": inner}, range(depth), 1)


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda size: {str(number): 1 for number in range(size)}, 4096),
        (nested, 32),
        (lambda rank: {"x": np.zeros((1,) * rank)}, 16),
        (lambda size: {"k" * size: 1}, 256),
        (lambda size: {"x": np.broadcast_to(np.uint8(1), size)}, 256 << 20),
    ],
)
def test_a_record_is_taken_up_to_each_limit_and_no_further(make_table, make, limit):
    table = make_table(1)
    with table.writer("env") as writer:
        with pytest.raises(replayring.InvalidArgument, match=str(limit)):
            writer.append(make(limit + 1))
        writer.append(make(limit))
    assert len(table.sample(1)) == 1


def test_streams_and_tables_are_limited(client, make_table):
    table = make_table()
    with table.vector_writer([str(number) for number in range(100_000)]) as writer:
        writer.append({"x": np.zeros(100_000)})
    with pytest.raises(replayring.ResourceExhausted, match="the limit is 100000"):
        table.writer("one more")
    table.clear()
    table.writer("one more").close()
    assert table.stats().streams == 1
    for _ in range(1023):
        make_table()
    with pytest.raises(replayring.ResourceExhausted, match="1024 tables"):
        make_table()


def test_a_batch_and_a_read_have_up_to_a_gibibyte(make_table):
    table = write(make_table(1025), {"x": np.broadcast_to(np.uint8(7), (1025, MIB))})
    assert table.sample(1024).data["x"][-1, -1] == 7
    assert table.read("env", 1)["x"].nbytes == GIB
    for call in (lambda: table.sample(1025), lambda: table.read("env")):
        with pytest.raises(replayring.InvalidArgument, match=f"the limit is {GIB}"):
            call()


def test_a_batch_has_up_to_a_million_slices_and_sixteen_million_records(make_table):
    records = {"next": {"done": np.zeros(32, bool)}}
    for slice_len, most, limit in ((1, 1_000_000, 1_000_000), (32, 1 << 19, 1 << 24)):
        table = write(make_table(slice_len=slice_len), records)
        assert table.sample(most).data["next"]["done"].shape == (most, slice_len)
        with pytest.raises(replayring.InvalidArgument, match=str(limit)):
            table.sample(most + 1)


def test_parameter_sets_have_up_to_a_gibibyte_and_are_at_most_1024(client):
    with pytest.raises(replayring.InvalidArgument, match=f"the limit is {GIB}"):
        client.publish("0", {"x": np.zeros(GIB + 1, np.uint8)})
    client.publish("0", {"x": np.zeros(GIB, np.uint8)})
    assert client.fetch("0")[1]["x"].nbytes == GIB
    for number in range(1024):
        client.publish(str(number), {"x": 1})
    with pytest.raises(replayring.ResourceExhausted, match="1024"):
        client.publish("one more", {"x": 1})


@pytest.mark.parametrize(
    ("leaves", "limit"),
    [
        (lambda count: [([str(number)], [1]) for number in range(count)], 4096),
        (lambda depth: [(["k"] * depth, [1])], 32),
        (lambda size: [(["k" * size], [1])], 256),
        (lambda rank: [(["x"], [1] * (rank + 1))], 16),
        (lambda size: [(["x"], [1, size])], 256 * MIB),
        (lambda count: [(["x"], [count])], 1 << 24),
    ],
)
def test_the_daemon_keeps_the_limits_for_stock_stubs_too(server, make_table, leaves, limit):
    table = make_table(1)

    def insert(amount):
        request, size = pb.InsertRequest(table=table.name, stream="env"), 0
        for path, shape in leaves(amount):
            tensor = tensor_pb2.Tensor(
                dtype="D_TYPE_UINT8", shape=shape, offset=size, size=np.prod(shape)
            )
            request.records.leaves.add(key={"path": path}, tensor=tensor)
            size += tensor.size
        with grpc.insecure_channel(server.address) as channel:
            call = channel.unary_unary("/replayring.v1.ReplayService/Insert")
            call(seal(request, [bytes(size)], size))

    with pytest.raises(grpc.RpcError, match=str(limit)):
        insert(limit + 1)
    assert table.stats().inserted == 0
    insert(limit)
    assert table.stats().size == 1


def test_a_request_that_the_daemon_cannot_buffer_says_so():
    with replayring.LocalServer("--memory-limit", "1GiB") as server:
        client = replayring.Client(server.address, timeout=0)
        with pytest.raises(replayring.ResourceExhausted, match="a quarter of its --memory-limit"):
            client.publish("policy", {"x": np.zeros(400 * MIB, np.uint8)})
        assert client.list_tables() == []
