"""DreamerV3's use of replay, with a fixed recurrence where its world model would be.

Slices run through episode ends, and keep their stored `is_init` flags, at which the model resets.
Each has one record more than is trained on, whose stored state is where the model starts. The
states that it computes are written back, so a later slice need not start from zeros.
"""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

import replayring

SLICES, LENGTH, LATENT = 16, 64, 32
MIXING = np.random.default_rng(0).normal(size=(4, LATENT)).astype(np.float32)


def observe(state: Any, observations: Any, is_init: Any) -> Any:
    """The states after each step: [slices, time, LATENT]."""
    states = []
    for time in range(observations.shape[1]):
        state = np.tanh(0.9 * state * ~is_init[:, time, None] + observations[:, time] @ MIXING)
        states.append(state)
    return np.stack(states, axis=1)


def act(table: replayring.Table, seed: int, steps: int) -> None:
    env = gym.make("CartPole-v1")
    env.action_space.seed(seed)
    observation, _ = env.reset(seed=seed)
    is_init = True
    with table.writer(f"env-{seed}") as writer:
        for _ in range(steps):
            state = np.zeros(LATENT, np.float32)
            writer.append({"observation": observation, "is_init": is_init, "state": state})
            observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
            if is_init := terminated or truncated:
                observation, _ = env.reset()


def learn(table: replayring.Table, updates: int) -> None:
    with table.batches(SLICES, prefetch=2) as batches:
        for _ in range(updates):
            batch = next(batches)
            data = batch.data
            states = observe(
                data["state"][:, 0], data["observation"][:, 1:], data["is_init"][:, 1:]
            )
            table.update_async(batch.handles[:, 1:], {"state": states})
    table.flush_updates()


def state_error(table: replayring.Table) -> float:
    """How far the stored states are from those of a run over a whole stream."""
    data = table.read("env-0")
    exact = observe(data["state"][:1], data["observation"][None], data["is_init"][None])[0]
    return float(np.abs(data["state"] - exact).mean())


def main() -> None:
    with replayring.LocalServer() as server:
        table = replayring.Client(server.address).create_table(
            "dreamer",
            stream_capacity=10_000,
            slice_len=LENGTH + 1,
            cross_episodes=True,
            init_key=None,
        )
        for seed in range(4):
            act(table, seed, steps=1000)
        before = state_error(table)
        learn(table, updates=200)
        print(f"the error of the stored states went from {before:.4f} to {state_error(table):.4f}")


if __name__ == "__main__":
    main()
