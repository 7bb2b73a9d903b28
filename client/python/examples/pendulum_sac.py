"""Trains Stable-Baselines3's SAC on Pendulum-v1, through the daemon and on its own buffer."""

from __future__ import annotations

import argparse
import time
from typing import Any

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import replayring.sb3


def train(buffer: dict[str, Any], seed: int, steps: int, episodes: int) -> float:
    """Returns the mean return. A random policy gets about -1,200, and a good one over -200."""
    model = SAC(
        "MlpPolicy",
        "Pendulum-v1",
        learning_rate=2e-3,
        batch_size=128,
        gamma=0.98,
        policy_kwargs={"net_arch": [64, 64]},
        seed=seed,
        **buffer,
    )
    model.learn(steps)
    env = make_vec_env("Pendulum-v1", episodes, seed=10**6)
    return float(evaluate_policy(model, env, episodes)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", help="of a running daemon; by default one is started")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--episodes", type=int, default=50, help="to evaluate on")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    table = {"address": arguments.address, "table": "pendulum", "if_exists": "clear"}
    buffers: dict[str, dict[str, Any]] = {
        "through the daemon": {
            "replay_buffer_class": replayring.sb3.ReplayBuffer,
            "replay_buffer_kwargs": table | {"n_steps": 3},
        },
        "on its own buffer": {"n_steps": 3},
    }
    for name, buffer in buffers.items():
        started = time.monotonic()
        score = train(buffer, arguments.seed, arguments.steps, arguments.episodes)
        print(f"{name}: mean return {score:.1f} in {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
