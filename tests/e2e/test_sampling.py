import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replayring
from tests.support.processes import eventually
from tests.support.records import episodes, leaves, slices_of, step, steps, stored, write
from tests.support.statistics import fits

pytestmark = pytest.mark.both_transports


def test_fresh_windows_come_first_and_once(make_table):
    table = write(make_table(16, slice_len=3), steps(6))
    batch = table.sample(2)
    assert slices_of(batch) == [(0, 1, 2), (3, 4, 5)]
    assert batch.fresh.tolist() == [True, True]
    assert (batch.streams, batch.starts.tolist()) == (["env", "env"], [0, 3])
    assert (batch.lengths.tolist(), batch.weights.tolist()) == ([3, 3], [1, 1])
    assert not table.sample(2).fresh.any()


def test_overwritten_windows_are_never_served(make_table):
    table = write(make_table(10, slice_len=4), episodes(9, 9))
    batch = table.sample(500)
    assert batch.starts[batch.fresh].tolist() == [9, 13]
    assert set(batch.starts[2:]) == set(range(9, 15))


def test_the_queue_stays_bounded_when_nobody_samples(make_table):
    table = write(make_table(8, slice_len=4), steps(10_000))
    stats = table.stats()
    assert (stats.fresh_queued, stats.fresh_dropped, stats.size, stats.bytes) == (2, 2498, 8, 72)
    assert table.sample(2).starts.tolist() == [9992, 9996]


@pytest.mark.parametrize("fallback", ["trajectory", "window", "priority"])
def test_an_id_that_comes_back_is_another_trajectory(make_table, fallback):
    ids = np.array([3, 3, 0, 1, 1, 1, 2, 2, 2, 3])
    table = write(make_table(10, slice_len=3, fallback=fallback), {"episode": ids})
    assert set(table.sample(200).starts) == {3, 6}


def test_trajectory_and_window_fallbacks_differ_as_documented(make_table):
    chances = {
        "trajectory": {0: 5} | dict.fromkeys(range(3, 8), 1),
        "window": dict.fromkeys([0, 3, 4, 5, 6, 7], 1),
    }
    for fallback in chances:
        table = write(make_table(slice_len=3, fresh=False, fallback=fallback), episodes(3, 7))
        starts = table.sample(20_000).starts.tolist()
        assert [name for name in chances if fits(starts, chances[name])] == [fallback]


def test_span_lets_slices_hang_over_the_ends(make_table):
    table = write(make_table(slice_len=4, fresh=False, span=1), episodes(6))
    ranges = [(0, 3), (0, 4), (1, 5), (2, 6), (3, 6)]
    assert fits(slices_of(table.sample(10_000)), {tuple(range(*ends)): 1 for ends in ranges})


def test_a_short_episode_is_padded_and_marked(make_table):
    records = episodes(2) | {"obs": np.float16([[1, 2], [3, 4]]), "episode": np.array([7, 7])}
    table = write(make_table(slice_len=4, strict_length=False, pad_output=True), records)
    batch = table.sample(1)
    assert slices_of(batch) == [(0, 1, 1, 1)]
    assert batch.data["collector"]["mask"].tolist() == [[1, 1, 0, 0]]
    assert batch.data["next"]["truncated"].ravel().tolist() == [0, 1, 0, 0]
    assert batch.handles["position"].tolist() == [[0, 1, -1, -1]]

    padded = table.sample(1, pad_value=-1).data
    assert padded["value"].tolist() == [[0, 1, -1, -1]]
    assert padded["obs"].dtype == np.float16
    assert padded["obs"].tolist() == [[[1, 2], [3, 4], [-1, -1], [-1, -1]]]
    for key in ("episode", "next", "collector"):
        np.testing.assert_equal(padded[key], batch.data[key])


def test_streams_written_in_turn_give_one_window_each(make_table):
    table = make_table(slice_len=4)
    names = [f"env-{number}" for number in range(16)]
    with table.vector_writer(names) as writer:
        for time in range(4):
            writer.append(
                {"value": np.arange(16) * 10 + time, "next": {"done": np.zeros(16, bool)}}
            )
    batch = table.sample(16)
    assert batch.fresh.all()
    assert batch.streams == names
    assert slices_of(batch) == [tuple(range(first, first + 4)) for first in range(0, 160, 10)]


def test_transitions_keep_their_stored_flags(make_table):
    batch = write(make_table(), steps(100, done_at=[40])).sample(5000)
    assert leaves(batch.data).keys() == {("value",), ("next", "done")}
    assert batch.data["next"]["done"][:, 0].tolist() == (batch.data["value"] == 40).tolist()
    assert set(batch.data["value"]) == set(range(100))


def test_cross_episodes_is_cut_only_by_gaps(make_table):
    table = make_table(30_000, slice_len=65, cross_episodes=True)
    write(table, steps(20_000, done_at=range(0, 20_000, 30)))
    write(table, steps(100, 20_000))
    starts = table.sample(200_000, fresh=False, keys=["next"]).starts
    assert not ((starts > 20_000 - 65) & (starts < 20_000)).any()
    assert fits((starts >= 20_000).tolist(), {True: 36, False: 19_972 - 36})
    assert not fits((starts >= 20_000).tolist(), {True: 100, False: 20_000})
    batch = table.sample(1)
    assert batch.data["next"]["done"].ravel().nonzero()[0].tolist() == [0, 30, 60]


def test_marks_go_on_the_batch_and_never_on_stored_data(make_table):
    records = steps(4) | {"is_init": np.zeros(4, np.float32)}
    table = write(make_table(slice_len=4), records)
    data = table.sample(1).data
    assert data["is_init"].tolist() == [[1, 0, 0, 0]]
    assert data["next"]["done"].ravel().tolist() == [0, 0, 0, 1]
    assert not data["next"]["terminated"].any()
    data["value"][:] = -1
    np.testing.assert_equal(table.read("env"), records)
    unmarked = write(make_table(slice_len=4, init_key=None, truncated_key=None), records)
    assert not any(
        flags.any() for flags in leaves(unmarked.sample(1, keys=["is_init", "next"]).data).values()
    )


def test_keys_select_leaves_and_nodes(make_table):
    table = write(make_table(slice_len=2), steps(2))
    assert leaves(table.sample(1, keys=[("next", "truncated")]).data).keys() == {
        ("next", "truncated")
    }
    assert table.sample(1, keys=["value"]).data.keys() == {"value"}
    assert table.read("env", keys=["next"]).keys() == {"next"}


def test_looking_consumes_nothing(make_table):
    table = write(make_table(slice_len=2, min_size=10), steps(4))
    assert not table.can_sample(1)
    assert not table.sample(3, fresh=False).fresh.any()
    assert (table.stats().fresh_queued, table.stats().sampled) == (2, 0)


def test_a_queue_serves_all_or_nothing(make_table):
    table = write(make_table(slice_len=2, fallback="none"), steps(3))
    assert table.can_sample(1)
    assert not table.can_sample(2)
    with pytest.raises(replayring.Timeout, match="2 fresh windows; 1 are queued"):
        table.sample(2, timeout=0.05)
    batches = []
    learner = threading.Thread(target=lambda: batches.append(table.sample(2, timeout=float("inf"))))
    learner.start()
    eventually(lambda: table.stats().waiting_samplers == 1)
    with table.writer("env", resume=True) as writer:
        writer.append(step(3))
        learner.join()
    assert slices_of(batches[0]) == [(0, 1), (2, 3)]


def test_max_records_ages_out_abandoned_streams(make_table):
    table = write(make_table(max_records=10), steps(8), "old")
    write(table, steps(7), "new")
    assert (stored(table, "old"), len(stored(table, "new"))) == ([5, 6, 7], 7)
    write(table, steps(3), "new")
    assert table.streams() == [
        replayring.StreamInfo("new", 0, 10, gaps=(7,)),
        replayring.StreamInfo("old", 8, 8),
    ]
    assert stored(table, "old") == []


def test_read_returns_the_part_that_is_held(make_table):
    table = write(make_table(4), steps(10))
    assert table.read("env", 2, 8)["value"].tolist() == [6, 7]
    assert table.read("env", 20)["next"]["done"].shape == (0, 1)


def test_a_seed_repeats_its_samples(make_table):
    def starts(seed):
        return write(make_table(slice_len=2, seed=seed), steps(99)).sample(99).starts.tolist()

    assert starts(1) == starts(1) != starts(2)


def test_a_batch_is_aligned_and_can_be_pickled(make_table):
    batch = write(make_table(slice_len=2), steps(2) | {"z": np.ones(2, complex)}).sample(1)
    assert all(
        array.flags.aligned and array.flags.writeable for array in leaves(batch.data).values()
    )
    copy = pickle.loads(pickle.dumps(batch))
    np.testing.assert_equal((copy.data, copy.handles), (batch.data, batch.handles))


def test_a_learner_that_waits_for_many_windows_is_not_starved_by_one_that_takes_few(make_table):
    table = make_table(slice_len=1, fallback="none")
    with ThreadPoolExecutor() as pool, table.writer("env") as writer:
        many = pool.submit(table.sample, 8)
        eventually(lambda: table.stats().waiting_samplers == 1)
        few = pool.submit(lambda: [slices_of(table.sample(1))[0] for _ in range(2)])
        eventually(lambda: table.stats().waiting_samplers == 2)
        for value in range(10):
            writer.extend(steps(1, value))
            writer.flush()
        assert slices_of(many.result()) == [(value,) for value in range(8)]
        assert few.result() == [(8,), (9,)]
