"""Stable-Baselines3's interface of a replay buffer, on a table."""

from __future__ import annotations

import warnings
from os import PathLike
from typing import Any

import numpy as np
from stable_baselines3.common import buffers
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.utils import get_device

from replayring._adapting import Address, check_if_exists, connect
from replayring._base.arguments import as_int, as_name
from replayring._base.errors import InvalidArgument
from replayring._table import Table
from replayring._transport.credentials import Tls
from replayring.sb3 import _saving
from replayring.sb3._layout import FrameStack, Layout
from replayring.sb3._link import Link
from replayring.sb3._model import Returns, calling_model
from replayring.sb3._rewards import normalized_returns

_FORMAT = 1
_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


class ReplayBuffer(buffers.ReplayBuffer):  # type: ignore[misc]
    """In place of Stable-Baselines3's ReplayBuffer, DictReplayBuffer and NStepReplayBuffer.

    Without an `address` it starts a private daemon, which ends with the buffer. `if_exists` is
    "error", "clear" or "join", for a table that has records. `n_steps` and `gamma` default to the
    model's. `frame_stack` is the number of frames in an observation, and `compression` their
    codec. docs/transitions.md has the rest.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        address: Address | None = None,
        table: str = "replay",
        if_exists: str = "error",
        n_steps: int | None = None,
        gamma: float | None = None,
        frame_stack: FrameStack = None,
        compression: str | None = None,
        token: str | None = None,
        token_file: str | PathLike[str] | None = None,
        timeout: float | None = None,
        tls: Tls | bool | None = None,
    ) -> None:
        # The base classes' constructors would allocate the arrays, and assign `pos` and `full`.
        check_if_exists(if_exists)
        if optimize_memory_usage:
            raise InvalidArgument(
                "leave optimize_memory_usage off: next observations are stored once without it"
            )
        if address is None and (token, token_file, timeout, tls) != (None,) * 4:
            raise InvalidArgument("token, token_file, timeout and tls need an address")
        if address is None and if_exists == "join":
            warnings.warn(
                'if_exists="join" has no address, so it starts an empty private daemon; the '
                "replay_buffer_kwargs given to a model's load() replace all of the saved ones",
                stacklevel=2,
            )
        self.n_envs = as_int("n_envs", n_envs, low=1)
        self.buffer_size = max(as_int("buffer_size", buffer_size, low=1) // self.n_envs, 1)
        self.observation_space, self.action_space = observation_space, action_space
        self.obs_shape = get_obs_shape(observation_space)
        self.action_dim = get_action_dim(action_space)
        self.device = get_device(device)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self._storage = {"frame_stack": frame_stack, "compression": compression}
        model = calling_model("_setup_model")
        self._returns = Returns(n_steps, gamma, model)
        self._link = Link(
            None if address is None else connect(address, token, token_file, timeout, tls),
            as_name("table name", table),
            if_exists,
            Layout(observation_space, action_space, frame_stack, compression),
            self.buffer_size,
            self.n_envs,
            self._returns.n_steps,
            None if model is None or if_exists == "join" else model.seed,
        )

    @property
    def table(self) -> Table:
        """The table, once all that was added so far is in it."""
        return self._link.flushed()

    @property
    def n_steps(self) -> int:
        return self._returns.n_steps

    @property
    def gamma(self) -> float | None:
        return self._returns.gamma

    @property
    def pos(self) -> int:
        added = self._link.stats().inserted + self._link.earlier_records
        return added // self.n_envs % self.buffer_size

    @property
    def full(self) -> bool:
        return self.size() == self.buffer_size

    def size(self) -> int:
        """Steps of `n_envs` transitions, including those that other buffers have added."""
        return min(-(-self._link.stats().size // self.n_envs), self.buffer_size)

    def add(
        self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[Any]
    ) -> None:
        timeouts = np.zeros(self.n_envs, bool)
        if self.handle_timeout_termination:
            timeouts[:] = [info.get("TimeLimit.truncated", False) for info in infos]
        self._link.append(self._link.layout.step(obs, next_obs, action, reward, done, timeouts))

    def sample(self, batch_size: int, env: Any = None) -> Any:
        table, gamma, discounts = self._link.filled(), self.gamma, None
        if self.n_steps == 1 or gamma is None:
            data = table.sample(batch_size).data
            rewards = self._normalize_reward(data["next"]["reward"], env)
        else:
            data = table.sample(batch_size, n_step=self.n_steps, gamma=gamma).data
            is_raw = env is None or not env.norm_reward
            rewards = data["next"]["reward"] if is_raw else normalized_returns(data, gamma, env)
            discounts = self._tensors(data["gamma"].reshape(-1, 1))
        samples = DictReplayBufferSamples if self._link.layout.is_dict else ReplayBufferSamples
        return samples(
            observations=self._tensors(self._normalize_obs(data["observation"], env)),
            actions=self._tensors(data["action"]),
            next_observations=self._tensors(self._normalize_obs(data["next"]["observation"], env)),
            dones=self._tensors(data["next"]["terminated"].astype(np.float32).reshape(-1, 1)),
            rewards=self._tensors(rewards.reshape(-1, 1)),
            discounts=discounts,
        )

    def _tensors(self, arrays: Any) -> Any:
        if isinstance(arrays, dict):
            return {name: self._tensors(arrays[name]) for name in self.obs_shape}
        return self.to_torch(arrays, copy=False)

    def reset(self) -> None:
        """Empties the table, of other buffers' records too."""
        # A first use must still heed `if_exists`.
        self._link.flushed()
        self._link.clear()

    def close(self) -> None:
        """Returns once all that was added is stored, and on disk if the daemon has one."""
        self._link.close()

    def _get_samples(self, batch_inds: Any, env: Any = None) -> Any:
        raise InvalidArgument("the daemon draws the transitions, so they cannot be chosen by index")

    def __getattr__(self, name: str) -> Any:
        advice = "; its records are in a daemon, so use buffer.table.read" * (name in _ARRAYS)
        raise AttributeError(f"replayring's ReplayBuffer has no attribute {name!r}{advice}")

    def __getstate__(self) -> dict[str, Any]:
        """The records, but neither the address nor the token."""
        arguments = {
            "buffer_size": self.buffer_size * self.n_envs,
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "device": self.device,
            "n_envs": self.n_envs,
            "handle_timeout_termination": self.handle_timeout_termination,
            "n_steps": self.n_steps,
            "gamma": self.gamma,
        }
        records = _saving.save(self._link)
        return {"format": _FORMAT, "arguments": arguments | self._storage, "records": records}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A model that has such a buffer keeps its table and settings. Other copies are private."""
        if state["format"] != _FORMAT:
            raise InvalidArgument(f"the saved buffer has format {state['format']}, not {_FORMAT}")
        model = calling_model("load_replay_buffer")
        if model is not None and isinstance(model.replay_buffer, ReplayBuffer):
            self.__dict__ = dict(vars(model.replay_buffer))
        else:
            arguments = state["arguments"]
            if model is not None:
                n_steps = getattr(model.replay_buffer, "n_steps", model.n_steps)
                arguments |= {"n_envs": model.n_envs, "n_steps": n_steps, "gamma": model.gamma}
            ReplayBuffer.__init__(self, **arguments)
            self._returns = Returns(self.n_steps, self.gamma, model)
        _saving.load(self._link, state["records"])
