"""Configurations in Hydra, through which TorchRL also builds TD-MPC2's networks."""

import hydra
import torch
from omegaconf import OmegaConf
from torchrl.collectors import Collector
from torchrl.data import SliceSampler
from torchrl.envs import GymEnv
from torchrl.modules import TdMpc2Planner
from torchrl.objectives import TdMpc2Loss
from torchrl.trainers.algorithms import TdMpc2Trainer
from torchrl.trainers.algorithms.configs import modules

from replayring.torchrl import remote
from tests.parity.training import FRAMES, STEPS, assert_trains
from tests.parity.twins import buffer, first, values


def test_a_hydra_config_names_remote(server, client):
    config = OmegaConf.create(f"""
        _target_: replayring.torchrl.remote
        address: "{server.address}"
        table: from_hydra
        compression: {{obs: lz4}}
        rb:
          _target_: torchrl.data.TensorDictReplayBuffer
          batch_size: 99
          storage: {{_target_: torchrl.data.LazyTensorStorage, max_size: 9}}
    """)
    rb = hydra.utils.instantiate(config)
    rb.extend(first(2))
    assert values(rb) == [0, 1]
    assert client.table("from_hydra").options["compression"] == {("obs",): "lz4"}


def test_td_mpc2_trains(client):
    sizes = {"latent_dim": 8, "action_dim": 1, "mlp_dim": 8}
    world, prior, critics = map(
        hydra.utils.instantiate,
        (
            modules.TdMpc2WorldModelConfig(observation_dim=3, encoder_dim=8, **sizes),
            modules.TdMpc2PolicyPriorConfig(**sizes),
            modules.TdMpc2QEnsembleConfig(num_q=2, **sizes),
        ),
    )
    loss = TdMpc2Loss(world, prior, critics, horizon=3)
    sampler = SliceSampler(slice_len=3, output_layout="batch_time")
    rb = remote(buffer(999, sampler=sampler), client)
    search = {"num_samples": 4, "num_elites": 2, "num_pi_trajs": 1, "iterations": 1}
    planner = TdMpc2Planner(world, prior, critics, horizon=3, **search)
    collector = Collector(
        GymEnv("Pendulum-v1"),
        planner,
        frames_per_batch=16,
        total_frames=FRAMES,
        auto_register_policy_transforms=True,
    )
    trainer = TdMpc2Trainer(
        collector=collector,
        planner=planner,
        total_frames=FRAMES,
        loss_module=loss,
        optimizer_model=torch.optim.Adam([*world.parameters(), *critics.parameters()]),
        optimizer_actor=torch.optim.Adam(prior.parameters()),
        replay_buffer=rb,
        batch_size=4,
        optim_steps_per_batch=STEPS,
        progress_bar=False,
    )
    assert_trains(trainer, rb)
    assert rb.table.stats().fallback_served == 4 * STEPS * FRAMES // 16
