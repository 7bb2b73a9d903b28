"""Prefetching on the local channel, by requests that are sent ahead."""

import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replayring
from replayring._sample.ahead import Ahead
from tests.support.cluster import names_on
from tests.support.processes import eventually, paused
from tests.support.records import steps, write

pytestmark = pytest.mark.local_channel


def ahead(table, slices=1, **options):
    # So that a socket is at hand, however busy the machine is.
    table.can_sample(1)
    before = set(threading.enumerate())
    batches = table.batches(slices, **options)
    assert isinstance(batches._source, Ahead)
    assert not any("prefetch" in thread.name for thread in set(threading.enumerate()) - before)
    return batches


@pytest.fixture
def queue(make_table):
    return make_table(1000, slice_len=1, fallback="none")


@pytest.mark.parametrize("prefetch", [1, 3, 20])
@pytest.mark.parametrize("compression", [{}, {"wide": "lz4"}])
def test_batches_that_are_held_never_change(make_table, prefetch, compression):
    wide = np.repeat(np.arange(99)[:, None], 1024, axis=1)
    table = write(make_table(compression=compression), {"wide": wide})
    with ahead(table, 40, prefetch=prefetch) as batches:
        # Every third is kept, so buffers are reused until all are taken.
        kept = [(b, b.starts) for b in itertools.islice(batches, 0, 90, 3)]
    assert all((batch.data["wide"] == starts[:, None]).all() for batch, starts in kept)


def test_timeouts_say_why_and_lose_no_window(queue):
    with ahead(queue, timeout=0.02) as batches:
        for value in range(3):
            with pytest.raises(replayring.Timeout):
                next(batches)
            # The requests that were sent ahead run out meanwhile.
            eventually(lambda: not queue.stats().waiting_samplers)
            with pytest.raises(replayring.Timeout, match="fresh"):
                next(batches)
            write(queue, steps(1, value), resume=True)
            assert patiently(batches).data["value"] == [value]


def patiently(batches):
    until = time.monotonic() + 20
    while True:
        try:
            return next(batches)
        except (replayring.Timeout, replayring.Unavailable):
            assert time.monotonic() < until


def test_a_frozen_daemon_costs_no_window(server, queue):
    write(queue, steps(5))
    with ahead(queue, timeout=0.02) as batches:
        eventually(lambda: queue.stats().sampled == 2)
        values = [patiently(batches).starts[0] for _ in range(2)]
        with paused(server.process):
            for _ in range(2):
                with contextlib.suppress(replayring.Timeout):
                    values.append(next(batches).starts[0])
            with pytest.raises(replayring.Timeout):
                next(batches)
        values += [patiently(batches).starts[0] for _ in range(5 - len(values))]
    assert values == [0, 1, 2, 3, 4]


def test_no_window_is_taken_after_a_close(queue):
    with queue.writer("env") as writer:
        for count in range(1, 20):
            ahead(queue, count, prefetch=3).close()
            writer.extend(steps(1))
            writer.flush()
            assert queue.stats().fresh_queued == count


def test_a_close_ends_another_threads_wait_even_on_a_frozen_daemon(server, queue):
    batches = ahead(queue, timeout=1000)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(list, batches)
        eventually(lambda: queue.stats().waiting_samplers)
        with paused(server.process):
            batches.close()
            assert waiting.result(20) == []


def test_threads_that_share_an_iterator_get_each_window_once(queue):
    write(queue, steps(400))
    with ahead(queue, prefetch=3) as batches, ThreadPoolExecutor(4) as pool:
        taken = pool.map(lambda _: next(batches).starts[0], range(400))
        assert sorted(taken) == list(range(400))


def test_it_goes_on_through_a_restart_and_sends_ahead_again(start_shards, tmp_path):
    cluster = start_shards(1, folder=tmp_path)
    table = write(cluster.client().create_table("t", stream_capacity=1), steps(1))
    with ahead(table) as batches:
        for value, end in enumerate((cluster.stop, cluster.kill), 1):
            first = batches._source
            end(0)
            cluster.start(0)
            write(table, steps(1, value))
            eventually(lambda value=value: next(batches).data["value"] == [value])
            eventually(lambda: next(batches) and isinstance(batches._source, Ahead))
            assert batches._source is not first


def test_it_follows_a_daemon_that_becomes_a_shard(start_shards):
    cluster = start_shards(1)
    table = write(cluster.client().create_table("t", stream_capacity=1), steps(1))
    with ahead(table) as batches:
        cluster.listed.append(cluster.address(1))
        cluster.restart(0)
        cluster.start(1)
        other = cluster.client().create_table("t", stream_capacity=1)
        write(other, steps(1, 7), names_on(other)[1])
        eventually(lambda: next(batches).data["value"] == [7])
