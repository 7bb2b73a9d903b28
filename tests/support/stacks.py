"""Generated stacked observations, and two tables that get the same calls."""

import numpy as np

from tests.support.records import assert_same_bits


def stacked(records):
    """Nested dicts with one more dimension in front."""
    if isinstance(records[0], dict):
        return {name: stacked([record[name] for record in records]) for name in records[0]}
    return np.stack(records)


class Camera:
    """One environment's records. With `noise`, some of them do not repeat what they should."""

    def __init__(self, seed, shape=(1, 32, 32), dtype="uint8", count=4, axis=0, **habits):
        self._random = np.random.default_rng(seed)
        self._shape, self._dtype, self._count, self._axis = shape, np.dtype(dtype), count, axis
        self._ends, self._noise = habits.get("ends", 0.02), habits.get("noise", 0)
        self._stills, self._next_key = habits.get("stills", 0), habits.get("next_key", "next")
        self._reset()

    def _frame(self):
        """Any bits, so floats have NaNs too."""
        size = int(np.prod(self._shape)) * self._dtype.itemsize
        return np.frombuffer(self._random.bytes(size), self._dtype).reshape(self._shape)

    def _reset(self):
        first = self._frame()
        padding = (first, np.zeros_like(first))[self._random.integers(2)]
        self._frames = [padding] * (self._count - 1) + [first]

    def _look(self):
        stack = np.concatenate(self._frames, self._axis)
        if self._random.random() < self._noise:
            stack = np.ascontiguousarray(stack)
            stack.reshape(-1).view(np.uint8)[self._random.integers(stack.nbytes)] ^= 1
        return stack

    def step(self):
        random, before = self._random, self._look()
        newest = self._frames[-1] if random.random() < self._stills else self._frame()
        self._frames = [*self._frames[1:], newest]
        outcome = {"reward": random.random(1, np.float32), "done": random.random(1) < self._ends}
        record = {"obs": before, "action": random.integers(9), "next": outcome}
        if self._next_key == "next":
            outcome["obs"] = self._look()
        else:
            record[self._next_key] = self._look()
        if outcome["done"]:
            self._reset()
        return record

    def steps(self, count):
        return stacked([self.step() for _ in range(count)])


def assert_same_records(table, plain):
    assert table.streams() == plain.streams()
    for stream in plain.streams():
        assert_same_bits(table.read(stream.name), plain.read(stream.name))


def folder_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
