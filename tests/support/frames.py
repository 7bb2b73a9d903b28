"""Real frames, of Atari games under a random policy."""

import functools

import ale_py
import gymnasium as gym
import numpy as np


@functools.cache
def atari_frames(game, count):
    """uint8 [count, 210, 160, 3]."""
    gym.register_envs(ale_py)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = gym.make(f"ALE/{game}-v5")
    env.action_space.seed(0)
    frames = [env.reset(seed=0)[0]]
    while len(frames) < count:
        frame, _, terminated, truncated, _ = env.step(env.action_space.sample())
        frames.append(env.reset()[0] if terminated or truncated else frame)
    return np.stack(frames)
