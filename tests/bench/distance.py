"""A daemon at the far end of a link of 1 Gbit/s, with 20 ms of delay each way."""

import contextlib
import multiprocessing
import time

import replayring
from tests.bench.measuring import records_a_second
from tests.bench.raw_tcp import raw_exchange, raw_server
from tests.bench.workloads import EPISODE, LENGTH, SLICES, VECTOR
from tests.support.proxy import Proxy


def _relay(target, pipe):
    with Proxy(target) as proxy:
        proxy.delay, proxy.bytes_a_second = 0.02, 125e6
        pipe.send(proxy.address)
        pipe.recv()


@contextlib.contextmanager
def _link(target):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=_relay, args=(target, theirs), daemon=True).start()
    yield ours.recv()
    ours.send(None)


def distance(report, server, client):
    VECTOR.fill(client, "t")
    with raw_server() as raw, _link(raw) as address:
        exchange, started = raw_exchange(address), time.perf_counter()
        exchange(0, 250_000_000)
        capacity = (time.perf_counter() - started) / 250_000_000
    with _link(server.address) as address:
        table = replayring.Client(address, shared_memory=False).table("t")
        with table.batches(SLICES, prefetch=64) as batches:
            for _ in range(200):
                VECTOR.check(next(batches).data)
            sampled = records_a_second(lambda: len(next(batches)) * LENGTH, seconds=3)
        with table.writer("far") as writer:
            episode = VECTOR.records(0, EPISODE)
            written = records_a_second(lambda: writer.extend(episode) or EPISODE, writer.flush, 3)
    for who, rate in (("a learner with `prefetch=64`", sampled), ("a writer", written)):
        ours = [1 / (rate * VECTOR.record_bytes)]
        report.share(f"vector: {who} on a far link against raw TCP on it", ours, [capacity], 0.5)
