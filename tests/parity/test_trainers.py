"""TorchRL's own trainers, with only the buffer wrapped."""

import json
import shutil
import subprocess
import sys

import pytest
from torchrl.checkpoint import Checkpoint
from torchrl.data import PrioritizedSampler, SamplerWithoutReplacement

import replayring
from replayring.torchrl import RemoteReplayBuffer, remote
from tests.parity.training import FRAMES, assert_trains, fingerprint, make_trainer, prioritized
from tests.parity.twins import buffer
from tests.support.processes import ROOT

OFF_POLICY = ("DQN", "SAC", "TD3", "DDPG", "IQL", "CQL")


@pytest.mark.parametrize("collection", ["sync", "thread"])
@pytest.mark.parametrize("name", OFF_POLICY)
def test_off_policy_trainers_train_with_priorities(client, name, collection):
    # Pacing keeps a collecting thread from finishing before the learner has begun.
    pacing = {} if collection == "sync" else {"samples_per_insert": 1, "ratio_tolerance": 32}
    rb = remote(prioritized(), client, **pacing)
    assert_trains(make_trainer(name, rb, collection), rb)
    # With synchronous collection, these trainers store no batch before they begin to learn.
    assert len(rb) == rb.write_count == FRAMES - 16 * (collection == "sync")
    rb.table.alter(samples_per_insert=None)
    # CQLTrainer gives every record the same priority, in a local buffer too.
    assert (len(rb.sample(8 * FRAMES)["priority_weight"].unique()) > 1) == (name != "CQL")
    rb.shutdown()


def test_a_collector_in_another_process_feeds_a_trainer_but_not_a_second_run(client):
    rb = remote(prioritized(), client, samples_per_insert=1, ratio_tolerance=32)
    assert_trains(make_trainer("SAC", rb, "process"), rb)
    assert rb.write_count >= FRAMES
    # The policy's outputs come only after the warm-up.
    assert (rb["scale"][:32] == 0).all()
    assert (rb["scale"] > 0).any()
    with pytest.raises(replayring.AlreadyExists, match="if_exists"):
        remote(prioritized(), client, samples_per_insert=1, ratio_tolerance=32)


def test_ppo_learns_from_each_record_once_an_epoch(client):
    rb = remote(buffer(16, sampler=SamplerWithoutReplacement(), batch_size=4), client)
    assert_trains(make_trainer("PPO", rb, num_epochs=2), rb)
    assert rb.table.stats().sampled == rb.write_count == 2 * FRAMES


def test_ppo_learns_while_a_thread_collects(client):
    rb = buffer(16, sampler=SamplerWithoutReplacement(), batch_size=4)
    remote(rb, client, samples_per_insert=1, ratio_tolerance=32)
    assert_trains(make_trainer("PPO", rb, "thread", num_epochs=1), rb)
    assert (len(rb), rb.write_count) == (16, FRAMES)


@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_trainers_take_a_remote_replay_buffer_too(client, name):
    sampler = SamplerWithoutReplacement() if name == "PPO" else PrioritizedSampler(16, 1, 1)
    rb = RemoteReplayBuffer(client, "t", capacity=16, sampler=sampler, batch_size=4)
    assert_trains(make_trainer(name, rb), rb)


def test_a_trainer_is_rolled_back_to_its_checkpoint_in_a_new_process(server, client, tmp_path):
    rb, saved = remote(prioritized(), client), []
    trainer = make_trainer("DQN", rb, checkpoint=Checkpoint(), save_trainer_file=tmp_path / "last")

    def save_midway():
        if trainer.collected_frames == 48:
            trainer.save_trainer(force_save=True)
            shutil.copytree(tmp_path / "last", tmp_path / "midway")
            saved.extend(fingerprint(trainer, rb))

    trainer.register_op("post_steps", save_midway)
    assert_trains(trainer, rb)
    assert (saved[:3], len(rb)) == ([48, 32, 32], 48)
    command = [sys.executable, "-m", "tests.parity.training", server.address, tmp_path / "midway"]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    loaded, finished = json.loads(output.splitlines()[-1])
    assert loaded == saved
    assert finished[:3] == [96, 80, 80]
