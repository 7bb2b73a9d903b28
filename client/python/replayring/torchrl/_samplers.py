"""Reads table options from TorchRL's own sampler and storage objects."""

from __future__ import annotations

from typing import Any

from torchrl.data.replay_buffers import samplers, storages, writers

from replayring._base.arguments import as_key
from replayring._base.errors import InvalidArgument

_SLICE = (samplers.StreamingSliceSampler, samplers.SliceSampler, samplers.PrioritizedSliceSampler)
_PRIORITIZED = (samplers.PrioritizedSampler, samplers.PrioritizedSliceSampler)
_OTHERS = (samplers.RandomSampler, samplers.SamplerWithoutReplacement)


def _obstacle(sampler: Any) -> str | None:
    """Names the sampler, with the option at fault, if the daemon has no equivalent of it."""
    # Not isinstance: whatever a subclass changes would be lost.
    kind = type(sampler)
    if kind not in (*_SLICE, *_PRIORITIZED, *_OTHERS):
        return kind.__name__
    options = {
        "fragmented": getattr(sampler, "fragmented", False),
        "ends or trajectories": "static-stop-and-length" in getattr(sampler, "_cache", ()),
        "max_priority_within_buffer": getattr(sampler, "_max_priority_within_buffer", False),
        "shuffle=False": not getattr(sampler, "shuffle", True),
    }
    return next((f"{kind.__name__} with {name}" for name, given in options.items() if given), None)


def runs_locally(sampler: Any) -> str | None:
    """Describes the sampler if the daemon would not draw as it does, so that it must run here."""
    is_special = isinstance(sampler, samplers.PrioritizedSampler) or not getattr(
        sampler, "strict_length", True
    )
    if type(sampler) in _SLICE and any(sampler.span) and is_special:
        # TorchRL spans short trajectories by rules of its own.
        return f"{type(sampler).__name__} with span"
    return _obstacle(sampler)


def exact_options(sampler: Any, batch_size: int | None) -> dict[str, Any]:
    """The options with which the daemon draws as the sampler would, and leaves records unmarked."""
    options = _read_fallback(sampler)
    if isinstance(sampler, samplers.SliceSampler):
        length = sampler.slice_len or max(1, (batch_size or 0) // sampler.num_slices)
        options |= _read_boundaries(sampler) | slice_options(sampler, length)
        options |= {"truncated_key": None, "init_key": None}
    return options


def slice_options(sampler: Any, length: int) -> dict[str, Any]:
    left, right = sampler.span
    if not isinstance(right, bool) and right:
        # TorchRL leaves one record more than the integer, and the daemon that many fewer than L.
        right = max(0, length - 1 - right)
    if sampler.slice_len is None and length == 1:
        left = right = False
    return {"slice_len": length, "span": (left, right)}


def _read_fallback(sampler: Any) -> dict[str, Any]:
    if isinstance(sampler, samplers.PrioritizedSampler):
        alpha, beta = float(sampler.alpha), float(sampler.beta)
        return {"fallback": "priority", "priority_alpha": alpha, "priority_beta": beta}
    return {"fallback": "epoch"} if isinstance(sampler, samplers.SamplerWithoutReplacement) else {}


def read_sampler(sampler: Any, batch_size: int | None) -> dict[str, Any]:
    """The options of a RemoteReplayBuffer, which keep the daemon's own marks and spans."""
    obstacle = _obstacle(sampler)
    if getattr(sampler, "output_layout", "flat") != "flat":
        obstacle = obstacle or f"{type(sampler).__name__} with output_layout"
    if obstacle:
        raise InvalidArgument(
            f"RemoteReplayBuffer cannot honour a {obstacle}; replayring.torchrl.remote can"
        )
    if type(sampler) not in _SLICE:
        return {"slice_len": None} | _read_fallback(sampler)
    slice_len = sampler.slice_len
    if slice_len is None:
        if batch_size is None or batch_size % sampler.num_slices:
            raise InvalidArgument(
                "a table has one slice length, so num_slices needs a batch_size that it divides"
            )
        slice_len = batch_size // sampler.num_slices
    names = ("span", "truncated_key", "init_key", "pad_output")
    options = {"slice_len": slice_len} | {name: getattr(sampler, name) for name in names}
    return options | _read_boundaries(sampler) | _read_fallback(sampler)


def _read_boundaries(sampler: Any) -> dict[str, Any]:
    options = {
        "fresh": isinstance(sampler, samplers.StreamingSliceSampler),
        "strict_length": sampler.strict_length,
    }
    if sampler._traj_key_auto:
        return options
    # Beside a trajectory key, the sampler fills in an end key that the records need not have.
    is_default = sampler.end_key is not None and as_key(sampler.end_key) == ("next", "done")
    return options | {
        "traj_key": sampler.traj_key if sampler._fetch_traj else None,
        "end_key": None if sampler._fetch_traj and is_default else sampler.end_key,
        "end_keys": sampler.end_keys,
    }


def read_storage(storage: Any) -> tuple[int, Any]:
    """The capacity, and the device of samples."""
    if type(storage) not in (storages.LazyTensorStorage, storages.LazyMemmapStorage):
        raise InvalidArgument(f"replayring cannot honour a {type(storage).__name__}; use capacity=")
    if len(storage):
        raise InvalidArgument(f"replayring cannot honour the contents of {type(storage).__name__}")
    return storage.max_size, None if storage.device == "auto" else storage.device


def read_writer(writer: Any) -> bool:
    """Whether samples have an "index_generation" entry."""
    if type(writer) not in (writers.RoundRobinWriter, writers.TensorDictRoundRobinWriter):
        raise InvalidArgument(f"replayring cannot honour a {type(writer).__name__}")
    return bool(writer.tracks_generations)
