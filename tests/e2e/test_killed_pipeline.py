"""Workers, a process that changes the table, daemons and a gateway die, and no group is lost."""

import collections
import contextlib
import itertools
import json
import multiprocessing
import random
import signal
import time

import pytest

from tests.support import pipeline
from tests.support.processes import IS_LONG, eventually
from tests.support.queues import counts
from tests.support.views import SPREAD

ROUNDS = 200 if IS_LONG else 5
VIEWS = ("default", "train")
NAMES = {
    "generator": SPREAD,
    "scorer": ["default"] * 2,
    "trainer": ["train"] * 2,
    "changer": [None],
}


class Workers:
    def __init__(self, address, journal):
        # Its processes start without importing anything.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([pipeline.__name__, "pytest"])
        self._shared, self._serials, self._running = (address, journal), itertools.count(1), {}

    def start(self, role, index):
        arguments = (*self._shared, role, NAMES[role][index], next(self._serials))
        process = self._context.Process(target=pipeline.run, args=arguments, daemon=True)
        process.start()
        self._running[role, index] = process

    def kill(self, role, index):
        process = self._running.pop((role, index))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL, f"a {role} had failed by itself"

    def close(self):
        with contextlib.ExitStack() as stack:
            for worker in list(self._running):
                stack.callback(self.kill, *worker)


def read_journal(path):
    """The groups by event and view. It checks the order of the events on the way."""
    groups, acknowledged_at, asked_at = collections.defaultdict(set), {}, {}
    for moment, line in enumerate(path.read_text().splitlines()):
        event, view, numbers, *call = json.loads(line)
        assert event != "unsound", f"a group was not whole, or not scored: {line}"
        if event == "asking":
            asked_at[call[0]] = moment
        for number in numbers:
            groups[event, view].add(number)
            if event == "served":
                assert asked_at[call[0]] < acknowledged_at.get((view, number), moment), line
            elif event == "acknowledged":
                assert acknowledged_at.setdefault((view, number), moment) == moment, line
    return groups


@pytest.mark.parametrize(("shards", "has_gateway"), [(1, False), (3, False), (3, True)])
def test_every_group_reaches_the_trainer_once_it_is_scored(
    start_shards, start_gateway, tmp_path, shards, has_gateway
):
    cluster = start_shards(shards, "--checkpoint-interval", "1s", folder=tmp_path)
    gateway = start_gateway(cluster.listed[0], listen=cluster.address(9)) if has_gateway else None
    address = gateway.address if gateway else cluster.listed[0]
    journal, chance = tmp_path / "journal", random.Random(shards)
    journal.touch()
    queue = {"episodes": True, "end_key": "last", "fallback": "none", "lease": 0.3}
    with cluster.client() as client:
        table = client.create_table("rollouts", stream_capacity=16, **pipeline.STORAGE, **queue)
        train = table.view("train", after="default", when_full="block", **queue)

        def await_progress(event=b'"acknowledged", "train"'):
            before = journal.read_bytes().count(event)
            eventually(lambda: journal.read_bytes().count(event) > before, 60)

        with contextlib.closing(Workers(address, journal)) as workers:
            for role, names in NAMES.items():
                for index in range(len(names)):
                    workers.start(role, index)
            for role in itertools.islice(itertools.cycle([*NAMES, "daemon"]), ROUNDS):
                await_progress()
                time.sleep(chance.uniform(0, 0.1))
                # Now and then several die at once.
                roles = {role, chance.choice([role, role, *NAMES, "daemon"])}
                victims = [(r, chance.randrange(len(NAMES[r]))) for r in NAMES if r in roles]
                for victim in victims:
                    workers.kill(*victim)
                if gateway and (role != "daemon" or chance.random() < 0.5):
                    gateway.kill()
                    gateway.start()
                if "daemon" in roles:
                    cluster.kill(shard := chance.randrange(shards))
                    cluster.start(shard)
                for victim in victims:
                    workers.start(*victim)
            await_progress()
            await_progress(b'"changed"')
            for index in range(len(SPREAD)):
                workers.kill("generator", index)
            eventually(lambda: len(client.shards()) == sum(s.up for s in client.shards()))
            table.end_streams()
            eventually(lambda: counts(train).keys() <= {"finished", "fresh_dropped"}, 60)
        totals = [counts(table), counts(train)]

    groups = read_journal(journal)
    trained = groups["served", "train"]
    # Only a crash of both its generator and its daemon can have taken any other group.
    durable = groups["written", None].union(*(groups["acknowledged", view] for view in VIEWS))
    assert durable <= trained
    assert len(durable) > ROUNDS
    for total in totals:
        assert total.keys() <= {"finished", "fresh_dropped"}
        assert len(durable) <= total["finished"] <= len(trained)
        assert total["finished"] == totals[0]["finished"]
        assert len(groups["opened", None]) <= sum(total.values()) <= len(groups["begun", None])
    print({event: len(numbers) for event, numbers in groups.items()}, totals)
