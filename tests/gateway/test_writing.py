"""Writes of a stock stub. A test with `stub` holds for one daemon and for a gateway alike."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.gateway.tables import QUEUE, create, records, refused, sample, values
from tests.support.processes import eventually
from tests.support.stub import Data, Refusal, arrays, key, schema_of
from tests.support.views import SPREAD


def test_streams_go_where_our_clients_put_them(relayed):
    create(relayed, 1, 1, 1)
    streams = relayed.DescribeTable(table="t", list_streams=True).streams
    assert [(s.name, s.id >> 48) for s in streams] == sorted(zip(SPREAD, range(3), strict=True))


@pytest.mark.parametrize("stream", SPREAD)
def test_an_insert_is_safe_to_retry_and_open_to_fencing(stub, stream):
    create(stub)
    epoch = stub.insert(stream, records(2), writer_id=1, sequence=1).epoch
    for _ in range(2):
        stub.insert(stream, records(2, 2), writer_id=1, epoch=epoch, sequence=2)
    assert stub.insert(stream, records(1, 4), writer_id=2, sequence=1).epoch > epoch
    with refused("FENCED"):
        stub.insert(stream, records(1, 9), writer_id=1, epoch=epoch, sequence=3)
    assert stub.column(stream) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("stream", SPREAD)
def test_a_write_resumes_without_doubling_and_is_fenced(stub, stream):
    create(stub)
    with stub.write(stream) as first:
        first.store(1, records(2))
    again = {"epoch": first.opened.epoch, "table_fingerprint": first.opened.table_fingerprint}
    with stub.write(stream, **again) as second:
        assert [(s.end, s.sequence, s.continued) for s in second.opened.streams] == [(2, 1, True)]
        second.store(1, records(2))
        second.store(2, records(2, 2))
        with stub.write(stream, writer_id=8) as third:
            third.store(1, records(1, 4))
            third.close()
        with refused("FENCED"):
            second.store(3, records(1, 9))
    assert stub.column(stream) == [0, 1, 2, 3, 4]


def test_one_write_takes_the_streams_of_one_shard(relayed):
    create(relayed)
    with refused("BAD_REQUEST", '"env-2".*"env-6".*one shard; make a call for each stream'):
        relayed.write(*SPREAD)
    assert relayed.stats().streams == 0
    names = [f"s{number}" for number in range(4)]
    for name in names:
        relayed.insert(name, records(1))
    streams = relayed.DescribeTable(table="t", list_streams=True).streams
    shards = [stream.id >> 48 for stream in streams]
    pair = [
        name
        for name, own in zip(names, shards, strict=True)
        if own == max(shards, key=shards.count)
    ][:2]
    with relayed.write(*pair) as call:
        call.store(1, records(3, 1), [1, 2])
        call.close()
    assert [relayed.column(name) for name in pair] == [[0, 1], [0, 2, 3]]


def test_a_write_that_is_held_back_says_why_and_goes_on(stub):
    create(stub, stream_capacity=2, when_full="WHEN_FULL_BLOCK", **QUEUE)
    with stub.write(SPREAD[1]) as call, ThreadPoolExecutor() as pool:
        call.store(1, records(2))
        storing = pool.submit(call.store, 2, records(1, 2))
        eventually(lambda: stub.stats().waiting_writers == 1)
        assert values(sample(stub, 2)) == [0, 1]
        storing.result()
    assert values(sample(stub, 1)) == [2]
    stub.insert(SPREAD[2], records(2))
    with refused("TIMEOUT"):
        stub.insert(SPREAD[2], records(1), timeout_seconds=0.05)


def test_dropping_the_table_ends_its_writes(stub):
    create(stub)
    with stub.write(SPREAD[2]) as call:
        call.store(1, records(1))
        stub.DropTable(table="t")
        with refused("DROPPED|NOT_FOUND"):
            call.store(2, records(1))


@pytest.mark.parametrize("way", ["Insert", "Write"])
def test_of_first_writes_that_race_one_gives_the_schema(stub, way):
    def write(number):
        own = {"value": np.zeros((1, number + 1))}
        try:
            if way == "Insert":
                stub.insert(SPREAD[number], own)
            else:
                with stub.write(SPREAD[number]) as call:
                    call.store(1, own)
        except Refusal as refusal:
            return refusal.reason
        return "OK"

    with ThreadPoolExecutor(3) as pool:
        for _ in range(5):
            create(stub)
            outcomes = list(pool.map(write, range(3)))
            assert sorted(outcomes) == ["OK", "SCHEMA_MISMATCH", "SCHEMA_MISMATCH"]
            (leaf,) = stub.DescribeTable(table="t").info.schema.leaves
            assert leaf.tensor.shape == [outcomes.index("OK") + 1]
            assert len(sample(stub, 5).slices.starts) == 5
            stub.DropTable(table="t")


def test_a_first_write_that_is_refused_leaves_no_schema(stub):
    create(stub)
    with refused("BAD_REQUEST|SCHEMA_MISMATCH"):
        stub.insert(SPREAD[1], {"a": np.zeros(2), "b": np.zeros(3)})
    assert not stub.DescribeTable(table="t").info.HasField("schema")
    wanted = stub.ProposeSchema(table="t", schema=schema_of({"a": np.zeros(1)})).schema
    assert stub.ProposeSchema(table="t", schema=schema_of(records(1))).schema == wanted
    for stream in SPREAD:
        with refused("SCHEMA_MISMATCH"):
            stub.insert(stream, records(1))


def test_a_first_write_may_have_keys_with_defaults(stub):
    default = {"key": key("score"), "dtype": "D_TYPE_INT8", "value": b"\x07"}
    create(stub, defaults=[default])
    stub.insert(SPREAD[1], {"value": np.array([1]), "score": np.array([1], np.int8)})
    stub.insert(SPREAD[2], {"value": np.array([2])})
    assert [stub.column(stream, "score") for stream in SPREAD[1:]] == [[1], [7]]


def test_messages_far_past_grpcs_usual_limit_pass_both_ways(stub):
    create(stub)
    large = {"value": np.arange(1 << 20).reshape(2, -1)}
    stub.insert(SPREAD[1], large)
    reply = stub.Read(table="t", stream=SPREAD[1])
    assert np.array_equal(arrays(reply.records, reply.data)["value"], large["value"])
    reply = sample(stub, 2)
    batch = arrays(reply.batch, reply.data)["value"]
    assert np.array_equal(batch, large["value"][list(reply.slices.starts)])


def test_parameters_are_published_and_awaited(stub):
    def publish(value):
        data = Data()
        layout = data.layout({"w": np.array([value])})
        return stub.Publish(name="gateway policy", parameters=layout, data=bytes(data)).version

    first = publish(1)
    with refused("TIMEOUT"):
        stub.Fetch(name="gateway policy", newer_than=first, timeout_seconds=0.01)
    waiting = stub.start("Fetch", name="gateway policy", newer_than=first)
    assert publish(2) == waiting.result().version == first + 1
    assert arrays(waiting.result().parameters, waiting.result().data)["w"] == [2]
