import grpc
import numpy as np
import pytest

import replayring
from replayring._transport.local import LocalError
from tests.support.records import step, steps, write


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stream_capacity": None}, "needs a stream_capacity"),
        ({"stream_capacity": 2.5}, "stream_capacity must be an integer"),
        ({"stream_capacity": 2**70}, "stream_capacity must be at most"),
        ({"slice_len": True}, "slice_len must be an integer"),
        ({"slice_length": 4}, "did you mean slice_len"),
        ({"slice_len": 4, "span": 4}, "span must be from 0"),
        ({"span": True}, "span needs slice_len"),
        ({"slice_len": 4, "fresh": "no"}, "fresh must be True or False"),
        ({"slice_len": 4, "fallback": "uniform"}, "fallback must be one of"),
        ({"slice_len": 4, "end_keys": []}, "one or more keys"),
        ({"slice_len": 4, "end_key": "a", "end_keys": ["b"]}, "exclude each other"),
        ({"slice_len": 4, "pad_output": True}, "needs strict_length=False"),
        ({"slice_len": 4, "schema": {"x": 1}}, 'needs a boundary key.*The schema has "x"'),
        ({"max_bytes": 7, "schema": {"x": 1}}, "less than one slice"),
    ],
)
def test_impossible_options_create_nothing(client, make_table, options, message):
    with pytest.raises(replayring.InvalidArgument, match=message):
        make_table(**options)
    assert client.list_tables() == []


def test_a_table_is_created_again_only_as_it_is(client):
    table = client.create_table(
        "t", stream_capacity=1e3, slice_len=4, span=(True, 0), schema=step(0)
    )
    assert client.create_table("t", **table.options).options == table.options
    with pytest.raises(replayring.AlreadyExists, match="slice_len is 4, not 5"):
        client.create_table("t", **table.options | {"slice_len": 5})
    with pytest.raises(replayring.AlreadyExists, match='key "value": expected int64'):
        client.create_table("t", **table.options, schema=step(0.5))


def test_a_configured_key_is_checked_by_the_first_write(make_table):
    with make_table(slice_len=2, traj_key="id").writer("env") as writer:
        with pytest.raises(
            replayring.InvalidArgument, match=r'traj_key: key "id" is not in.*"value"'
        ):
            writer.append(step(0))
        writer.append({"id": 0})


def test_missing_things_are_not_found(client, make_table):
    table = make_table()
    for call in (client.table, client.drop_table, table.read, table.drop_stream):
        with pytest.raises(replayring.NotFound, match='"nope"'):
            call("nope")
    client.drop_table(table.name)
    with pytest.raises(replayring.NotFound):
        table.writer("env")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.sample(0), "from 1 to 1000000, but is 0"),
        (lambda t: t.sample(1_000_001), "from 1 to 1000000"),
        (lambda t: t.sample(1, timeout=-1), "timeout must be 0 or more"),
        (lambda t: t.sample(1, timeout=float("nan")), "timeout must be 0 or more"),
        (lambda t: t.sample(1, keys=["nope"]), '"nope" is not in the schema'),
        (lambda t: t.sample(1, beta=1), 'needs a table with fallback="priority"'),
        (lambda t: t.sample(200_000), "the limit is 1073741824"),
        (lambda t: t.read("env", 0.5), "start must be an integer"),
        (lambda t: t.writer(""), "not empty"),
        (lambda t: t.writer("é" * 129), "258 bytes; the limit is 256"),
        (lambda t: t.vector_writer([]), "at least one stream"),
        (lambda t: t.vector_writer("ab"), "list of names"),
        (lambda t: t.vector_writer(["a", "a"]), "listed twice"),
        (lambda t: t.vector_writer(["a", "b"]).append(steps(3)), "has 2 streams"),
        (lambda t: t.vector_writer(["a"]).append(steps(1), mask=[1]), "mask must be bool"),
    ],
)
def test_a_bad_call_consumes_nothing(make_table, call, message):
    table = write(make_table(slice_len=1), steps(1) | {"frame": np.zeros((1, 10_000), np.uint8)})
    with pytest.raises(replayring.InvalidArgument, match=message):
        call(table)
    assert table.stats().fresh_queued == 1


def test_a_long_error_still_arrives(make_table):
    table = write(make_table(), {"表" * 80 + str(number): [1] for number in range(50)})
    with pytest.raises(replayring.InvalidArgument, match=r"is not in the schema.*\.\.\.$"):
        table.sample(1, keys=["nope"])


def test_the_defaults_are_those_of_the_manual(make_table):
    options = make_table(fallback="priority").options
    assert (options["priority_alpha"], options["priority_beta"]) == (0.6, 0.4)
    for ratio, tolerance in ((0.5, 1024), (3, 3072)):
        assert make_table(samples_per_insert=ratio).options["ratio_tolerance"] == tolerance


def test_usual_slips_get_short_advice(client, make_table):
    with pytest.raises(replayring.NotFound, match="no view 'eval'; to create it, give an option"):
        make_table().view("eval")
    with pytest.raises(replayring.InvalidArgument, match="name must be a string") as swapped:
        client.publish({"weights": list(range(9999))}, "policy")
    assert len(str(swapped.value)) < 200


def test_an_address_without_a_port_is_named():
    """gRPC would try port 443, which is not a test's to call. So the failure is made up."""
    [connection] = replayring.Client("replay")._shards.connections
    error = connection.diagnose(LocalError(grpc.StatusCode.UNAVAILABLE, "no such host"), None)
    assert isinstance(error, replayring.Unavailable)
    assert "no such host; the address has no port" in str(error)
