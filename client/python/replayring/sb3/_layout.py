"""The records that hold the transitions of an observation space and an action space."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape

from replayring._base.arguments import Key, as_int
from replayring._base.errors import InvalidArgument
from replayring._records.dtypes import Array, Shape

# A number of frames, or that and their axis.
Stack = int | tuple[int, int]
FrameStack = Stack | Mapping[str, Stack] | None


@dataclass(frozen=True)
class Part:
    """An array in one record."""

    dtype: str
    shape: Shape

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def rows(self, what: str, values: Any, count: int) -> Array:
        """Like Stable-Baselines3, it casts, and lets dimensions of size 1 come and go."""
        array, shape = np.asarray(values, self.dtype), (count, *self.shape)
        if array.shape != shape and _squeezed(array.shape) != _squeezed(shape):
            raise InvalidArgument(f"{what} must be shaped {list(shape)}, not {list(array.shape)}")
        return array.reshape(shape)


_NUMBER, _FLAG = Part("float32", ()), Part("bool", ())


def _squeezed(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


class Layout:
    """Turns the arguments of Stable-Baselines3's `add` into records."""

    def __init__(
        self, observation_space: Any, action_space: Any, frame_stack: FrameStack, codec: str | None
    ) -> None:
        shapes = get_obs_shape(observation_space)
        self.is_dict = isinstance(shapes, dict)
        # By the key in a Dict space. The name of a plain observation is None.
        self.observation: dict[str | None, Part] = {}
        for name, shape in shapes.items() if self.is_dict else [(None, shapes)]:
            if isinstance(shape, dict):
                raise InvalidArgument(f"the observation's {name!r} is a nested Dict; flatten it")
            space = observation_space if name is None else observation_space[name]
            self.observation[name] = Part(np.dtype(space.dtype).name, tuple(map(int, shape)))
        dtype = np.dtype(action_space.dtype).name.replace("float64", "float32")
        self.action = Part(dtype, (get_action_dim(action_space),))
        self.stacks = self._stacks(frame_stack)
        # Vectors are too short to gain from compression.
        self._codecs = {_key(n): codec for n, p in self.observation.items() if len(p.shape) > 1}
        if codec is not None and (codec not in ("lz4", "zstd") or not self._codecs):
            raise InvalidArgument(
                f'compression={codec!r}, but it must be "lz4" or "zstd", and needs an observation '
                "of two or more dimensions"
            )

    def _stacks(self, given: FrameStack) -> dict[str | None, tuple[int, int]]:
        if given is None:
            return {}
        by_name: Any = given
        if not isinstance(given, Mapping):
            by_name = dict.fromkeys(self.observation, given)
        if unknown := [name for name in by_name if name not in self.observation]:
            raise InvalidArgument(f"frame_stack names {unknown[0]!r}, which the observation lacks")
        return {name: _stack(stack, self.observation[name]) for name, stack in by_name.items()}

    def options(self) -> dict[str, Any]:
        """The table options that store each frame once."""
        stacks = {_key(name): stack for name, stack in self.stacks.items()}
        return {
            "next_of": {("next", "observation"): "observation"},
            "frame_stack": stacks or None,
            "compression": {key: codec for key, codec in self._codecs.items() if codec} or None,
        }

    def split(self, observation: Any) -> dict[str | None, Any]:
        return dict(observation) if self.is_dict else {None: observation}

    def join(self, parts: Mapping[str | None, Any]) -> Any:
        return parts if self.is_dict else parts[None]

    def example(self) -> dict[str, Any]:
        """A record of zeros, for the table's schema."""
        zeros = self.join({n: np.zeros(p.shape, p.dtype) for n, p in self.observation.items()})
        flags = {"done": np.False_, "terminated": np.False_}
        return {
            "observation": zeros,
            "action": np.zeros(self.action.shape, self.action.dtype),
            "next": {"observation": zeros, "reward": np.float32(0), **flags},
        }

    def step(
        self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, timeouts: Array
    ) -> dict[str, Any]:
        """A record for each environment."""
        count = len(timeouts)
        ends = _FLAG.rows("done", done, count)
        return {
            "observation": self._observations("obs", obs, count),
            "action": self.action.rows("action", action, count),
            "next": {
                "observation": self._observations("next_obs", next_obs, count),
                "reward": _NUMBER.rows("reward", reward, count),
                "done": ends | timeouts,
                "terminated": ends & ~timeouts,
            },
        }

    def _observations(self, what: str, given: Any, count: int) -> Any:
        if not self.is_dict:
            return self.observation[None].rows(what, given, count)
        if not isinstance(given, Mapping) or self.observation.keys() - given.keys():
            raise InvalidArgument(f"{what} must be a dict with the keys {list(self.observation)}")
        return {
            name: part.rows(f"{what}[{name!r}]", given[name], count)
            for name, part in self.observation.items()
        }


def _key(name: str | None) -> Key:
    return ("observation",) if name is None else ("observation", name)


def _stack(given: Stack, part: Part) -> tuple[int, int]:
    shape = part.shape
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    pair: Any = given if is_pair else (given, None)
    count = as_int("frame_stack", pair[0], low=1)
    if is_pair:
        axis = as_int("the axis of frame_stack", pair[1], -len(shape), len(shape) - 1)
    else:
        # VecFrameStack joins frames along the last axis, and VecTransposeImage moves an image's
        # channels to the front. Gymnasium's FrameStackObservation adds a first axis.
        is_channels_first = len(shape) == 3 and shape[0] < min(shape[1:])
        axis = 0 if is_channels_first or shape[:1] == (count,) else -1
    if not shape or shape[axis] % count:
        raise InvalidArgument(
            f"frame_stack={given}, but axis {axis} of the observation, {part}, is not {count} "
            "frames; give frame_stack=(count, axis), or for a Dict, a dict of those"
        )
    return count, axis
