"""Ragged completions through a leased queue: beside TransferQueue, and their memory."""

import functools
from collections import defaultdict

import numpy as np

import replayring
from tests.bench.baselines import bare_call, bare_server
from tests.bench.completions import (
    BATCHES,
    GROUP_SIZE,
    RAGGED,
    ROWS,
    check,
    completions,
    time_trips,
)
from tests.bench.measuring import interleave
from tests.bench.worker import NO_NETWORK, can_isolate, worker
from tests.support.processes import resident_bytes


@functools.cache
def _records(number):
    offsets, values, rewards = completions(number)
    ragged = {key: replayring.Ragged(array, offsets) for key, array in values.items()}
    ends = np.arange(ROWS) % GROUP_SIZE == GROUP_SIZE - 1
    return ragged | {"reward": rewards, "next": {"done": ends}}


def _token_bytes(batches):
    return sum(a.nbytes for n in range(batches) for a in completions(n % BATCHES)[1].values())


class Queue:
    """It starts with a full ring, of `batches` batches."""

    def __init__(self, client, name, batches):
        self.table = client.create_table(
            name,
            stream_capacity=batches * ROWS,
            ragged=list(RAGGED),
            episodes=True,
            fallback="none",
            lease=30,
            when_full="block",
        )
        self._writer = self.table.writer("generator")
        self.pass_through(batches)

    def put(self, number):
        self._writer.extend(_records(number))
        self._writer.flush()

    def get(self):
        self._batch = self.table.sample(ROWS // GROUP_SIZE)
        return self._batch.data

    def finish(self):
        assert self._batch.ack()

    def check(self, number, got):
        check(number, got, got["reward"])

    def pass_through(self, batches):
        for count in range(batches):
            self.put(count % BATCHES)
            got = self.get()
            self.finish()
        self.check(count % BATCHES, got)

    def close(self):
        self._writer.close()


def _peers_turns():
    """Two storage units are its default, but one may be faster on few cores."""
    for units in ("1", "2"):
        with worker("tests.bench.peers.transfer_queue", units, isolated=True) as ask:
            for _ in range(5):
                yield {(units, way): times for way, times in ask("trips", 0.4).items()}


def transfer_queue(report, server, client):
    if not can_isolate():
        report.line("against TransferQueue", "", "", NO_NETWORK)
        return
    times, bare_times = defaultdict(lambda: defaultdict(list)), []
    with replayring.Client(server.address) as near, bare_server() as address:
        bare = bare_call(address, _token_bytes(BATCHES) // BATCHES)
        ours = {"TCP": Queue(client, "far", 64), "same host": Queue(near, "near", 64)}
        for turns in _peers_turns():
            turns.update({name: time_trips(queue, 0.15) for name, queue in ours.items()})
            for name, turn in turns.items():
                for measure, seconds in turn.items():
                    times[measure][name] += seconds
            bare_times += interleave({"bare": bare}, rounds=1, seconds=0.1)["bare"]
        for queue in ours.values():
            queue.close()
    titles = {"get": "a leased batch against TransferQueue's get"}
    titles["trip"] = "put, lease and acknowledge against its put, get and clear"
    for measure, title in titles.items():
        theirs = min((t for name, t in times[measure].items() if name not in ours), key=np.median)
        report.faster(f"TCP: {title}", times[measure]["TCP"], theirs, 10)
        report.faster(f"same host: {title}", times[measure]["same host"], theirs)
    report.within("TCP: a leased batch against bare gRPC", times["get"]["TCP"], bare_times)


def memory(report, server, client, batches=32 * BATCHES):
    """What the daemon grows by, once its ring is full and has then been overwritten twice."""
    before = resident_bytes(server.process.pid)
    queue = Queue(client, "t", batches)
    queue.pass_through(2 * batches)
    queue.close()
    grown = resident_bytes(server.process.pid) - before
    assert queue.table.stats().size == batches * ROWS
    held = _token_bytes(batches)
    report.line(
        "the daemon's memory against the tokens' bytes",
        f"{grown / 1e6:.0f} MB",
        f"{held / 1e6:.0f} MB",
        f"{grown / held:.2f}x",
        "at most 1.1x",
        grown <= 1.1 * held,
    )
