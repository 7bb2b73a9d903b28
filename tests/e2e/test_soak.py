"""Everything at once, for 12 seconds, or for 20 minutes under `./run check-long`."""

import collections
import contextlib
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replayring
from tests.support.processes import IS_LONG, paused, resident_bytes, script
from tests.support.soak_records import check_slices, marked, records

SECONDS = 1200 if IS_LONG else 12
pytestmark = pytest.mark.timeout(SECONDS + 200)
OPTIONS = {
    "stream_capacity": 2000,
    "max_records": 6000,
    "slice_len": 8,
    "fallback": "priority",
    "compression": {"packed": "lz4"},
}
ACTOR = """
    import time
    from tests.support.soak_records import records
    with table.writer("{stream}") as writer:
        for first in range(0, 10**9, 20):
            writer.extend(records(os.getpid(), first, 20))
            if first == 0:
                print()
            time.sleep(0.01)
"""
SLOW_LEARNER = """
    for batch in table.batches(200, prefetch=4):
        print(flush=True)
"""


class Soak:
    """Each job is called again and again, on a thread of its own."""

    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        self.client = replayring.Client(server.address)
        self.table = self.client.create_table("main", **OPTIONS)
        self.far = replayring.Client(server.address, shared_memory=False).table("main")
        self.over, self.random = threading.Event(), random.Random(1)
        self.counts, self.gauges = collections.Counter(), collections.defaultdict(list)
        self.streams = iter(range(10**9))

    def check(self, batch):
        self.counts["records checked"] += check_slices(batch.data)
        return batch

    def let_an_actor_live_and_die(self):
        with script(self.table, ACTOR.format(stream=next(self.streams) % 12)) as actor:
            assert actor.stdout.readline()
            self.over.wait(self.random.uniform(1, 4))

    def learn(self):
        batch = self.check(self.table.sample(16))
        marks = np.full((16, 8), self.random.getrandbits(40))
        self.table.update_async(batch.handles, marked(marks))
        self.table.update_priorities(batch.handles, np.full((16, 8), self.random.random()))
        self.over.wait(0.01)

    def hold_batches(self):
        batches = [self.table.sample(32) for _ in range(12)]
        self.over.wait(0.5)
        for batch in batches:
            self.check(batch)

    def cancel_samples(self):
        with self.far.batches(100, prefetch=4) as batches:
            self.check(next(batches))
        self.over.wait(0.1)

    def freeze_and_kill_a_learner(self):
        with script(self.table, SLOW_LEARNER) as learner:
            assert learner.stdout.readline()
            with paused(learner):
                self.over.wait(2)

    def use_the_table_that_is_dropped(self):
        with contextlib.suppress(replayring.NotFound, replayring.Timeout):
            table = self.client.table("brief")
            with table.writer("env") as writer:
                for first in range(0, 400, 20):
                    writer.extend(records(0, first, 20))
                    self.check(table.sample(4, timeout=1))
        self.over.wait(0.05)

    def drop_a_table(self):
        self.client.create_table("brief", **OPTIONS)
        self.over.wait(self.random.uniform(0, 0.5))
        self.client.drop_table("brief")

    def publish_and_save(self):
        version = self.client.publish("policy", {"weights": np.zeros(100_000)})
        assert self.client.fetch("policy")[0] == version
        self.client.checkpoint()
        self.over.wait(1)

    def measure(self):
        pid = self.server.process.pid
        with contextlib.suppress(FileNotFoundError):
            self.gauges["disk"].append(sum(path.stat().st_size for path in self.folder.iterdir()))
        self.gauges["memory"].append(resident_bytes(pid))
        self.gauges["threads"].append(len(os.listdir(f"/proc/{pid}/task")))
        self.gauges["descriptors"].append(len(os.listdir(f"/proc/{pid}/fd")))
        self.over.wait(0.25)

    def repeat(self, job):
        try:
            while not self.over.is_set():
                job()
                self.counts[job.__name__] += 1
        finally:
            self.over.set()

    def run(self):
        jobs = [
            *[self.let_an_actor_live_and_die] * 3,
            *(self.learn, self.hold_batches, self.cancel_samples, self.freeze_and_kill_a_learner),
            *(self.use_the_table_that_is_dropped, self.drop_a_table, self.publish_and_save),
            self.measure,
        ]
        # On a busy machine, the run could be over before any actor has started.
        self.let_an_actor_live_and_die()
        with ThreadPoolExecutor(len(jobs)) as pool:
            running = [pool.submit(self.repeat, job) for job in jobs]
            self.over.wait(SECONDS)
            self.over.set()
        for job in running:
            job.result()
        self.client.close()


@pytest.fixture(scope="module")
def soak(tmp_path_factory):
    folder = tmp_path_factory.mktemp("soak")
    with replayring.LocalServer("--data-dir", str(folder)) as server:
        ended = Soak(server, folder)
        ended.run()
    assert server.process.returncode == 0
    return ended


def test_every_sampled_record_was_right_and_so_is_what_is_left(soak):
    print(dict(soak.counts))
    assert soak.counts["records checked"] > 200 * SECONDS
    with replayring.LocalServer("--data-dir", str(soak.folder)) as server:
        assert check_slices(replayring.Client(server.address).table("main").sample(2000).data)


@pytest.mark.parametrize(
    ("gauge", "slack"),
    [
        pytest.param(
            "memory", 16 << 20 if IS_LONG else 128 << 20, marks=pytest.mark.measures_memory
        ),
        ("threads", 8),
        ("descriptors", 16),
        ("disk", 64 << 20),
    ],
)
def test_the_daemon_levels_off(soak, gauge, slack):
    quarters = [np.median(part) for part in np.array_split(soak.gauges[gauge], 4)]
    print(gauge, "by quarter:", quarters)
    assert quarters[3] <= quarters[1] + slack
