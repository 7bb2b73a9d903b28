"""An epoch serves each unit once, in random order, on one daemon and over shards."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import replayring
from tests.support.processes import eventually, paused
from tests.support.records import episodes, slices_of, steps, write
from tests.support.statistics import fits
from tests.support.views import SPREAD, firsts, spread, spread_values, stranger


@pytest.mark.parametrize("prefetch", [0, 2])
def test_ten_transitions_come_in_batches_of_four_four_and_two(make_anywhere, prefetch):
    table = spread(make_anywhere(fallback="epoch"), 5, 2, 3)
    assert table.options["fresh"] is False
    for number in (1, 2):
        batches = list(table.epoch(4, prefetch=prefetch))
        assert [(len(b), b.epoch, b.ends_epoch) for b in batches] == [
            (4, number, False),
            (4, number, False),
            (2, number, True),
        ]
        assert sorted(firsts(*batches)) == spread_values(5, 2, 3)
    assert (table.stats().epoch, table.stats().epoch_left) == (2, 0)


def test_samples_go_from_one_epoch_to_the_next_and_never_span_two(make_anywhere):
    view = spread(make_anywhere(), 3, 0, 3).view("v", fallback="epoch")
    assert view.can_sample(99)
    assert view.stats().epoch == 0
    batches = [view.sample(size) for size in (3, 3, 4, 4, 99, 1)]
    assert [len(batch) for batch in batches] == [3, 3, 4, 2, 6, 1]
    assert [batch.epoch for batch in batches] == [1, 1, 2, 2, 3, 4]
    assert [batch.ends_epoch for batch in batches] == [False, True, False, True, True, False]
    assert (view.stats().epoch, view.stats().epoch_left) == (4, 5)
    plain = view.table.sample(1)
    assert (plain.epoch, plain.ends_epoch, view.table.stats().epoch) == (None, False, None)


def test_the_units_may_be_windows_or_episodes(make_anywhere):
    table = make_anywhere(slice_len=2, fallback="epoch")
    whole = table.view("whole", episodes=True, fallback="epoch")
    write(table, steps(9, done_at=[2, 6]), SPREAD[0])
    write(table, steps(2, 100, done_at=[101]), SPREAD[2])
    windows = [one for batch in table.epoch(2) for one in slices_of(batch)]
    assert sorted(windows) == [(0, 1), (3, 4), (5, 6), (7, 8), (100, 101)]
    served = [one for batch in whole.epoch(2) for one in slices_of(batch)]
    assert sorted(served) == [(0, 1, 2), (3, 4, 5, 6), (100, 101)]


def test_an_epoch_skips_evicted_units_and_leaves_new_ones_to_the_next(make_anywhere):
    table = spread(make_anywhere(6, fallback="epoch"), 6)
    batches = table.epoch(1)
    early = firsts(next(batches))
    spread(table, 3, 2, first=6)
    assert sorted(firsts(*batches)) == sorted({3, 4, 5} - set(early))
    assert sorted(firsts(*table.epoch(5))) == [3, 4, 5, 6, 7, 8, 1006, 1007]


def test_fresh_windows_come_first_if_they_are_asked_for(make_anywhere):
    table = spread(make_anywhere(slice_len=1, fallback="epoch", fresh=True), 2, 1, 1)
    batches = list(table.epoch(3))
    assert [batch.fresh.sum() for batch in batches] == [3, 1, 0]
    assert sorted(firsts(*batches)) == sorted(2 * spread_values(2, 1, 1))


def test_the_order_is_uniform(make_anywhere):
    table = spread(make_anywhere(fallback="epoch", seed=5), 2, 1, 1)
    orders = [tuple(firsts(*table.epoch(3))) for _ in range(400)]
    assert fits(orders, dict.fromkeys(itertools.permutations(spread_values(2, 1, 1)), 1))


@pytest.mark.parametrize("prefetch", [0, 2])
def test_three_learners_get_each_unit_once(make_anywhere, prefetch):
    view = spread(make_anywhere(1000), 300, 50, 151).view("ppo", fallback="epoch")
    together = threading.Barrier(3)

    def learn(own):
        epochs = []
        for number in (1, 2, 3):
            together.wait(20)
            batches = list(own.epoch(7, number, prefetch=prefetch))
            assert {batch.epoch for batch in batches} <= {number}
            assert all(len(batch) == 7 or batch.ends_epoch for batch in batches)
            epochs.append(firsts(*batches))
        return epochs

    with ThreadPoolExecutor(3) as pool:
        learners = list(pool.map(learn, [stranger(view) for _ in range(3)]))
    for shares in zip(*learners, strict=True):
        assert sorted(itertools.chain(*shares)) == spread_values(300, 50, 151)
    assert all(any(epochs) for epochs in learners)


def test_a_loop_ends_with_its_epoch_even_if_another_learner_has_gone_on(make_anywhere):
    table = spread(make_anywhere(fallback="epoch"), 3, 3, 3)
    slow, quick = table.epoch(2), stranger(table)
    served = firsts(next(slow), *quick.epoch(4))
    assert quick.sample(1).epoch == 2
    assert list(slow) == list(stranger(table).epoch(2, number=1)) == []
    assert sorted(served) == spread_values(3, 3, 3)
    assert table.stats().epoch_left == 8


def test_an_epoch_waits_for_records_and_goes_on_after_a_timeout(make_anywhere):
    table = make_anywhere(fallback="epoch", min_size=2)
    batches = table.epoch(9, timeout=0.1)
    with pytest.raises(replayring.Timeout, match="waiting for"):
        next(batches)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(stranger(table).sample, 1)
        eventually(lambda: table.stats().waiting_samplers)
        spread(table, 0, 4)
        assert sorted(firsts(waiting.result(), *batches)) == spread_values(0, 4)


def test_epochs_need_their_fallback(make_anywhere):
    table = spread(make_anywhere(), 2, 2, 2)
    learner = stranger(table)
    with pytest.raises(replayring.InvalidArgument, match='fallback="epoch"'):
        table.epoch(2)
    table.alter(fallback="epoch")
    with pytest.raises(replayring.InvalidArgument, match="number must be at least 1"):
        learner.epoch(2, number=0)
    batches = learner.epoch(2)
    assert next(batches).epoch == 1
    table.alter(fallback=None)
    assert learner.sample(9).epoch is None
    with pytest.raises(replayring.InvalidArgument, match="epoch"):
        next(batches)


def test_a_part_that_comes_late_keeps_to_its_epoch_and_is_not_lost(start_shards):
    cluster = start_shards(3)
    table = cluster.client().create_table("t", stream_capacity=9, fallback="epoch")
    served = firsts(spread(table, 3, 3, 3).sample(1))
    with paused(cluster.servers[1].process):
        last = table.sample(9)
    assert (last.ends_epoch, last.missing_shards) == (True, (1,))
    eventually(lambda: any(table._session.gatherers["t", "default"].ledger._kept.values()))
    assert sorted(firsts(*table.epoch(4, number=2))) == spread_values(3, 3, 3)
    late = table.sample(9)
    assert (late.epoch, late.ends_epoch) == (1, True)
    assert sorted(served + firsts(last, late)) == spread_values(3, 3, 3)


def test_a_timeout_names_the_shard_that_holds_an_epoch_up(start_shards):
    table = start_shards(3).client().create_table("t", stream_capacity=9, fallback="epoch")
    spread(table, 3, 3, 1).alter(min_size=2)
    served = firsts(table.sample(5))
    with pytest.raises(replayring.Timeout, match=r"min_size.*on shard 2"):
        table.sample(5, timeout=0.1)
    write(table, episodes(1), SPREAD[2])
    assert sorted(served + firsts(*table.epoch(5))) == spread_values(3, 3, 1)
