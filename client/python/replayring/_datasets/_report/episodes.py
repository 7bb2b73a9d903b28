"""The lengths and returns of the whole episodes among the records that were read."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from replayring._base.arguments import Key
from replayring._datasets._boundaries import Boundaries
from replayring._datasets._reading import Reply
from replayring._records.dtypes import Array


class Episode(NamedTuple):
    stream: str
    start: int
    length: int
    total: float


class EpisodeLog:
    def __init__(self, boundaries: Boundaries, reward_key: Key | None) -> None:
        self.boundaries, self.reward_key = boundaries, reward_key
        self.keys = {*boundaries.keys, *([reward_key] if reward_key else [])}
        self.whole: list[Episode] = []
        # The episode so far, unless its beginning was not read.
        self._open: Episode | None = None
        self._last: dict[Key, Array] = {}

    def add(self, columns: dict[Key, Array], reply: Reply, begins_episode: bool) -> None:
        if reply.follows_gap:
            self._open = Episode(reply.stream, reply.start, 0, 0.0) if begins_episode else None
        else:
            seam = {key: np.concatenate([v, columns[key][:1]]) for key, v in self._last.items()}
            if self.boundaries.ends(seam, 2)[0]:
                self._close(reply.stream, reply.start)
        self._last = {key: columns[key][-1:] for key in self.boundaries.keys}
        ends = self.boundaries.ends(columns, reply.count)
        starts = np.concatenate([[0], np.flatnonzero(ends[:-1]) + 1])
        rewards = np.zeros(reply.count) if self.reward_key is None else columns[self.reward_key]
        with np.errstate(all="ignore"):
            steps = rewards.astype(np.float64).sum(axis=tuple(range(1, rewards.ndim)))
            totals = np.add.reduceat(steps, starts).tolist()
        for stop, total in zip([*starts[1:].tolist(), reply.count], totals, strict=True):
            if (own := self._open) is not None:
                length = reply.start + stop - own.start
                self._open = Episode(own.stream, own.start, length, own.total + total)
            if ends[stop - 1]:
                self._close(reply.stream, reply.start + stop)

    def _close(self, stream: str, position: int) -> None:
        if self._open is not None and self._open.length:
            self.whole.append(self._open)
        self._open = Episode(stream, position, 0, 0.0)
