"""Reads table options from TorchRL's own sampler and storage objects."""

from __future__ import annotations

from typing import Any

from torchrl.data.replay_buffers import samplers, storages, writers

from replayring._base.arguments import as_key
from replayring._base.errors import InvalidArgument

_SLICE = (samplers.StreamingSliceSampler, samplers.SliceSampler, samplers.PrioritizedSliceSampler)
_PRIORITIZED = (samplers.PrioritizedSampler, samplers.PrioritizedSliceSampler)


def _refuse(owner: object, given: dict[str, object]) -> None:
    for option, is_given in given.items():
        if is_given:
            raise InvalidArgument(f"replayring cannot honour {option} of {type(owner).__name__}")


def read_sampler(sampler: Any, batch_size: int | None) -> dict[str, Any]:
    # Not isinstance: whatever a subclass changes would be lost.
    kind = type(sampler)
    if kind not in (*_SLICE, *_PRIORITIZED, samplers.RandomSampler):
        raise InvalidArgument(
            f"replayring cannot honour a {kind.__name__}; it reads StreamingSliceSampler, "
            "SliceSampler, RandomSampler, PrioritizedSampler and PrioritizedSliceSampler"
        )
    options = _read_slices(sampler, batch_size) if kind in _SLICE else {"slice_len": None}
    if kind in _PRIORITIZED:
        _refuse(
            sampler,
            {
                "an eps other than 1e-8": sampler._eps != 1e-8,
                "max_priority_within_buffer": sampler._max_priority_within_buffer,
            },
        )
        options |= {
            "fallback": "priority",
            "priority_alpha": sampler.alpha,
            "priority_beta": sampler.beta,
        }
    return options


def _read_slices(sampler: Any, batch_size: int | None) -> dict[str, Any]:
    _refuse(
        sampler,
        {
            "fragmented": getattr(sampler, "fragmented", False),
            "output_layout": getattr(sampler, "output_layout", "flat") != "flat",
            "ends or trajectories": "static-stop-and-length" in sampler._cache,
        },
    )
    slice_len = sampler.slice_len
    if slice_len is None:
        if batch_size is None or batch_size % sampler.num_slices:
            raise InvalidArgument(
                "a table has one slice length, so num_slices needs a batch_size that it divides"
            )
        slice_len = batch_size // sampler.num_slices
    options = {
        "slice_len": slice_len,
        "fresh": type(sampler) is samplers.StreamingSliceSampler,
        "span": sampler.span,
        **{
            name: getattr(sampler, name)
            for name in ("truncated_key", "init_key", "strict_length", "pad_output")
        },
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
    _refuse(storage, {"the contents": len(storage) > 0})
    return storage.max_size, None if storage.device == "auto" else storage.device


def read_writer(writer: Any) -> bool:
    """Whether samples have an "index_generation" entry."""
    if type(writer) not in (writers.RoundRobinWriter, writers.TensorDictRoundRobinWriter):
        raise InvalidArgument(f"replayring cannot honour a {type(writer).__name__}")
    return bool(writer.tracks_generations)
