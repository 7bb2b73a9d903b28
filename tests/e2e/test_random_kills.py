"""Daemons and a gateway are killed while actors write and every feature is in use."""

import random
import time

import numpy as np
import pytest

from tests.support.crew import Crew
from tests.support.processes import IS_LONG, cli
from tests.support.queues import counts
from tests.support.site import SHARD_COUNTS, Site
from tests.support.soak_jobs import Jobs
from tests.support.soak_records import check_records, episode_of, marked, records
from tests.support.views import SPREAD

ROUNDS = 200 if IS_LONG else 4
CAPACITY = 600


class Actor:
    """It lives through all kills, so each of its values must be stored once, at that position."""

    def __init__(self, client, number):
        self.number, self.count, self._dice = number, 0, random.Random(number)
        self.writer = client.table("main").writer(SPREAD[number], max_bytes=1 << 20)

    def act(self):
        size = self._dice.randint(1, 40)
        self.writer.extend(records(self.number, self.count, size))
        self.count += size
        time.sleep(0.01)

    def episodes(self):
        starts, stops = episode_of(np.arange(self.count))
        return {(self.number, start) for start in starts[stops <= self.count].tolist()}


def kill_something(site, table, dice):
    if site.gateway and dice.random() < 0.5:
        site.gateway.kill()
        site.gateway.start()
    stream = dice.choice(table.streams())
    handles = table.handles(stream.name, -4)
    site.cluster.kill(stream.shard)
    site.cluster.start(stream.shard)
    assert not table.update(handles, marked(np.full(len(handles), -1))).updated.any()


@pytest.mark.parametrize("shards", SHARD_COUNTS.values(), ids=SHARD_COUNTS)
def test_kills_at_random_moments_under_load_lose_and_double_nothing(tmp_path, shards):
    dice = random.Random(shards)
    with Site(shards, tmp_path, "--checkpoint-interval", "0.3s") as site:
        jobs = Jobs(site.clients, 1, may_crash=True, stream_capacity=CAPACITY)
        table, trained = jobs.table, jobs.finished["train"]
        actors = [Actor(site.clients[i % len(site.clients)], i) for i in range(len(SPREAD))]
        with Crew(jobs.all()) as crew:
            with Crew([actor.act for actor in actors]):
                for _ in range(ROUNDS):
                    enough = len(trained) + 20
                    crew.wait_until(lambda: len(trained) > enough)  # noqa: B023
                    crew.wait(dice.random() * 0.4)
                    kill_something(site, table, dice)
            for actor in actors:
                actor.writer.close()
            written = set().union(*(actor.episodes() for actor in actors))
            train = table.view("train")
            crew.wait_until(lambda: counts(train) == {"finished": len(written)})
        assert jobs.served["score"] == jobs.served["train"] == written
        print(dict(crew.rounds), dict(jobs.counts), len(written), "episodes")

        for shard in range(shards):
            site.cluster.kill(shard)
            cli("verify", tmp_path / str(shard))
            site.cluster.start(shard)
        streams = {stream.name: stream for stream in table.streams()}
        for actor in actors:
            stream, data = streams[SPREAD[actor.number]], table.read(SPREAD[actor.number])
            assert (stream.gaps, stream.end) == ((), actor.count)
            assert data["value"].tolist() == list(range(actor.count))[-CAPACITY:]
            assert (data["writer"] == actor.number).all()
            is_scored = episode_of(data["value"])[1] <= actor.count
            assert (data["score"] == np.where(is_scored, data["value"], -1)).all()
            assert set(jobs.added_keys) <= data.keys()
            check_records(data)
