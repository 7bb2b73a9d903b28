"""A queue that loses nothing, on one daemon and over shards."""

import base64
import time

import grpc
import numpy as np
import pytest

from tests.scenarios.driver import fails
from tests.scenarios.relay import EndOfCall, Relay
from tests.scenarios.test_views import NAMES, fill, units_in
from tests.support.processes import eventually
from tests.support.records import episodes, steps, stored, write

QUEUE = {"slice_len": 2, "fallback": "none", "lease": 600}


@pytest.fixture
def worker(peer, table):
    """Its view "q" has six windows, from every shard."""
    fill(table, 2, 4, 6)
    peer.connect(table.client.address).create_view(view="q", options=QUEUE)
    return peer


def test_an_acknowledgement_patches_and_hands_over_to_the_next_view(worker, table):
    worker.create_view(view="next", options=QUEUE | {"after": "q"})
    batch = worker.sample(view="q", slices=6)
    assert batch.deliveries == [1] * 6
    assert worker.stats(view="q").units == [6, 0, 0, 0]
    assert not worker.can_sample(view="next", slices=1)
    patch = [100 + value for value in batch.values]
    assert worker.ack(view="q", receipt=batch.receipt, values=patch) is True
    # Only the call that finishes the units patches them.
    assert worker.ack(view="q", receipt=batch.receipt, values=[0] * 12) is True
    worker.release(view="q", receipt=batch.receipt)
    assert worker.stats(view="q").units == [0, 6, 0, 0]
    assert stored(table, NAMES[1]) == [100, 101, 102, 103]

    halves = [worker.sample(view="next", slices=3) for _ in range(2)]
    assert units_in(*halves) == units_in(batch)
    assert sorted(halves[0].values + halves[1].values) == sorted(patch)
    joined = b"".join(base64.b64decode(half.receipt) for half in halves)
    assert table.view("next").ack(joined)
    assert worker.stats(view="next").units == [0, 6, 0, 0]


@pytest.mark.parametrize("pad_output", [False, True])
def test_the_patch_of_leased_episodes_reaches_each_record(peer, table, pad_output):
    for name, lengths in zip(NAMES, [(3, 1), (5,), (2, 4)], strict=True):
        write(table, episodes(*lengths), name)
    options = {"episodes": True, "pad_output": pad_output, "fallback": "none", "lease": 600}
    peer.connect(table.client.address).create_view(view="q", options=options)
    batch = peer.sample(view="q", slices=5)
    assert batch.shape == ([5, 5] if pad_output else [15])
    width = 5 if pad_output else 0
    patch = [
        100 * (1 + NAMES.index(name)) + start + i if i < length else -1
        for name, start, length in zip(batch.streams, batch.starts, batch.lengths, strict=True)
        for i in range(max(length, width))
    ]
    assert peer.ack(view="q", receipt=batch.receipt, values=patch) is True
    assert peer.stats(view="q").units == [0, 5, 0, 0]
    assert [stored(table, name) for name in NAMES] == [
        list(range(100, 104)),
        list(range(200, 205)),
        list(range(300, 306)),
    ]


def test_a_client_that_never_sampled_uses_the_receipts_of_another(worker, table):
    queue = table.view("q")
    batch = queue.sample(6)
    worker.release(view="q", receipt=base64.b64encode(batch.receipt).decode())
    batch = queue.sample(6)
    assert batch.deliveries.tolist() == [2] * 6
    for _ in range(2):
        assert worker.ack(view="q", receipt=base64.b64encode(batch.receipt).decode()) is True
    assert worker.stats(view="q").units == [0, 6, 0, 0]


def test_lost_replies_lose_no_unit_and_no_acknowledgement(peer, server, client):
    def lose(reply):
        relay.rewrites = {}
        raise EndOfCall(grpc.StatusCode.UNAVAILABLE)

    def lose_and_lengthen(reply):
        # Only the lost lease is to run out.
        queue.alter(lease=600)
        lose(reply)

    queue = write(client.create_table("t", stream_capacity=9, **QUEUE | {"lease": 0.1}), steps(2))
    with Relay(server.address) as relay:
        peer.connect(relay.address)
        relay.rewrites = {"Sample": lose_and_lengthen}
        batch = peer.sample(slices=1)
        assert (batch.values, batch.deliveries) == ([0, 1], [2])
        relay.rewrites = {"Acknowledge": lose}
        assert peer.ack(receipt=batch.receipt, values=[7, 8]) is True
        assert relay.rewrites == {}
        assert peer.stats().units == [0, 1, 0, 0]
    assert stored(queue) == [7, 8]


def test_released_units_return_until_they_are_given_up(worker):
    worker.alter(view="q", options={"max_deliveries": 2})
    for deliveries in (1, 2):
        batch = worker.sample(view="q", slices=6)
        assert batch.deliveries == [deliveries] * 6
        worker.release(view="q", receipt=batch.receipt)
        assert worker.ack(view="q", receipt=batch.receipt) is False
    assert worker.stats(view="q").units == [0, 0, 6, 0]


def test_a_receipt_that_is_not_the_views_is_refused(worker):
    worker.create_view(view="other", options=QUEUE)
    receipt = worker.sample(view="q", slices=1).receipt
    raw = base64.b64decode(receipt)
    for call in (worker.ack, worker.release):
        for damaged in (raw[:-1], raw[:-1] + bytes([raw[-1] ^ 1]), b"\x09\0" + raw[2:]):
            with fails("InvalidArgument", "receipt"):
                call(view="q", receipt=base64.b64encode(damaged).decode())
        with fails("InvalidArgument", "receipt"):
            call(view="other", receipt=receipt)
    # It joins the receipts of no batches.
    assert worker.ack(view="q", receipt="") is True
    assert worker.ack(view="q", receipt=receipt) is True


def test_leases_last_while_their_client_runs_and_no_longer(peer, three_shards):
    queue = three_shards.client().create_table("t", stream_capacity=9, **QUEUE | {"lease": 1})
    fill(queue, 2, 2, 2)
    batch = peer.connect(three_shards.listed[0]).sample(slices=3)
    time.sleep(1.2)
    assert queue.stats().leased == 3
    with peer.frozen():
        again = queue.sample(3)
    assert again.deliveries.tolist() == [2] * 3
    assert peer.ack(receipt=batch.receipt) is False
    assert again.ack()


def test_a_discarded_prefetch_and_a_closed_client_give_their_units_back(peer, table):
    # With a seed, requests do not overlap, even if a busy machine makes the daemon seem far.
    table.alter(**QUEUE, seed=1)
    fill(table, 2, 4, 6)
    peer.connect(table.client.address).prefetch(slices=2, ahead=3)
    peer.next()
    eventually(lambda: table.stats().leased == 6)
    # It has had its last reply, which it could not release if that were still on its way.
    eventually(lambda: table.stats().waiting_samplers > 0)
    peer.stop_prefetch()
    eventually(lambda: table.stats().leased == 2)
    peer.disconnect()
    eventually(lambda: table.stats().fresh_queued == 6)


def test_a_sample_that_times_out_holds_nothing_and_delivers_nothing(worker, table):
    # With shards, the client now has offers of five windows, which go out of date.
    worker.sample(view="q", slices=1)
    taken = table.view("q").sample(1)
    with fails("Timeout"):
        worker.sample(view="q", slices=5, timeout=0.1)
    eventually(lambda: worker.stats(view="q").units == [2, 0, 0, 0])
    assert worker.sample(view="q", slices=4).deliveries == [1] * 4
    assert taken.ack()


def test_stale_units_are_dropped_and_counted(worker):
    worker.alter(view="q", options={"version_key": "value"})
    batch = worker.sample(view="q", slices=6, at_least=3, min_version=2)
    assert units_in(batch) == sorted([(NAMES[1], 2), (NAMES[2], 2), (NAMES[2], 4)])
    assert batch.deliveries == [1] * 3
    assert worker.stats(view="q").units == [3, 0, 0, 3]
    with fails("InvalidArgument", "version_key"):
        worker.sample(slices=1, min_version=2)


def test_over_shards_leased_units_go_back_and_min_version_may_rise(peer, three_shards):
    options = QUEUE | {"slice_len": 1, "version_key": "value"}
    table = write(three_shards.client().create_table("t", stream_capacity=9, **options), steps(4))
    peer.connect(three_shards.listed[0])
    with fails("Timeout"):
        peer.sample(slices=4, at_least=4, min_version=1, timeout=0.1)
    eventually(lambda: table.stats().fresh_queued == 3)
    assert peer.sample(slices=1, min_version=3).values == [3]
    assert peer.stats().units == [1, 0, 0, 3]


# The versions in each unit. Only the first is below 1, and those from 5 on lie between others.
UNITS = [[0, 9], [5, 6, 7], [9, 1], [8], [7, 7], [2, 9, 9], [6, 5], [4]]


@pytest.mark.parametrize("shape", ["windows", "episodes", "padded episodes"])
def test_of_leftovers_exactly_the_fresh_enough_come_back(peer, three_shards, shape):
    if shape == "windows":
        options, units = {"slice_len": 2}, [(unit * 2)[:2] for unit in UNITS]
    else:
        options, units = {"episodes": True, "pad_output": shape != "episodes"}, UNITS
    records = episodes(*map(len, units)) | {"value": np.concatenate(units)}
    options |= {"fallback": "none", "version_key": "value"}
    table = write(three_shards.client().create_table("t", stream_capacity=99, **options), records)
    # The padding is below every min_version, and must not count.
    how = {"pad_value": -1} if shape == "padded episodes" else {}
    peer.connect(three_shards.listed[0])
    with fails("Timeout"):
        peer.sample(slices=8, at_least=8, min_version=1, timeout=0.1, **how)
    assert table.stats().fresh_queued == 0

    first = peer.sample(slices=2, min_version=5, timeout=1e-6, **how).values
    rest = peer.sample(slices=2, min_version=2, timeout=1e-6, **how).values
    assert [v for v in first + rest if v != -1] == [v for u in units if min(u) >= 5 for v in u]
    with fails("Timeout"):
        peer.sample(slices=1, timeout=0.1, **how)
    assert table.stats().stale_dropped == 1


def test_over_shards_min_version_needs_the_version_key_or_a_lease(peer, three_shards):
    options = {"slice_len": 1, "fallback": "none", "version_key": ("policy", "version")}
    table = three_shards.client().create_table("t", stream_capacity=9, **options)
    write(table, steps(4) | {"policy": {"version": np.arange(4.0)}})
    peer.connect(three_shards.listed[0])
    with fails("InvalidArgument", "include the version key in keys, or give view"):
        peer.sample(slices=1, min_version=1, keys=[["value"]])
    assert table.stats().fresh_queued == 4
    assert peer.sample(slices=1, min_version=1, keys=[["value"], ["policy"]]).values == [1]
    table.alter(lease=600)
    assert peer.sample(slices=1, min_version=3, keys=[["value"]]).values == [3]


def test_a_client_that_missed_the_end_of_the_lease_serves_nothing_stale(peer, three_shards):
    options = QUEUE | {"slice_len": 1, "version_key": "value"}
    table = write(three_shards.client().create_table("t", stream_capacity=9, **options), steps(4))
    peer.connect(three_shards.listed[0]).can_sample(slices=1)
    table.alter(lease=None)
    with fails("Timeout"):
        peer.sample(slices=4, at_least=4, min_version=1, timeout=0.1)
    assert peer.sample(slices=2, min_version=2).values == [2, 3]


def test_a_write_larger_than_the_table_waits_for_a_blocking_view(peer, table):
    peer.connect(table.client.address)
    peer.create_view(view="slow", options=QUEUE | {"slice_len": 50, "when_full": "block"})
    writer = peer.writer("env").extend(0, 300)
    eventually(lambda: table.view("slow").stats().blocked_writers == 1)
    with fails("Timeout", "slow"):
        writer.flush(timeout=0.3)
    for first in range(0, 300, 50):
        batch = peer.sample(view="slow", slices=1)
        assert batch.values == list(range(first, first + 50))
        assert peer.ack(view="slow", receipt=batch.receipt) is True
    writer.close()


def test_a_receipt_outlives_a_restart_but_not_a_crash(peer, start_shards, tmp_path):
    cluster = start_shards(1, folder=tmp_path)
    queue = cluster.client().create_table("t", stream_capacity=9, **QUEUE)
    write(queue, steps(4))
    peer.connect(cluster.listed[0])
    first, second = (peer.sample(slices=1) for _ in range(2))
    cluster.restart(0)
    assert peer.ack(receipt=first.receipt) is True
    cluster.kill(0)
    cluster.start(0)
    assert peer.ack(receipt=second.receipt) is False
    assert peer.sample(slices=2, at_least=1).values == [2, 3]


def test_a_receipt_of_an_emptied_shard_finishes_nothing(peer, start_shards):
    cluster = start_shards(3)
    write(cluster.client().create_table("t", stream_capacity=9, **QUEUE), steps(4), NAMES[1])
    peer.connect(cluster.listed[0])
    first, second = (peer.sample(slices=1) for _ in range(2))
    cluster.restart(1)
    assert peer.ack(receipt=first.receipt) is False
    cluster.restart(1)
    peer.release(receipt=second.receipt)
