"""One process of cartpole_dqn.py, for a cluster: the learner, or one of any number of actors.

They may start in any order. The token is taken from --token-file, or else from REPLAYRING_TOKEN.
"""

from __future__ import annotations

import argparse
import contextlib
import os

import replayring
from cartpole_dqn import BATCH, DISCOUNT, GOAL, STEPS_AHEAD, Weights, create_table, learn, play


def run_learner(client: replayring.Client, run: str, updates: int, goal: float) -> None:
    table = create_table(client, run)
    with table.batches(BATCH, n_step=STEPS_AHEAD, gamma=DISCOUNT) as batches:
        curve = learn(
            lambda: next(batches).to_tensordict(),
            lambda weights: client.publish(run, {"weights": weights, "finished": False}),
            0,
            updates,
            goal,
        )
    client.publish(run, client.fetch(run)[1] | {"finished": True})
    # Pacing holds back the actors' last records until they are sampled.
    with contextlib.suppress(replayring.Timeout):
        while True:
            table.sample(BATCH, timeout=3)
    print(f"mean return {curve[-1][1]:.1f} after {curve[-1][0]} updates")


def run_actor(client: replayring.Client, run: str, number: int) -> None:
    # The learner publishes once it has created the table.
    policy = client.fetch(run)[1]

    def latest() -> Weights:
        policy.update(client.fetch(run)[1])
        return dict(policy["weights"])

    steps = 0
    with client.table(run).writer(f"actor-{number}") as writer:
        for record in play(number, latest):
            if policy["finished"]:
                break
            writer.append(record)
            steps += 1
    print(f"wrote {steps} steps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["learner", "actor"])
    parser.add_argument("--address", required=True)
    parser.add_argument("--token-file", help="it may be replaced while the process runs")
    parser.add_argument("--run", default="cartpole", help="a new name for the table and weights")
    parser.add_argument("--number", type=int, default=0, help="of the actor")
    parser.add_argument("--updates", type=int, default=100_000, help="at most")
    parser.add_argument("--goal", type=float, default=GOAL, help="the mean return to stop at")
    arguments = parser.parse_args()
    token = None if arguments.token_file else os.environ.get("REPLAYRING_TOKEN")
    # Long enough for a pod to be moved.
    client = replayring.Client(
        arguments.address, token, token_file=arguments.token_file, timeout=600
    )
    if arguments.role == "learner":
        run_learner(client, arguments.run, arguments.updates, arguments.goal)
    else:
        run_actor(client, arguments.run, arguments.number)


if __name__ == "__main__":
    main()
