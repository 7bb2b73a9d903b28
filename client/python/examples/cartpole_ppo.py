"""Solves CartPole-v1 with PPO.

Each actor process fetches the policy, plays one rollout with it, and waits for the next policy. A
stream holds exactly one rollout, so the table is the on-policy batch. The learner writes advantages
into it, and then goes through it in shuffled epochs.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import time
from typing import Any

import gymnasium as gym
import numpy as np
import torch

import replayring

ACTORS, ROLLOUT, EPOCHS, BATCH = 2, 1024, 10, 256
DISCOUNT, LAMBDA, CLIP, GOAL = 0.98, 0.9, 0.2, 475


def make_network(outputs: int) -> Any:
    nn = torch.nn
    return nn.Sequential(
        nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


def chance_of_right(weights: dict[str, Any], observation: Any) -> Any:
    """The policy in NumPy, which is quicker than torch for one observation."""
    hidden = observation
    for layer in "02":
        hidden = np.tanh(hidden @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"])
    left, right = weights["4.weight"] @ hidden + weights["4.bias"]
    return 1 / (1 + np.exp(left - right))


def evaluate(policy: Any, seed: int) -> float:
    """The mean return of 100 new episodes, taking the likelier action."""
    envs = gym.make_vec("CartPole-v1", 100)
    observations, _ = envs.reset(seed=seed)
    returns, playing = np.zeros(100), np.ones(100, bool)
    while playing.any():
        actions = policy(torch.as_tensor(observations)).argmax(1).numpy()
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        returns += rewards * playing
        playing &= ~(terminated | truncated)
    return float(returns.mean())


def act(table: replayring.Table, number: int, seed: int) -> None:
    env, random = gym.make("CartPole-v1"), np.random.default_rng([seed, number])
    observation, _ = env.reset(seed=seed * ACTORS + number)
    version = None
    with table.writer(f"actor-{number}") as writer:
        while True:
            version, weights = table.client.fetch("ppo-policy", newer_than=version)
            for _ in range(ROLLOUT):
                right = chance_of_right(weights, observation)
                action = int(random.random() < right)
                following, reward, terminated, truncated, _ = env.step(action)
                done = terminated or truncated
                writer.append(
                    {
                        "observation": observation,
                        "action": action,
                        "log_prob": np.log(right if action else 1 - right),
                        "next": {
                            "observation": following,
                            "reward": reward,
                            "terminated": terminated,
                            "done": done,
                        },
                    }
                )
                observation = env.reset()[0] if done else following


@torch.no_grad()  # type: ignore[untyped-decorator]
def estimate_advantages(critic: Any, rollouts: Any) -> dict[str, Any]:
    """Generalized advantage estimation, over [actors, time]."""
    outcome = rollouts["next"]
    value = critic(rollouts["observation"])[..., 0]
    following = critic(outcome["observation"])[..., 0] * ~outcome["terminated"]
    advantage = outcome["reward"] + DISCOUNT * following - value
    carried = DISCOUNT * LAMBDA * ~outcome["done"]
    for step in reversed(range(ROLLOUT - 1)):
        advantage[:, step] += carried[:, step] * advantage[:, step + 1]
    normalized = (advantage - advantage.mean()) / advantage.std()
    return {"advantage": normalized, "target": advantage + value}


def ppo_loss(policy: Any, critic: Any, steps: Any) -> Any:
    choices = torch.distributions.Categorical(logits=policy(steps["observation"]))
    ratio = (choices.log_prob(steps["action"]) - steps["log_prob"]).exp()
    advantage = steps["advantage"]
    gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    error = critic(steps["observation"])[:, 0] - steps["target"]
    return (error**2 / 2 - gain).mean()


def learn(table: replayring.Table, seed: int, iterations: int) -> None:
    """Stops once the actors' episodes, and then 100 new ones, have a mean return of GOAL."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    policy, critic = make_network(2), make_network(1)
    optimizer = torch.optim.Adam([*policy.parameters(), *critic.parameters()], 1e-3)
    rollouts = table.view("rollouts", slice_len=ROLLOUT, cross_episodes=True, fallback="none")
    for iteration in range(1, iterations + 1):
        table.client.publish("ppo-policy", policy.state_dict())
        played = rollouts.sample(ACTORS)
        table.update(played.handles, estimate_advantages(critic, played.to_tensordict()))
        episodes = table.episodes(total=("next", "reward"))
        score = np.mean([e.total or 0 for e in episodes if e.finished and not e.partial])
        print(f"{iteration * ACTORS * ROLLOUT:,} steps: mean return {score:.1f}", flush=True)
        if score >= GOAL and (tested := evaluate(policy, seed=10**6 + iteration)) >= GOAL:
            print(f"solved: 100 new episodes have a mean return of {tested:.1f}")
            return
        for _ in range(EPOCHS):
            for batch in table.epoch(BATCH):
                optimizer.zero_grad()
                ppo_loss(policy, critic, batch.to_tensordict()).backward()
                optimizer.step()


def train(client: replayring.Client, seed: int, iterations: int) -> None:
    table = client.create_table(
        "ppo",
        stream_capacity=ROLLOUT,
        fallback="epoch",
        seed=seed,
        # Actors leave these two to the learner.
        defaults={"advantage": 0.0, "target": 0.0},
    )
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        for number in range(ACTORS):
            actor = context.Process(target=act, args=(table, number, seed))
            actor.start()
            stack.callback(actor.terminate)
        learn(table, seed, iterations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--iterations", type=int, default=100, help="at most")
    arguments, started = parser.parse_args(), time.monotonic()
    with replayring.LocalServer() as server:
        train(replayring.Client(server.address), arguments.seed, arguments.iterations)
    print(f"took {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
