"""Replay for SAC: transitions from a Gymnasium vector environment, mixed with demonstrations."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

import replayring

ENVS, BATCH = 4, 256


def collect(table: replayring.Table, steps: int, is_demonstration: bool) -> None:
    envs = gym.make_vec("Pendulum-v1", ENVS)
    observations, _ = envs.reset(seed=int(is_demonstration))
    # After an episode's end, Gymnasium's next step only resets. It is no transition.
    is_filler = np.zeros(ENVS, bool)
    with table.vector_writer([f"env-{number}" for number in range(ENVS)]) as writer:
        for _ in range(steps):
            # Pushing along with the swing lifts the pendulum. A policy would choose here.
            swing = 2 * np.sign(observations[:, 2:])
            actions = swing if is_demonstration else envs.action_space.sample()
            following, rewards, terminated, truncated, _ = envs.step(actions)
            record = {
                "observation": observations,
                "action": actions,
                "next": {"observation": following, "reward": rewards, "terminated": terminated},
            }
            writer.append(record, mask=~is_filler)
            observations, is_filler = following, terminated | truncated


def concatenate(first: Any, second: Any) -> Any:
    if isinstance(first, dict):
        return {name: concatenate(first[name], second[name]) for name in first}
    return np.concatenate([first, second])


def mixed_batch(online: replayring.Table, demonstrations: replayring.Table) -> Any:
    """Half from each. Bootstrap from ("next", "observation") unless ("next", "terminated")."""
    return concatenate(online.sample(BATCH // 2).data, demonstrations.sample(BATCH // 2).data)


def fill(client: replayring.Client) -> tuple[replayring.Table, replayring.Table]:
    online = client.create_table("online", stream_capacity=250_000, min_size=1000)
    demonstrations = client.create_table("demonstrations", stream_capacity=10_000)
    collect(demonstrations, 300, is_demonstration=True)
    collect(online, 600, is_demonstration=False)
    return online, demonstrations


def main() -> None:
    with replayring.LocalServer() as server:
        rewards = mixed_batch(*fill(replayring.Client(server.address)))["next"]["reward"]
    online, shown = rewards.reshape(2, -1).mean(1)
    print(f"mean reward in a batch: {online:.2f} online, {shown:.2f} in the demonstrations")


if __name__ == "__main__":
    main()
