"""Views that come after others, drop stale units, or make writers wait."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replayring
from tests.support.processes import eventually
from tests.support.queues import LEASED, QUEUE, counts, units
from tests.support.records import episodes, slices_of, steps, stored, write
from tests.support.views import SPREAD, firsts, spread, spread_values, stranger

BLOCKING = {"when_full": "block", **QUEUE}


def test_a_unit_is_queued_once_the_view_before_has_finished_it(make_anywhere):
    table = make_anywhere(slice_len=2, defaults={"reward": -1}, **LEASED)
    train = table.view("train", slice_len=2, after="default", **LEASED)
    last = table.view("last", slice_len=2, after="train", fallback="none")
    spread(table, 2, 2, 4)
    early, late = table.sample(3), table.sample(1)
    with pytest.raises(replayring.Timeout, match=r"wait for view .default"):
        train.sample(1, timeout=0)
    assert late.ack({"reward": late.data["value"]})
    assert counts(train) == {"awaited": 3, "fresh_queued": 1}
    batch = train.sample(4, at_least=1)
    assert batch.data["reward"].tolist() == late.data["value"].tolist()
    assert counts(last) == {"awaited": 4}
    assert early.ack()
    assert train.ack(batch.receipt + train.sample(3).receipt)
    assert units(last.sample(4)) == spread_values(2, 2, 4, step=2)
    assert [counts(view) for view in (table, train, last)] == [{"finished": 4}] * 3
    assert table.stats().views["train"].finished == 4


def test_a_view_without_a_lease_finishes_what_it_serves(make_table):
    table = write(make_table(slice_len=1, fallback="none"), steps(3))
    table.sample(1)
    late = table.view("late", after="default", **QUEUE)
    table.sample(1)
    assert counts(late) == {"fresh_queued": 2, "awaited": 1}
    assert firsts(late.sample(2)) == [0, 1]


def test_a_follower_sees_the_updates_made_before_the_acknowledgement(make_anywhere):
    table = spread(make_anywhere(defaults={"reward": -1}, **QUEUE), 1, 1, 1)
    train, batch = stranger(table.view("train", after="default", **QUEUE)), table.sample(3)
    for reward in range(8):
        table.update_async(batch.handles, {"reward": [[reward]] * 3})
    batch.ack()
    assert train.sample(3).data["reward"].tolist() == [[7]] * 3


@pytest.mark.both_transports
def test_stale_units_are_dropped_when_their_turn_comes(make_anywhere):
    table = make_anywhere(episodes=True, version_key="version", **LEASED)
    for stream in SPREAD:
        write(table, episodes(2, 2, 2, 2) | {"version": np.array([1, 1, 5, 2, 3, 4, 0, 0])}, stream)
    batch = table.sample(3, min_version=3)
    assert slices_of(batch) == [(4, 5)] * 3
    with pytest.raises(replayring.Timeout):
        table.sample(1, min_version=1, timeout=0.2)
    assert counts(table) == {"leased": 3, "stale_dropped": 9}
    batch.release()
    with table.batches(1, min_version=4):
        eventually(lambda: counts(table) == {"stale_dropped": 12})


def test_min_version_needs_a_version_key_and_a_number(make_anywhere):
    table = spread(make_anywhere(**QUEUE), 1)
    for version, complaint in ((1, "version_key"), (np.nan, "NaN"), ("1", "min_version")):
        with pytest.raises(replayring.InvalidArgument, match=complaint):
            table.sample(1, min_version=version)
    assert counts(table) == {"fresh_queued": 1}


@pytest.mark.both_transports
def test_a_blocked_write_names_the_view_and_loses_nothing(make_anywhere):
    table = make_anywhere(4)
    train = table.view("train", **BLOCKING)
    with table.writer("env") as writer:
        writer.extend(steps(6))
        with pytest.raises(replayring.Timeout, match=r"view .train. to finish"):
            writer.flush(timeout=0.5)
        batch = train.sample(2)
        assert stored(table) == [0, 1, 2, 3]
        assert [table.stats().blocked_writers, train.stats().blocked_writers] == [0, 1]
        batch.ack()
    assert stored(table) == [2, 3, 4, 5]
    assert train.stats().blocked_writers == 0


def test_a_writer_that_is_held_back_buffers_little(make_table):
    table = make_table(4, **BLOCKING)
    with table.writer("env") as writer:
        with pytest.raises(replayring.Timeout, match=r"view .default. to finish") as timeout:
            writer.extend(steps(5000), timeout=0.5)
        assert 0 < timeout.value.records_taken <= 1024 + 4
        table.alter(when_full=None)
    assert table.stats().inserted == timeout.value.records_taken


def drain(view, count, most=99):
    """Takes and acknowledges units until it has `count`."""
    batches = []
    while sum(map(len, batches)) < count:
        batches.append(view.sample(most, at_least=1))
        assert batches[-1].ack()
    return batches


@pytest.mark.both_transports
@pytest.mark.parametrize("limit", [{}, {"max_records": 150}, {"max_bytes": 1500}], ids=str)
def test_a_write_of_any_size_gets_through(make_anywhere, limit):
    table = make_anywhere(100, slice_len=5, **limit, when_full="block", **LEASED)
    with ThreadPoolExecutor(1) as pool:
        learner = pool.submit(drain, table, 3 * 200)
        values = np.arange(3000).reshape(3, 1000)
        with table.vector_writer(SPREAD) as writer:
            writer.extend({"value": values, "next": {"done": np.zeros((3, 1000, 1), bool)}})
        assert units(*learner.result()) == spread_values(1000, 1000, 1000, step=5)
    assert counts(table) == {"finished": 600}


@pytest.mark.both_transports
@pytest.mark.parametrize("limit", [{"stream_capacity": 4}, {"max_records": 4}], ids=str)
def test_an_episode_that_can_never_fit_is_an_error(make_table, limit):
    table = write(make_table(episodes=True, **limit, when_full="block", **LEASED), episodes(4))
    table.sample(1).ack()
    with pytest.raises(replayring.InvalidArgument, match="can never fit") as refusal:
        write(table, episodes(5), resume=True)
    assert refusal.value.reason == "TOO_LARGE"


def test_a_sample_that_the_table_cannot_hold_points_to_at_least(make_anywhere):
    table = spread(make_anywhere(2, **BLOCKING), 2, 2, 2)
    with pytest.raises(replayring.Timeout, match="at_least"):
        table.sample(7, timeout=0.1)
    assert len(table.sample(7, at_least=1)) == 6


def test_a_sample_that_the_table_cannot_hold_stops_no_other(make_table):
    table = make_table(8, episodes=True, when_full="block", **LEASED)
    with table.batches(3, timeout=600), table.writer("env") as writer:
        eventually(lambda: table.stats().waiting_samplers)
        writer.extend(episodes(4, 4, 4))
        eventually(lambda: table.stats().blocked_writers)
        try:
            assert table.sample(1, timeout=2).ack()
        finally:
            table.alter(when_full=None)


@pytest.mark.parametrize("ratio", [0.25, 2])
def test_pacing_after_and_blocking_do_not_deadlock(make_anywhere, ratio):
    table = make_anywhere(8, episodes=True, min_size=8, **LEASED)
    train = table.view(
        "train", episodes=True, after="default", min_size=6, when_full="block", **LEASED
    )
    replay = table.view("replay", samples_per_insert=ratio, ratio_tolerance=4, min_size=6)
    all_written = threading.Event()

    def generate(stream):
        with table.writer(stream) as writer:
            for _ in range(10):
                writer.extend(episodes(1, 3))
                writer.flush()

    def rehearse():
        while not all_written.is_set():
            with contextlib.suppress(replayring.Timeout):
                replay.sample(4, timeout=0.05)

    with ThreadPoolExecutor(6) as pool:
        consumers = [pool.submit(drain, view, 60, 2) for view in (table, train)]
        consumers.append(pool.submit(rehearse))
        try:
            list(pool.map(generate, SPREAD))
        finally:
            all_written.set()
        for consumer in consumers:
            consumer.result()
    assert counts(train) == {"finished": 60}
    assert replay.stats().sampled > 60 * ratio


@pytest.mark.parametrize("escape", ["drop_view", "alter"])
def test_writers_go_on_when_the_view_no_longer_blocks(make_anywhere, escape):
    table = make_anywhere(2)
    train = table.view("train", **BLOCKING)
    with table.writer("env") as writer:
        writer.extend(steps(5))
        eventually(lambda: train.stats().blocked_writers)
        table.drop_view("train") if escape == "drop_view" else train.alter(when_full="evict")
    assert stored(table) == [3, 4]


def test_frames_that_are_stored_once_pass_a_blocking_chain(make_anywhere):
    queue = {"episodes": True, "end_key": "last", "fallback": "none", "lease": 30}
    sharing = {"next_of": {"after": "obs"}, "frame_stack": {"obs": 4}}
    table = make_anywhere(8, defaults={"score": 0.0}, **sharing, **queue)
    train = table.view("train", after="default", when_full="block", **queue)
    frames = np.random.default_rng(0).integers(256, size=(24, 16), dtype=np.uint8)
    stacks = np.stack([frames[t : t + 4] for t in range(21)])
    with table.writer("env") as writer:
        writer.extend({"obs": stacks[:-1], "after": stacks[1:], "last": np.arange(20) % 5 == 4})
        for start in range(0, 20, 5):
            assert table.sample(1).ack({"score": [start] * 5})
            batch = train.sample(1)
            assert batch.data["score"].tolist() == [start] * 5
            np.testing.assert_array_equal(batch.data["obs"], stacks[start : start + 5])
            np.testing.assert_array_equal(batch.data["after"], stacks[start + 1 : start + 6])
            assert batch.ack()
