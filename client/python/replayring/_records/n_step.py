"""The arguments that ask for n-step returns, and the keys that a batch then gains."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from replayring._base.arguments import Key, KeyLike, as_float, as_int, as_key
from replayring._base.errors import Error, InvalidArgument
from replayring._records.dtypes import BY_NAME, Array
from replayring._records.schema import Field

STEPS = "steps_to_next_obs"
# Under "next" in a Stable-Baselines3 buffer's table. `sb3/_rewards.py` says why.
LAST_REWARDS = "last_rewards"
ADDED_FIELDS = {
    (name,): Field((name,), BY_NAME[dtype], ())
    for name, dtype in (("gamma", "float32"), (STEPS, "int64"))
}


class NStep(NamedTuple):
    """None leaves a field at the daemon's default."""

    n: int
    gamma: float | None
    reward_key: Key | None


def as_n_step(n_step: int | None, gamma: float | None, reward_key: KeyLike | None) -> NStep | None:
    """The daemon judges the numbers' ranges."""
    if n_step is not None:
        return NStep(
            n_step if type(n_step) is int and 0 < n_step < 2**63 else as_int("n_step", n_step, 1),
            gamma if gamma is None or type(gamma) is float else as_float("gamma", gamma),
            None if reward_key is None else as_key(reward_key),
        )
    if gamma is not None or reward_key is not None:
        raise InvalidArgument(f"{'reward_key' if gamma is None else 'gamma'} needs n_step")
    return None


def keywords(steps: NStep | None) -> dict[str, Any]:
    """The inverse of `as_n_step`."""
    if steps is None:
        return {}
    return {"n_step": steps.n, "gamma": steps.gamma, "reward_key": steps.reward_key}


def last_rewards(earlier: Array, rewards: Array) -> Array:
    """LAST_REWARDS, [time, n], for records with `rewards`. `earlier` is the previous record's."""
    joined = np.concatenate([earlier[1:], rewards])
    return np.lib.stride_tricks.sliding_window_view(joined, len(earlier))


def n_step_was_ignored() -> Error:
    return Error("the daemon is too old for n_step, and has sent single steps; upgrade it")
