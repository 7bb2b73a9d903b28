"""DreamerV3's shape: 16 streams of 1,000-step episodes, sampled as 16 slices of 65 records."""

from dataclasses import dataclass

import numpy as np

from tests.support.records import leaves

STREAMS, EPISODE, SLICES, LENGTH = 16, 1000, 16, 65


@dataclass
class Workload:
    name: str
    records_held: int
    # The shape and dtype of each leaf that it adds to the small ones.
    payload: dict

    def __post_init__(self):
        random = np.random.default_rng(0)
        steps = np.arange(EPISODE)[:, None]
        self._episode = {
            "action": random.random((EPISODE, 6), np.float32),
            "is_init": steps == 0,
            "next": {
                "reward": random.random((EPISODE, 1), np.float32),
                "done": steps == EPISODE - 1,
                "terminated": steps < 0,
                "truncated": steps == EPISODE - 1,
            },
        }
        for key, (shape, dtype) in self.payload.items():
            node = self._episode if len(key) == 1 else self._episode[key[0]]
            node[key[-1]] = random.integers(256, size=(EPISODE, *shape)).astype(dtype)
        self.record_bytes = sum(leaf[0].nbytes for leaf in leaves(self._episode).values())
        self.batch_bytes = self.record_bytes * SLICES * LENGTH

    def records(self, first, count):
        """Those of any stream from position `first`, within one episode. Actions hold positions."""
        part = rows(self._episode, slice(first % EPISODE, first % EPISODE + count))
        part["action"] = part["action"].copy()
        part["action"][:, 0] = np.arange(first, first + count)
        return part

    def episodes(self, count, first=0):
        """`count` records, in pieces of at most an episode."""
        stop = first + count
        while first < stop:
            size = min(EPISODE - first % EPISODE, stop - first)
            yield self.records(first, size)
            first += size

    def windows(self):
        return [self.records(first, LENGTH) for first in range(0, EPISODE - LENGTH, LENGTH)]

    def steps(self):
        """As many as fill whole windows."""
        return [rows(window, step) for window in self.windows() for step in range(LENGTH)]

    def check(self, data):
        self.check_leaves({key: np.asarray(leaf) for key, leaf in leaves(data).items()})

    def check_leaves(self, found):
        """Each slice must be consecutive records of one episode, with the bytes that were sent."""
        positions = found["action",].reshape(SLICES, LENGTH, 6)[..., 0].astype(int)
        assert (np.diff(positions % EPISODE) == 1).all(), "a slice is not consecutive"
        for key in self.payload:
            expected = leaves(self._episode)[key][positions % EPISODE]
            assert np.array_equal(found[key].reshape(expected.shape), expected), key

    def fill(self, client, name, records=None, streams=STREAMS, laps=1, **options):
        """A table with full rings and an empty fresh queue."""
        capacity = (records or self.records_held) // streams
        table = client.create_table(name, stream_capacity=capacity, slice_len=LENGTH, **options)
        for lap in range(laps):
            for stream in range(streams):
                with table.writer(str(stream), resume=True) as writer:
                    for part in self.episodes(capacity, lap * capacity):
                        writer.extend(part)
        while queued := table.stats().fresh_queued:
            table.sample(min(queued, 10_000), keys=["is_init"])
        return table


def rows(tree, index):
    return {k: rows(v, index) if isinstance(v, dict) else v[index] for k, v in tree.items()}


_OBSERVATION = {("next", "observation"): ((24,), np.float32)}
_STATE = {("state",): ((128,), np.float32), ("belief",): ((512,), np.float32)}
VECTOR = Workload("vector", 1_000_000, _OBSERVATION)
LATENT = Workload("latent", 1_000_000, _OBSERVATION | _STATE)
PIXELS = Workload("pixels", 200_000, {("next", "pixels"): ((3, 64, 64), np.uint8)})
WORKLOADS = (VECTOR, LATENT, PIXELS)
