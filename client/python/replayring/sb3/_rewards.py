"""N-step returns of rewards that VecNormalize scales and clips.

Each reward is clipped by itself, with the statistics of the moment, so their sum is not enough.
A record therefore also has its stream's last n rewards. They lie under "next", so the daemon
takes them from a transition's last step, where they end with the rewards of all its steps.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from replayring._records.dtypes import Array
from replayring._records.n_step import LAST_REWARDS


def normalized_returns(data: dict[str, Any], gamma: float, env: Any) -> Array:
    rewards = env.normalize_reward(data["next"][LAST_REWARDS])
    n_steps = rewards.shape[1]
    # Each reward's step within its transition. Those before the transition's first are negative.
    steps = np.arange(n_steps) - (n_steps - data["steps_to_next_obs"].reshape(-1, 1))
    weights = np.where(steps >= 0, gamma ** np.maximum(steps, 0), 0)
    returns: Array = (rewards * weights).sum(1).astype(np.float32)
    return returns
