"""Everything at once, on one daemon and then on shards behind a gateway.

In all it measures for 12 seconds, or under `./run check-long` for CHECK_SECONDS or 20 minutes.
"""

import collections
import contextlib
import itertools
import os
import time

import numpy as np
import pytest

import replayring
from tests.support.crew import Crew
from tests.support.processes import IS_LONG, paused, resident_bytes, script
from tests.support.site import SHARD_COUNTS, Site
from tests.support.soak_jobs import SLICES, Jobs
from tests.support.soak_records import STORAGE, check_records, check_slices, records

SECONDS = (float(os.environ.get("CHECK_SECONDS") or 1200) if IS_LONG else 12) / len(SHARD_COUNTS)
pytestmark = pytest.mark.timeout(SECONDS + 200)
ACTOR = """
    import time
    from tests.support.soak_records import records
    with table.writer("env-{stream}") as writer:
        for first in range(0, 10**9, 20):
            writer.extend(records({number}, first, 20))
            if first == 0:
                print()
            time.sleep(0.01)
"""
SLOW_LEARNER = """
    import contextlib
    with contextlib.suppress(replayring.Timeout):
        leased = table.view("score").sample(2, at_least=1, timeout=1)
    for batch in table.batches(200, prefetch=4):
        print(flush=True)
"""


class Soak(Jobs):
    """It adds the jobs that kill clients, drop tables and evict on purpose, and the gauges."""

    def __init__(self, site):
        super().__init__(site.clients, max(1, SECONDS / 40), stream_capacity=600, max_records=2000)
        self.site, self.gauges = site, collections.defaultdict(list)
        self._actors = itertools.count()

    def all(self):
        mortals = [*[self.let_an_actor_live_and_die] * 3, self.freeze_and_kill_a_learner]
        tables = [self.use_the_table_that_is_dropped, self.drop_a_table, self.resize]
        return [*super().all(), *mortals, *tables, self.publish_and_save, self.measure]

    def let_an_actor_live_and_die(self):
        number = next(self._actors)
        with script(self.any_table(), ACTOR.format(stream=number % 12, number=number)) as actor:
            assert actor.stdout.readline()
            time.sleep(self.random.uniform(1, 4 if IS_LONG else 2))

    def freeze_and_kill_a_learner(self):
        with script(self.any_table(), SLOW_LEARNER) as learner:
            assert learner.stdout.readline()
            with paused(learner):
                time.sleep(2)

    def use_the_table_that_is_dropped(self):
        with contextlib.suppress(replayring.NotFound, replayring.Timeout):
            table = self.random.choice(self.clients).table("brief")
            with table.writer("env") as writer:
                for first in range(0, 400, 20):
                    writer.extend(records(0, first, 20))
                    self.check(table.sample(4, timeout=1))
        time.sleep(0.05)

    def drop_a_table(self):
        client = self.random.choice(self.clients)
        table = client.create_table("brief", stream_capacity=2000, **STORAGE, **SLICES)
        table.view("other", episodes=True)
        time.sleep(self.random.uniform(0, 0.5))
        table.add_keys({"added-7": 7})
        client.drop_table("brief")

    def resize(self):
        self.any_table().alter(stream_capacity=self.random.randint(400, 600), evict=True)
        time.sleep(1)

    def publish_and_save(self):
        client = self.random.choice(self.clients)
        version = client.publish("policy", {"weights": np.zeros(100_000)})
        assert client.fetch("policy")[0] == version
        client.checkpoint()
        time.sleep(1)

    def measure(self):
        for folder in self.site.cluster.folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                size = sum(path.stat().st_size for path in folder.iterdir())
                self.gauges["disk", f"shard {folder.name}"].append(size)
        for name, pid in self.site.process_ids().items():
            self.gauges["memory", name].append(resident_bytes(pid))
            self.gauges["threads", name].append(len(os.listdir(f"/proc/{pid}/task")))
            self.gauges["descriptors", name].append(len(os.listdir(f"/proc/{pid}/fd")))
        time.sleep(0.25)


@pytest.fixture(scope="module", params=SHARD_COUNTS)
def soak(request, tmp_path_factory):
    with Site(SHARD_COUNTS[request.param], tmp_path_factory.mktemp("soak")) as site:
        soak = Soak(site)
        with Crew(soak.all()) as crew:
            # Until every job has run, the gauges rise because clients are still starting.
            crew.wait_until(lambda: min(crew.rounds.values()) > 0 and soak.finished["train"])
            soak.gauges.clear()
            crew.wait(SECONDS)
        print(dict(crew.rounds), dict(soak.counts), soak.table.view("train").stats())
    return soak


def test_every_sampled_record_was_right_and_so_is_what_is_left(soak):
    assert soak.counts["records checked"] > 200 * SECONDS
    assert soak.counts["returns cut short"] < soak.counts["returns checked"] / 5
    with soak.site.cluster.start_all() as cluster, cluster.client() as client:
        table = client.table("main")
        assert check_slices(table.sample(2000))
        held = sum(check_records(table.read(stream.name)) for stream in table.streams())
        assert held == table.stats().size > 0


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
def test_the_daemons_and_the_gateway_level_off(soak, gauge, slack):
    quarters = {
        process: [int(np.median(part)) for part in np.array_split(readings, 4)]
        for (name, process), readings in soak.gauges.items()
        if name == gauge
    }
    print(gauge, "by quarter:", quarters)
    assert max(last - second for _, second, _, last in quarters.values()) <= slack
