"""Like keepsakes.py, for what releases have had since 0.2.0.

Usage: later_keepsakes.py ADDRESS FOLDER, where the folder has the file "token".
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import DQN
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, TensorDictPrioritizedReplayBuffer

import replayring
import replayring.sb3
from replayring.torchrl import remote

TOKENS = [[1, 2, 3], [], [4], [5, 6]]
QUEUE = {"episodes": True, "fallback": "none", "lease": 600}


def rollouts(client):
    """Two episodes of two records."""
    table = client.create_table(
        "rollouts",
        stream_capacity=9,
        ragged=["tokens"],
        json=["info"],
        defaults={"reward": np.float32(0.5)},
        next_of={"next_obs": "obs"},
        frame_stack={"obs": 2},
        **QUEUE,
    )
    stacks = np.arange(5)[:, None] + [0, 1]
    with table.writer("env") as writer:
        writer.extend(
            {
                "tokens": replayring.Ragged.from_list(TOKENS, np.int32),
                "info": [{"step": step} for step in range(4)],
                "obs": stacks[:-1],
                "next_obs": stacks[1:],
                "next": {"done": [False, True] * 2},
            }
        )
    return table


def torchrl_buffer(client, table):
    local = TensorDictPrioritizedReplayBuffer(storage=LazyTensorStorage(9), alpha=1, beta=1)
    return remote(local, client, table)


def sb3_model(client, table):
    buffer = {"address": client, "table": table, "n_steps": 2}
    ours = {"replay_buffer_class": replayring.sb3.ReplayBuffer, "replay_buffer_kwargs": buffer}
    return DQN("MlpPolicy", "CartPole-v1", buffer_size=99, device="cpu", **ours)


def main(address, folder):
    client = replayring.Client(address, token_file=folder / "token")
    table = rollouts(client)
    train = table.view(
        "train", after="default", when_full="block", max_deliveries=3, version_key="reward", **QUEUE
    )
    passes = table.view("passes", fallback="epoch")
    leased = table.sample(2)
    leased.ack()

    buffer = torchrl_buffer(client, "torchrl")
    index = buffer.extend(TensorDict(value=[0, 1], batch_size=[2]))
    buffer.update_priority(index, torch.tensor([1.0, 4.0]))
    buffer.dumps(folder / "torchrl")

    model = sb3_model(client, "sb3").learn(8)
    model.save_replay_buffer(folder / "sb3.pkl")
    model.replay_buffer.close()

    keepsakes = {
        "source": replayring.__file__,
        "views": [(view, view.options) for view in (train, passes)],
        "batches": (leased, passes.sample(4, n_step=2, reward_key="reward")),
        "values": (table.stats(), table.episodes("reward"), table.schema),
        "buffer": buffer,
        "state_dict": buffer.state_dict(),
    }
    for name, value in keepsakes.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    for name, compressed in (("export", False), ("compressed", True)):
        table.export_memmap(folder / name, progress=False, compressed=compressed)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
