"""Flashbax, in process. One jitted call splits the key and samples, and its result is awaited."""

import flashbax
import jax
import numpy as np

from tests.bench.workloads import STREAMS, rows


def _sampling(buffer, example, parts):
    state, add = buffer.init(example), jax.jit(buffer.add, donate_argnums=0)
    for part in parts:
        state = jax.block_until_ready(add(state, part))
    key = jax.random.key(0)

    @jax.jit
    def draw(state, key):
        key, spent = jax.random.split(key)
        return key, buffer.sample(state, spent).experience

    def sample():
        nonlocal key
        key, batch = draw(state, key)
        # All results of one call become ready together, and waiting for each costs more.
        batch["action"].block_until_ready()
        return batch

    return sample


def slices(workload):
    """Flashbax knows no episodes, so its slices may cross their ends."""
    capacity = workload.records_held // STREAMS
    buffer = flashbax.make_trajectory_buffer(
        add_batch_size=STREAMS,
        sample_batch_size=workload.slices,
        sample_sequence_length=workload.length,
        period=1,
        min_length_time_axis=workload.length,
        max_length_time_axis=capacity,
    )
    parts = (
        jax.tree.map(lambda leaf: np.stack([leaf] * STREAMS), part)
        for part in workload.pieces(capacity)
    )
    sample = _sampling(buffer, rows(workload.records(0, 1), 0), parts)
    return sample, lambda batch: workload.check(batch, cross_episodes=True)


def transitions(workload):
    held = workload.records_held
    buffer = flashbax.make_item_buffer(held, workload.slices, workload.slices, add_batches=True)
    return _sampling(buffer, rows(workload.records(0, 1), 0), workload.pieces(held)), workload.check
