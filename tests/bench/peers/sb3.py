"""Stable-Baselines3's buffer, in process."""

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.buffers import ReplayBuffer

from tests.support.records import leaves

# The names of the buffer's arrays, which are also those of a batch's.
_ARRAYS = {
    ("observation",): "observations",
    ("action",): "actions",
    ("next", "observation"): "next_observations",
    ("next", "reward"): "rewards",
    ("next", "done"): "dones",
}


def transitions(workload):
    shape, dtype = workload.payload["observation",]
    spaces = Box(0, 255, shape, dtype), Box(0, workload.records_held, (6,), np.float32)
    buffer = ReplayBuffer(workload.records_held, *spaces, "cpu", handle_timeout_termination=False)
    # Filled in bulk, since `add` takes one step at a time.
    for part in workload.pieces(workload.records_held):
        count = len(part["action"])
        for key, leaf in leaves(part).items():
            target = getattr(buffer, _ARRAYS[key])[buffer.pos : buffer.pos + count]
            target[:] = leaf.reshape(target.shape)
        buffer.pos += count
    buffer.pos, buffer.full = 0, True

    def check(batch):
        workload.check_leaves({key: getattr(batch, name).numpy() for key, name in _ARRAYS.items()})

    return lambda: buffer.sample(workload.slices), check
