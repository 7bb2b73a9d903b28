"""Several ways of sampling the same records, on one daemon and over shards."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replayring
from tests.support.processes import eventually
from tests.support.records import episodes, slices_of, step, steps, stored, write
from tests.support.statistics import fits
from tests.support.views import SPREAD, firsts, spread, spread_values, stranger


def test_a_view_is_created_joined_listed_and_dropped(make_anywhere):
    table = spread(make_anywhere(1000, slice_len=16), 300, 300, 300)
    size = table.stats().size
    long = table.view("eval", slice_len=256, fresh=False)
    assert long.sample(4).data["value"].shape == (4, 256)
    assert table.sample(4).data["value"].shape == (4, 16)
    assert (long.name, long.table, table.views()) == ("eval", table, ["default", "eval"])
    for same in (table.view("eval"), table.view("eval", **long.options), stranger(long)):
        assert same.options == long.options
        assert same.sample(1).lengths.tolist() == [256]
    with pytest.raises(replayring.AlreadyExists, match="slice_len is 256, not 8"):
        table.view("eval", slice_len=8, fresh=False)
    handles = long.sample(1).handles
    table.drop_view("eval")
    assert (table.views(), table.stats().size) == (["default"], size)
    for call in (
        lambda: table.view("eval"),
        lambda: table.drop_view("eval"),
        lambda: long.sample(1),
        lambda: long.can_sample(1),
        lambda: long.options,
        lambda: long.alter(slice_len=2),
        lambda: long.update_priorities(handles, 1.0),
        long.stats,
        long.episodes,
    ):
        with pytest.raises(replayring.NotFound, match="eval"):
            call()
    table.view("eval", slice_len=3)
    assert long.sample(1).lengths.tolist() == [3]


def test_the_tables_own_options_are_its_default_view(make_anywhere):
    table = write(make_anywhere(slice_len=2), steps(4))
    default = table.view("default")
    assert default.options == table.options
    assert firsts(default.sample(1), table.sample(1)) == [0, 2]
    assert default.stats().fresh_served == 2
    with pytest.raises(replayring.InvalidArgument, match="default"):
        table.drop_view("default")


def test_each_view_sees_every_window_once_and_its_learners_share_them(make_anywhere):
    table = make_anywhere(slice_len=2, fallback="none")
    other = table.view("other", slice_len=4, fallback="none")
    spread(table, 24, 24, 24)
    with ThreadPoolExecutor() as pool:
        batches = pool.map(lambda view: view.sample(6), [stranger(other) for _ in range(3)])
        assert sorted(firsts(*batches)) == spread_values(24, 24, 24, step=4)
    assert not other.can_sample(1)
    assert table.can_sample(36)
    assert sorted(firsts(table.sample(36))) == spread_values(24, 24, 24, step=2)
    stats = table.stats()
    assert (stats.fresh_served, stats.views["other"].fresh_served) == (36, 18)
    assert other.stats() == stats.views["other"]
    assert (other.stats().sampled, other.stats().size) == (72, 72)


def test_a_view_inherits_the_boundary_keys_and_nothing_else(make_anywhere):
    table = make_anywhere(slice_len=2, end_key="stop", fallback="priority", min_size=99)
    write(table, {"value": np.arange(7), "stop": np.arange(7) == 3})
    view = table.view("v", slice_len=3)
    assert slices_of(view.sample(2)) == [(0, 1, 2), (4, 5, 6)]
    assert view.options["fallback"] == "trajectory"
    assert table.view("steps", slice_len=None).sample(5).data["value"].shape == (5,)


def test_a_late_view_cuts_each_stream_from_its_oldest_record(make_table):
    table = make_table(10, slice_len=2)
    write(table, steps(15), "long")
    write(table, steps(3, 100), "short")
    late = table.view("late", slice_len=3, fallback="none")
    assert firsts(late.sample(4)) == [5, 8, 11, 100]
    write(table, steps(2, 15), "long", resume=True)
    assert slices_of(late.sample(1)) == [(14, 15, 16)]


def test_a_view_is_made_while_a_writer_and_a_learner_go_on(make_anywhere):
    table = make_anywhere(10_000, slice_len=2, fallback="none")
    with table.writer("env") as writer, table.batches(1) as batches:
        for number in range(5):
            writer.extend(steps(6, 6 * number))
            table.view(f"v{number}", slice_len=3, fallback="none")
        assert firsts(*(next(batches) for _ in range(15))) == list(range(0, 30, 2))
    for number in range(5):
        assert firsts(table.view(f"v{number}").sample(10)) == list(range(0, 30, 3))


def test_priorities_are_each_views_own_and_handles_are_the_tables(make_anywhere):
    table = spread(make_anywhere(fallback="priority", priority_alpha=1, seed=1), 1, 1, 1)
    view = table.view("v", fallback="priority", priority_alpha=1, priority_beta=1, seed=2)
    handles = np.concatenate([table.handles(name) for name in SPREAD])
    assert view.update_priorities(handles, [1, 2, 5]).updated.all()
    assert table.update_priorities_async(handles, [5, 1, 1]).result().updated.all()
    batch = view.sample(3000)
    assert fits(firsts(batch), {0: 1, 1000: 2, 2000: 5})
    assert batch.weights[batch.data["value"] == 2000] == pytest.approx(0.2)
    assert fits(firsts(table.sample(3000)), {0: 5, 1000: 1, 2000: 1})
    assert view.update_priorities_async(handles, [0, 0, 1]).result().updated.all()
    assert table.update(view.sample(1).handles, {"value": [7]}).updated.all()
    assert table.read(SPREAD[2])["value"].tolist() == [7]


def test_a_views_seed_repeats_its_batches_whatever_others_do(make_anywhere):
    table = spread(make_anywhere(), 50, 50, 50)
    first, second = (table.view(name, seed=3) for name in "ab")
    expected = firsts(first.sample(20))
    table.sample(9)
    assert firsts(second.sample(20)) == expected


@pytest.mark.both_transports
@pytest.mark.parametrize(("quick", "slow"), ["ab", "ba"])
def test_a_write_waits_for_every_paced_view(make_anywhere, quick, slow):
    def complaint():
        with pytest.raises(replayring.Timeout) as caught:
            writer.flush(timeout=0.05)
        return str(caught.value)

    table = make_anywhere(10_000)
    for name in "ab":
        table.view(name, samples_per_insert=1, ratio_tolerance=5)
    with table.writer("env") as writer:
        writer.extend(steps(10))
        writer.flush()
        writer.append(step(10))
        eventually(lambda: 'view "a"' in complaint())
        table.view(quick).sample(10)
        eventually(lambda: f'view "{slow}"' in complaint())
        table.view(slow).sample(10)
        writer.flush()
    assert table.stats().size == 11


@pytest.mark.both_transports
@pytest.mark.parametrize("is_paced_first", [True, False])
def test_a_paced_view_limits_a_writer_as_a_paced_table_does(make_table, is_paced_first):
    def pace():
        table.view("paced", samples_per_insert=1, ratio_tolerance=5)

    table = make_table(10_000)
    if is_paced_first:
        pace()
    with table.writer("env") as writer:
        if not is_paced_first:
            pace()
        writer.extend(steps(10))
        writer.flush()
        writer.append(step(10))
        assert not writer._settle(None)
        writer.extend(steps(1023, 11), timeout=0)
        with pytest.raises(replayring.Timeout, match=r'room in the writer.*view "paced"'):
            writer.append(step(-1), timeout=0)
        table.drop_view("paced")
    assert stored(table) == list(range(1034))


def test_at_least_waits_for_that_many_and_returns_up_to_n(make_anywhere):
    table = spread(make_anywhere(slice_len=1, fallback="none"), 1, 1)
    with pytest.raises(replayring.Timeout):
        table.sample(8, at_least=3, timeout=0.05)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(stranger(table).sample, 8, at_least=3)
        eventually(lambda: table.stats().waiting_samplers)
        spread(table, 0, 0, 1)
        assert sorted(firsts(waiting.result())) == [0, 1000, 2000]
    spread(table, 4, 3, 3, first=1)
    with table.batches(8, at_least=1) as batches:
        assert [len(next(batches)) for _ in range(2)] == [8, 2]
    assert len(table.view("v", slice_len=1).sample(50, at_least=1)) == 50
    for bad, why in ((0, "at least 1"), (9, "more than the 8"), (1.5, "an integer")):
        with pytest.raises(replayring.InvalidArgument, match=why):
            table.sample(8, at_least=bad)


def test_keys_out_prefetch_compression_and_shared_memory(make_anywhere):
    table = make_anywhere(compression={"frame": "lz4"})
    for number, name in enumerate(SPREAD):
        records = steps(8, 10 * number)
        frames = np.repeat(records["value"], 20_000).reshape(8, -1)
        write(table, records | {"frame": frames.astype(np.uint8), "wide": frames}, name)
    view = table.view("v", slice_len=4)
    with view.batches(5) as batches:
        for batch in [view.sample(5) for _ in range(3)] + [next(batches) for _ in range(3)]:
            for key in ("frame", "wide"):
                assert (batch.data[key] == batch.data["value"][..., None]).all()
    assert list(view.sample(2, keys=["value"]).data) == ["value"]
    out = {"value": np.zeros((6, 4), np.int64)}
    view.sample(6, out=out)
    assert (np.diff(out["value"]) == 1).all()
    with pytest.raises(replayring.InvalidArgument, match=r"out must be int64\[6\]"):
        table.sample(6, out=out)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"stream_capacity": 5}, "stream_capacity"),
        ({"max_records": 5}, "max_records"),
        ({"max_bytes": 5000}, "max_bytes"),
        ({"compression": {"value": "lz4"}}, "compression"),
        ({"defaults": {"x": 1}}, "defaults"),
        ({"slice_length": 2}, "did you mean slice_len"),
        ({"slice_len": 101}, "slice_len"),
        ({"slice_len": 2, "episodes": True}, "episodes"),
        ({"slice_len": 2, "end_key": "typo"}, "typo"),
        ({"slice_len": 2, "fallback": "none", "fresh": False}, "contradicts"),
        ({"fallback": "priority", "priority_key": "typo"}, "typo"),
        ({"fallback": "epoch", "priority_alpha": 1}, "priority_alpha"),
        ({"episodes": True, "span": 1}, "span"),
        ({"episodes": True, "cross_episodes": True}, "cross_episodes"),
    ],
    ids=str,
)
def test_bad_options_are_named_and_make_no_view(make_anywhere, options, why):
    # Over shards, only the last knows the schema's keys from records.
    table = spread(make_anywhere(), 0, 0, 4)
    with pytest.raises(replayring.InvalidArgument, match=why):
        table.view("v", **options)
    assert table.views() == ["default"]


def test_a_table_has_at_most_64_views(make_table):
    table = make_table()
    for number in range(63):
        table.view(f"v{number}", seed=number)
    with pytest.raises(replayring.ResourceExhausted, match="64"):
        table.view("one more", seed=1)
    assert len(table.views()) == 64
    for name in ("", None, "x" * 257):
        with pytest.raises(replayring.InvalidArgument, match="view name"):
            table.view(name, seed=1)


def test_a_learner_that_waits_is_told_that_its_view_was_dropped(make_anywhere):
    table = make_anywhere()
    view = table.view("doomed", slice_len=2, fallback="none")
    with ThreadPoolExecutor() as pool, stranger(view).batches(1) as batches:
        waiting = pool.submit(stranger(view).sample, 1)
        eventually(lambda: view.stats().waiting_samplers >= 2)
        table.drop_view("doomed")
        for call in (waiting.result, lambda: next(batches)):
            with pytest.raises(replayring.NotFound, match="doomed"):
                call()
    assert table.views() == ["default"]


def test_a_key_that_any_view_uses_as_a_boundary_cannot_be_patched(make_anywhere):
    table = write(make_anywhere(), episodes(2, 2))
    patch = table.handles("env", 0, 1), {"next": {"done": [[False]]}}
    table.view("v", episodes=True)
    with pytest.raises(replayring.InvalidArgument, match="done"):
        table.update(*patch)
    table.drop_view("v")
    assert table.update(*patch).updated.all()


def test_a_bad_priority_for_a_view_is_refused_by_the_writer(make_table):
    table = make_table()
    table.view("v", fallback="priority", priority_key="value")
    with table.writer("env") as writer:
        writer.append(step(1))
        with pytest.raises(replayring.InvalidArgument, match="not negative"):
            writer.append(step(-1))
    assert table.stats().size == 1


def test_clearing_empties_every_view(make_anywhere):
    table = spread(make_anywhere(), 4, 4, 4)
    view = table.view("v", slice_len=2, fallback="none")
    view.sample(1)
    table.clear()
    assert not view.can_sample(1)
    assert view.stats().fresh_served == 0
    assert firsts(spread(table, 2, first=50).view("v").sample(1)) == [50]
