"""Batches that mix a Minari dataset with online records. Only the dataset's actions are 1."""

import minari
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer
from tensordict import TensorDict
from torchrl import data as rl

import replayring
from replayring.torchrl import RemoteReplayBuffer, remote
from tests.parity.twins import buffer

pytestmark = pytest.mark.filterwarnings("ignore:.* is set to None", "ignore:env_spec is None")


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    """Two episodes, whose observations count 0, 1, 2."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = EpisodeBuffer(
        observations=np.arange(4, dtype=np.float32),
        actions=np.ones(3, np.float32),
        rewards=[1, 1, 1],
        terminations=[False, False, True],
        truncations=[False] * 3,
    )
    space = Box(-9, 9, (), np.float32)
    return minari.create_dataset_from_buffers(
        "shown-v0", [episode] * 2, observation_space=space, action_space=space
    )


def online(**more):
    now, flags = torch.arange(6.0), torch.zeros(6, 1, dtype=torch.bool)
    after = {"observation": now + 1, "reward": torch.zeros(6, 1)}
    after |= dict.fromkeys(("done", "terminated", "truncated"), flags)
    return TensorDict({"observation": now, "action": torch.zeros(6), "next": after} | more, [6])


MAKERS = {
    "local": lambda client, name, sampler: buffer(sampler=sampler),
    "wrapped": lambda client, name, sampler: remote(buffer(sampler=sampler), client, name),
    "for a table": lambda client, name, sampler: RemoteReplayBuffer(
        client, name, capacity=20, sampler=sampler
    ),
}


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("table_kind", ["wrapped", "for a table"])
@pytest.mark.parametrize(
    "sampler",
    [
        rl.RandomSampler,
        lambda: rl.PrioritizedSampler(20, 1, 1),
        lambda: rl.SliceSampler(slice_len=2),
    ],
)
def test_an_ensemble_takes_half_of_each_batch_from_each(client, dataset, kind, table_kind, sampler):
    recent = MAKERS[kind](client, "recent", sampler())
    shown = MAKERS[table_kind](client, "shown", sampler())
    shown.table.import_minari(dataset, progress=False)
    for _ in range(4):
        recent.extend(online())
    batch = rl.ReplayBufferEnsemble(recent, shown, sample_from_all=True).sample(8)
    assert batch["action"].reshape(2, 4).tolist() == [[0] * 4, [1] * 4]
    assert torch.equal(batch["next", "observation"], batch["observation"] + 1)


def test_torchrls_offline_to_online_buffer_takes_two_tables(client, dataset):
    shown = remote(rl.ReplayBuffer(storage=rl.LazyTensorStorage(9)), client, "shown")
    shown.table.import_minari(dataset, progress=False)
    rb = rl.OfflineToOnlineReplayBuffer(shown, online_capacity=9, offline_fraction=0.25)
    with pytest.raises(replayring.InvalidArgument, match=r"remote\(rb.online_buffer\)"):
        remote(rb, client)
    remote(rb.online_buffer, client)
    rb.extend(online())
    assert rb.sample(8)["action"].tolist() == [1] * 2 + [0] * 6
    assert client.table("replay").stats().size == 6


def test_an_import_makes_the_trajectory_key_that_the_sampler_names(client, dataset):
    rb = remote(buffer(sampler=rl.SliceSampler(slice_len=3, traj_key="episode")), client)
    rb.table.import_minari(dataset, progress=False)
    rb.extend(online(episode=torch.zeros(6, dtype=torch.int64)))
    batch = rb.sample(300).reshape(100, 3)
    assert batch["episode"].unique().tolist() == [-2, -1, 0]
    assert (batch["observation"].diff() == 1).all()


def test_an_import_beside_online_records_says_that_it_will_age_out(client, dataset):
    rb = remote(rl.TensorDictReplayBuffer(storage=rl.LazyTensorStorage(12, ndim=2)), client)
    rb.extend(online().reshape(2, 3))
    with pytest.warns(UserWarning, match="push the imported records out") as said:
        rb.table.import_minari(dataset, progress=False)
    assert len(said) == 1
    assert rb.sample(99)["action"].any()
    for _ in range(2):
        rb.extend(online().reshape(2, 3))
    assert not rb.sample(99)["action"].any()


def test_trajectory_ids_that_come_after_an_import_are_refused_with_a_remedy(client, dataset):
    rb = remote(buffer(sampler=rl.SliceSampler(slice_len=2)), client)
    rb.table.import_minari(dataset, progress=False)
    with pytest.raises(replayring.InvalidArgument, match=r"'episode'.*after the buffer's first"):
        rb.extend(online(episode=torch.zeros(6, dtype=torch.int64)))
    assert len(rb) == 6
