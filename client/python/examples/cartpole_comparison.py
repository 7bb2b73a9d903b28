"""Runs cartpole_dqn.py's learner through the daemon, and on TorchRL's buffer in its own process."""

from __future__ import annotations

import argparse
import time
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

import cartpole_dqn as dqn
import replayring
from learning_curve import Curve, save_curves


def train_in_process(seed: int, updates: int) -> Curve:
    """With the same warm-up, the same replay ratio, and every start as likely as another."""
    weights: dqn.Weights = {}
    steps = dqn.play(seed, lambda: weights)
    storage = LazyTensorStorage(dqn.CAPACITY)
    buffer = TensorDictReplayBuffer(storage=storage)

    def sample() -> Any:
        for _ in range(dqn.BATCH // dqn.SAMPLES_PER_STEP if len(buffer) else dqn.WARM_UP):
            buffer.add(TensorDict(next(steps)))
        # The ring is read by age, counted from its oldest record.
        ages = np.random.randint(len(buffer) - dqn.STEPS_AHEAD, size=(dqn.BATCH, 1))
        slots = torch.from_numpy(
            buffer.write_count - len(buffer) + ages + np.arange(dqn.STEPS_AHEAD)
        )
        done = storage[:]["next", "done"][slots % dqn.CAPACITY]
        real = done.cumsum(1) - done.long() == 0
        rewards = storage[:]["next", "reward"][slots % dqn.CAPACITY]
        returns = (rewards * real * dqn.DISCOUNT ** torch.arange(dqn.STEPS_AHEAD)).sum(1)
        first, spans = slots[:, 0], real.sum(1)
        batch = storage[first % dqn.CAPACITY].set("gamma", dqn.DISCOUNT**spans)
        outcome = storage[(first + spans - 1) % dqn.CAPACITY]["next"]
        return batch.set("next", outcome.set("reward", returns))

    np.random.seed(seed)
    return dqn.learn(sample, weights.update, seed, updates)


def train_through_daemon(seed: int, updates: int) -> Curve:
    with replayring.LocalServer() as server:
        return dqn.train(replayring.Client(server.address), seed, updates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--updates", type=int, default=100_000, help="at most")
    parser.add_argument("--picture", default="cartpole.png")
    arguments = parser.parse_args()
    runs: dict[str, list[Curve]] = {}
    for seed in range(arguments.seeds):
        for name, train in (("replayring", train_through_daemon), ("in process", train_in_process)):
            started = time.monotonic()
            curve = train(seed, arguments.updates)
            runs.setdefault(name, []).append(curve)
            print(
                f"{name}, seed {seed}: mean return {curve[-1][1]:.1f} after {curve[-1][0]} "
                f"updates and {time.monotonic() - started:.0f} s",
                flush=True,
            )
    save_curves(runs, dqn.GOAL, arguments.picture)


if __name__ == "__main__":
    main()
