"""Replies that break the protocol are an error that says so, and never a wrong result."""

import grpc
import pytest

from replayring.v1 import service_pb2 as pb
from tests.scenarios.driver import fails
from tests.scenarios.relay import EndOfCall, Hold, Relay, editing
from tests.support.cluster import Cluster, names_on
from tests.support.processes import eventually
from tests.support.records import steps, stored, write


def malformed():
    return fails("Error", "the daemon's reply is malformed")


def garbage(reply):
    return b"\xff" * 20


@pytest.fixture
def table(client):
    return write(client.create_table("t", stream_capacity=9, slice_len=2), steps(2))


@pytest.fixture
def relay(peer, server, table):
    with Relay(server.address) as running:
        peer.connect(running.address)
        yield running


def calls_of(peer):
    batch = peer.sample(slices=1)
    return {
        "CanSample": lambda: peer.can_sample(slices=1),
        "DescribeTable": peer.table,
        "DescribeShard": peer.shards,
        "ListEpisodes": peer.episodes,
        "Read": lambda: peer.read(stream="env"),
        "Sample": lambda: peer.sample(slices=1),
        "Stats": peer.stats,
        "Update": lambda: peer.update(handles=batch.handles, values=batch.values),
    }


def test_a_reply_that_cannot_be_parsed_fails_its_call(peer, relay):
    for method, call in calls_of(peer).items():
        relay.rewrites = {method: garbage}
        with malformed():
            call()


def test_a_reply_that_contradicts_itself_fails_its_call_and_the_client_goes_on(peer, relay):
    calls = calls_of(peer)
    for method, rewrite in [
        ("ListEpisodes", editing(pb.ListEpisodesResponse, lambda r: r.lengths.append(2))),
        ("ListEpisodes", editing(pb.ListEpisodesResponse, lambda r: r.ClearField("stream_names"))),
        ("Read", lambda reply: reply[:-1]),
        ("Read", editing(pb.ReadResponse, lambda r: r.ClearField("data"))),
        ("Sample", editing(pb.SampleResponse, lambda r: r.ClearField("data"))),
        ("Sample", editing(pb.SampleResponse, lambda r: r.slices.lengths.append(2))),
        ("Sample", editing(pb.SampleResponse, lambda r: r.slices.ClearField("stream_names"))),
        ("Update", lambda _: pb.UpdateResponse(outcomes=b"\1").SerializeToString()),
    ]:
        relay.rewrites = {method: rewrite}
        with malformed():
            calls[method]()
    relay.rewrites = {}
    assert peer.sample(slices=1).values == [0, 1]


def test_a_lease_that_does_not_fit_its_batch_fails_the_sample(peer, relay, table):
    table.alter(fallback="none", lease=600)
    write(table, steps(6))
    for edit in (
        lambda reply: reply.slices.deliveries.append(1),
        lambda reply: setattr(reply.slices, "receipt", reply.slices.receipt[1:]),
        lambda reply: reply.slices.ClearField("lease_seconds"),
    ):
        relay.rewrites = {"Sample": editing(pb.SampleResponse, edit)}
        with malformed():
            peer.sample(slices=1)


def test_a_writer_fails_and_does_not_take_its_records_for_stored(peer, relay):
    for rewrite in (garbage, editing(pb.WriteResponse, lambda r: r.opened.ClearField("streams"))):
        relay.rewrites = {"Write": rewrite}
        with malformed():
            peer.writer("env")
    for rewrite in (garbage, lambda _: pb.WriteResponse(accepted=9, durable=9).SerializeToString()):
        relay.rewrites = {}
        writer = peer.writer("env")
        relay.rewrites = {"Write": rewrite}
        with malformed():
            writer.store(2, 1)
        with malformed():
            writer.close()


def test_a_writer_whose_call_ends_early_without_an_error_calls_again(peer, relay, table):
    def end_once(reply):
        relay.rewrites = {}
        raise EndOfCall(grpc.StatusCode.OK)

    writer = peer.writer("env")
    relay.rewrites = {"Write": end_once}
    writer.store(2, 1)
    writer.extend(3, 1).close()
    assert stored(table) == [0, 1, 2, 3]


def test_parts_that_do_not_fit_together_give_no_batch(peer):
    def change_dtype(response):
        value = next(leaf for leaf in response.batch.leaves if leaf.key.path == ["value"])
        value.tensor.dtype = "D_TYPE_FLOAT64"

    with Cluster(2) as cluster, Relay(cluster.address(1)) as relay:
        cluster.listed[1] = relay.address
        table = cluster.start_all().client().create_table("t", stream_capacity=9, slice_len=2)
        for name in names_on(table):
            write(table, steps(2), name)
        peer.connect(cluster.listed[0])
        for rewrite in (editing(pb.SampleResponse, change_dtype), garbage):
            relay.rewrites = {"Sample": rewrite}
            with malformed():
                peer.sample(slices=100)
        relay.rewrites = {}
        assert peer.sample(slices=100).values == [0, 1] * 100


def test_a_late_reply_reaches_the_sample_that_still_waits(peer):
    with Cluster(2) as cluster, Relay(cluster.address(1)) as relay:
        cluster.listed[1] = relay.address
        client = cluster.start_all().client()
        queue = client.create_table("t", stream_capacity=9, slice_len=2, fallback="none")
        write(queue, steps(2), names_on(queue)[1])
        relay.rewrites["Sample"] = hold = Hold()
        batch = peer.connect(cluster.listed[0]).start("sample", slices=1, timeout=10)
        assert hold.has_reply.wait(20)
        # The peer has given up on that shard, and waits for the other.
        eventually(lambda: queue.stats().waiting_samplers)
        hold.may_go.set()
        assert batch.result().values == [0, 1]
