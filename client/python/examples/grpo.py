"""Trains a tiny language model with GRPO: two generators, a scorer and two trainer ranks.

Each is a process, and they talk only through the daemon. One rank is killed on the way, with groups
in its hands. They go back to the queue, and it learns from them once it has been restarted.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import signal
import time
from typing import Any

import numpy as np
import torch

import replayring
from grpo_model import LanguageModel, draw_prompts, grpo_loss, reward

GENERATORS, RANKS = 2, 2
# A group is the completions of one prompt. A rank learns from GROUPS of them in each step.
GROUP_SIZE, GROUPS = 8, 16
MAX_LAG, LEASE, REPORT_EVERY = 4, 2, 10


def create_table(client: replayring.Client) -> replayring.Table:
    """A group is an episode. The scorer reads the table's own view, and the trainers follow it."""
    queue: dict[str, Any] = {"episodes": True, "fallback": "none", "lease": LEASE}
    table = client.create_table(
        "rollouts",
        # Generators wait when it is full, which keeps them close to the trainers.
        stream_capacity=RANKS * GROUPS * GROUP_SIZE,
        ragged=["tokens", "log_probs"],
        defaults={"reward": np.float32("nan")},
        **queue,
    )
    table.view("train", after="default", version_key="step", when_full="block", **queue)
    return table


def load_policy(client: replayring.Client, model: LanguageModel) -> int:
    """Returns the number of steps that the weights have been trained for."""
    policy = client.fetch("policy")[1]
    model.load_state_dict({name: torch.as_tensor(w) for name, w in policy["weights"].items()})
    return int(policy["step"])


def generate(table: replayring.Table, number: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(1 + number)
    model, places = LanguageModel(), np.arange(GROUPS * GROUP_SIZE)
    with table.writer(f"generator-{number}") as writer:
        while True:
            step = load_policy(table.client, model)
            prompts = draw_prompts(GROUPS).repeat_interleave(GROUP_SIZE, 0)
            tokens, log_probs = model.complete(prompts)
            writer.extend(
                {
                    "prompt": prompts,
                    "tokens": tokens,
                    "log_probs": log_probs,
                    "step": np.full(len(places), step),
                    "next": {"done": places % GROUP_SIZE == GROUP_SIZE - 1},
                }
            )
            writer.flush()


def score(table: replayring.Table) -> None:
    while True:
        batch = table.sample(GROUPS, at_least=1, keys=["prompt", "tokens"])
        batch.ack({"reward": np.array([*map(reward, batch.data["prompt"], batch.data["tokens"])])})


def contribution(model: LanguageModel, batch: replayring.Batch) -> dict[str, Any]:
    """One rank's part of a step."""
    data = batch.data
    (tokens, mask), (log_probs, _) = data["tokens"].padded(0), data["log_probs"].padded(0)
    arrays = data["prompt"], tokens, mask, log_probs, data["reward"].reshape(-1, GROUP_SIZE)
    model.zero_grad()
    grpo_loss(model, *map(torch.as_tensor, arrays)).backward()
    gradients = {name: weights.grad for name, weights in model.named_parameters()}
    return {"gradients": gradients, "reward": data["reward"].mean(), "receipt": batch.receipt}


def await_step(client: replayring.Client, name: str, step: int) -> Any:
    version, published = client.fetch(name)
    while published["step"] < step:
        version, published = client.fetch(name, newer_than=version)
    return published


def follow(table: replayring.Table, rank: int, dies_at: int | None = None) -> None:
    """A rank other than 0. It has no state of its own to lose."""
    torch.set_num_threads(1)
    client, queue, model = table.client, table.view("train"), LanguageModel()
    while True:
        step = load_policy(client, model)
        batch = queue.sample(GROUPS, min_version=step - MAX_LAG)
        if step == dies_at:
            os.kill(os.getpid(), signal.SIGKILL)
        client.publish(f"rank-{rank}", contribution(model, batch) | {"step": step})
        # After a restart, the step may have been made with what its predecessor had published.
        if batch.receipt not in await_step(client, "policy", step + 1)["receipts"]:
            batch.release()


def lead(table: replayring.Table, steps: int) -> None:
    """Rank 0, which also averages the gradients and publishes the weights."""
    torch.set_num_threads(1)
    client, queue, model = table.client, table.view("train"), LanguageModel()
    optimizer, rewards = torch.optim.Adam(model.parameters(), 5e-3, fused=True), []
    load_policy(client, model)
    for step in range(steps):
        parts = [contribution(model, queue.sample(GROUPS, min_version=step - MAX_LAG))]
        parts += [await_step(client, f"rank-{rank}", step) for rank in range(1, RANKS)]
        for name, weights in model.named_parameters():
            weights.grad = sum(torch.as_tensor(part["gradients"][name]) for part in parts) / RANKS
        optimizer.step()
        receipts = b"".join(part["receipt"] for part in parts)
        policy = {"step": step + 1, "weights": model.state_dict(), "receipts": receipts}
        client.publish("policy", policy)
        # Only now is it safe to forget the groups. Any process may acknowledge a receipt.
        queue.ack(receipts)
        rewards += [part["reward"] for part in parts]
        if (step + 1) % REPORT_EVERY == 0:
            print(f"step {step + 1}: mean reward {np.mean(rewards):.2f}", flush=True)
            rewards.clear()


def train(client: replayring.Client, steps: int) -> None:
    table, context = create_table(client), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    # Before any process starts, since the daemon may have these names from another job.
    torch.manual_seed(0)
    client.publish("policy", {"step": 0, "weights": LanguageModel().state_dict()})
    for rank in range(1, RANKS):
        client.publish(f"rank-{rank}", {"step": -1})

    def start(job: Any, *arguments: Any) -> Any:
        process = context.Process(target=job, args=(table, *arguments), daemon=True)
        process.start()
        return process

    leader, doomed = start(lead, steps), start(follow, 1, steps // 2)
    others = [start(score), *(start(generate, number) for number in range(GENERATORS))]
    others += [start(follow, rank) for rank in range(2, RANKS)]
    doomed.join()
    print(f"rank 1 has ended with status {doomed.exitcode}; restarting it", flush=True)
    # As with a real scheduler, the restart takes longer than a lease.
    time.sleep(LEASE + 0.5)
    others.append(start(follow, 1))
    leader.join()
    for process in others:
        process.kill()
        process.join()
    if leader.exitcode:
        raise SystemExit("rank 0 has failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", help="of a running daemon; by default one is started")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        address = arguments.address or stack.enter_context(replayring.LocalServer()).address
        client = replayring.Client(address)
        train(client, arguments.steps)
        stats = client.table("rollouts").view("train").stats()
    print(
        f"groups: {stats.finished} learned from, {stats.redelivered} served again, "
        f"{stats.stale_dropped} too old, {stats.fresh_dropped} lost"
    )


if __name__ == "__main__":
    main()
