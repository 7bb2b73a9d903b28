"""The model's `n_steps` and `gamma`, which Stable-Baselines3 does not pass to a custom buffer."""

from __future__ import annotations

import inspect
import math
import weakref
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from replayring._base.arguments import as_float, as_int
from replayring._base.errors import InvalidArgument

_MAX_STEPS = 4096


def calling_model(method: str) -> Any:
    """The model whose method of this name is running, or None. Only the stack can tell."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == method:
            caller = frame.f_locals.get("self")
            if isinstance(caller, OffPolicyAlgorithm):
                return caller
        frame = frame.f_back
    return None


class Returns:
    """How many steps a sampled transition spans, and their discount."""

    def __init__(self, n_steps: int | None, gamma: float | None, model: Any) -> None:
        of_model = 1 if model is None else model.n_steps
        self.n_steps = as_int("n_steps", of_model if n_steps is None else n_steps, 1, _MAX_STEPS)
        if of_model not in (1, self.n_steps):
            raise InvalidArgument(
                f"the model has n_steps={of_model}, but its replay buffer has n_steps={n_steps}"
            )
        self._gamma = None if gamma is None else as_float("gamma", gamma)
        if model is not None:
            if self._gamma is not None and not math.isclose(self._gamma, model.gamma):
                raise InvalidArgument(
                    f"the model has gamma={model.gamma}, but its replay buffer has gamma={gamma}"
                )
            self._gamma = model.gamma
        if self.n_steps > 1 and not (self._gamma is not None and 0 <= self._gamma <= 1):
            raise InvalidArgument(
                f"n_steps={self.n_steps} needs a gamma from 0 to 1, not {self._gamma}"
            )
        # Weak, so that a private daemon ends as soon as its model does.
        self._model = None if model is None else weakref.ref(model)

    @property
    def gamma(self) -> float | None:
        """It follows the model's, which a callback may change."""
        if self._model is not None and (model := self._model()) is not None:
            self._gamma = model.gamma
        return self._gamma
