"""Two gateways are killed in turn under stock writers and leased learners."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.gateway.tables import LEASED, create, records, sample, values
from tests.support.processes import IS_LONG, eventually
from tests.support.stub import Refusal
from tests.support.views import SPREAD

KILLS = 200 if IS_LONG else 6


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
            yield self.count + 1, records(1, self.first + self.count)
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


def learn(stubs, served, acknowledged, is_over):
    def step(stub):
        try:
            reply = sample(stub, 8, at_least=1, accepts_lease=True, timeout_seconds=0.1)
        except Refusal as refusal:
            if refusal.reason == "TIMEOUT":
                return
            raise
        served.extend(values(reply))
        receipt = reply.slices.receipt
        if retried(stubs, lambda other: other.Acknowledge(table="t", receipt=receipt)).finished:
            acknowledged.extend(values(reply))

    while not is_over.is_set():
        retried(stubs, step)


def test_nothing_is_lost_or_doubled(start_shards, start_gateway, connect):
    cluster, chance = start_shards(3), random.Random(0)
    gateways = [start_gateway(cluster.listed[i], listen=cluster.address(8 + i)) for i in range(2)]
    stubs = [connect(gateway.address) for gateway in gateways]
    create(stubs[0], stream_capacity=100_000, **LEASED | {"lease": 0.3})
    served, acknowledged = [], []
    writing_is_over, learning_is_over = threading.Event(), threading.Event()
    generators = [Generator(number, writing_is_over) for number in range(3)]
    ways = [generators[0].insert, generators[1].write, generators[2].write]
    with ThreadPoolExecutor(5) as pool, cluster.client() as client:
        writers = [pool.submit(retried, stubs, way) for way in ways]
        learners = [
            pool.submit(learn, stubs, served, acknowledged, learning_is_over) for _ in range(2)
        ]
        try:
            for kill in range(KILLS):
                before = len(acknowledged)
                eventually(lambda before=before: len(acknowledged) > before)
                time.sleep(chance.uniform(0, 0.05))
                gateways[kill % 2].kill()
                gateways[kill % 2].start()
            writing_is_over.set()
            for writer in writers:
                writer.result()
            written = [g.first + i for g in generators for i in range(g.count)]
            table = client.table("t")
            eventually(lambda: table.stats().finished == len(written))
        finally:
            writing_is_over.set()
            learning_is_over.set()
            for learner in learners:
                learner.result()
        assert [v for name in SPREAD for v in table.read(name)["value"].tolist()] == written
        assert [stream.gaps for stream in table.streams()] == [()] * 3
    assert set(served) == set(written)
    assert len(acknowledged) == len(set(acknowledged))
    print(f"{KILLS} kills: {len(written)} written, {len(served)} served")
