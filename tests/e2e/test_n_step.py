"""N-step returns, against numbers worked out by hand and against Stable-Baselines3."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.buffers import NStepReplayBuffer

import replayring
from replayring.v1.service_pb2 import SampleRequest
from tests.support.processes import IS_LONG
from tests.support.records import assert_same_bits, leaves, write
from tests.support.views import SPREAD

STEPS = "steps_to_next_obs"
THREE = {"n_step": 3, "gamma": 0.5}
# Of `episode(4)`, by position.
REWARDS, NEXT_OBS = np.array([1.75, 1.75, 1.5, 1]), np.array([3, 4, 4, 4])


def episode(count, first=0, ends=True):
    obs = np.arange(first, first + count)
    done = (obs == obs[-1]) & ends
    outcome = {"obs": obs + 1, "reward": np.ones(count, np.float32)}
    return {"obs": obs, "next": outcome | {"done": done, "terminated": done}}


def everything(table, **request):
    """Each record once, in order of "obs"."""
    view = table.view("all", fallback="epoch")
    (batch,) = view.epoch(table.stats().size, **request)
    order = np.argsort(batch.data["obs"])
    return {k[0] if len(k) == 1 else k: v[order] for k, v in leaves(batch.data).items()}


def assert_three_steps(batch):
    data, at = batch.data, batch.starts
    assert data["next"]["reward"].tolist() == REWARDS[at].tolist()
    assert data[STEPS].tolist() == (NEXT_OBS[at] - at).tolist()
    assert data["gamma"].tolist() == (0.5 ** data[STEPS]).tolist()


def spread_episodes(table):
    for stream in SPREAD:
        write(table, episode(4), stream)
    return table


@pytest.mark.both_transports
def test_an_episode_worked_out_by_hand(make_anywhere):
    table = write(make_anywhere(), episode(4))
    ended = np.array([False, True, True, True])
    expected = {
        "obs": np.arange(4),
        ("next", "obs"): NEXT_OBS,
        ("next", "reward"): REWARDS.astype(np.float32),
        ("next", "done"): ended,
        ("next", "terminated"): ended,
        "gamma": np.float32([0.125, 0.125, 0.25, 0.5]),
        STEPS: np.int64([3, 3, 2, 1]),
    }
    assert_same_bits(everything(table, **THREE), expected)
    assert_same_bits(table.read("env"), episode(4))


@pytest.mark.parametrize("seed", range(40 if IS_LONG else 4))
def test_it_equals_stable_baselines(make_anywhere, seed):
    random = np.random.default_rng(seed)
    capacity, count = 50, random.choice([30, 50, 137])
    space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
    table = make_anywhere(capacity, next_of={"next_obs": "obs"}, end_keys=["ended", "timeout"])
    buffers = {name: NStepReplayBuffer(capacity, space, space, "cpu") for name in SPREAD}
    for name, buffer in buffers.items():
        with table.writer(name) as writer:
            obs = random.random(3, np.float32)
            for _ in range(count):
                next_obs, action = random.random((2, 3), np.float32)
                reward, (ended, timeout) = np.float32(random.normal()), random.random(2) < 0.1
                info = {"TimeLimit.truncated": timeout and not ended}
                buffer.add(obs, next_obs, action, reward, ended or timeout, [info])
                step = {"obs": obs, "next_obs": next_obs, "action": action, "reward": reward}
                writer.append(step | {"ended": ended, "timeout": timeout})
                obs = random.random(3, np.float32) if ended or timeout else next_obs

    view = table.view("all", fallback="epoch")
    for n, gamma in ((1, 0.9), (2, 0.0), (3, 0.99), (7, 1.0), (20, random.random())):
        (batch,) = view.epoch(999, n_step=n, gamma=gamma, reward_key="reward")
        assert len(batch) == len(SPREAD) * min(count, capacity)
        for name, buffer in buffers.items():
            own = np.array(batch.streams) == name
            ours = {key: value[own] for key, value in batch.data.items()}
            buffer.n_steps, buffer.gamma = n, gamma
            theirs = buffer._get_samples(batch.starts[own] % capacity)
            assert np.array_equal(ours["obs"], theirs.observations)
            assert np.array_equal(ours["action"], theirs.actions)
            assert np.array_equal(ours["next_obs"], theirs.next_observations)
            assert np.array_equal(ours["ended"], theirs.dones[:, 0])
            # Stable-Baselines3 rounds to float32 after every operation.
            np.testing.assert_allclose(ours["reward"], theirs.rewards[:, 0], atol=1e-5)
            np.testing.assert_allclose(ours["gamma"], theirs.discounts[:, 0], rtol=1e-5)


def test_a_gap_and_the_newest_record_end_a_return_until_more_is_written(make_table):
    table = write(write(make_table(), episode(3, ends=False)), episode(2, 3, ends=False))
    assert everything(table, **THREE)[STEPS].tolist() == [3, 2, 1, 2, 1]
    later = everything(write(table, episode(2, 5, ends=False), resume=True), **THREE)
    assert later[STEPS].tolist() == [3, 2, 1, 3, 3, 2, 1]
    assert not later["next", "done"].any()


@pytest.mark.parametrize(
    ("options", "boundary"),
    [
        ({}, {"episode": [5, 5, 6, 6, 6]}),
        ({}, {"is_init": [True, False, True, False, False]}),
        ({"traj_key": "id"}, {"id": [5, 5, 6, 6, 6]}),
        ({"end_key": "last"}, {"last": [False, True, False, False, False]}),
    ],
)
def test_boundaries_are_found_as_for_slices(make_table, options, boundary):
    table = write(make_table(**options), episode(5, ends=False) | boundary)
    assert everything(table, **THREE)[STEPS].tolist() == [2, 1, 3, 2, 1]


def test_a_view_of_transitions_names_its_own_boundaries(make_table):
    table = write(make_table(slice_len=2), episode(4) | {"life_lost": [True, False, False, False]})
    batch = table.view("lives", end_key="life_lost").sample(50, **THREE)
    assert batch.data[STEPS].tolist() == np.array([1, 3, 2, 1])[batch.starts].tolist()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_reward_of_several_numbers_keeps_its_shape_and_dtype(make_table, dtype):
    records, scales = episode(4), np.array([[1, 2, 0], [-4, 0.5, 8]], dtype)
    records["next"]["reward"] = np.stack([scales] * 4)
    data = everything(write(make_table(), records), **THREE)
    assert data["next", "reward"].dtype == dtype
    assert data["next", "reward"].tolist() == (REWARDS[:, None, None] * scales).tolist()
    assert data["gamma"].shape == data[STEPS].shape == (4,)


@pytest.mark.both_transports
def test_the_numbers_change_from_call_to_call(make_anywhere):
    table = spread_episodes(make_anywhere())
    for n, gamma in [(3, 0.5), (3, 0.5), (3, 0.25), (2, 0.25), (None, None), (2, None), (1, 0)]:
        # So many records come through shared memory.
        batch = table.sample(2000, n_step=n, gamma=gamma)
        steps = np.minimum(n or 1, 4 - batch.starts)
        assert np.array_equal(batch.data["next"]["obs"], batch.starts + steps)
        if n is None:
            assert batch.data.keys() == {"obs", "next"}
        else:
            discounts = (0.99 if gamma is None else gamma) ** steps
            np.testing.assert_allclose(batch.data["gamma"], discounts, rtol=1e-6)


def test_priorities_and_handles_are_those_of_the_first_record(make_anywhere):
    table = spread_episodes(make_anywhere(fallback="priority", priority_alpha=1, priority_beta=1))
    batch = table.sample(500, **THREE)
    table.update_priorities(batch.handles, np.array([0, 1, 4, 0])[batch.data["obs"]])
    batch = table.sample(500, **THREE)
    assert_three_steps(batch)
    assert set(batch.data["obs"]) == {1, 2}
    ratio = batch.weights[batch.starts == 1].mean() / batch.weights[batch.starts == 2].mean()
    assert ratio == pytest.approx(4, rel=1e-4)


@pytest.mark.both_transports
@pytest.mark.parametrize("prefetch", [0, 3])
def test_batches_and_epochs(make_anywhere, prefetch):
    table = spread_episodes(make_anywhere())
    with table.batches(16, prefetch, **THREE) as batches:
        for _ in range(5):
            assert_three_steps(next(batches))
    view = table.view("passes", fallback="epoch")
    epoch = list(view.epoch(5, prefetch=prefetch, **THREE))
    assert [len(batch) for batch in epoch] == [5, 5, 2]
    for batch in epoch:
        assert_three_steps(batch)
    assert list(view.epoch(5, 1, **THREE)) == []


def test_the_added_keys_come_whatever_keys_says(make_anywhere):
    table = spread_episodes(make_anywhere())
    for keys in ([("next", "obs")], [("next", "obs"), "gamma", STEPS]):
        batch = table.sample(20, keys=keys, **THREE)
        assert leaves(batch.data).keys() == {("next", "obs"), ("gamma",), (STEPS,)}
        assert batch.data["next"]["obs"].tolist() == NEXT_OBS[batch.starts].tolist()
    assert table.sample(2, keys=["gamma"], **THREE).data.keys() == {"gamma", STEPS}
    assert_three_steps(table.sample(20, keys=[("next", "reward")], **THREE))
    assert table.sample(20, **THREE).to_tensordict()["gamma"].shape == (20,)


def test_out_may_have_room_for_the_added_keys(make_anywhere):
    table = spread_episodes(make_anywhere())
    out = {"next": {"reward": np.zeros(20, np.float32)}, "gamma": np.zeros(20, np.float32)}
    batch = table.sample(20, out=out, **THREE)
    assert_three_steps(batch)
    assert np.shares_memory(batch.data["gamma"], out["gamma"])
    assert np.shares_memory(batch.data["next"]["reward"], out["next"]["reward"])
    with pytest.raises(replayring.InvalidArgument, match=rf"{STEPS}.*int64\[20\]"):
        table.sample(20, out=out | {STEPS: np.zeros(20, np.int32)}, **THREE)
    assert table.stats().sampled == 20


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"gamma": 0.9}, "gamma needs n_step"),
        ({"reward_key": "obs"}, "reward_key needs n_step"),
        ({"n_step": 0}, "n_step must be at least 1"),
        ({"n_step": True}, "n_step must be an integer"),
        ({"n_step": 4097}, "n_step.*4,?096"),
        ({"n_step": 2, "gamma": "0.9"}, "gamma must be a number"),
        ({"n_step": 2, "gamma": 1.5}, "gamma"),
        ({"n_step": 2, "gamma": float("nan")}, "gamma"),
        ({"n_step": 2, "reward_key": "obs"}, "obs.*int64"),
        ({"n_step": 2, "reward_key": "absent"}, "absent"),
        ({"n_step": 2, "reward_key": "next"}, "next"),
    ],
)
def test_bad_arguments_are_named(make_anywhere, arguments, complaint):
    table = write(make_anywhere(fallback="epoch"), episode(4))
    for call in (
        lambda: table.sample(1, **arguments),
        lambda: next(table.batches(1, **arguments)),
        lambda: next(table.epoch(1, **arguments)),
    ):
        with pytest.raises(replayring.InvalidArgument, match=complaint):
            call()
    assert table.stats().sampled == 0


@pytest.mark.parametrize(
    ("options", "records", "complaint"),
    [
        ({"slice_len": 2}, episode(4), "n_step.*transitions"),
        ({"episodes": True}, episode(4), "n_step.*transitions"),
        ({}, {"next": {"done": [True]}}, "reward"),
        ({}, {"next": {"reward": [1.0]}}, "end_key"),
        ({}, episode(1) | {"gamma": [0.9]}, "gamma"),
        ({}, episode(1) | {STEPS: [1]}, STEPS),
    ],
)
def test_a_table_that_cannot_serve_it_says_why(make_table, options, records, complaint):
    table = write(make_table(**options), records)
    with pytest.raises(replayring.InvalidArgument, match=complaint):
        table.sample(1, n_step=2)
    assert len(table.sample(1)) == 1


GYMNASIUM = {
    "obs": np.arange(4),
    "next_obs": np.arange(1, 5),
    "reward": np.ones(4, np.float32),
    "terminated": np.arange(4) == 3,
    "truncated": np.zeros(4, bool),
}
PAIRED = {"next_of": {"next_obs": "obs"}}
BOTH_ENDS = {"end_keys": ["terminated", "truncated"]}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (BOTH_ENDS, '"next_obs" would be that of a return.s first step.*next_of'),
        (BOTH_ENDS | {"next_of": {"obs": "next_obs"}}, '"next_obs" would be'),
        (PAIRED | {"end_key": "done"}, '"terminated" would be.*end_keys'),
        (PAIRED | {"end_key": "terminated"}, 'run on past key "truncated"'),
    ],
)
def test_options_that_would_give_wrong_targets_are_refused(make_table, options, complaint):
    done = {"done": GYMNASIUM["terminated"]} if options.get("end_key") == "done" else {}
    table = write(make_table(**options), GYMNASIUM | done)
    with pytest.raises(replayring.InvalidArgument, match=complaint):
        table.sample(1, reward_key="reward", **THREE)


def test_the_advice_of_those_refusals_gives_the_right_targets(make_table):
    table = write(make_table(**PAIRED, **BOTH_ENDS), GYMNASIUM)
    data = everything(table, reward_key="reward", **THREE)
    assert data["next_obs"].tolist() == NEXT_OBS.tolist()
    assert data["terminated"].tolist() == [False, True, True, True]


def test_a_key_that_would_mislead_may_be_left_out(make_table):
    table = write(make_table(**BOTH_ENDS), GYMNASIUM)
    batch = table.sample(9, keys=["reward"], reward_key="reward", **THREE)
    assert batch.data["reward"].tolist() == REWARDS[batch.starts].tolist()


@pytest.mark.both_transports
@pytest.mark.parametrize("stored", [{}, {STEPS: [1] * 4}], ids=["plain", "with steps of its own"])
def test_a_daemon_that_ignores_n_step_is_an_error(make_anywhere, monkeypatch, stored):
    """The field is lost on the way, which is what a released daemon makes of it."""
    serialize = SampleRequest.SerializeToString

    def without_n_step(request):
        older = SampleRequest.FromString(serialize(request))
        older.ClearField("n_step")
        return serialize(older)

    monkeypatch.setattr(SampleRequest, "SerializeToString", without_n_step)
    table = make_anywhere()
    write(table.client.table(table.name), episode(4) | stored)
    with pytest.raises(replayring.Error, match="too old for n_step"):
        table.sample(2, **THREE)
    with pytest.raises(replayring.Error, match="too old for n_step"):
        next(table.batches(2, **THREE))
