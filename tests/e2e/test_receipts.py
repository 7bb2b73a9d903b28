"""Receipts through restarts and changes, forged ones, and leases with stock stubs."""

import signal

import grpc
import numpy as np
import pytest

import replayring
from replayring.v1 import service_pb2 as pb
from tests.support.cluster import alone
from tests.support.queues import QUEUE, counts, units
from tests.support.records import steps, write
from tests.support.views import SPREAD, firsts, spread, spread_values, stranger


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_restart_serves_no_finished_unit_and_each_other(start_shards, tmp_path, shards, how):
    cluster, is_clean = start_shards(shards, folder=tmp_path), how == "stop"
    with cluster.client() as client:
        table = client.create_table("t", stream_capacity=9, defaults={"reward": -1}, **QUEUE)
        train = spread(table, 4, 4, 4).view("train", after="default", **QUEUE)
        scored = table.sample(6)
        assert scored.ack({"reward": scored.data["value"]})
        open_batch = table.sample(3)
        client.checkpoint()
        trained = train.sample(2)
        assert trained.ack()
        for index in range(shards):
            getattr(cluster, how)(index)
        cluster.start_all()

        assert [scored.ack(), trained.ack(), open_batch.ack()] == [is_clean] * 3
        finished = [scored, open_batch] if is_clean else [scored]
        left = 12 - len(units(*finished))
        assert counts(table) == {"finished": 12 - left, "fresh_queued": left}
        assert units(*finished, table.sample(left)) == spread_values(4, 4, 4)
        assert counts(train) == {"finished": 2, "fresh_queued": 10 - left, "awaited": left}
        assert units(trained, train.sample(10 - left)) == units(*finished)
        for records in map(table.read, SPREAD):
            expected = np.where(np.isin(records["value"], firsts(scored)), records["value"], -1)
            assert records["reward"].tolist() == expected.tolist()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_write_that_is_partly_stored_goes_on_after_a_restart(daemon, how):
    table = daemon.start().create_table("t", stream_capacity=4, when_full="block", **QUEUE)
    with table.writer("env") as writer:
        writer.extend(steps(12))
        seen = []
        for _ in range(3):
            batch = table.sample(4)
            assert batch.ack()
            seen += firsts(batch)
            if len(seen) == 4:
                daemon.stop(how)
                daemon.start()
    assert seen == list(range(12))
    assert counts(table) == {"finished": 12}


def test_an_acknowledgement_waits_only_for_the_shards_of_its_receipt(start_shards, tmp_path):
    cluster = start_shards(3, folder=tmp_path)
    with cluster.client() as client:
        table = spread(client.create_table("t", stream_capacity=9, **QUEUE), 1, 1)
        near = table.sample(2)
        wide = spread(table, 1, 1, 1, first=1).sample(3)
        cluster.stop(2)
        assert near.ack()
        with pytest.raises((replayring.Unavailable, replayring.Timeout)):
            wide.ack(timeout=0.1)
        cluster.start(2)
        assert wide.ack()
        assert counts(table) == {"finished": 5}


@pytest.mark.both_transports
def test_forged_receipts_are_refused_and_change_nothing(make_anywhere):
    table, other = (spread(make_anywhere(**QUEUE), 1) for _ in range(2))
    receipt = table.sample(1).receipt
    flipped = [receipt[:i] + bytes([receipt[i] ^ 1]) + receipt[i + 1 :] for i in range(24)]
    foreign = [other.sample(1).receipt, table.view("second", **QUEUE).sample(1).receipt]
    misshapen = [receipt[:-1], receipt + b"\0", bytes(24), receipt + flipped[9], receipt * 65_537]
    for forged in (*flipped, *foreign, *misshapen, None, receipt.hex(), [receipt], 24):
        for call in (table.ack, table.release):
            with pytest.raises(replayring.InvalidArgument, match="receipt"):
                call(forged)
    assert counts(table) == {"leased": 1}
    assert table.ack(receipt)


@pytest.mark.parametrize("change", ["clear", "recreate", "drop_stream"])
def test_a_receipt_finishes_no_unit_that_replaced_its_own(make_anywhere, change):
    table = spread(make_anywhere(defaults={"reward": -1}, **QUEUE), 1)
    old, other = table.sample(1), stranger(table)
    if change == "recreate":
        other.client.drop_table(table.name)
        other.client.create_table(table.name, **table.options)
    elif change == "clear":
        other.clear()
    else:
        other.drop_stream(SPREAD[0])
    new = spread(table, 1).sample(1)
    assert not old.ack({"reward": [[1]]})
    old.release()
    assert counts(table)["leased"] == 1
    assert table.read(SPREAD[0])["reward"].tolist() == [-1]
    assert new.ack()


def test_the_receipt_of_a_dropped_view_says_so(make_anywhere):
    table = spread(make_anywhere(), 1, 1, 1)
    batch = table.view("queue", **QUEUE).sample(3)
    table.drop_view("queue")
    with pytest.raises(replayring.NotFound, match="queue"):
        batch.ack()


def test_stock_stubs_need_only_unary_calls(server, make_table):
    table = write(make_table(**QUEUE), steps(1))

    def call(method, **fields):
        request = getattr(pb, f"{method}Request")(table=table.name, **fields)
        return getattr(pb, f"{method}Response").FromString(alone(server.address, method, request))

    with pytest.raises(grpc.RpcError, match="lease"):
        call("Sample", slices=1)
    first = call("Sample", slices=1, accepts_lease=True).slices
    assert (first.lease_seconds, first.deliveries) == (600, [1])
    assert call("Renew", receipt=first.receipt) == pb.RenewResponse(lease_seconds=600)
    call("Release", receipt=first.receipt, unseen=True)
    second = call("Sample", slices=1, accepts_lease=True).slices
    assert second.deliveries == [1]
    assert call("Renew", receipt=first.receipt + second.receipt).ended == first.receipt
    assert not call("Acknowledge", receipt=first.receipt).finished
    assert call("Acknowledge", receipt=second.receipt).finished
    for method in ("Acknowledge", "Renew", "Release"):
        for damaged in (b"", second.receipt[1:], second.receipt[::-1]):
            with pytest.raises(grpc.RpcError, match="the receipt is damaged"):
                call(method, receipt=damaged)


def test_the_patch_of_an_acknowledgement_outlives_a_crash_with_no_checkpoint(daemon):
    table = daemon.start().create_table("t", stream_capacity=9, defaults={"reward": -1}, **QUEUE)
    assert write(table, steps(3)).sample(2).ack({"reward": [[5], [6]]})
    daemon.stop(signal.SIGKILL)
    daemon.start()
    assert table.read("env")["reward"].tolist() == [5, 6, -1]
    assert firsts(table.sample(3, at_least=1)) == [2]


def test_a_clean_stop_keeps_the_tries_and_the_counts_of_dropped_units(daemon):
    options = {"max_deliveries": 2, "version_key": "value", **QUEUE}
    table = write(daemon.start().create_table("t", stream_capacity=9, **options), steps(3))
    table.sample(2, min_version=1).release()
    table.sample(1).release()
    daemon.stop()
    daemon.start()
    assert counts(table) == {"stale_dropped": 1, "given_up": 1, "fresh_queued": 1}
    batch = table.sample(1)
    assert (firsts(batch), batch.deliveries.tolist()) == ([2], [2])
