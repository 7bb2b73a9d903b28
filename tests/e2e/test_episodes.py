"""Whole episodes as a view's unit, and the calls that look at a table's episodes and keys."""

import numpy as np
import pytest

import replayring
from replayring import Episode, KeyInfo
from tests.support.records import episodes, slices_of, steps, write
from tests.support.statistics import fits
from tests.support.views import SPREAD, stranger


def test_finished_episodes_come_whole_oldest_first_and_unmarked(make_anywhere):
    table = write(make_anywhere(episodes=True), steps(11, done_at=[2, 3, 8]))
    batch = table.sample(3)
    assert batch.lengths.tolist() == [3, 1, 5]
    assert batch.fresh.all()
    assert batch.data["value"].tolist() == batch.handles["position"].tolist() == list(range(9))
    assert list(batch.data["next"]) == ["done"]
    assert np.flatnonzero(batch.data["next"]["done"]).tolist() == [2, 3, 8]
    later = table.sample(50)
    assert not later.fresh.any()
    assert set(slices_of(later)) == set(slices_of(batch))


def test_a_change_of_trajectory_id_finishes_an_episode(make_anywhere):
    table = make_anywhere(episodes=True, fallback="none")
    write(table, steps(6) | {"episode": np.array([7, 7, 8, 8, 8, 9])})
    assert slices_of(table.sample(9, at_least=1)) == [(0, 1), (2, 3, 4)]


def test_an_episode_that_was_cut_off_or_evicted_is_dropped_and_counted(make_anywhere):
    table = make_anywhere(6, episodes=True)
    write(table, steps(4, done_at=[1]))
    write(table, steps(3, 4, done_at=[6]))
    assert table.stats().fresh_dropped == 2
    assert set(slices_of(table.sample(20))) == {(4, 5, 6)}


def test_an_episode_that_is_evicted_after_it_was_served_is_not_counted(make_anywhere):
    table = write(make_anywhere(4, episodes=True), episodes(3))
    table.sample(1)
    write(table, steps(2, 3, done_at=[4]), resume=True)
    assert set(slices_of(table.sample(20))) == {(3, 4)}
    assert table.stats().fresh_dropped == 0


def test_is_init_without_an_end_flag_cuts_an_episode_off(make_table):
    table = make_table(episodes=True)
    write(table, steps(5, done_at=[4]) | {"is_init": np.isin(range(5), [0, 2])})
    assert set(slices_of(table.sample(9))) == {(2, 3, 4)}
    assert table.stats().fresh_dropped == 1


@pytest.mark.parametrize(("inits", "expected"), [([], [(5, 6)]), ([2], [(2, 3, 4), (5, 6)])])
def test_a_late_view_skips_a_first_episode_that_may_have_lost_records(make_table, inits, expected):
    table = write(make_table(5), episodes(2, 3, 2) | {"is_init": np.isin(range(7), inits)})
    late = table.view("late", episodes=True, fallback="none")
    assert slices_of(late.sample(9, at_least=1)) == expected


def test_the_fallback_draws_episodes_evenly_or_by_priority(make_anywhere):
    table = make_anywhere(episodes=True, fresh=False, seed=1)
    ranked = table.view(
        "ranked", episodes=True, fresh=False, fallback="priority", priority_alpha=1, seed=1
    )
    for name, lengths in zip(SPREAD, [(1, 9), (2,), (3, 4, 5)], strict=True):
        write(table, episodes(*lengths), name)
    assert fits(table.sample(3000).lengths.tolist(), dict.fromkeys([1, 9, 2, 3, 4, 5], 1))
    for episode in table.episodes():
        first = table.handles(episode.stream, episode.start, episode.start + 1)
        ranked.update_priorities(first, episode.length)
    assert fits(ranked.sample(3000).lengths.tolist(), {n: n for n in (1, 9, 2, 3, 4, 5)})


@pytest.mark.parametrize("pad_value", [None, -1])
def test_padded_episodes_are_as_wide_as_the_longest(make_anywhere, pad_value):
    table = make_anywhere(episodes=True, pad_output=True, seed=1, compression={"wide": "zstd"})
    for name, lengths in zip(SPREAD, [(1, 2), (7,), (3, 3)], strict=True):
        count = sum(lengths)
        extra = {"who": [name] * count, "wide": np.arange(count)[:, None] * [1, 1]}
        write(table, episodes(*lengths) | extra, name)
    for size in [5, 1, 1, 1, 2, 2, 2, 9]:
        batch = table.sample(size, pad_value=pad_value)
        columns, last = np.arange(batch.lengths.max()), batch.lengths[:, None] - 1
        expected = batch.starts[:, None] + np.minimum(columns, last)
        expected = np.where((columns > last) & (pad_value is not None), -1, expected)
        assert batch.data["value"].tolist() == batch.data["wide"][..., 1].tolist()
        assert batch.data["value"].tolist() == expected.tolist()
        assert batch.data["collector"]["mask"].tolist() == (columns <= last).tolist()
        assert (batch.handles["position"] >= 0).tolist() == (columns <= last).tolist()
        assert batch.data["who"][:, -1].tolist() == batch.streams
    assert batch.to_tensordict()["next"].batch_size == expected.shape


def test_padded_windows_keep_their_width_and_lose_it_when_they_become_episodes(make_anywhere):
    table = make_anywhere(slice_len=4, strict_length=False, pad_output=True)
    for name in SPREAD:
        write(table, episodes(3), name)
    learner = stranger(table)
    assert learner.sample(9).data["value"].shape == (9, 4)
    table.alter(episodes=True, strict_length=None)
    assert learner.sample(9).data["value"].shape == (9, 3)


def test_out_gives_episodes_as_much_room_as_it_has(make_anywhere):
    table = write(make_anywhere(episodes=True), episodes(3, 1, 5, 9))
    padded = table.view("padded", episodes=True, pad_output=True)
    out = {"value": np.full(10, -1)}
    assert table.sample(3, out=out).data["value"].tolist() == list(range(9))
    assert out["value"].tolist() == [*range(9), -1]
    out = {"value": np.full((2, 4), -1)}
    assert padded.sample(2, out=out).data["value"].tolist() == [[0, 1, 2], [3, 3, 3]]
    assert out["value"].tolist() == [[0, 1, 2, -1], [3, 3, 3, -1]]
    with pytest.raises(replayring.InvalidArgument, match=r"\[2, 9\], which does not fit"):
        padded.sample(2, out=out)


def test_held_episodes_are_listed_with_their_totals(make_anywhere):
    table = make_anywhere(6)
    assert table.episodes() == []
    for name, count in zip(SPREAD, (8, 2, 3), strict=True):
        records = steps(count, done_at=[2, 5])
        records["next"]["reward"] = np.full((count, 1), 0.5, np.float32)
        write(table, records | {"pair": np.zeros((count, 2))}, name)
    assert table.episodes(total=("next", "reward")) == [
        Episode("env-0", 0, 3, finished=True, partial=False, total=1.5),
        Episode("env-2", 2, 1, finished=True, partial=True, total=0.5),
        Episode("env-2", 3, 3, finished=True, partial=False, total=1.5),
        Episode("env-2", 6, 2, finished=False, partial=False, total=1.0),
        Episode("env-6", 0, 2, finished=False, partial=False, total=1.0),
    ]
    assert {episode.total for episode in table.episodes()} == {None}
    by_value = table.view("v", episodes=True, traj_key="value")
    assert [episode.length for episode in by_value.episodes()] == [1] * 11
    for key in ("typo", "pair"):
        with pytest.raises(replayring.InvalidArgument, match=key):
            table.episodes(total=key)


@pytest.mark.parametrize(
    ("start", "stop", "expected"),
    [
        (None, None, range(4, 10)),
        (-3, None, range(7, 10)),
        (-99, -4, range(4, 6)),
        (0, 6, range(4, 6)),
        (8, 5, range(0)),
        (20, None, range(0)),
    ],
)
def test_handles_are_those_of_what_read_returns(make_anywhere, start, stop, expected):
    table = write(make_anywhere(6), steps(10), SPREAD[2])
    handles = table.handles(SPREAD[2], start, stop)
    assert table.read(SPREAD[2], start, stop)["value"].tolist() == list(expected)
    assert handles["position"].tolist() == list(expected)
    assert table.update(handles, {"value": -handles["position"]}).updated.all()
    assert table.read(SPREAD[2], start, stop)["value"].tolist() == [-value for value in expected]
    with pytest.raises(replayring.NotFound, match="nobody"):
        table.handles("nobody")


def test_the_schema_describes_the_keys(make_anywhere):
    table = make_anywhere(defaults={"note": "none"})
    assert table.schema is None
    write(stranger(table), steps(1))
    assert table.schema == {
        "value": KeyInfo(np.dtype("int64"), ()),
        ("next", "done"): KeyInfo(np.dtype("bool"), (1,)),
        "note": KeyInfo("string", (), has_default=True),
    }


def test_one_episode_of_a_million_records(make_table):
    table = write(make_table(10**6, episodes=True), episodes(10**6))
    assert np.array_equal(table.sample(1).data["value"], np.arange(10**6))
    assert table.episodes("value") == [Episode("env", 0, 10**6, True, False, 499_999_500_000)]


def test_a_million_episodes_of_one_record(make_table):
    table = make_table(10**6, episodes=True, fallback="none")
    write(table, {"value": np.arange(10**6), "next": {"done": np.ones(10**6, bool)}})
    batch = table.sample(10**6)
    assert np.array_equal(batch.data["value"], np.arange(10**6))
    assert (batch.lengths == 1).all()
    assert [episode.total for episode in table.episodes("value")] == list(range(10**6))


def test_a_queue_of_windows_that_gets_only_short_episodes_points_to_episodes(make_anywhere):
    table = write(make_anywhere(slice_len=10, strict_length=False, fallback="none"), episodes(5))
    with pytest.raises(replayring.Timeout, match=r"Only full windows of 10 .*episodes=True"):
        table.sample(1, timeout=0)
