"""RemoteReplayBuffer works on after a KeyboardInterrupt at any line of its own."""

import itertools

import torch
from tensordict import TensorDict
from torchrl.data import PrioritizedSampler

from replayring.torchrl import RemoteReplayBuffer
from tests.support.interrupts import interrupt_everywhere


def test_at_every_line_of_a_training_step(client):
    sampler = PrioritizedSampler(10_000, alpha=1.0, beta=1.0)
    buffer = RemoteReplayBuffer(
        client, "t", sampler=sampler, capacity=10_000, batch_size=1, prefetch=1
    )
    numbers, whole = itertools.count(1), []

    def add(number):
        buffer.add(TensorDict(value=torch.tensor(number), td_error=torch.tensor(2.0)))

    def prepare():
        whole.append(next(numbers))
        add(whole[-1])
        return [next(numbers)]

    def train(number):
        add(number)
        buffer.update_tensordict_priority(buffer.sample())

    # What lies beneath the adapter has tests of its own.
    files = interrupt_everywhere(
        train, prepare, lambda file: "replayring/torchrl/" in file or file == __file__
    )
    assert any(file.endswith("torchrl/_streams.py") for file in files)
    buffer.close()
    [stream] = buffer.table.streams()
    values = buffer.table.read(stream.name)["value"].tolist()
    assert values == sorted(set(values))
    assert [value for value in values if value % 2] == whole
