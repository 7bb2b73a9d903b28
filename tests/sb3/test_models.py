"""Real models train on the buffer, and save and load it."""

import io
import pickle
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import replayring
from replayring.sb3 import ReplayBuffer
from tests.sb3.stepping import ACTIONS, VECTOR, assert_same, episodes, feed, reference
from tests.support.processes import output_of

SMALL = {"learning_starts": 20, "batch_size": 8, "buffer_size": 1000, "device": "cpu"}


class Noise(gym.Env):
    """Episodes of 50 random observations."""

    def __init__(self, space, actions=None):
        self.observation_space, self.action_space = space, actions or spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), 1.0, False, self.steps == 50, {}


def model_of(kind, env, buffer, policy="MlpPolicy", **options):
    ours = {"replay_buffer_class": ReplayBuffer, "replay_buffer_kwargs": buffer}
    options = SMALL | {"policy_kwargs": {"net_arch": [8]}} | options
    return kind(policy, env, **options, **({} if buffer is None else ours))


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach()


def dict_env():
    keep = gym.wrappers.TransformObservation
    env = gym.make("Pendulum-v1")
    space = spaces.Dict({"state": env.observation_space, "side": spaces.Discrete(2)})
    return keep(env, lambda state: {"state": state, "side": int(state[1] > 0)}, space)


@pytest.mark.parametrize(
    ("kind", "env", "policy", "n_steps"),
    [
        (DQN, "CartPole-v1", "MlpPolicy", 3),
        (DQN, "FrozenLake-v1", "MlpPolicy", 1),
        (SAC, "Pendulum-v1", "MlpPolicy", 3),
        (SAC, dict_env, "MultiInputPolicy", 2),
        (TD3, "Pendulum-v1", "MlpPolicy", 1),
    ],
)
def test_a_model_trains_and_its_seed_repeats_the_run(client, kind, env, policy, n_steps):
    def train(seed):
        envs = make_vec_env(env, 2)
        if env != "FrozenLake-v1":
            envs = VecNormalize(envs, norm_obs_keys=["state"] if env is dict_env else None)
        buffer = {"address": client.address, "n_steps": n_steps, "if_exists": "clear"}
        model = model_of(kind, envs, buffer, policy, seed=seed)
        before = weights(model)
        model.learn(64).replay_buffer.close()
        assert model.replay_buffer.size() == 32
        assert client.table("replay").stats().sampled == 8 * model._n_updates > 0
        assert weights(model).isfinite().all()
        assert not torch.equal(weights(model), before)
        return weights(model)

    assert torch.equal(train(seed=1), train(seed=1))


@pytest.mark.filterwarnings("ignore:`n_steps=2` is ignored")
def test_n_steps_and_gamma_are_the_models(client):
    model = model_of(SAC, "Pendulum-v1", {"address": client}, n_steps=2, gamma=0.5).learn(10)
    assert model.replay_buffer.sample(500).discounts.unique().tolist() == [0.25, 0.5]
    model.gamma = 0.25
    assert model.replay_buffer.sample(500).discounts.unique().tolist() == [0.0625, 0.25]
    model.replay_buffer.close()
    with pytest.raises(replayring.InvalidArgument, match=r"n_steps=2, but .* n_steps=3"):
        model_of(SAC, "Pendulum-v1", {"n_steps": 3}, n_steps=2)
    with pytest.raises(replayring.InvalidArgument, match=r"gamma=0\.99, but .* gamma=0\.9"):
        model_of(SAC, "Pendulum-v1", {"n_steps": 3, "gamma": 0.9})


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("frame", "is_stacked_by_gymnasium", "compression"),
    [
        (image(36, 36, 1), False, None),
        (image(36, 36, 3), False, "lz4"),
        (image(1, 36, 36), False, None),
        (image(36, 36), True, None),
        (spaces.Box(0, 1, (18, 18, 1)), False, None),
        (spaces.Box(0, 1, (324,)), False, None),
        (spaces.Box(0, 1, (324,)), True, None),
        (spaces.Dict({"camera": image(36, 36, 1), "joints": VECTOR}), False, None),
    ],
    ids=str,
)
def test_stacked_frames_are_stored_and_saved_once(
    client, frame, is_stacked_by_gymnasium, compression
):
    if is_stacked_by_gymnasium:
        env = gym.wrappers.FrameStackObservation(Noise(frame), 4)
    else:
        env = VecFrameStack(make_vec_env(lambda: Noise(frame)), 4)
    is_dict = isinstance(frame, spaces.Dict)
    buffer = {"address": client, "frame_stack": 4, "compression": compression}
    policy = "MultiInputPolicy" if is_dict else "MlpPolicy"
    model = model_of(DQN, env, buffer, policy, learning_starts=390).learn(400)
    table, parts = model.replay_buffer.table, frame.values() if is_dict else [frame]
    once = 400 * sum(part.sample().nbytes for part in parts)
    assert table.stats().bytes < 1.25 * once
    before, file = table.read(table.streams()[0].name), io.BytesIO()
    model.save_replay_buffer(file)
    # The file has the spaces too, with their bounds.
    assert file.tell() < 1.25 * once + len(pickle.dumps(model.observation_space))
    file.seek(0)
    model.load_replay_buffer(file)
    [stream] = [stream.name for stream in table.streams() if stream.end > stream.oldest]
    np.testing.assert_equal(table.read(stream), before)


@pytest.mark.parametrize(
    ("space", "n_steps"), [(VECTOR, 3), (spaces.Dict({"a": VECTOR, "b": spaces.Discrete(3)}), 1)]
)
def test_loading_puts_the_table_back_and_adding_goes_on(client, tmp_path, space, n_steps):
    policy = "MlpPolicy" if space is VECTOR else "MultiInputPolicy"
    env = make_vec_env(lambda: Noise(space, ACTIONS), 2)
    model = model_of(TD3, env, {"address": client, "n_steps": n_steps}, policy, buffer_size=80)
    theirs, steps = reference(80, space, 2, n_steps, 0.99), episodes(space, 2)
    feed(steps, 55, model.replay_buffer, theirs)
    model.save_replay_buffer(tmp_path / "buffer")
    feed(episodes(space, 2, seed=1), 9, model.replay_buffer)
    model.load_replay_buffer(tmp_path / "buffer")
    assert_same(model.replay_buffer, theirs)
    # No return spans the load, so SB3's agree again once the earlier steps are gone.
    feed(steps, 7 if n_steps == 1 else 40, model.replay_buffer, theirs)
    assert_same(model.replay_buffer, theirs)
    model.replay_buffer.close()


def test_loading_a_model_leaves_its_table_alone(client, tmp_path):
    for if_exists in ("error", "clear"):
        buffer = {"address": client.address, "table": if_exists, "if_exists": if_exists}
        model = model_of(DQN, "CartPole-v1", buffer).learn(24)
        model.replay_buffer.close()
        model.save(tmp_path / "model")
        DQN.load(tmp_path / "model").predict(np.zeros(4))
        assert client.table(if_exists).stats().size == 24


def test_a_run_resumes_with_more_environments_and_room(client, tmp_path):
    model = model_of(DQN, "CartPole-v1", {"address": client.address}, seed=0).learn(24)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    model.replay_buffer.close()
    with pytest.raises(replayring.AlreadyExists, match=r"replay_buffer_kwargs, which .* load"):
        DQN.load(tmp_path / "model", gym.make("CartPole-v1")).learn(1)
    resumed = DQN.load(tmp_path / "model", make_vec_env("CartPole-v1", 2), buffer_size=4000)
    resumed.load_replay_buffer(tmp_path / "buffer")
    resumed.learn(8, reset_num_timesteps=False).replay_buffer.close()
    table = client.table("replay")
    assert (table.stats().size, table.options["max_records"]) == (32, 4000)


def test_a_new_process_resumes_with_a_private_daemon(tmp_path):
    model = model_of(SAC, "Pendulum-v1", {"n_steps": 3}, gamma=0.5).learn(25)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    code = """if True:
        import sys, gymnasium, stable_baselines3
        model = stable_baselines3.SAC.load("model", gymnasium.make("Pendulum-v1"))
        model.load_replay_buffer("buffer")
        buffer = model.learn(5, reset_num_timesteps=False).replay_buffer
        print(buffer.size(), buffer.sample(999).discounts.min().item(), "torchrl" in sys.modules)
    """
    assert output_of(sys.executable, "-c", code, cwd=tmp_path).split() == ["30", "0.125", "False"]


def test_the_loading_model_decides_the_table_and_the_settings(client, tmp_path):
    path = tmp_path / "buffer"
    saver = model_of(SAC, make_vec_env("Pendulum-v1", 2), {"address": client}).learn(20)
    saver.save_replay_buffer(path)
    saver.replay_buffer.close()

    other = model_of(SAC, "Pendulum-v1", {"address": client, "table": "b", "n_steps": 2}, gamma=0.5)
    other.load_replay_buffer(path)
    assert client.table("b").stats().size == 20
    assert other.replay_buffer.sample(500).discounts.min() == 0.25

    plain = model_of(SAC, "Pendulum-v1", None, n_steps=3, gamma=0.5)
    plain.load_replay_buffer(path)
    assert plain.replay_buffer.sample(500).discounts.min() == 0.125
    assert plain.replay_buffer.table.client.address != client.address

    small = model_of(SAC, "Pendulum-v1", {"address": client, "table": "c"}, buffer_size=12)
    with pytest.warns(UserWarning, match="newest 12 of the 20"):
        small.load_replay_buffer(path)

    unlike = model_of(DQN, "CartPole-v1", {"address": client, "table": "d"}).learn(8)
    with pytest.raises(replayring.InvalidArgument, match=r"float32\[3\].* but .*float32\[4\]"):
        unlike.load_replay_buffer(path)
    assert unlike.replay_buffer.size() == 8
    unlike.replay_buffer.close()


def test_a_copy_is_independent_and_has_no_address_or_token(client):
    ours = ReplayBuffer(30, VECTOR, ACTIONS, address=client.address, token="some-secret")
    assert pickle.loads(pickle.dumps(ours)).size() == 0
    feed(episodes(VECTOR, 1), 5, ours)
    saved = pickle.dumps(ours)
    assert b"some-secret" not in saved
    assert client.address.encode() not in saved
    copy = pickle.loads(saved)
    feed(episodes(VECTOR, 1), 2, copy)
    assert (ours.size(), copy.size()) == (5, 7)
    ours.close()
