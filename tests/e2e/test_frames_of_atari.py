"""Real frames, stacked by the usual libraries, are stored about once each."""

import signal

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from torchrl.envs import CatFrames, GymWrapper, TransformedEnv

from tests.support.frames import atari_frames
from tests.support.records import assert_same_bits, leaves, write
from tests.support.stacks import folder_bytes, stacked

STEPS, EPISODE, FRAME_BYTES = 300, 70, 105 * 80


class Film(gym.Env):
    """Plays back a game's frames, in one small channel, so that the emulator runs only once."""

    def __init__(self, axis):
        frames = atari_frames("Seaquest", STEPS + 60)[40:, ::2, ::2, 1]
        self._frames = iter(frames if axis is None else np.expand_dims(frames, (1, 3)[axis]))
        shape = {None: (105, 80), 0: (1, 105, 80), -1: (105, 80, 1)}[axis]
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self._steps = 0
        return next(self._frames).copy(), {}

    def step(self, action):
        self._steps += 1
        return next(self._frames).copy(), 0.0, self._steps == EPISODE, False, {}


def by_gymnasium(padding):
    env, records = gym.wrappers.FrameStackObservation(Film(None), 4, padding_type=padding), []
    before, _ = env.reset()
    for _ in range(STEPS):
        after, _, done, _, _ = env.step(0)
        records.append({"obs": before, "next": {"obs": after, "done": done}})
        before = env.reset()[0] if done else after
    return stacked(records)


def by_stable_baselines(axis):
    env = VecFrameStack(DummyVecEnv([lambda: Film(axis)]), 4, ("first", "last")[axis])
    before, records = env.reset()[0].copy(), []
    for _ in range(STEPS):
        (after,), _, (done,), (info,) = env.step(np.zeros(1, int))
        final = info.get("terminal_observation", after)
        records.append({"obs": before, "next": {"obs": final.copy(), "done": done}})
        before = after.copy()
    return stacked(records)


def by_torchrl(axis, padding):
    stack = CatFrames(4, dim=(-3, -1)[axis], in_keys="observation", out_keys="obs", padding=padding)
    env = TransformedEnv(GymWrapper(Film(axis)), stack)
    rollout = env.rollout(STEPS, break_when_any_done=False)
    return rollout.select("obs", ("next", "obs"), ("next", "done")).numpy()


@pytest.mark.parametrize(
    ("make", "axis"),
    [
        pytest.param(lambda: by_gymnasium("reset"), 0, id="gymnasium"),
        pytest.param(lambda: by_gymnasium("zero"), 0, id="gymnasium with zeros"),
        pytest.param(lambda: by_stable_baselines(0), 0, id="sb3, channels first"),
        pytest.param(lambda: by_stable_baselines(-1), -1, id="sb3, channels last"),
        pytest.param(lambda: by_torchrl(0, "same"), 0, id="torchrl, channels first"),
        pytest.param(lambda: by_torchrl(-1, "constant"), -1, id="torchrl, channels last"),
    ],
)
def test_memory_and_disk_hold_about_one_frame_a_record(daemon, make, axis):
    records, client = make(), daemon.start()
    assert records["obs"].shape[1:] == ((4, 105, 80), (105, 80, 4))[axis]
    assert records["next"]["done"].sum() == STEPS // EPISODE
    # Frames that stood still would be found repeated along any axis.
    assert len(np.unique(records["obs"].reshape(STEPS, -1).view(f"V{4 * FRAME_BYTES}"))) > 250
    options = {"stream_capacity": STEPS, "next_of": True, "frame_stack": {"obs": (4, axis)}}
    table = write(client.create_table("once", **options), records)
    enough = 1.1 * STEPS * FRAME_BYTES
    assert table.stats().bytes < enough
    assert folder_bytes(daemon.folder) < enough
    for is_from_the_log in (True, False):
        if not is_from_the_log:
            client.checkpoint()
        daemon.stop(signal.SIGKILL)
        assert folder_bytes(daemon.folder) < enough
        daemon.start()
        assert table.stats().bytes < enough
        assert_same_bits(table.read("env"), records)

    packed = write(client.create_table("packed", compression={"obs": "lz4"}, **options), records)
    assert packed.stats().bytes < table.stats().bytes / 2
    for batch in (table.sample(64), packed.sample(64)):
        expected = {key: value[batch.starts] for key, value in leaves(records).items()}
        assert_same_bits(leaves(batch.data), expected)
