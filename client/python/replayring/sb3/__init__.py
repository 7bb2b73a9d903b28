"""A replay buffer for Stable-Baselines3, with its records in a daemon. It needs the `sb3` extra."""

from replayring.sb3._buffer import ReplayBuffer

__all__ = ["ReplayBuffer"]
