"""Batches and updates of a stock stub, from one daemon and from a gateway alike."""

import time

import numpy as np
import pytest

from tests.gateway.tables import QUEUE, create, records, refused, sample, values, with_data
from tests.support.processes import eventually
from tests.support.stub import array, batch_of, handles_of, key
from tests.support.views import SPREAD, spread_values


def first_values(reply):
    """What `slices` says that each slice starts with."""
    slices = reply.slices
    bases = [1000 * SPREAD.index(name) for name in slices.stream_names]
    return [bases[i] + start for i, start in zip(slices.streams, slices.starts, strict=True)]


def test_fresh_windows_come_first_and_once(stub):
    create(stub, 2, 4, 6, slice_len=2)
    reply = sample(stub, 9)
    batch = batch_of(reply)
    assert (reply.slices.fresh_count, reply.slices.lengths) == (6, [2] * 9)
    assert batch["value"].tolist() == [[first, first + 1] for first in first_values(reply)]
    assert sorted(first_values(reply)[:6]) == spread_values(2, 4, 6, step=2)
    assert batch["next.truncated"][..., 0].tolist() == [[False, True]] * 9
    assert all(leaf.tensor.offset % 64 == 0 for leaf in reply.batch.leaves)
    assert (reply.slices.weights, reply.slices.receipt, reply.slices.deliveries) == ([], b"", [])
    assert sample(stub, 3).slices.fresh_count == 0


def test_a_peek_of_some_keys_leaves_the_queue_alone(stub):
    create(stub, 2, 4, 6, slice_len=2)
    reply = sample(stub, 4, fresh=False, keys=[key("value")])
    assert (batch_of(reply).keys(), reply.slices.fresh_count) == ({"value"}, 0)
    assert stub.stats().fresh_queued == 6


def test_every_record_is_as_likely_as_any_other(stub):
    create(stub, 1, 3, 6)
    found, counts = np.unique(values(sample(stub, 20_000)), return_counts=True)
    assert found.tolist() == spread_values(1, 3, 6)
    # Over seven standard deviations.
    assert abs(counts - 2000).max() < 300


@pytest.mark.parametrize("options", [{}, {"slice_len": 2, "fallback": "FALLBACK_PRIORITY"}])
def test_packed_slices_say_the_same(stub, options):
    create(stub, 2, 4, 6, **options)
    reply = sample(stub, 30, packed_slices=True)
    slices, packed = reply.slices, reply.slices.packed
    assert (slices.streams, slices.starts, slices.lengths, slices.weights) == ([], [], [], [])
    names = dict(zip(slices.stream_ids, slices.stream_names, strict=True))
    firsts = array(packed.firsts, reply.data).view(np.uint64).tolist()
    expected = [1000 * SPREAD.index(names[stream]) + start for stream, start in firsts]
    assert batch_of(reply)["value"].reshape(30, -1)[:, 0].tolist() == expected
    assert packed.HasField("weights") == bool(options)
    if packed.HasField("lengths"):
        assert array(packed.lengths, reply.data).tolist() == [options.get("slice_len", 1)] * 30


def test_priorities_and_weights_are_those_of_one_table(stub):
    create(stub, 1, 1, 1, fallback="FALLBACK_PRIORITY", priority_alpha=1, priority_beta=1)
    ids = {s.name: s.id for s in stub.DescribeTable(table="t", list_streams=True).streams}
    handles = np.array([[ids[name], 0] for name in SPREAD] + [[ids[SPREAD[1]], 5]])
    reply = with_data(stub.UpdatePriorities, handles=handles, priorities=np.array([1.0, 2, 5, 1]))
    assert list(reply.outcomes) == [1, 1, 1, 0]
    stored = stub.Read(table="t", stream=SPREAD[2], priorities=True).priorities
    assert stored == pytest.approx([5])
    for beta, fields in ((1, {}), (0.5, {"priority_beta": 0.5})):
        reply = sample(stub, 8000, **fields)
        shards = batch_of(reply)["value"] // 1000
        assert np.bincount(shards) == pytest.approx([1000, 2000, 5000], abs=300)
        assert np.allclose(reply.slices.weights, np.array([1, 2, 5])[shards] ** -float(beta))


def test_an_epoch_serves_each_record_once(stub):
    create(stub, 2, 3, 6, fallback="FALLBACK_EPOCH")
    for epoch in (1, 2):
        replies = [sample(stub, 4)] + [sample(stub, 4, epoch=epoch) for _ in range(3)]
        shapes = [(r.slices.epoch, len(r.slices.starts), r.slices.ends_epoch) for r in replies]
        assert shapes == [(epoch, 4, False), (epoch, 4, False), (epoch, 3, True), (epoch, 0, True)]
        assert values(*replies) == spread_values(2, 3, 6)


@pytest.mark.parametrize(("fields", "padding"), [({}, None), ({"pad_int": -1}, -1)])
def test_episodes_are_padded_to_the_longest(stub, fields, padding):
    create(stub, 1, 4, 2, episodes=True, pad_output=True)
    reply = sample(stub, 3, **fields)
    batch = batch_of(reply)
    assert sorted(reply.slices.lengths) == [1, 2, 4]
    for row, (first, length) in enumerate(
        zip(first_values(reply), reply.slices.lengths, strict=True)
    ):
        real = list(range(first, first + length))
        assert batch["value"][row].tolist() == real + [padding or real[-1]] * (4 - length)
        assert batch["collector.mask"][row].ravel().tolist() == [i < length for i in range(4)]


def test_episodes_without_padding_lie_end_to_end(stub):
    create(stub, 1, 4, 2, episodes=True)
    reply = sample(stub, 3)
    runs = zip(first_values(reply), reply.slices.lengths, strict=True)
    assert batch_of(reply)["value"].tolist() == [first + i for first, n in runs for i in range(n)]
    assert values(reply) == spread_values(1, 4, 2)


def test_ragged_rows_stay_with_their_records(stub):
    create(stub, ragged=[key("tokens")], **QUEUE)
    for number, stream in enumerate(SPREAD):
        tokens = [np.full(value % 4, value, np.int32) for value in (2 * number, 2 * number + 1)]
        stub.insert(stream, records(2, 2 * number) | {"tokens": tokens})
    with refused("BAD_REQUEST", "ragged"):
        sample(stub, 6)
    batch = batch_of(sample(stub, 6, accepts_ragged=True))
    assert batch["tokens"] == [[value] * (value % 4) for value in batch["value"].ravel()]
    assert sorted(batch["value"].ravel()) == list(range(6))


def test_n_step_returns(stub):
    create(stub)
    for number, stream in enumerate(SPREAD):
        reward = {"next.reward": np.ones((4, 1), np.float32)}
        stub.insert(stream, records(4, 1000 * number, ends=True) | reward)
    batch = batch_of(sample(stub, 200, n_step={"n": 3, "gamma": 0.5}))
    steps = np.minimum(3, 4 - batch["value"] % 1000)
    assert set(batch["value"] // 1000) == {0, 1, 2}
    assert np.array_equal(batch["steps_to_next_obs"].ravel(), steps)
    assert np.array_equal(batch["next.reward"].ravel(), 2 - 2 * 0.5**steps)


def test_compressed_keys_arrive_plain(stub):
    create(stub, compression=[{"key": key("value"), "codec": "CODEC_LZ4"}], **QUEUE)
    for number, stream in enumerate(SPREAD):
        stub.insert(stream, records(1) | {"value": np.full((1, 50), number)})
    assert values(sample(stub, 3)) == [0] * 50 + [1] * 50 + [2] * 50


def test_updates_reach_their_records(stub):
    create(stub, 1, 1, 1, **QUEUE)
    reply = sample(stub, 3)
    handles = handles_of(reply)[np.argsort(first_values(reply))]
    stale = handles[:2] + np.array([[0, 9], [0, -1]])
    patch = {"value": np.array([10, 11, 12, 13, 14])}
    mask = np.array([True, False, True, True, True])
    reply = with_data(stub.Update, patch, handles=np.concatenate([handles, stale]), mask=mask)
    assert list(reply.outcomes) == [1, 0, 1, 0, 0]
    assert [stub.column(stream) for stream in SPREAD] == [[10], [1000], [12]]


def test_an_update_with_versions(stub):
    create(stub)
    for stream in SPREAD:
        stub.insert(stream, {"value": np.array([0]), "version": np.array([5])})
    ids = {s.name: s.id for s in stub.DescribeTable(table="t", list_streams=True).streams}
    fields = {"handles": np.array([[ids[name], 0] for name in SPREAD]), "require_newer": True}
    fields |= {"version_key": key("version"), "versions": np.array([4, 5, 6])}
    assert list(with_data(stub.Update, {"value": np.ones(3, int)}, **fields).outcomes) == [2, 2, 1]
    assert [stub.column(stream, "version") for stream in SPREAD] == [[5], [5], [6]]


def test_at_least_takes_what_all_queues_have(stub):
    create(stub, 1, 0, 2, **QUEUE)
    assert values(sample(stub, 10, at_least=3)) == spread_values(1, 0, 2)


def test_a_sample_waits_for_records_on_any_shard(stub):
    create(stub, 1, **QUEUE)
    assert stub.CanSample(table="t", slices=1).can_sample
    answer = stub.CanSample(table="t", slices=2)
    assert (answer.can_sample, bool(answer.waiting_for)) == (False, True)
    asking = stub.start("CanSample", table="t", slices=2, timeout_seconds=20)
    stub.insert(SPREAD[1], records(1, 1000))
    assert asking.result().can_sample
    waiting = stub.start("Sample", table="t", slices=3)
    eventually(lambda: stub.stats().waiting_samplers > 0)
    stub.insert(SPREAD[2], records(1, 2000))
    assert values(waiting.result()) == [0, 1000, 2000]


@pytest.mark.parametrize("ending", ["no wait", "timeout", "deadline", "cancel"])
def test_a_sample_that_ends_while_it_waits_loses_nothing(stub, ending):
    create(stub, 1, 1, **QUEUE)
    if ending == "cancel":
        waiting = stub.start("Sample", table="t", slices=3)
        time.sleep(0.1)
        assert waiting.cancel()
    elif ending == "deadline":
        with refused("DEADLINE_EXCEEDED"):
            stub.Sample(table="t", slices=3, deadline=0.1)
    else:
        with refused("TIMEOUT", "timed out waiting for (?!timed out)"):
            sample(stub, 3, timeout_seconds=0.1 * (ending == "timeout"))
    # The end of the call is ahead of this one on the connection.
    eventually(lambda: stub.stats().waiting_samplers == 0)
    stub.insert(SPREAD[2], records(1, 2000))
    assert values(sample(stub, 3, timeout_seconds=5)) == [0, 1000, 2000]


def test_a_sample_that_may_not_wait_is_served_if_it_can_be(stub):
    create(stub, 1, 1, 1, **QUEUE)
    assert values(sample(stub, 3, timeout_seconds=0)) == [0, 1000, 2000]


def test_dropping_the_table_ends_a_waiting_sample(stub):
    create(stub, **QUEUE)
    waiting = stub.start("Sample", table="t", slices=1)
    eventually(lambda: stub.stats().waiting_samplers > 0)
    stub.DropTable(table="t")
    assert waiting.exception(20).code().name == "NOT_FOUND"
