"""Pacing, parameters and prefetch."""

import gc
import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replayring
from replayring._transport import channel
from tests.support.processes import IS_LONG, eventually, paused, resident_bytes, script
from tests.support.proxy import Proxy
from tests.support.records import slices_of, steps, write


def test_pacing_reaches_the_actor_and_timeouts_say_why(make_table):
    table = make_table(5000, min_size=10, samples_per_insert=1, ratio_tolerance=5)
    with pytest.raises(replayring.Timeout, match="min_size of 10 records; 0 have"):
        table.sample(1, timeout=0)
    with table.writer("env") as writer:
        writer.extend(steps(15))
        writer.flush()
        writer.extend(steps(1024), timeout=0)
        with pytest.raises(replayring.Timeout, match="learners to sample more"):
            writer.extend(steps(1), timeout=0.5)
        assert (table.stats().size, table.stats().waiting_writers) == (15, 1)
        table.sample(2000)
    with pytest.raises(replayring.Timeout, match="actors to write more"):
        table.sample(1, timeout=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_paced_actors_and_learners_never_deadlock(make_table, seed):
    dice = random.Random(seed)
    ratio, length = dice.choice([0.3, 1, 8]), dice.randint(1, 8)
    table = make_table(
        50,
        slice_len=length,
        min_size=dice.randrange(300),
        samples_per_insert=ratio,
        ratio_tolerance=dice.choice([0.5, 30, 500]),
    )
    written = threading.Event()

    def act(number):
        own = random.Random(seed * 10 + number)
        with table.writer(str(number)) as writer:
            for _ in range(40):
                size = own.randint(1, 60)
                writer.extend(steps(size, done_at=own.sample(range(size), size // 6)))
                if own.random() < 0.5:
                    writer.flush()

    def learn(number):
        own = random.Random(seed * 10 + number)
        while not written.is_set():
            try:
                table.sample(own.randint(1, 30), timeout=0.2)
            except replayring.Timeout:
                continue

    with ThreadPoolExecutor(5) as pool:
        learners = [pool.submit(learn, number) for number in (3, 4)]
        try:
            list(pool.map(act, range(3)))
        finally:
            written.set()
        for learner in learners:
            learner.result()
    stats, options = table.stats(), table.options
    surplus = (stats.inserted - options["min_size"]) * ratio - stats.sampled
    assert surplus > -options["ratio_tolerance"] - 30 * length
    assert stats.sampled > 0


@pytest.mark.both_transports
def test_parameters_come_back_as_they_were_and_can_be_waited_for(start_shards):
    # Parameters cannot be dropped, so each run has a daemon of its own.
    client = start_shards(1).client()
    weights = {"layer.0": {"w": np.eye(3)}, "epsilon": 0.1, "tag": "a", "blob": b"\xff", "none": {}}
    with pytest.raises(replayring.Timeout, match='"weights" to be published'):
        client.fetch("weights", timeout=0)
    first = client.publish("weights", weights)
    np.testing.assert_equal(client.fetch("weights"), (first, weights))
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(client.fetch, "weights", newer_than=first) for _ in range(3)]
        with pytest.raises(replayring.Timeout, match=f"newer than {first}"):
            client.fetch("weights", first, timeout=0.1)
        client.publish("other", {})
        second = client.publish("weights", {"step": 2})
        assert [fetch.result() for fetch in waiting] == [(second, {"step": 2})] * 3
    assert second > first
    with pytest.raises(replayring.InvalidArgument, match=r"key 'x'.*cannot be stored"):
        client.publish("weights", {"x": object()})


def test_versions_rise_across_a_crash():
    versions = []
    for _ in range(2):
        with replayring.LocalServer() as server:
            client = replayring.Client(server.address)
            versions += [client.publish("p", {"x": 1}) for _ in range(100)]
            server.process.kill()
    assert versions == sorted(set(versions))


@pytest.mark.measures_memory
def test_many_actors_fetch_one_stored_copy():
    size = 40_000_000
    with replayring.LocalServer() as server, ThreadPoolExecutor(12) as pool:
        replayring.Client(server.address).publish("p", {"w": np.ones(size, np.uint8)})
        before = resident_bytes(server.process.pid)
        fetches = [
            pool.submit(lambda: replayring.Client(server.address).fetch("p")[1]["w"].size)
            for _ in range(12)
        ]
        while not all(fetch.done() for fetch in fetches):
            assert resident_bytes(server.process.pid) < before + size / 2
        assert [fetch.result() for fetch in fetches] == [size] * 12


@pytest.mark.both_transports
def test_prefetch_is_bounded_keeps_order_and_outlives_a_timeout(make_table):
    table = write(make_table(slice_len=1, fallback="none"), steps(6))
    with table.batches(1, prefetch=2, timeout=0.5) as batches:
        eventually(lambda: table.stats().sampled == 2)
        assert next(batches).starts[0] == 0
        eventually(lambda: table.stats().sampled == 3)
        assert [table.stats().sampled for _ in range(50)] == [3] * 50
        assert [next(batches).starts[0] for _ in range(5)] == [1, 2, 3, 4, 5]
        with pytest.raises(replayring.Timeout, match="1 fresh windows"):
            next(batches)
        write(table, steps(1))
        assert next(batches).starts[0] == 6
    assert list(batches) == []


@pytest.mark.both_transports
def test_leaving_the_loop_stops_prefetching(make_table):
    table = write(make_table(slice_len=1, fallback="none"), steps(1))
    for _ in table.batches(1, prefetch=2, timeout=float("inf")):
        eventually(lambda: table.stats().waiting_samplers == 1)
        break
    gc.collect()
    eventually(
        lambda: "replayring-prefetch" not in [thread.name for thread in threading.enumerate()]
    )
    eventually(lambda: table.stats().waiting_samplers == 0)
    assert write(table, steps(1)).stats().fresh_queued == 1


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.both_transports
def test_an_error_comes_after_the_batches_before_it(client, make_table, prefetch):
    table = write(make_table(), steps(1))
    batches = table.batches(1, prefetch=prefetch)
    eventually(lambda: table.stats().sampled == prefetch)
    client.drop_table(table.name)
    for _ in range(prefetch):
        next(batches)
    with pytest.raises(replayring.NotFound):
        next(batches)


@pytest.mark.both_transports
def test_no_fresh_window_goes_to_two_learners(make_table):
    table = write(make_table(4000, slice_len=2), steps(4000))

    def learn(_):
        starts = []
        for batch in table.batches(7, prefetch=3):
            starts += batch.starts[batch.fresh].tolist()
            if not batch.fresh.all():
                break
        return starts

    with ThreadPoolExecutor() as pool:
        served = [start for starts in pool.map(learn, range(4)) for start in starts]
    assert sorted(served) == list(range(0, 4000, 2))


@pytest.mark.measures_memory
def test_a_learner_that_stops_reading_holds_up_nobody():
    frames = {"frame": np.ones((200, 100_000), np.uint8)}
    with replayring.LocalServer() as server:
        table = write(
            replayring.Client(server.address).create_table("t", stream_capacity=200), frames
        )
        code = "print('sampling')\nfor batch in table.batches(300, prefetch=4): pass"
        with script(table, code) as stuck, table.writer("env") as writer:
            stuck.stdout.readline()
            eventually(lambda: table.stats().sampled >= 900)
            with paused(stuck):
                for _ in range(25):
                    writer.extend(frames)
                    assert table.sample(20).data["frame"].all()
                # 500 MB have gone through a ring of 20 MB.
                assert resident_bytes(server.process.pid, "RssAnon") < 130_000_000


def test_prefetch_never_cuts_off_a_slow_reply(server, make_table):
    table = write(make_table(slice_len=1, fallback="none"), steps(5))
    with Proxy(server.address) as proxy:
        remote = replayring.Client(proxy.address, shared_memory=False).table(table.name)
        with proxy.holding_replies():
            batches = remote.batches(1, prefetch=1, timeout=0.1)
            for _ in range(20):
                with pytest.raises(replayring.Timeout):
                    next(batches)
        eventually(batches._has_one)
        assert next(batches).starts[0] == 0


@pytest.mark.both_transports
def test_a_process_ends_its_prefetching_before_python_does(make_table):
    code = """
        import atexit, threading
        batches = table.batches(1, prefetch=10**6)
        next(batches)
        atexit._run_exitfuncs()
        print([thread.name for thread in threading.enumerate() if "replayring" in thread.name])
    """
    with script(write(make_table(), steps(1)), code) as learner:
        assert (learner.communicate()[0], learner.returncode) == ("[]\n", 0)


@pytest.mark.parametrize(("seed", "requests"), [(None, 8), (1, 1)])
def test_a_far_learner_has_several_requests_on_their_way(server, make_table, seed, requests):
    table = write(make_table(slice_len=2, fallback="none", seed=seed), steps(2))
    with Proxy(server.address) as link:
        link.delay = 0.005
        far = replayring.Client(link.address, shared_memory=False).table(table.name)
        with far.batches(1, prefetch=8) as batches:
            assert slices_of(next(batches)) == [(0, 1)]
            eventually(lambda: table.stats().waiting_samplers == requests)
            write(table, steps(60, first=2), resume=True)
            eventually(lambda: table.stats().fresh_queued == 30 - 8)
            assert sorted(next(batches).starts[0] for _ in range(30)) == list(range(2, 62, 2))
            table.client.drop_table(table.name)
            with pytest.raises(replayring.NotFound):
                next(batches)


@pytest.mark.timeout(400)
def test_a_client_stays_connected_through_many_keepalive_periods(server, make_table, monkeypatch):
    if not IS_LONG:
        options = dict(channel._OPTIONS) | {"grpc.keepalive_time_ms": 200}
        monkeypatch.setattr(channel, "_OPTIONS", list(options.items()))
    table = make_table()
    with Proxy(server.address) as link, ThreadPoolExecutor() as pool:
        waiting = replayring.Client(link.address, timeout=math.inf, shared_memory=False).table(
            table.name
        )
        batch = pool.submit(waiting.sample, 1)
        time.sleep(200 if IS_LONG else 3)
        write(table, steps(1))
        assert batch.result().data["value"].tolist() == [0]
        assert link.connections == 1
