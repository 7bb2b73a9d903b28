"""A daemon, Gymnasium actors and a learner, each in a process of its own, with live figures."""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import sys
import time
from multiprocessing.synchronize import Event

import gymnasium as gym
import numpy as np

import replayring

SLICES, SLICE_LEN = 16, 16
ROW = "{:>7}  {:>10}  {:>12}  {:>13}  {:>6}  {:>9}  {:>9}"


def act(table: replayring.Table, number: int, stop: Event) -> None:
    """Plays CartPole by leaning into the fall, with some noise."""
    env = gym.make("CartPole-v1")
    random = np.random.default_rng(number)
    observation, _ = env.reset(seed=number)
    is_init = True
    with table.writer(f"actor-{number}") as writer:
        while not stop.is_set():
            action = int(observation[2] + observation[3] + random.normal(0, 0.5) > 0)
            following, reward, terminated, truncated, _ = env.step(action)
            done = terminated or truncated
            writer.append(
                {
                    "observation": observation,
                    "action": action,
                    "is_init": is_init,
                    "next": {
                        "observation": following,
                        "reward": reward,
                        "done": done,
                        "terminated": terminated,
                        "truncated": truncated,
                    },
                }
            )
            observation, is_init = env.reset()[0] if done else following, done


def learn(table: replayring.Table, seconds: int, step_seconds: float) -> None:
    """Samples and checks batches, and sleeps where a training step would be."""
    table.sample(1, fresh=False)
    print(
        ROW.format(
            "second", "stored", "records in/s", "records out/s", "fresh", "median ms", "p99 ms"
        )
    )
    for second in range(1, seconds + 1):
        before, started = table.stats(), time.perf_counter()
        latencies, fresh = [], []
        while (asked := time.perf_counter()) < started + 1:
            batch = table.sample(SLICES)
            latencies.append(1000 * (time.perf_counter() - asked))
            fresh.append(batch.fresh.mean())
            steps = batch.data
            if not np.array_equal(
                steps["observation"][:, 1:], steps["next"]["observation"][:, :-1]
            ):
                sys.exit("a slice is not consecutive steps of one episode")
            time.sleep(step_seconds)
        after, elapsed = table.stats(), time.perf_counter() - started
        figures = (
            f"{after.size:,}",
            f"{(after.inserted - before.inserted) / elapsed:,.0f}",
            f"{(after.sampled - before.sampled) / elapsed:,.0f}",
            f"{np.mean(fresh):.0%}",
            *(f"{latency:.2f}" for latency in np.percentile(latencies, [50, 99])),
        )
        print(ROW.format(second, *figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, help="default: 3, or 2 for each shard")
    parser.add_argument("--shards", type=int, default=1, help="daemons that share the table")
    parser.add_argument("--seconds", type=int, default=15)
    parser.add_argument("--step-ms", type=float, default=1.0, help="the learner's training step")
    arguments = parser.parse_args()
    if arguments.shards < 1:
        parser.error("--shards must be at least 1")
    actor_count = arguments.actors or max(3, 2 * arguments.shards)

    context = multiprocessing.get_context("spawn")
    stop = context.Event()
    with contextlib.ExitStack() as stack:
        addresses = [
            stack.enter_context(replayring.LocalServer("--shard-index", str(index))).address
            for index in range(arguments.shards)
        ]
        table = replayring.Client(addresses).create_table(
            "cartpole", stream_capacity=100_000, slice_len=SLICE_LEN
        )
        print(
            f"{actor_count} actors stream CartPole-v1 to {', '.join(addresses)}.\n"
            f"A learner samples {SLICES} slices of {SLICE_LEN} steps at a time.\n",
            flush=True,
        )
        actors = [
            context.Process(target=act, args=(table, number, stop), daemon=True)
            for number in range(actor_count)
        ]
        learner = context.Process(
            target=learn, args=(table, arguments.seconds, arguments.step_ms / 1000), daemon=True
        )
        for process in (*actors, learner):
            process.start()
        learner.join()
        stop.set()
        for actor in actors:
            actor.join()
        if any(process.exitcode for process in (*actors, learner)):
            sys.exit("a process failed")
        stats = table.stats()
        print(
            f"\n{stats.inserted:,} records went in and {stats.sampled:,} came out, "
            f"in {stats.fresh_served:,} fresh and {stats.fallback_served:,} uniform slices."
        )
        for shard in range(arguments.shards) if arguments.shards > 1 else ():
            held = [stream for stream in table.streams() if stream.shard == shard]
            names = ", ".join(stream.name for stream in held) or "no stream"
            print(f"Shard {shard} took {sum(s.end for s in held):,} records, from {names}.")


if __name__ == "__main__":
    main()
