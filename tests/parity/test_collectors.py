"""TorchRL's real collectors write, and one of its real losses reads."""

import functools

import pytest
import torch
from torchrl.collectors import (
    AsyncBatchedCollector,
    Collector,
    MultiAsyncCollector,
    MultiSyncCollector,
)
from torchrl.data import StreamingSliceSampler
from torchrl.objectives import DQNLoss, SoftUpdate

from replayring.torchrl import RemoteReplayBuffer
from tests.parity.collecting import make_env, make_policy
from tests.support.processes import eventually

LENGTH = 5
FRAMES = {"frames_per_batch": 40, "total_frames": 400, "init_random_frames": 80}


@pytest.fixture
def policy():
    torch.manual_seed(0)
    return make_policy()


def make_buffer(client, **options):
    # Without trajectory ids, nothing but the streams keeps the workers' records apart.
    sampler = StreamingSliceSampler(slice_len=LENGTH, end_key=("next", "done"))
    return RemoteReplayBuffer(client.address, "replay", capacity=10_000, sampler=sampler, **options)


def example(policy):
    return next(iter(Collector(make_env, policy, frames_per_batch=2, total_frames=2)))


def assert_consecutive(buffer):
    slices = buffer.sample(LENGTH * 1000).reshape(-1, LENGTH)
    assert torch.equal(slices["observation"][:, 1:], slices["next", "observation"][:, :-1])
    assert (slices["step_count"].diff(dim=1) == 1).all()
    return slices


@pytest.mark.parametrize("extend_buffer", [True, False])
def test_a_single_process_collector_feeds_a_recurrent_loss(client, policy, extend_buffer):
    buffer = make_buffer(client, schema=example(policy), batch_size=8 * LENGTH)
    loss = DQNLoss(policy, action_space="one_hot")
    SoftUpdate(loss, tau=0.1)
    optimizer = torch.optim.Adam(loss.parameters(), 0.02)
    for batches, _ in enumerate(
        Collector(make_env, policy, replay_buffer=buffer, extend_buffer=extend_buffer, **FRAMES), 1
    ):
        assert len(buffer) >= 40 * batches or len(buffer) == 400
    assert (buffer.write_count, buffer.table.stats().streams) == (400, 2)
    acted = assert_consecutive(buffer)["action_value"].any(-1)
    assert acted.any()
    assert not acted.all()

    losses = []
    for _ in range(30):
        error = loss(buffer.sample())["loss"]
        optimizer.zero_grad()
        error.backward()
        optimizer.step()
        losses.append(error.item())
    assert all(parameter.grad.any() for parameter in policy[0].parameters())
    assert sum(losses[-5:]) < sum(losses[:5]) / 2


def test_without_a_schema_the_policys_keys_are_added_after_the_warm_up(client, policy):
    buffer = make_buffer(client)
    list(Collector(make_env, policy, replay_buffer=buffer, **FRAMES))
    assert_consecutive(buffer)
    assert buffer["action_value"].any(-1).unique().tolist() == [False, True]


def test_workers_of_a_multi_process_collector_never_share_a_slice(client, policy):
    buffer = make_buffer(client, schema=example(policy))
    collector = MultiSyncCollector([make_env] * 2, policy, replay_buffer=buffer, **FRAMES)
    try:
        for batches, _ in enumerate(collector, 1):
            assert buffer.write_count == 40 * batches
    finally:
        collector.shutdown()
    assert (buffer.write_count, buffer.table.stats().streams) == (400, 4)
    assert_consecutive(buffer)


def test_an_asynchronous_collector_writes_while_the_learner_samples(client, policy):
    buffer = make_buffer(client, schema=example(policy))
    collector = MultiAsyncCollector(
        [make_env] * 2, policy, replay_buffer=buffer, **FRAMES | {"total_frames": -1}
    )
    try:
        collector.start()
        eventually(lambda: buffer.write_count >= 400 and buffer.table.stats().streams == 4, 200)
        assert assert_consecutive(buffer)["action_value"].any()
    finally:
        collector.async_shutdown()


def test_a_collector_that_interleaves_its_environments_is_routed(client, policy):
    buffer = make_buffer(client, routing_key="env_index")
    collector = AsyncBatchedCollector(
        [functools.partial(make_env, 0)] * 3,
        policy=policy,
        replay_buffer=buffer,
        frames_per_batch=30,
        total_frames=240,
    )
    try:
        list(collector)
    finally:
        collector.shutdown()
    assert (buffer.write_count, buffer.table.stats().streams) == (240, 3)
    assert_consecutive(buffer)
