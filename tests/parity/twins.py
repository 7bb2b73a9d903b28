"""Buffers of every kind, data for them, and a description of results that leaves chance out."""

import collections
import warnings
from dataclasses import dataclass, field

import numpy as np
import torch
from tensordict import NonTensorStack, TensorClass, TensorDict, is_tensor_collection
from tensordict.utils import is_non_tensor
from torchrl import data as rl

Pair = collections.namedtuple("Pair", "left right")


class Note(TensorClass):
    level: torch.Tensor
    text: str


def steps(numbers, **more):
    """Episodes of 7, 2 and 5 steps in turn. Every leaf follows from "value"."""
    step = numbers % 14
    done = torch.isin(step, torch.tensor([6, 8, 13])).unsqueeze(-1)
    entries = {
        "value": numbers,
        "obs": torch.stack([numbers, -numbers], -1).float(),
        "is_init": torch.isin(step, torch.tensor([0, 7, 9])).unsqueeze(-1),
        "next": {"done": done, "terminated": done.clone(), "truncated": torch.zeros_like(done)},
    }
    return TensorDict(entries | more, numbers.shape)


def first(count, start=0, **more):
    return steps(torch.arange(start, start + count), **more)


def buffer(capacity=20, **options):
    return rl.TensorDictReplayBuffer(storage=rl.LazyTensorStorage(capacity), **options)


def values(rb, size=None):
    """The distinct ones in a sample."""
    return sorted(set(rb.sample(size)["value"].flatten().tolist()))


def rich(numbers):
    note = Note(level=numbers.bfloat16(), text="same", batch_size=numbers.shape)
    agents = TensorDict(pos=numbers[:, None].expand(-1, 3).clone(), batch_size=[len(numbers), 3])
    name = NonTensorStack(*map(str, numbers.tolist()))
    return steps(numbers, note=note, agents=agents, name=name)


def sequences(numbers):
    return steps(numbers[:, None] * 14 + torch.arange(4)).refine_names(None, "time")


def pytree(numbers):
    return {
        "value": numbers,
        "pair": Pair(numbers + 1, [numbers.float(), {"deep": numbers > 3, 7: -numbers}]),
    }


def environments(numbers):
    return steps(numbers + 1400 * torch.arange(3)[:, None])


def routed(numbers):
    return steps(numbers, env=numbers // 14 % 3)


def slicer(kind=rl.SliceSampler, *arguments, **options):
    return lambda: kind(*arguments, **{"slice_len": 3, "end_key": ("next", "done")} | options)


@dataclass
class Kind:
    buffer: type = rl.TensorDictReplayBuffer
    sampler: object = None
    data: object = steps
    storage: object = lambda: rl.LazyTensorStorage(20)
    options: dict = field(default_factory=dict)
    # Slices can be short, so the size of a batch depends on the draw.
    varies: bool = False
    members: tuple = ()

    def make(self):
        if not self.members:
            return self._one(self.storage(), batch_size=6, **self.options)
        writer = lambda: rl.TensorDictRoundRobinWriter(track_generations=True)  # noqa: E731
        members = [self._one(rl.LazyTensorStorage(n), writer=writer) for n in self.members]
        return rl.ReplayBufferEnsemble(*members, **self.options)

    def _one(self, storage, **options):
        sampler = {} if self.sampler is None else {"sampler": self.sampler()}
        return self.buffer(storage=storage, **sampler, **options)


def _double(sample):
    return sample.set("twice", 2 * sample["value"]).set("saw", sample["index"].clone())


def _grid():
    return rl.LazyTensorStorage(50, ndim=2)


_TRACKED = {"writer": lambda: rl.TensorDictRoundRobinWriter(track_generations=True)}
_PRIORITIES = {"alpha": 0.7, "beta": 0.5}
_ROUTED = {"p": "sampleable", "num_buffer_sampled": 2, "batch_size": 6}
_STREAMING = slicer(rl.StreamingSliceSampler)
KINDS = {
    "uniform": Kind(options=_TRACKED),
    "plain": Kind(rl.ReplayBuffer),
    "tensors": Kind(rl.ReplayBuffer, data=lambda numbers: numbers[:, None].float()),
    "pytrees": Kind(rl.ReplayBuffer, data=pytree),
    "tensorclasses": Kind(rl.ReplayBuffer, data=lambda v: Note(v, "x", batch_size=v.shape)),
    "rich": Kind(data=rich),
    "sequences": Kind(data=sequences),
    "list": Kind(storage=lambda: rl.ListStorage(20)),
    "list of numbers": Kind(
        rl.ReplayBuffer, None, torch.Tensor.tolist, lambda: rl.ListStorage(20), {"collate_fn": list}
    ),
    "lazy stack": Kind(storage=lambda: rl.LazyStackStorage(20)),
    "memmap": Kind(storage=lambda: rl.LazyMemmapStorage(20), options={"transform": _double}),
    "grid": Kind(data=environments, storage=_grid, options=_TRACKED),
    "prioritized": Kind(rl.TensorDictPrioritizedReplayBuffer, options=_PRIORITIES | {"eps": 0.01}),
    "prioritized plain": Kind(rl.PrioritizedReplayBuffer, options=_PRIORITIES),
    "prioritized unsynced": Kind(
        rl.TensorDictPrioritizedReplayBuffer, options=_PRIORITIES | {"sync": False}
    ),
    "prioritized grid": Kind(
        sampler=lambda: rl.PrioritizedSampler(51, 1, 1), data=environments, storage=_grid
    ),
    "epochs": Kind(sampler=rl.SamplerWithoutReplacement, storage=lambda: rl.LazyTensorStorage(999)),
    "whole epochs": Kind(
        sampler=lambda: rl.SamplerWithoutReplacement(drop_last=True),
        storage=lambda: rl.LazyTensorStorage(999),
    ),
    "in order": Kind(sampler=lambda: rl.SamplerWithoutReplacement(shuffle=False)),
    "slices": Kind(sampler=slicer(), options=_TRACKED),
    "slices, transformed": Kind(sampler=slicer(), options=_TRACKED | {"transform": _double}),
    "slices, plain": Kind(rl.ReplayBuffer, slicer()),
    "slices of a grid": Kind(sampler=slicer(), data=environments, storage=_grid),
    "num_slices": Kind(sampler=slicer(slice_len=None, num_slices=3, truncated_key=None)),
    "short slices": Kind(sampler=slicer(strict_length=False), varies=True),
    "span": Kind(sampler=slicer(span=(1, 1)), varies=True),
    "batch_time": Kind(sampler=slicer(output_layout="batch_time")),
    "padded batch_time": Kind(
        sampler=slicer(output_layout="batch_time", strict_length=False), options=_TRACKED
    ),
    "streaming": Kind(sampler=_STREAMING),
    "prioritized slices": Kind(sampler=slicer(rl.PrioritizedSliceSampler, 20, 1, 1)),
    "slices once": Kind(
        sampler=slicer(rl.SliceSamplerWithoutReplacement, strict_length=False), varies=True
    ),
    "routed": Kind(
        sampler=_STREAMING, data=routed, members=(9, 8, 8), options=_ROUTED | {"routing_key": "env"}
    ),
    "routed by dimension": Kind(
        sampler=slicer(), data=environments, members=(9,) * 3, options=_ROUTED | {"routing_dim": 0}
    ),
    "routed to tables": Kind(
        sampler=slicer(), data=routed, members=(5, 9, 20), options=_ROUTED | {"routing_key": "env"}
    ),
    "routed transitions": Kind(
        data=environments, members=(9,) * 3, options=_ROUTED | {"routing_dim": 0}
    ),
}


def describe(value, exact, first=0):
    """Types, keys, shapes and dtypes from dimension `first` on, and with `exact` the values too."""
    if is_non_tensor(value):
        numbers = np.broadcast_to(np.array(value.tolist(), object), value.shape)
        return "non-tensor", tuple(value.shape[first:]), numbers.tolist() if exact else None
    if is_tensor_collection(value):
        items = {k: describe(value.get(k), exact, first) for k in value.keys()}  # noqa: SIM118
        return type(value), tuple(value.shape[first:]), value.names, value.device, items
    if isinstance(value, torch.Tensor):
        return value.dtype, tuple(value.shape[first:]), value.tolist() if exact else None
    if isinstance(value, dict):
        return {key: describe(item, exact, first) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value), [describe(item, exact, first) for item in value]
    return value if exact else type(value)


def outcome(call, buffer):
    """The result, or the built-in class of the error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return call(buffer)
        except (IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
            kinds = (IndexError, KeyError, RuntimeError, TypeError, ValueError)
            return Failed(next(kind for kind in kinds if isinstance(error, kind)), error)


@dataclass
class Failed:
    kind: type
    error: Exception = field(compare=False)
