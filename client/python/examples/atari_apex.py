"""Trains Ape-X on an Atari game: a dueling double DQN, with many actors and prioritized replay.

Actors write plain one-step transitions. The daemon stores each frame once, draws by priority,
makes 3-step returns, paces the two sides, and carries the weights back.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import multiprocessing
import time
from typing import Any

import numpy as np
import torch
from ale_py import ALEInterface, LoggerMode
from ale_py.vector_env import AtariVectorEnv

import replayring

ENVS_PER_ACTOR, STEPS_AHEAD, DISCOUNT, SAMPLES_PER_STEP = 4, 3, 0.99, 4
PUBLISH_EVERY, FETCH_EVERY, TARGET_EVERY, REPORT_EVERY = 25, 100, 500, 250


def make_envs(game: str, count: int) -> Any:
    """An observation is the last four frames, uint8 [4, 84, 84]. Rewards are clipped."""
    ALEInterface.setLoggerMode(LoggerMode.Error)
    return AtariVectorEnv(game, count, num_threads=1)


def make_network(envs: Any) -> Any:
    """Its outputs are a state's value, and then each action's advantage."""
    nn = torch.nn
    return nn.Sequential(
        *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 512), nn.ReLU()),
        nn.Linear(512, 1 + int(envs.single_action_space.n)),
    )


def action_values(network: Any, frames: Any) -> Any:
    outputs = network(torch.as_tensor(frames, device=network[0].weight.device) / 255)
    return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True)


def act(table: replayring.Table, game: str, number: int, actors: int) -> None:
    """Ends when the learner drops the table."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    envs, random = make_envs(game, ENVS_PER_ACTOR), np.random.default_rng(number)
    network, each = make_network(envs), np.arange(ENVS_PER_ACTOR)
    ids = number + actors * each
    # Each environment explores at its own rate, from 0.4 down to 0.4 ** 8.
    epsilons = 0.4 ** np.linspace(1, 8, actors * ENVS_PER_ACTOR)[ids]
    frames, _ = envs.reset(seed=int(number * ENVS_PER_ACTOR))
    values = action_values(network, frames).numpy()
    # After an episode's end, Gymnasium's next step only resets. It is no transition.
    done = np.zeros(ENVS_PER_ACTOR, bool)
    streams = [f"env-{env}" for env in ids]
    with contextlib.suppress(replayring.NotFound), table.vector_writer(streams) as writer:
        while True:
            network.load_state_dict(table.client.fetch(table.name, like=network.state_dict())[1])
            for _ in range(FETCH_EVERY):
                guesses = random.integers(values.shape[1], size=ENVS_PER_ACTOR)
                explores = random.random(ENVS_PER_ACTOR) < epsilons
                actions = np.where(explores, guesses, values.argmax(1))
                following, rewards, terminated, truncated, _ = envs.step(actions)
                next_values = action_values(network, following).numpy()
                goals = rewards + DISCOUNT * ~terminated * next_values.max(1)
                is_real, done = ~done, terminated | truncated
                outcome = {"frames": following, "reward": rewards.astype(np.float32)}
                record = {
                    "frames": frames,
                    "action": actions,
                    "priority": np.abs(goals - values[each, actions]),
                    "next": outcome | {"terminated": terminated, "done": done},
                }
                writer.append(record, mask=is_real)
                frames, values = following, next_values


def td_errors(network: Any, target: Any, batch: Any) -> Any:
    outcome = batch["next"]
    with torch.no_grad():
        choice = action_values(network, outcome["frames"]).argmax(1, keepdim=True)
        value = action_values(target, outcome["frames"]).gather(1, choice)[:, 0]
        goal = outcome["reward"] + batch["gamma"] * ~outcome["terminated"] * value
    return goal - action_values(network, batch["frames"]).gather(1, batch["action"][:, None])[:, 0]


def report(table: replayring.Table, update: int, seconds: float) -> None:
    stats = table.stats()
    # Of each environment, the last episode that is finished.
    last = {e.stream: e.total for e in table.episodes(total=("next", "reward")) if e.finished}
    score = f"{np.mean(np.array(list(last.values()))):.1f}" if last else "none yet"
    print(
        f"{seconds:.0f} s, {update:,} updates, {stats.inserted:,} steps, "
        f"{stats.bytes // stats.size:,} bytes a step, mean return {score}",
        flush=True,
    )


def learn(table: replayring.Table, arguments: argparse.Namespace) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = make_network(make_envs(arguments.game, 1)).to(device)
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), 2.5e-4, eps=1.5e-4, fused=True)
    started = time.monotonic()
    with table.batches(arguments.batch, n_step=STEPS_AHEAD, gamma=DISCOUNT) as batches:
        for update in range(arguments.updates):
            if update % PUBLISH_EVERY == 0:
                table.client.publish(table.name, network.state_dict())
            if update % TARGET_EVERY == 0:
                target.load_state_dict(network.state_dict())
            batch = next(batches)
            errors = td_errors(network, target, batch.to_tensordict().to(device))
            table.update_priorities_async(batch.handles, errors.abs())
            optimizer.zero_grad()
            (torch.as_tensor(batch.weights, device=device) * errors**2 / 2).mean().backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 40)
            optimizer.step()
            if (update + 1) % REPORT_EVERY == 0 or update + 1 == arguments.updates:
                report(table, update + 1, time.monotonic() - started)
    table.flush_updates()


def train(client: replayring.Client, arguments: argparse.Namespace) -> None:
    table = client.create_table(
        "apex",
        stream_capacity=arguments.capacity // (arguments.actors * ENVS_PER_ACTOR),
        next_of=True,
        frame_stack={"frames": 4},
        fallback="priority",
        priority_key="priority",
        priority_alpha=0.6,
        priority_beta=0.4,
        min_size=arguments.warm_up,
        samples_per_insert=SAMPLES_PER_STEP,
    )
    context = multiprocessing.get_context("spawn")
    actors = [
        context.Process(target=act, args=(table, arguments.game, n, arguments.actors), daemon=True)
        for n in range(arguments.actors)
    ]
    for actor in actors:
        actor.start()
    learn(table, arguments)
    client.drop_table(table.name)
    for actor in actors:
        actor.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", help="of a running daemon; by default one is started")
    parser.add_argument("--game", default="breakout")
    parser.add_argument("--actors", type=int, default=2, help="processes")
    parser.add_argument("--capacity", type=int, default=200_000, help="steps, of 7 kB each")
    parser.add_argument("--warm-up", type=int, default=5000, help="steps before the first update")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--updates", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        address = arguments.address or stack.enter_context(replayring.LocalServer()).address
        train(replayring.Client(address, timeout=600), arguments)


if __name__ == "__main__":
    main()
