"""Two gateways are killed in turn under stock writers, a chain of leased views, and changes."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.gateway.tables import LEASED, create, records, sample, values
from tests.support.processes import IS_LONG, eventually
from tests.support.stub import Refusal, batch_of, key
from tests.support.views import SPREAD

KILLS = 200 if IS_LONG else 6
VIEWS = ("default", "train")
QUEUE = LEASED | {"lease": 0.3}
STORAGE = {
    "ragged": [key("tokens")],
    "next_of": [{"key": key("next")}],
    "frame_stack": [{"key": key("obs"), "count": 2}],
}


def record(value):
    frames = np.arange(value, value + 3).repeat(4).reshape(1, 3, 4)
    tokens = [np.full(value % 5, value)]
    return records(1, value) | {"obs": frames[:, :2], "next.obs": frames[:, 1:], "tokens": tokens}


def check(reply):
    batch = batch_of(reply)
    for row, value in enumerate(batch["value"].ravel().tolist()):
        for name in ("obs", "next.obs", "tokens"):
            assert np.array_equal(np.ravel(batch[name][row]), np.ravel(record(value)[name])), name
    return values(reply)


def retried(stubs, work):
    """As a load balancer would, it tries each gateway in turn."""
    turns = itertools.cycle(random.sample(stubs, len(stubs)))
    attempts = itertools.count()
    while True:
        try:
            return work(next(turns))
        except Refusal as refusal:
            if refusal.code != "UNAVAILABLE" or next(attempts) > 5000:
                raise
            time.sleep(0.005)


class Generator:
    """Its stream gets the values from `first`, one to a chunk."""

    def __init__(self, number, is_over):
        self.stream, self.first, self.count = SPREAD[number], 10**6 * number, 0
        self._is_over, self._claim = is_over, {}

    def _chunks(self):
        """A chunk counts only once the caller asks for the next, so a broken call resends it."""
        while True:
            yield self.count + 1, record(self.first + self.count)
            self.count += 1
            if self._is_over.wait(0.005):
                return

    def insert(self, stub):
        for sequence, chunk in self._chunks():
            reply = stub.insert(self.stream, chunk, writer_id=7, sequence=sequence, **self._claim)
            self._claim = {"epoch": reply.epoch}

    def write(self, stub):
        with stub.write(self.stream, **self._claim) as call:
            opened = call.opened
            self._claim = {"epoch": opened.epoch, "table_fingerprint": opened.table_fingerprint}
            for sequence, chunk in self._chunks():
                call.store(sequence, chunk)


def learn(stubs, view, served, acknowledged, is_over):
    fields = {"view": view, "at_least": 1, "accepts_lease": True, "accepts_ragged": True}

    def step(stub):
        try:
            reply = sample(stub, 8, timeout_seconds=0.1, **fields)
        except Refusal as refusal:
            if refusal.reason == "TIMEOUT":
                return
            raise
        served.extend(check(reply))
        receipt = {"table": "t", "view": view, "receipt": reply.slices.receipt}
        if retried(stubs, lambda other: other.Acknowledge(**receipt)).finished:
            acknowledged.extend(values(reply))

    while not is_over.is_set():
        retried(stubs, step)


def change(stubs, is_over):
    """A change that a gateway was killed in is finished by repeating it at another."""

    def step(stub):
        stub.Alter(table="t", options={"stream_capacity": capacity}, changed=["stream_capacity"])
        stub.CreateView(table="t", view="passing", options={"fallback": "FALLBACK_EPOCH"})
        check(sample(stub, 8, view="passing", accepts_ragged=True))
        stub.DropView(table="t", view="passing")

    capacity = 100_000
    while not is_over.wait(0.02):
        capacity += 1
        retried(stubs, step)


def test_nothing_is_lost_or_doubled(start_shards, start_gateway, connect):
    cluster, chance = start_shards(3), random.Random(0)
    gateways = [start_gateway(cluster.listed[i], listen=cluster.address(8 + i)) for i in range(2)]
    stubs = [connect(gateway.address) for gateway in gateways]
    create(stubs[0], stream_capacity=100_000, **QUEUE, **STORAGE)
    follower = QUEUE | {"after": "default", "when_full": "WHEN_FULL_BLOCK"}
    stubs[1].CreateView(table="t", view="train", options=follower)
    served, acknowledged = ({view: [] for view in VIEWS} for _ in range(2))
    writing_is_over, learning_is_over = threading.Event(), threading.Event()
    generators = [Generator(number, writing_is_over) for number in range(3)]
    ways = [generators[0].insert, generators[1].write, generators[2].write]
    with ThreadPoolExecutor(8) as pool, cluster.client() as client:
        writers = [pool.submit(retried, stubs, way) for way in ways]
        changer = pool.submit(change, stubs, writing_is_over)
        learners = [
            pool.submit(learn, stubs, view, served[view], acknowledged[view], learning_is_over)
            for view in VIEWS * 2
        ]
        try:
            for kill in range(KILLS):
                before = len(acknowledged["train"])
                eventually(lambda before=before: len(acknowledged["train"]) > before)
                time.sleep(chance.uniform(0, 0.05))
                gateways[kill % 2].kill()
                gateways[kill % 2].start()
            writing_is_over.set()
            for job in [*writers, changer]:
                job.result()
            written = [g.first + i for g in generators for i in range(g.count)]
            table = client.table("t")
            eventually(lambda: table.stats().views["train"].finished == len(written))
        finally:
            writing_is_over.set()
            learning_is_over.set()
            for learner in learners:
                learner.result()
        assert [v for name in SPREAD for v in table.read(name)["value"].tolist()] == written
        assert [stream.gaps for stream in table.streams()] == [()] * 3
    for view in VIEWS:
        assert set(served[view]) == set(written)
        assert len(acknowledged[view]) == len(set(acknowledged[view]))
    print(f"{KILLS} kills: {len(written)} written, {len(served['train'])} served")
