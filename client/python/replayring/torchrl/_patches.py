"""TorchRL's conditional updates, to and from a table's."""

from __future__ import annotations

import math
from concurrent.futures import Future
from typing import Any

import torch
from tensordict import is_tensor_collection
from torchrl.data import ConditionalUpdateResult

from replayring._base.arguments import Key, KeyLike, as_key
from replayring._base.future import RunningFuture
from replayring._records.dtypes import Shape
from replayring._update.requests import UpdateResult


def flatten_patch(patch: Any, shape: Shape) -> dict[Key, Any]:
    """One row for each record. A leaf of another shape is left for the table to refuse."""
    flat = {}
    for key, value in patch.items(True, True) if is_tensor_collection(patch) else patch.items():
        has_shape = len(shape) != 1 and tuple(getattr(value, "shape", ()))[: len(shape)] == shape
        flat[as_key(key)] = (
            value.reshape(math.prod(shape), *value.shape[len(shape) :]) if has_shape else value
        )
    return flat


def flatten_version(version: Any) -> Any:
    if not isinstance(version, torch.Tensor):
        return version
    return version.item() if version.numel() == 1 else version.reshape(-1)


def as_torchrl_result(
    update: Future[UpdateResult], shape: Shape, version_key: KeyLike | None
) -> Future[Any]:
    result: Future[Any] = RunningFuture()

    def convert(done: Future[UpdateResult]) -> None:
        if (error := done.exception()) is not None:
            result.set_exception(error)
            return
        updated = torch.from_numpy(done.result().updated).reshape(shape)
        rejected = torch.from_numpy(done.result().version_rejected).reshape(shape)
        result.set_result(
            ConditionalUpdateResult(
                updated=updated,
                version_rejected=None if version_key is None else rejected,
                batch_size=shape,
            )
        )

    update.add_done_callback(convert)
    return result
