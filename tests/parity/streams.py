"""Generated streams, and the same buffer twice: TorchRL's own and the daemon's."""

import uuid

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

from replayring.torchrl import RemoteReplayBuffer


def records(count, first=0, done_at=(), **others):
    values = torch.arange(first, first + count)
    done = torch.isin(values, torch.tensor(done_at, dtype=torch.long))[:, None]
    return TensorDict({"value": values, ("next", "done"): done, **others}, [count])


def random_stream(random, count, id_key=None):
    """Its boundary keys disagree now and then, as nothing says that they may not."""
    done, other = random.random((2, count, 1)) < 0.1
    changes = np.roll(done[:, 0], 1) ^ (random.random(count) < 0.04)
    stream = {
        "value": np.arange(count),
        "obs": random.normal(size=(count, 2)),
        "is_init": random.random((count, 1)) < 0.04,
        "next": {"done": done, "terminated": done & other, "other": other},
    }
    if id_key is not None:
        stream[id_key] = np.cumsum(changes)
    return TensorDict(stream, [count])


def both(client, make_sampler, capacity, **options):
    local = TensorDictReplayBuffer(
        storage=LazyTensorStorage(capacity), sampler=make_sampler(), **options
    )
    remote = RemoteReplayBuffer(
        client, uuid.uuid4().hex, stream_capacity=capacity, sampler=make_sampler(), **options
    )
    return local, remote


def extend_all(buffers, data):
    for buffer in buffers:
        buffer.extend(data.clone())


def assert_same_sample(ours, theirs):
    """An index is only ever passed back, so it need not be the same number."""
    assert set(ours.keys(True, True)) == set(theirs.keys(True, True))
    for key, expected in theirs.items(True, True):
        assert (ours[key].dtype, ours[key].shape) == (expected.dtype, expected.shape), key
        assert key == "index" or torch.equal(ours[key], expected), key


def slices_in(sample, length=None):
    """Tuples of values, split at the truncation marks or else every `length` records."""
    values = sample["value"].tolist()
    if length is not None:
        return [tuple(values[start : start + length]) for start in range(0, len(values), length)]
    stops = (sample["next", "truncated"].ravel().nonzero().ravel() + 1).tolist()
    return [tuple(values[start:stop]) for start, stop in zip([0, *stops], stops, strict=False)]
