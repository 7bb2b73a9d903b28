"""Learners and operators that use every feature on one table, and check all that they get."""

import collections
import contextlib
import itertools
import random
import time

import numpy as np

import replayring
from tests.support import soak_records as rules
from tests.support.soak_records import check_episodes, check_slices, firsts_of

QUEUE = {"episodes": True, "fallback": "none", "lease": 1}
SLICES = {"slice_len": 8, "fallback": "priority"}
PASSING_VIEWS = [
    {"slice_len": 5, "fallback": "epoch"},
    {"episodes": True, "fallback": "epoch"},
    {"slice_len": None, "fallback": "epoch"},
    {"slice_len": 20, "strict_length": False},
    {"episodes": True, "fallback": "priority"},
    QUEUE | {"after": "train"},
]


def units_of(batch):
    return list(zip(*(part.tolist() for part in firsts_of(batch)), strict=True))


class Jobs:
    """Each of `all()` is for a thread of its own. A call goes through any of `clients`."""

    def __init__(self, clients, seconds_between_keys, may_crash=False, **capacities):
        self.clients, self.random = clients, random.Random(1)
        self.seconds_between_keys, self.may_crash = seconds_between_keys, may_crash
        self.table = clients[0].create_table("main", **capacities, **rules.STORAGE, **SLICES)
        self.table.view("returns", slice_len=None)
        self.table.view("score", **QUEUE)
        self.table.view("train", after="score", when_full="block", **QUEUE)
        self._tables = [client.table("main") for client in clients]
        self._views = {
            name: [table.view(name) for table in self._tables]
            for name in ("returns", "score", "train")
        }
        self._passing_views = itertools.cycle(PASSING_VIEWS)
        self._old_patches, self._key_is_due = collections.deque(maxlen=50), 0
        self.counts, self.added_keys = collections.Counter(), []
        # Episodes, by view.
        self.served, self.finished = collections.defaultdict(set), collections.defaultdict(set)

    def all(self):
        learners = [self.learn, self.learn_returns, self.hold_batches, self.cancel_samples]
        changes = [self.use_a_passing_view, self.alter, self.add_a_key]
        return [*learners, self.score, self.train, self.browse, *changes]

    def any_table(self):
        return self.random.choice(self._tables)

    def _if_crashing(self, error):
        return [error] * self.may_crash

    def check(self, batch, rule=check_slices):
        self.counts["records checked"] += rule(batch)
        return batch

    def learn(self):
        table = self.any_table()
        batch = self.check(table.sample(16))
        patch = rules.marked(batch.data["value"], self.random.getrandbits(20))
        # The records of an old one may have been evicted, or their daemon killed.
        self._old_patches.append((batch.handles, patch))
        table.update_async(*self.random.choice(self._old_patches))
        table.update_priorities(batch.handles, np.full(batch.handles.shape, self.random.random()))
        time.sleep(0.02)

    def learn_returns(self):
        n_step = self.random.choice([1, 3, 10])
        data = self.random.choice(self._views["returns"]).sample(64, n_step=n_step, gamma=0.5).data
        self.counts["returns cut short"] += rules.check_returns(data, n_step)
        self.counts["returns checked"] += 64
        time.sleep(0.03)

    def hold_batches(self):
        batches = [self.any_table().sample(32) for _ in range(6)]
        time.sleep(0.5)
        for batch in batches:
            self.check(batch)

    def cancel_samples(self):
        with self.any_table().batches(100, prefetch=4) as batches:
            self.check(next(batches))
        time.sleep(0.2)

    def _consume(self, name):
        """Only one thread consumes a view, so nothing that it has finished may come again."""
        try:
            batch = self.random.choice(self._views[name]).sample(32, at_least=1, timeout=0.2)
        except (replayring.Timeout, *self._if_crashing(replayring.Unavailable)):
            return
        units, values = units_of(self.check(batch, check_episodes)), batch.data["value"]
        assert (batch.data["score"] == (values if name == "train" else -1)).all()
        assert self.finished[name].isdisjoint(units)
        self.served[name].update(units)
        if self.random.random() < 0.1:
            batch.release()
        elif batch.ack({"score": values} if name == "score" else None):
            self.finished[name].update(units)
        time.sleep(0.02)

    def score(self):
        self._consume("score")

    def train(self):
        self._consume("train")

    def browse(self):
        table, added = self.any_table(), set(self.added_keys)
        episodes = table.episodes(total=("next", "reward"))
        starts = np.cumsum(rules.LENGTHS) - rules.LENGTHS
        totals = np.add.reduceat(rules.rewards(np.arange(rules.LENGTHS.sum())), starts)
        whole = {(e.length, e.total) for e in episodes if e.finished and not e.partial}
        assert whole <= set(zip(rules.LENGTHS.tolist(), totals.tolist(), strict=True))
        if episodes:
            data = table.read(self.random.choice(episodes).stream, -200)
            assert added <= self.check(data, rules.check_records).keys()
        time.sleep(0.3)

    def use_a_passing_view(self):
        options = next(self._passing_views)
        view = self.any_table().view("passing", **options)
        rule = check_episodes if options.get("episodes") else check_slices
        if options.get("fallback") == "epoch":
            with view.epoch(50) as batches:
                checked = [self.check(batch, rule) for batch in itertools.islice(batches, 5)]
            units = [unit for batch in checked for unit in units_of(batch)]
            # A crash puts an epoch back to the last checkpoint.
            assert self.may_crash or len(units) == len(set(units))
        else:
            with contextlib.suppress(
                replayring.Timeout, *self._if_crashing(replayring.Unavailable)
            ):
                self.check(view.sample(10, at_least=1, timeout=1), rule)
        # A drop whose reply was lost is sent again.
        with contextlib.suppress(*self._if_crashing(replayring.NotFound)):
            self.any_table().drop_view("passing")
        time.sleep(0.1)

    def alter(self):
        alpha, slice_len = self.random.uniform(0.3, 1), self.random.randint(2, 12)
        table = self.any_table()
        table.alter(slice_len=slice_len, priority_alpha=alpha)
        # With keys of its own, since over shards the slices of a cancelled prefetch keep their
        # shape, and go to the next like call.
        assert table.sample(4, keys=["value"]).data["value"].shape == (4, slice_len)
        self.random.choice(self._views["score"]).alter(lease=self.random.uniform(0.5, 1))
        time.sleep(0.3)

    def add_a_key(self):
        if time.monotonic() >= self._key_is_due:
            number = len(self.added_keys)
            self.any_table().add_keys({f"added-{number}": np.int16(number)})
            self.added_keys.append(f"added-{number}")
            self._key_is_due = time.monotonic() + self.seconds_between_keys
        time.sleep(0.1)
