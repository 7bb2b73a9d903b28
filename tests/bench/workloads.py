"""What is stored and sampled. Each record says where it belongs, so any batch can be checked."""

import functools

import numpy as np

from tests.support.records import leaves

STREAMS, EPISODE, SLICES, LENGTH = 16, 1000, 16, 65


class Workload:
    """Records repeat after EPISODE positions, but for the action, which starts with the position.

    A batch is `slices` runs of `length` records, each within `episode_length`.
    """

    def __init__(self, name, records_held, slices, length, episode_length, payload):
        self.name, self.records_held = name, records_held
        self.slices, self.length, self.episode_length = slices, length, episode_length
        # The shape and dtype of each leaf that it adds to the small ones.
        self.payload = payload
        self.batch_records = slices * length

    def _small_leaves(self, random):
        raise NotImplementedError

    @functools.cached_property
    def _pattern(self):
        random = np.random.default_rng(0)
        pattern = {"action": random.random((EPISODE, 6), np.float32)} | self._small_leaves(random)
        for key, (shape, dtype) in self.payload.items():
            node = pattern if len(key) == 1 else pattern[key[0]]
            node[key[-1]] = random.integers(0, 256, (EPISODE, *shape), np.uint8).astype(dtype)
        return pattern

    @property
    def record_bytes(self):
        return sum(leaf[0].nbytes for leaf in leaves(self._pattern).values())

    @property
    def batch_bytes(self):
        return self.record_bytes * self.batch_records

    def records(self, first, count):
        """Those from position `first`. They must not pass a multiple of EPISODE."""
        part = rows(self._pattern, slice(first % EPISODE, first % EPISODE + count))
        part["action"] = part["action"].copy()
        part["action"][:, 0] = np.arange(first, first + count)
        return part

    def at(self, positions):
        part = rows(self._pattern, positions % EPISODE)
        part["action"][..., 0] = positions
        return part

    def pieces(self, count, first=0):
        """`count` records, at most EPISODE at a time."""
        stop = first + count
        while first < stop:
            size = min(EPISODE - first % EPISODE, stop - first)
            yield self.records(first, size)
            first += size

    def sampling(self, table):
        """A contender that samples a table or view."""
        return lambda: table.sample(self.slices).data, self.check

    def check(self, data, **options):
        self.check_leaves(leaves(data), **options)

    def check_leaves(self, found):
        raise NotImplementedError

    def _check_values(self, found, positions, keys):
        assert positions.size == self.batch_records, f"a batch has {positions.size} records"
        expected = leaves(self.at(positions))
        for key in keys:
            assert np.array_equal(np.ravel(found[key]), expected[key].ravel()), key


class Slices(Workload):
    """DreamerV3's shape: 16 streams of 1,000-step episodes, sampled as 16 slices of 65 records."""

    def __init__(self, name, records_held, payload):
        super().__init__(name, records_held, SLICES, LENGTH, EPISODE, payload)

    def _small_leaves(self, random):
        steps = np.arange(EPISODE)[:, None]
        return {
            "is_init": steps == 0,
            "next": {
                "reward": random.random((EPISODE, 1), np.float32),
                "done": steps == EPISODE - 1,
                "terminated": steps < 0,
                "truncated": steps == EPISODE - 1,
            },
        }

    def windows(self):
        return [self.records(first, LENGTH) for first in range(0, EPISODE - LENGTH, LENGTH)]

    def steps(self):
        """As many as fill whole windows."""
        return [rows(window, step) for window in self.windows() for step in range(LENGTH)]

    def check_leaves(self, found, cross_episodes=False):
        """Each slice must be consecutive records of one episode, with the bytes that were sent."""
        positions = positions_in(found["action",]).reshape(SLICES, LENGTH)
        steps = np.diff(positions if cross_episodes else positions % EPISODE)
        assert (steps == 1).all(), "a slice is not consecutive"
        self._check_values(found, positions, [("action",), ("next", "reward"), *self.payload])

    def fill(self, client, name, records=None, streams=STREAMS, laps=1, **options):
        """A table with full rings and an empty fresh queue."""
        capacity = (records or self.records_held) // streams
        table = client.create_table(name, stream_capacity=capacity, slice_len=LENGTH, **options)
        for lap in range(laps):
            for stream in range(streams):
                with table.writer(str(stream), resume=True) as writer:
                    for part in self.pieces(capacity, lap * capacity):
                        writer.extend(part)
        while queued := table.stats().fresh_queued:
            table.sample(min(queued, 10_000), keys=["is_init"])
        return table


class Transitions(Workload):
    """Single steps with both observations, as SAC and DQN use. Positions run across streams."""

    def __init__(self, name, records_held, batch, observation, streams=1):
        payload = {("observation",): observation, ("next", "observation"): observation}
        super().__init__(name, records_held, batch, 1, 1, payload)
        self.streams = streams

    def _small_leaves(self, random):
        reward = random.random((EPISODE, 1), np.float32)
        return {"next": {"reward": reward, "done": reward < 0.01}}

    def check_leaves(self, found):
        """Each record must have the bytes that were sent, and they must come from all over."""
        positions = positions_in(found["action",])
        assert np.ptp(positions) > self.records_held / 4, "a batch is from one part of the buffer"
        self._check_values(found, positions, leaves(self._pattern))

    def vector_step(self, step):
        """One record for each stream."""
        return self.at(step * self.streams + np.arange(self.streams))

    def vector_writer(self, table):
        return table.vector_writer([str(number) for number in range(self.streams)], resume=True)

    def fill(self, client, name, **options):
        capacity = self.records_held // self.streams
        table = client.create_table(name, stream_capacity=capacity, **options)
        if self.streams == 1:
            with table.writer("0") as writer:
                for part in self.pieces(capacity):
                    writer.extend(part)
        else:
            with self.vector_writer(table) as writer:
                for step in range(capacity):
                    writer.append(self.vector_step(step))
        return table


def rows(tree, index):
    return {k: rows(v, index) if isinstance(v, dict) else v[index] for k, v in tree.items()}


def positions_in(actions):
    return np.asarray(actions)[..., 0].astype(int).ravel()


_OBSERVATION = {("next", "observation"): ((24,), np.float32)}
_STATE = {("state",): ((128,), np.float32), ("belief",): ((512,), np.float32)}
VECTOR = Slices("vector", 1_000_000, _OBSERVATION)
LATENT = Slices("latent", 1_000_000, _OBSERVATION | _STATE)
PIXELS = Slices("pixels", 200_000, {("next", "pixels"): ((3, 64, 64), np.uint8)})
SAC = Transitions("sac", 500_000, 256, ((17,), np.float32))
HUMANOID = Transitions("humanoid", 200_000, 256, ((376,), np.float32))
# 500,000 records, rounded up to whole steps of its streams.
MASSIVE = Transitions("massive", 123 * 4096, 32_768, ((48,), np.float32), streams=4096)
ATARI = Transitions("atari", 20_000, 32, ((4, 84, 84), np.uint8))

OF_SLICES = (VECTOR, LATENT, PIXELS)
OF_TRANSITIONS = (SAC, HUMANOID, MASSIVE, ATARI)
WORKLOADS = {workload.name: workload for workload in OF_SLICES + OF_TRANSITIONS}
