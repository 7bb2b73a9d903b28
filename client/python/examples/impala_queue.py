"""An IMPALA-style queue: each unroll is learned from once, in the order in which it was finished.

None is lost. Actors wait if the learner falls behind, and an unroll goes back to the queue if its
learner dies before acknowledging it.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np

import replayring

ACTORS, UNROLL, UNROLLS_EACH, BATCH = 4, 20, 30, 8


def act(table: replayring.Table, number: int) -> None:
    env, random = gym.make("CartPole-v1"), np.random.default_rng(number)
    observation, _ = env.reset(seed=number)
    with table.writer(f"actor-{number}") as writer:
        for _ in range(UNROLLS_EACH):
            version, policy = table.client.fetch("policy")
            for _ in range(UNROLL):
                right = 1 / (1 + np.exp(-observation @ policy["weights"]))
                action = int(random.random() < right)
                following, reward, terminated, truncated, _ = env.step(action)
                done = terminated or truncated
                writer.append(
                    {
                        "observation": observation,
                        "action": action,
                        # V-trace corrects for the policy that acted.
                        "log_prob": np.log(right if action else 1 - right),
                        "policy_version": version,
                        "next": {"observation": following, "reward": reward, "done": done},
                    }
                )
                observation = env.reset()[0] if done else following
            # It waits here while its stream is full, so the next unroll has a recent policy.
            writer.flush()


def run(client: replayring.Client) -> list[replayring.Batch]:
    table = client.create_table(
        "unrolls",
        stream_capacity=BATCH * UNROLL,
        slice_len=UNROLL,
        cross_episodes=True,
        fallback="none",
        lease=30,
        when_full="block",
    )
    policy = {"weights": np.array([0, 0, 10, 2], np.float32)}
    client.publish("policy", policy)
    batches = []
    with ThreadPoolExecutor(ACTORS) as pool:
        actors = pool.map(act, [table] * ACTORS, range(ACTORS))
        for _ in range(ACTORS * UNROLLS_EACH // BATCH):
            batch = table.sample(BATCH)
            # A V-trace step on the batch would change the policy here.
            client.publish("policy", policy)
            batch.ack()
            batches.append(batch)
        list(actors)
    return batches


def main() -> None:
    with replayring.LocalServer() as server:
        client = replayring.Client(server.address)
        unrolls = sum(len(batch) for batch in run(client))
        dropped = client.table("unrolls").stats().fresh_dropped
        print(f"{unrolls} unrolls learned from, {dropped} dropped")


if __name__ == "__main__":
    main()
