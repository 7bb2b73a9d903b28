"""The buffer gives what those of Stable-Baselines3 give."""

import gc
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import replayring
from replayring.sb3 import ReplayBuffer
from tests.sb3.stepping import (
    ACTIONS,
    DICT,
    IMAGE,
    VECTOR,
    assert_same,
    episodes,
    everything,
    feed,
    reference,
)
from tests.support.processes import eventually

SPACES = {
    "vector": VECTOR,
    "image": IMAGE,
    "discrete": spaces.Discrete(7),
    "multi-discrete": spaces.MultiDiscrete([3, 4]),
    "multi-binary": spaces.MultiBinary([3, 4]),
    "dict": DICT,
}


@pytest.fixture
def make(client):
    made = []

    def make(size=30, space=VECTOR, n_envs=1, **options):
        made.append(ReplayBuffer(size, space, ACTIONS, "cpu", n_envs, address=client, **options))
        return made[-1]

    np.random.seed(0)
    yield make
    for buffer in made:
        buffer.close()


def normalizer(space):
    env = gym.Env()
    env.observation_space, env.action_space = space, ACTIONS
    keys = ["vector"] if space is DICT else None
    env = VecNormalize(DummyVecEnv([lambda: env]), clip_obs=1, clip_reward=3, norm_obs_keys=keys)
    env.ret_rms.var = 4.0
    return env


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize(
    ("space", "n_steps"), [(s, n) for s in SPACES for n in (1, 3) if (s, n) != ("dict", 3)]
)
def test_it_holds_the_same_transitions_as_it_fills_and_wraps(make, space, n_steps, n_envs):
    settings = {"size": 31, "space": SPACES[space], "n_envs": n_envs}
    settings |= {"n_steps": n_steps, "gamma": 0.9}
    ours, theirs, steps = make(**settings), reference(**settings), episodes(SPACES[space], n_envs)
    for count in (1, 1, 8, 21, 17):
        feed(steps, count, ours, theirs)
        assert_same(ours, theirs)
    ours.reset()
    theirs.reset()
    assert (ours.size(), ours.pos, ours.full) == (0, 0, False)
    feed(steps, 4, ours, theirs)
    assert_same(ours, theirs)


@pytest.mark.parametrize("n_steps", [1, 4])
def test_timeouts_can_count_as_terminations(make, n_steps):
    settings = {"n_steps": n_steps, "gamma": 0.5, "handle_timeout_termination": False}
    ours, theirs = make(**settings), reference(30, VECTOR, 1, **settings)
    feed(episodes(VECTOR, 1), 50, ours, theirs)
    assert_same(ours, theirs)


@pytest.mark.parametrize(("space", "n_steps"), [(VECTOR, 1), (VECTOR, 2), (VECTOR, 5), (DICT, 1)])
def test_vec_normalize_scales_and_clips_each_reward_by_itself(make, space, n_steps):
    settings = {"size": 60, "space": space, "n_envs": 2, "n_steps": n_steps, "gamma": 0.9}
    ours, theirs, env = make(**settings), reference(**settings), normalizer(space)
    feed(episodes(space, 2), 47, ours, theirs)
    assert_same(ours, theirs, env)
    assert_same(pickle.loads(pickle.dumps(ours)), theirs, env)
    env.norm_reward = False
    assert_same(ours, theirs, env)


def test_n_step_returns_of_dict_observations_equal_those_of_each_key(make):
    ours, theirs = make(space=DICT, n_steps=3, gamma=0.9), reference(30, VECTOR, 1, 3, 0.9)
    steps = episodes(DICT, 1)
    for _ in range(40):
        now, following, *rest = next(steps)
        ours.add(now, following, *rest)
        theirs.add(now["vector"], following["vector"], *rest)
    actual = everything(ours)
    for name, values in everything(theirs).items():
        name = f"Dict{name}vector" if "observations" in name else f"Dict{name}"
        np.testing.assert_allclose(actual[name], values, 1e-5, 1e-5)


def test_tensors_go_to_the_device(make):
    ours = make(space=DICT, n_steps=2, gamma=1)
    feed(episodes(DICT, 1), 3, ours)
    ours.device = "meta"
    now, actions, following, *rest = ours.sample(2)
    tensors = [*now.values(), actions, *following.values(), *rest]
    assert {tensor.device.type for tensor in tensors} == {"meta"}


def test_if_exists(make):
    first, steps = make(), episodes(VECTOR, 1)
    feed(steps, 5, first)
    assert first.size() == 5
    for use in (ReplayBuffer.size, ReplayBuffer.reset):
        with pytest.raises(replayring.AlreadyExists, match="has 5 records already"):
            use(make())
    with pytest.raises(replayring.AlreadyExists, match="must agree"):
        make(if_exists="join", n_steps=2, gamma=1).size()

    second = make(if_exists="join")
    feed(episodes(VECTOR, 1, seed=1), 4, second)
    feed(steps, 1, first)
    first.close()
    actions = everything(second)["ReplayBufferSamples.actions "][:, 0]
    assert actions.tolist() == [*range(6), *range(1000, 1004)]
    feed(steps, 40, first)
    assert first.table.stats().size == 30
    assert make(if_exists="clear").size() == 0


def test_clearing_replaces_a_table_of_other_settings_unless_more_would_be_lost(make, client):
    first, other = make(), {"size": 8, "n_envs": 2, "n_steps": 2, "gamma": 1}
    feed(episodes(VECTOR, 1), 5, first)
    first.close()
    with pytest.raises(replayring.AlreadyExists, match='pass if_exists="clear" to replace it'):
        make(**other).size()
    with pytest.raises(replayring.AlreadyExists, match="drop it"):
        make(space=IMAGE, if_exists="clear").size()
    first.table.view("mine", slice_len=2)
    with pytest.raises(replayring.AlreadyExists, match="drop it"):
        make(if_exists="clear", **other).size()
    assert first.size() == 5

    first.table.drop_view("mine")
    ours, theirs = make(if_exists="clear", **other), reference(space=VECTOR, **other)
    feed(episodes(VECTOR, 2), 6, ours, theirs)
    assert_same(ours, theirs)


def test_joining_without_an_address_warns():
    with pytest.warns(UserWarning, match="empty private daemon"):
        ReplayBuffer(30, VECTOR, ACTIONS, if_exists="join")


def test_a_private_daemon_ends_with_its_buffer():
    ours = ReplayBuffer(30, VECTOR, ACTIONS)
    feed(episodes(VECTOR, 1), 3, ours)
    observer = replayring.Client(ours.table.client.address, timeout=0.2)
    assert observer.table("replay").stats().size == 3
    del ours
    gc.collect()

    def is_gone():
        try:
            return not observer.list_tables()
        except (replayring.Unavailable, replayring.Timeout):
            return True

    eventually(is_gone)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"n_steps": 3}, "needs a gamma"),
        ({"n_steps": 0}, "n_steps"),
        ({"if_exists": "keep"}, "if_exists must be"),
        ({"optimize_memory_usage": True}, "optimize_memory_usage"),
        ({"frame_stack": 4}, r"float32\[5\], is not 4 frames"),
        ({"frame_stack": (1, 2)}, "axis of frame_stack"),
        ({"space": DICT, "frame_stack": {"camera": 3}}, "'camera'"),
        ({"space": spaces.Dict({"inner": DICT})}, "nested Dict"),
        ({"compression": "lz4"}, "two or more dimensions"),
    ],
)
def test_what_cannot_be_honoured_is_refused(make, options, complaint):
    with pytest.raises(replayring.InvalidArgument, match=complaint):
        make(**options)


def test_a_misuse_is_named_and_loses_nothing(make):
    settings = {"size": 30, "space": IMAGE, "n_envs": 2, "n_steps": 3, "gamma": 0.9}
    ours, theirs, steps = make(**settings), reference(**settings), episodes(IMAGE, 2)
    with pytest.raises(replayring.InvalidArgument, match="empty"):
        ours.sample(1)
    feed(steps, 3, ours, theirs)
    now, *rest = next(episodes(IMAGE, 2, seed=1))
    with pytest.raises(replayring.InvalidArgument, match=r"obs must be shaped \[2, 3, 6, 6\]"):
        ours.add(now.transpose(0, 2, 3, 1), *rest)
    with pytest.raises(AttributeError, match=r"buffer\.table\.read"):
        ours.observations  # noqa: B018
    feed(steps, 3, ours, theirs)
    assert_same(ours, theirs)


@pytest.mark.parametrize("relayed", [False, True])
def test_it_works_on_shards(start_shards, start_gateway, relayed):
    settings = {"n_envs": 4, "n_steps": 3, "gamma": 0.9}
    address = start_shards(2).listed
    address = start_gateway(address[0]).address if relayed else address
    ours = ReplayBuffer(400, VECTOR, ACTIONS, address=address, **settings)
    theirs = reference(400, VECTOR, **settings)
    feed(episodes(VECTOR, 4), 130, ours, theirs)
    assert_same(ours, theirs, normalizer(VECTOR))
    ours.close()


def test_a_key_that_was_added_to_the_table_does_not_stop_a_save(make):
    ours, theirs = make(), reference(30, VECTOR, 1)
    ours.table.add_keys({"notes": np.arange(2)}, ragged=["notes"])
    feed(episodes(VECTOR, 1), 10, ours, theirs)
    assert_same(pickle.loads(pickle.dumps(ours)), theirs)
