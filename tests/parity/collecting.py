"""An environment and a policy for collectors, in a module that their workers can import."""

import functools

import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.envs import GymEnv, InitTracker, SerialEnv, StepCounter, TransformedEnv
from torchrl.modules import GRUModule, QValueModule


def recurrent_module():
    return GRUModule(
        4, 8, in_keys=["observation", "state", "is_init"], out_keys=["features", ("next", "state")]
    )


def make_policy():
    head = TensorDictModule(torch.nn.Linear(8, 2), ["features"], ["action_value"])
    return TensorDictSequential(recurrent_module(), head, QValueModule("one_hot"))


def make_env(batch=2):
    single = functools.partial(GymEnv, "CartPole-v1")
    env = TransformedEnv(SerialEnv(batch, single) if batch else single(), InitTracker())
    env.append_transform(StepCounter())
    return env.append_transform(recurrent_module().make_tensordict_primer())
