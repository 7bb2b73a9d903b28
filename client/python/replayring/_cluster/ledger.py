"""What a client remembers of a view's shards from one sample to the next."""

from __future__ import annotations

import math
import threading

import numpy as np

from replayring._cluster.leases import Leases
from replayring._cluster.parts import Part
from replayring._records.dtypes import Array
from replayring.v1.shard_pb2 import Offer
from replayring.v1.table_pb2 import TableOptions

# A learner that changes gamma at each call never makes the same kind of request again.
_MAX_KEPT_KINDS = 16


class Ledger:
    """Thread-safe: offers are replaced whole, and kept parts have a lock."""

    def __init__(self, options: TableOptions, leases: Leases) -> None:
        self.reseed(options)
        self.leases = leases
        self.offers: dict[int, Offer] = {}
        self.offered_at = self.mended_at = -math.inf
        # Each shard's generation when its table last matched the others'. A clear changes it.
        self.generations: dict[int, int] = {}
        self._lock = threading.Lock()
        # Slices that came too late for their call, or whose call failed, by the kind of request.
        # The oldest kind is first.
        self._kept: dict[bytes, list[Part]] = {}

    def reseed(self, options: TableOptions) -> None:
        self.random = np.random.default_rng(options.seed if options.HasField("seed") else None)

    def expire(self) -> None:
        """For when this process has changed the table: the next sample asks first."""
        self.offered_at = -math.inf

    def note(self, offers: dict[int, Offer]) -> None:
        self.offers = {shard: offers.get(shard, old) for shard, old in self.offers.items()}

    def take_kept(self, kind: bytes) -> list[Part]:
        with self._lock:
            return self._kept.pop(kind, [])

    def give_back(self, parts: list[Part]) -> None:
        """Releases the parts that are leased, as if they had never been served."""
        for part in parts:
            if part.slices.receipt and len(part):
                part.take(len(part), only_fresh=False)
                self.leases.give_back(part.slices.receipt, unseen=True)

    def keep(self, kind: bytes, parts: list[Part]) -> None:
        """A leased part is not kept, since a later call might need only some of it."""
        self.give_back(parts)
        if left := list(filter(len, parts)):
            with self._lock:
                self._kept.setdefault(kind, []).extend(left)
                if len(self._kept) > _MAX_KEPT_KINDS:
                    del self._kept[next(iter(self._kept))]

    def keep_late(self, kind: bytes, lent: Array | None, reply: bytes) -> None:
        self.keep(kind, [Part(reply, lent)])
