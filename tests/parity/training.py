"""TorchRL's own trainers with tiny networks. As a program, it resumes one from a checkpoint.

Usage: python -m tests.parity.training ADDRESS CHECKPOINT
"""

import json
import sys

import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torchrl import objectives
from torchrl.checkpoint import Checkpoint
from torchrl.collectors import Collector, MultiAsyncCollector
from torchrl.data import LazyTensorStorage, TensorDictPrioritizedReplayBuffer
from torchrl.envs import GymEnv, RewardSum, StepCounter, TransformedEnv
from torchrl.modules import MLP, ProbabilisticActor, QValueActor, TanhNormal, ValueOperator
from torchrl.objectives.value import GAE
from torchrl.trainers import algorithms
from torchrl.trainers.algorithms.td3 import TD3OptimizationStepper

from replayring.torchrl import remote

FRAMES, STEPS = 64, 2


def make_env(name="Pendulum-v1"):
    return TransformedEnv(GymEnv(name), StepCounter()).append_transform(
        RewardSum(["reward"], ["reward_sum"])
    )


def cartpole():
    return make_env("CartPole-v1")


def _net(inputs, outputs):
    return MLP(inputs, outputs, num_cells=[8])


def _parts(name, spec):
    """The policy and the loss."""
    if name == "DQN":
        policy = QValueActor(_net(4, 2), spec=spec)
        return policy, objectives.DQNLoss(policy, action_space=spec)
    q, value = ValueOperator(_net(4, 1), ["observation", "action"]), ValueOperator(_net(3, 1))
    if name in ("TD3", "DDPG"):
        policy = TensorDictModule(_net(3, 1), ["observation"], ["action"])
        if name == "TD3":
            return policy, objectives.TD3Loss(policy, q, action_spec=spec)
        return policy, objectives.DDPGLoss(policy, q)
    net = torch.nn.Sequential(_net(3, 2), NormalParamExtractor())
    policy = ProbabilisticActor(
        TensorDictModule(net, ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        spec=spec,
        distribution_class=TanhNormal,
        return_log_prob=name == "PPO",
    )
    losses = {
        "SAC": lambda: objectives.SACLoss(policy, q),
        "IQL": lambda: objectives.IQLLoss(policy, q, value),
        "CQL": lambda: objectives.CQLLoss(policy, q, num_random=2),
        "PPO": lambda: objectives.ClipPPOLoss(policy, value),
    }
    return policy, losses[name]()


def prioritized():
    storage = LazyTensorStorage(100_000)
    return TensorDictPrioritizedReplayBuffer(alpha=0.7, beta=0.5, storage=storage, batch_size=8)


def make_trainer(name, rb, collection="sync", frames=FRAMES, **options):
    """`collection` is "sync", or "thread" or "process" for asynchronous collection."""
    make = cartpole if name == "DQN" else make_env
    policy, loss = _parts(name, make().action_spec)
    collecting = {
        "frames_per_batch": 16,
        "total_frames": frames,
        "init_random_frames": 0 if name == "PPO" else 32,
        "replay_buffer": None if collection == "sync" else rb,
    }
    if name == "PPO" and collection != "sync":
        # The trainer never sees a collected batch, so advantages are computed on the way in.
        critic = ValueOperator(_net(3, 1)).requires_grad_(False)
        collecting["postproc"] = GAE(gamma=0.9, lmbda=0.9, value_network=critic)
        options["add_gae"] = False
    if collection == "process":
        collector = MultiAsyncCollector([make], policy, **collecting)
    else:
        collector = Collector(make(), policy, **collecting)
    if name == "TD3":
        networks = loss.actor_network_params, loss.qvalue_network_params
        optimizers = (torch.optim.Adam(network.values(True, True)) for network in networks)
        options["optimization_stepper"] = TD3OptimizationStepper(*optimizers)
    else:
        options["optimizer"] = torch.optim.Adam(loss.parameters())
    if name != "PPO":
        options["target_net_updater"] = objectives.SoftUpdate(loss, tau=0.1)
    return getattr(algorithms, f"{name}Trainer")(
        collector=collector,
        total_frames=frames,
        frame_skip=1,
        optim_steps_per_batch=None if name == "PPO" else STEPS,
        loss_module=loss,
        replay_buffer=rb,
        async_collection=collection != "sync",
        progress_bar=False,
        **options,
    )


def assert_trains(trainer, rb):
    def weights():
        return torch.cat([p.detach().flatten() for p in trainer.loss_module.parameters()])

    before = weights()
    trainer.train()
    assert weights().isfinite().all()
    assert not torch.equal(weights(), before)
    assert rb.table.stats().sampled > 0


def fingerprint(trainer, rb):
    observations = rb["observation"].double().sum().item()
    return [trainer.collected_frames, len(rb), rb.write_count, observations]


def main(address, path):
    rb = remote(prioritized(), address, if_exists="join")
    trainer = make_trainer("DQN", rb, frames=96, checkpoint=Checkpoint())
    trainer.load_from_file(path)
    loaded = fingerprint(trainer, rb)
    assert_trains(trainer, rb)
    print(json.dumps([loaded, fingerprint(trainer, rb)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
