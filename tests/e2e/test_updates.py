import threading

import numpy as np
import pytest

import replayring
from tests.support.processes import paused
from tests.support.records import episodes, steps, stored, write
from tests.support.statistics import fits

pytestmark = pytest.mark.both_transports


@pytest.fixture
def table(make_table):
    extra = {
        "belief": np.zeros((4, 300), np.float32),
        "version": np.full((4, 1), 5),
        "note": ["a"] * 4,
    }
    return write(make_table(4, slice_len=2), steps(4) | extra)


def test_an_update_patches_chosen_keys_and_leaves_the_batch_alone(table):
    batch = table.sample(2)
    belief = np.arange(600, dtype=np.float32).reshape(2, 1, 300)
    result = table.update(batch.handles[:, 1:], {"belief": belief, "note": [["b"], ["cc"]]})
    assert result.updated.tolist() == [[True], [True]]
    records = table.read("env")
    assert records["belief"][:, -1].tolist() == [0, 299, 0, 599]
    assert records["note"].tolist() == ["a", "b", "a", "cc"]
    assert not batch.data["belief"].any()
    assert table.update(batch.handles[0, 0], {"value": 9}).updated.shape == ()


@pytest.mark.parametrize("event", ["overwrite", "clear", "drop stream", "drop table"])
def test_old_handles_never_reach_other_records(client, make_table, event):
    table = write(make_table(4, slice_len=2), steps(4))
    handles = table.sample(2).handles
    if event == "clear":
        table.clear()
    elif event == "drop stream":
        table.drop_stream("env")
    elif event == "drop table":
        client.drop_table(table.name)
        client.create_table(table.name, **table.options)
    write(table, steps(4, 4))
    assert not table.update(handles, {"value": np.full((2, 2), -1)}).updated.any()
    assert stored(table) == [4, 5, 6, 7]


def test_masks_choose_records_or_elements(table):
    handles = table.sample(2).handles
    mask = np.array([[True, False], [False, True]])
    assert (
        table.update(handles, {"value": [[10, 11], [12, 13]]}, mask).updated.tolist()
        == mask.tolist()
    )
    assert stored(table) == [10, 1, 2, 13]
    elements = mask[..., None] & (np.arange(300) < 7)
    table.update(handles, {"belief": np.ones((2, 2, 300), np.float32)}, elements)
    assert np.array_equal(table.read("env")["belief"], elements.reshape(4, 300))


def test_of_duplicates_the_last_wins_or_the_highest_version(table):
    handles = table.sample(2).handles.ravel()[[0, 0, 1, 1, 2, 3]]
    assert table.update(handles, {"value": np.arange(10, 16)}).updated.all()
    assert stored(table) == [11, 13, 14, 15]
    versions = {"version_key": "version", "version": [7, 6, 8, 8, 5, 4]}
    result = table.update(handles, {"value": np.arange(20, 26)}, **versions)
    assert result.updated.tolist() == [1, 0, 0, 1, 1, 0]
    assert result.version_rejected.tolist() == [0, 1, 1, 0, 0, 1]
    assert stored(table) == [20, 23, 24, 15]
    assert table.read("env")["version"].ravel().tolist() == [7, 8, 5, 5]
    result = table.update(
        handles[[0, 4]], {"value": [0, 0]}, version_key="version", version=7, require_newer=True
    )
    assert result.updated.tolist() == [False, True]


def test_padded_records_are_never_patched(make_table):
    table = write(make_table(slice_len=4, strict_length=False, pad_output=True), episodes(2))
    result = table.update(table.sample(1).handles, {"value": [[10, 11, 12, 13]]})
    assert (result.updated.tolist(), stored(table)) == ([[1, 1, 0, 0]], [10, 11])


def test_flat_batches_have_a_handle_for_each_record(make_table):
    table = write(make_table(slice_len=4, strict_length=False, span=True), episodes(2, 7))
    batch = table.sample(50)
    assert batch.handles["position"].tolist() == batch.data["value"].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"patch": {"belief": np.zeros((2, 300))}}, r"expected float32\[2, 300\], got float64"),
        ({"patch": {"belief": np.zeros((3, 300), np.float32)}}, r"got float32\[3, 300\]"),
        ({"patch": {"nope": [1, 2]}}, "'nope' is not in the schema"),
        ({"patch": {"next": {"done": [True, True]}}}, "is a boundary key"),
        ({"handles": np.zeros((2, 2), np.int64)}, "handles must come from"),
        ({"mask": [1, 0]}, "mask must be bool"),
        ({"mask": np.ones((2, 3), bool)}, r"mask's shape \[2, 3\]"),
        ({"version": 1}, "must be given together"),
        ({"require_newer": True}, "needs both"),
        ({"version_key": "value", "version": 9}, "must not be in the patch"),
        ({"version_key": "belief", "version": 9}, "one real number"),
        ({"version_key": "version", "version": 9.5}, "9.5 does not fit int64"),
        ({"version_key": "version", "version": [9] * 3}, "shaped like the handles"),
    ],
)
def test_a_bad_update_is_refused_whole(table, arguments, message):
    patch = {"value": [8, 9]} | arguments.get("patch", {})
    with pytest.raises(replayring.InvalidArgument, match=message):
        table.update(**{"handles": table.sample(1).handles[0]} | arguments | {"patch": patch})
    assert stored(table) == [0, 1, 2, 3]


def test_background_updates_copy_their_input_keep_their_order_and_do_not_block():
    with replayring.LocalServer() as server:
        table = write(
            replayring.Client(server.address).create_table("t", stream_capacity=1), steps(1)
        )
        handles, values = table.sample(1).handles, np.zeros(1, np.int64)
        futures = []
        with paused(server.process):
            for _ in range(50):
                values += 1
                futures.append(table.update_async(handles, {"value": values}))
            assert not futures[0].done()
        values[:] = -1
        table.flush_updates()
        assert stored(table) == [50]
        table.update_async(handles, {"value": [51]})
        table.update(handles, {"value": [52]})
        assert stored(table) == [52]
        assert all(future.result().updated.all() for future in futures)


def test_a_failed_background_update_is_raised_once(table):
    future = table.update_async(table.sample(1).handles, {"next": {"done": [[True, True]]}})
    with pytest.raises(replayring.InvalidArgument, match="boundary key"):
        table.flush_updates()
    assert isinstance(future.exception(), replayring.InvalidArgument)
    table.flush_updates()


def test_a_sampled_record_is_never_half_updated(make_table):
    def filled(value):
        return {"a": np.full((8, 50_000), value, np.int32), "b": np.full(8, value)}

    table = write(make_table(8, slice_len=8, cross_episodes=True), filled(0))
    handles = table.sample(1).handles[0]
    updater = threading.Thread(
        target=lambda: [table.update(handles, filled(i)) for i in range(1, 100)]
    )
    updater.start()
    while updater.is_alive():
        data = table.sample(2).data
        assert (data["a"] == data["b"][..., None]).all()


def test_priorities_set_chances_and_weights(make_table):
    table = make_table(slice_len=2, fallback="priority", priority_alpha=0.5, priority_beta=0.5)
    first = write(table, episodes(2, 2)).sample(2)
    assert first.weights.tolist() == [1, 1]
    # The second records of these episodes start no slice, but raise the largest priority seen.
    assert table.update_priorities(first.handles, [[1, 36], [9, 0]]).updated.all()
    write(table, steps(2, 10), "later")
    batch = table.sample(20_001)
    starts, weights = batch.data["value"][1:, 0], batch.weights[1:]
    assert fits(starts.tolist(), {0: 1, 2: 3, 10: 6})
    assert not fits(starts.tolist(), {0: 1, 2: 3, 10: 5})
    np.testing.assert_allclose(
        weights, np.select([starts == 2, starts == 10], [3, 6], 1) ** -0.5, rtol=1e-6
    )
    assert (table.sample(100, beta=0).weights == 1).all()


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), -1e-9])
def test_bad_priorities_are_refused_whole(make_table, bad):
    table = make_table(fallback="priority", priority_key="p", priority_alpha=1)
    with table.writer("env") as writer:
        writer.extend({"p": [1.0, 1.0]})
        with pytest.raises(replayring.InvalidArgument, match="finite and not negative"):
            writer.extend({"p": [5.0, bad]})
    with pytest.raises(replayring.InvalidArgument, match="finite and not negative"):
        table.update_priorities(table.sample(2).handles, [100, bad])
    assert (table.sample(100).weights == 1).all()
    assert table.stats().size == 2


@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<f8", ">f8", "<i8"])
def test_arrays_of_priorities_in_any_form_reach_their_records(make_table, dtype):
    table = write(make_table(4, fallback="priority", priority_alpha=1, fresh=False), steps(4))
    handles = table.handles("env").reshape(2, 2).T
    write(table, steps(1, 4), resume=True)
    for form in (np.asarray, np.asfortranarray, lambda values: values[..., None]):
        table.update_priorities(table.handles("env"), np.zeros(4))
        result = table.update_priorities(handles, form(np.array([[9, 1], [0, 0]], dtype)))
        assert result.updated.tolist() == [[False, True], [True, True]]
        assert result.version_rejected.tolist() == [[False, False]] * 2
        assert set(table.sample(50).data["value"].tolist()) == {2}
    for bad in (-1, np.nan, np.inf) if "f" in dtype else (-1,):
        with pytest.raises(replayring.InvalidArgument, match="finite and not negative, but is"):
            table.update_priorities(handles, np.array([[1, 0], [1, bad]], dtype))
    assert set(table.sample(50).data["value"].tolist()) == {2}


def test_an_update_of_priorities_comes_after_those_in_the_background(make_table):
    table = write(make_table(fallback="priority", priority_alpha=1, fresh=False), steps(2))
    handles = table.handles("env")
    for _ in range(50):
        table.update_priorities_async(handles, np.array([1.0, 0.0]))
    table.update_priorities(handles, np.array([0.0, 1.0]))
    table.flush_updates()
    assert set(table.sample(50).data["value"].tolist()) == {1}


def test_priorities_need_a_prioritized_table(table):
    with pytest.raises(replayring.InvalidArgument, match="has no priorities"):
        table.update_priorities(table.sample(1).handles, 1)


def test_priorities_in_the_background_are_copied_and_keep_their_order(make_table):
    table = write(make_table(fallback="priority", priority_alpha=1, fresh=False), steps(2))
    batch = table.sample(200)
    priorities = np.where(batch.data["value"] == 1, 1e9, 0.0)
    first = table.update_priorities_async(batch.handles, 1e9 - priorities)
    second = table.update_priorities_async(batch.handles, priorities)
    priorities[:] = 1
    first.result()
    second.result()
    assert set(table.sample(200).data["value"].tolist()) == {1}
