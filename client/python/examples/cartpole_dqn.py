"""Trains a dueling n-step double DQN on CartPole-v1.

Actor processes and the learner talk only through the daemon: steps one way, weights the other.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tqdm import tqdm

import replayring
from learning_curve import Curve, save_curves

ACTORS, STEPS_AHEAD, BATCH, DISCOUNT = 2, 5, 128, 0.99
WARM_UP, CAPACITY, SAMPLES_PER_STEP = 2000, 100_000, 32
GOAL, EVALUATE_EVERY, PUBLISH_EVERY = 475, 500, 10
# This brings the four numbers of an observation to about the same range.
SCALE = np.array([2, 2, 10, 2], np.float32)

Weights = dict[str, Any]
Records = dict[str, Any]


def make_network() -> Any:
    """Its outputs are a state's value, and the advantage of pushing right.

    The two actions' values differ too little for it to learn them reliably as separate outputs.
    """
    nn = torch.nn
    return nn.Sequential(
        nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    )


def action_values(network: Any, observations: Any) -> Any:
    value, advantage = network(observations * torch.from_numpy(SCALE)).unbind(1)
    return torch.stack([value - advantage, value + advantage], 1)


def best_action(weights: Weights, observation: Any) -> Any:
    """The network in NumPy, which is quicker than torch for one observation."""
    hidden = observation * SCALE
    for layer in "02":
        hidden = np.maximum(hidden @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"], 0)
    return (hidden @ weights["4.weight"][1] + weights["4.bias"][1] > 0).astype(np.int64)


def play(seed: int, latest: Callable[[], Weights]) -> Iterator[Records]:
    """Yields steps for ever, exploring less as it goes."""
    env, random = gym.make("CartPole-v1"), np.random.default_rng(seed)
    observation, _ = env.reset(seed=seed)
    for step in range(sys.maxsize):
        if step % 32 == 0:
            weights = latest()
        explores = random.random() < max(0.02, 1 - step / 5000)
        action = int(random.integers(2) if explores else best_action(weights, observation))
        following, reward, terminated, truncated, _ = env.step(action)
        done = terminated or truncated
        outcome = {
            "observation": following,
            "reward": reward,
            "terminated": terminated,
            "done": done,
        }
        yield {"observation": observation, "action": action, "next": outcome}
        observation = env.reset()[0] if done else following


def evaluate(weights: Weights, episodes: int, seed: int) -> float:
    envs = gym.make_vec("CartPole-v1", episodes)
    observations, _ = envs.reset(seed=seed)
    returns, playing = np.zeros(episodes), np.ones(episodes, bool)
    while playing.any():
        observations, rewards, terminated, truncated, _ = envs.step(
            best_action(weights, observations)
        )
        returns += rewards * playing
        playing &= ~(terminated | truncated)
    return float(returns.mean())


def td_loss(network: Any, target: Any, batch: Any) -> Any:
    """A transition spans up to STEPS_AHEAD steps, and "gamma" is the discount over all of them."""
    outcome = batch["next"]
    with torch.no_grad():
        choice = action_values(network, outcome["observation"]).argmax(1, keepdim=True)
        value = action_values(target, outcome["observation"]).gather(1, choice)[:, 0]
        goal = outcome["reward"] + batch["gamma"] * ~outcome["terminated"] * value
    estimate = action_values(network, batch["observation"]).gather(1, batch["action"][:, None])
    return torch.nn.functional.mse_loss(estimate[:, 0], goal)


def learn(
    sample: Callable[[], Any],
    publish: Callable[[Weights], object],
    seed: int,
    updates: int,
    goal: float = GOAL,
) -> Curve:
    """Stops once 100 episodes that it has not seen have a mean return of `goal`."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    network = make_network()
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    curve: Curve = []
    with tqdm(range(updates + 1), unit=" updates", mininterval=1) as progress:
        for update in progress:
            if update % PUBLISH_EVERY == 0:
                weights = {name: leaf.numpy().copy() for name, leaf in network.state_dict().items()}
                publish(weights)
            if update % EVALUATE_EVERY == 0:
                curve.append((update, evaluate(weights, 100, seed=10**6 + update)))
                progress.set_postfix(mean_return=curve[-1][1], refresh=False)
                if curve[-1][1] >= goal:
                    break
            if update % 100 == 0:
                target.load_state_dict(network.state_dict())
            optimizer.zero_grad()
            td_loss(network, target, sample()).backward()
            optimizer.step()
    return curve


def act(table: replayring.Table, number: int, seed: int) -> None:
    """Ends when the learner drops the table."""
    with contextlib.suppress(replayring.NotFound), table.writer(f"actor-{number}") as writer:
        for record in play(seed * ACTORS + number, lambda: table.client.fetch("policy")[1]):
            writer.append(record)


def create_table(client: replayring.Client, name: str = "cartpole") -> replayring.Table:
    return client.create_table(
        name,
        stream_capacity=CAPACITY // ACTORS,
        next_of=True,
        min_size=WARM_UP,
        samples_per_insert=SAMPLES_PER_STEP,
        ratio_tolerance=2000,
    )


def train(client: replayring.Client, seed: int, updates: int) -> Curve:
    table = create_table(client)
    context = multiprocessing.get_context("spawn")
    actors = [
        context.Process(target=act, args=(table, n, seed), daemon=True) for n in range(ACTORS)
    ]
    for actor in actors:
        actor.start()
    with table.batches(BATCH, n_step=STEPS_AHEAD, gamma=DISCOUNT) as batches:
        curve = learn(
            lambda: next(batches).to_tensordict(),
            lambda weights: client.publish("policy", weights),
            seed,
            updates,
        )
    client.drop_table(table.name)
    for actor in actors:
        actor.join()
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", help="of a running daemon; by default one is started")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=100_000, help="at most")
    parser.add_argument("--picture", default="cartpole.png")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        address = arguments.address or stack.enter_context(replayring.LocalServer()).address
        curve = train(replayring.Client(address), arguments.seed, arguments.updates)
    save_curves({"replayring": [curve]}, GOAL, arguments.picture)
    print(f"mean return {curve[-1][1]:.1f} after {curve[-1][0]} updates; see {arguments.picture}")


if __name__ == "__main__":
    main()
