"""Options change while a table is in use, on one daemon and over shards."""

import time

import numpy as np
import pytest

import replayring
from tests.support.records import episodes, slices_of, step, steps, stored, write
from tests.support.statistics import fits
from tests.support.views import SPREAD, firsts, spread, spread_values, stranger


def test_capacity_pacing_and_length_change_under_a_writer_and_a_learner(make_anywhere):
    table = make_anywhere(8, slice_len=2)
    other = stranger(table)
    with other.writer("env") as writer:
        writer.extend(steps(8))
        writer.flush()
        handles = other.sample(1).handles
        table.alter(stream_capacity=500, samples_per_insert=8, slice_len=32)
        writer.extend(steps(92, 8))
    assert other.sample(2).data["value"].shape == (2, 32)
    assert stored(table) == list(range(100))
    assert table.update(handles, {"value": [[0, 1]]}).updated.all()
    changed = {"stream_capacity": 500, "samples_per_insert": 8, "slice_len": 32}
    assert changed.items() <= other.options.items()


def test_a_new_length_cuts_anew_what_has_not_been_served(make_anywhere):
    table = spread(make_anywhere(slice_len=2, fallback="none"), 11)
    assert firsts(table.sample(2)) == [0, 2]
    table.alter(slice_len=3)
    assert slices_of(table.sample(9, at_least=1)) == [(4, 5, 6), (7, 8, 9)]


def test_priorities_stay_until_the_fallback_changes(make_anywhere):
    table = spread(make_anywhere(fallback="priority", priority_alpha=1, seed=1), 1, 1, 1)
    table.update_priorities(np.concatenate([table.handles(name) for name in SPREAD]), [1, 2, 3])
    table.alter(stream_capacity=200, priority_alpha=2)
    assert fits(firsts(table.sample(2000)), {0: 1, 1000: 4, 2000: 9})
    table.alter(fallback="window")
    assert "priority_alpha" not in table.options
    table.alter(fallback="priority")
    assert fits(firsts(table.sample(2000)), {0: 1, 1000: 1, 2000: 1})


def test_priorities_stay_through_a_new_length(make_anywhere):
    table = spread(make_anywhere(slice_len=1, fresh=False, fallback="priority"), 2, 2, 2)
    handles = np.concatenate([table.handles(name) for name in SPREAD])
    table.update_priorities(handles, [1, 1, 2, 2, 4, 4])
    table.alter(slice_len=2, priority_alpha=1, priority_beta=1)
    batch = table.sample(500)
    weights = dict(zip(firsts(batch), batch.weights.ravel().tolist(), strict=True))
    assert weights == pytest.approx({0: 1, 1000: 1 / 2, 2000: 1 / 4})


def test_a_view_is_altered_alone_and_none_restores_a_default(make_anywhere):
    table = write(make_anywhere(slice_len=2), episodes(5, 5))
    view, before = table.view("v", slice_len=3, min_size=99), table.options
    view.alter(min_size=None, span=(0, True), truncated_key=None)
    assert (view.options["span"], view.options["truncated_key"]) == ((0, 2), None)
    assert set(view.sample(99).lengths.tolist()) == {1, 2, 3}
    view.alter(episodes=True, span=None)
    assert view.sample(2).lengths.tolist() == [5, 5]
    assert table.options == before
    assert table.view("v", slice_len=3, min_size=99).options["episodes"]
    with pytest.raises(replayring.InvalidArgument, match="stream_capacity"):
        view.alter(stream_capacity=5)


def test_a_new_seed_draws_like_a_view_that_began_with_it(make_anywhere):
    table = spread(make_anywhere(), 50, 50, 50)
    table.sample(5)
    table.alter(seed=9)
    assert firsts(table.sample(20)) == firsts(table.view("v", seed=9).sample(20))


@pytest.mark.parametrize(
    "change", [{"stream_capacity": 4}, {"max_records": 4}, {"max_bytes": 36}], ids=str
)
def test_a_change_that_would_evict_needs_leave(make_anywhere, change):
    table = spread(make_anywhere(), 0, 0, 10)
    before = table.options
    with pytest.raises(replayring.InvalidArgument, match=r"6 of the 10 records.*evict=True"):
        table.alter(**change)
    assert (table.options, table.stats().size) == (before, 10)
    table.alter(**change, evict=True)
    assert stored(table, SPREAD[2]) == [2006, 2007, 2008, 2009]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({}, "at least one option"),
        ({"capacity": 5}, "did you mean stream_capacity"),
        ({"stream_capacity": None}, "stream_capacity"),
        ({"stream_capacity": 20}, "long"),
        ({"slice_len": 101}, "slice_len"),
        ({"compression": {"value": "lz4"}}, "compression"),
        ({"pad_output": True}, "strict_length"),
        ({"end_key": "typo"}, "typo"),
        ({"fallback": "none", "samples_per_insert": 1}, "contradicts"),
        ({"min_size": 1, "evict": "yes"}, "evict must be"),
    ],
    ids=str,
)
def test_a_bad_change_is_named_and_changes_nothing(make_anywhere, change, why):
    table = spread(make_anywhere(slice_len=2), 4, 4, 4)
    table.view("long", slice_len=50)
    before = table.options
    with pytest.raises(replayring.InvalidArgument, match=why):
        table.alter(**change)
    assert table.options == before
    assert sorted(firsts(table.sample(6))) == spread_values(4, 4, 4, step=2)


def test_create_table_takes_the_present_options_or_the_first(make_anywhere):
    table = make_anywhere(8, slice_len=2)
    table.alter(slice_len=3)
    table.alter(slice_len=4)
    create = stranger(table).client.create_table
    for length in (2, 4):
        assert create(table.name, stream_capacity=8, slice_len=length).options["slice_len"] == 4
    with pytest.raises(replayring.AlreadyExists, match="slice_len"):
        create(table.name, stream_capacity=8, slice_len=3)


def test_out_follows_a_change_and_never_takes_a_batch_of_another_shape(make_anywhere):
    table = spread(make_anywhere(slice_len=2), 9, 9, 9)
    learner, old, new = stranger(table), np.zeros((3, 2), np.int64), np.zeros((3, 4), np.int64)
    learner.sample(3, out={"value": old})
    table.alter(slice_len=4)
    learner.sample(3, out={"value": new})
    assert (np.diff(new) == 1).all()
    # NumPy would broadcast one column over four.
    table.alter(slice_len=1)
    for why in ("does not fit", r"out must be int64\[3, 1\]"):
        with pytest.raises(replayring.InvalidArgument, match=why):
            learner.sample(3, out={"value": new})


def test_pacing_that_begins_later_reaches_an_open_writer(make_table):
    table = make_table(10_000)
    with stranger(table).writer("env") as writer:
        writer.append(step(0))
        writer.flush()
        table.alter(samples_per_insert=1, ratio_tolerance=1)
        writer.extend(steps(2, 1))
        writer.flush()
        writer.append(step(3))
        with pytest.raises(replayring.Timeout, match="the daemon is waiting"):
            writer.flush(timeout=0.5)
        with pytest.raises(replayring.Timeout, match="room in the writer's buffer"):
            writer.extend(steps(1024), timeout=0.05)
        table.alter(samples_per_insert=None)
        writer.extend(steps(3000))
    assert table.stats().size > 3000


def test_a_change_of_units_ends_an_epoch_and_one_of_capacity_does_not(make_anywhere):
    table = spread(make_anywhere(slice_len=1, fallback="epoch"), 4, 4, 4)
    batches = table.epoch(2)
    next(batches)
    table.alter(stream_capacity=200)
    assert (next(batches).epoch, table.stats().epoch_left) == (1, 8)
    table.alter(slice_len=2)
    assert list(batches) == []
    assert sorted(firsts(*table.epoch(4))) == spread_values(4, 4, 4, step=2)


@pytest.mark.parametrize("shards", [1, 3])
def test_a_change_that_does_not_fit_into_memory_fails_at_once(start_shards, shards):
    client = start_shards(shards, "--memory-limit", str(64 << 20)).client(timeout=100)
    table = client.create_table("t", stream_capacity=10**7)
    write(table, {"value": np.zeros(10**7, np.uint8)}, SPREAD[2])
    before, started = table.options, time.monotonic()
    for change in (
        lambda: table.view("v", fallback="priority"),
        lambda: table.alter(fallback="priority"),
        lambda: table.add_keys({"wide": np.zeros(100)}),
    ):
        with pytest.raises(replayring.ResourceExhausted, match="memory"):
            change()
    assert time.monotonic() < started + client.timeout
    assert (table.options, table.views(), list(table.schema)) == (before, ["default"], ["value"])
    assert len(table.sample(1)) == 1
