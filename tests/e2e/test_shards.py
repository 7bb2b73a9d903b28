"""A table on several healthy shards behaves like one table."""

import json
import pickle
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replayring
from replayring._cluster.split import split
from replayring.v1.shard_pb2 import Offer
from tests.support.cluster import Cluster, names_on
from tests.support.processes import ROOT, eventually
from tests.support.records import episodes, slices_of, steps, stored, write
from tests.support.statistics import fits, same_distribution


@pytest.fixture(scope="module")
def cluster():
    with Cluster(3) as running:
        yield running.start_all()


@pytest.fixture
def make_sharded(cluster):
    def make(stream_capacity=1000, **options):
        name = uuid.uuid4().hex
        return cluster.client().create_table(name, stream_capacity=stream_capacity, **options)

    return make


@pytest.mark.parametrize(
    "case", json.loads((ROOT / "tests/vectors/split.json").read_text()), ids=lambda c: c["name"]
)
def test_the_split_follows_the_shared_vectors(case):
    offers, uniforms = [Offer(**offer) for offer in case["offers"]], np.array(case["uniforms"])
    limits = case.get("at_least"), case.get("epoch")
    shares = split(offers, case["slices"], case["fresh"], lambda count: uniforms[:count], *limits)
    assert shares == (case["shares"] and [tuple(share) for share in case["shares"]])


def test_any_address_or_the_whole_list_leads_to_the_same_table(cluster, make_sharded):
    table = make_sharded()
    with table.vector_writer([f"env-{i}" for i in range(8)]) as writer:
        writer.append({"value": np.arange(8)})
    # Streams stay where they are, but a change of the hash would let two releases place one twice.
    assert [stream.shard for stream in table.streams()] == [2, 2, 0, 0, 0, 0, 1, 2]
    for address in [*cluster.listed, cluster.listed, ",".join(cluster.listed)]:
        client = replayring.Client(address)
        assert client.table(table.name).stats().size == 8
        assert [(s.address, s.up) for s in client.shards()] == [(a, True) for a in cluster.listed]
    assert [stored(pickle.loads(pickle.dumps(table)), f"env-{i}") for i in range(8)] == [
        [i] for i in range(8)
    ]


def test_a_list_in_the_wrong_order_is_refused_at_once(cluster):
    with pytest.raises(
        replayring.InvalidArgument, match=r"it is shard \d, but the client took it for"
    ):
        replayring.Client(cluster.listed[::-1], timeout=1000).list_tables()


@pytest.mark.parametrize("fallback", ["trajectory", "window", "priority"])
def test_unequal_shards_have_the_distribution_of_one_table(make_sharded, make_table, fallback):
    options = {"slice_len": 3, "fresh": False, "fallback": fallback}
    tables = make_sharded(**options), make_table(**options)
    contents = dict(
        zip(names_on(tables[0]), [episodes(3), episodes(4, 12), episodes(30, 3, 5)], strict=True)
    )
    draws, weights = [], []
    for table in tables:
        for name, records in contents.items():
            write(table, records, name)
        if fallback == "priority":
            seen = table.sample(5000)
            priorities = seen.data["value"][:, 0] + [
                1 + len(contents[s]["value"]) for s in seen.streams
            ]
            assert table.update_priorities(seen.handles[:, 0], priorities).updated.all()
        batches = [table.sample(16) for _ in range(300)] + [table.sample(10_000)]
        draws.append(
            [key for b in batches for key in zip(b.streams, b.starts.tolist(), strict=True)]
        )
        weights.append(
            dict(zip(draws[-1], np.concatenate([b.weights for b in batches]), strict=True))
        )
        assert all((b.data["value"][:, 0] == b.starts).all() for b in batches)
    assert same_distribution(*draws)
    assert weights[0] == pytest.approx(weights[1], rel=1e-5)
    shards = [name for name, _ in draws[0]]
    assert not fits(shards, dict.fromkeys(contents, 1)), "the test would pass an even split"
    # The order within a batch says nothing about the shard.
    assert same_distribution(shards[-10_000:-5000], shards[-5000:])


def test_a_new_record_gets_the_largest_priority_of_any_shard(make_sharded):
    table = make_sharded(fallback="priority", priority_alpha=1)
    first, second, _ = names_on(table)
    write(table, {"value": [0]}, first).update_priorities(table.sample(1).handles, 9)
    write(table, {"value": [1]}, second)
    assert fits(table.sample(4000).data["value"].tolist(), {0: 1, 1: 1})


@pytest.mark.both_transports
def test_fresh_windows_of_all_shards_come_first_and_once(make_sharded):
    table = make_sharded(slice_len=4)
    counts = dict(zip(names_on(table), [1, 3, 20], strict=True))
    for name, count in counts.items():
        write(table, steps(4 * count), name)
    batches = [table.sample(5) for _ in range(6)]
    assert np.concatenate([b.fresh for b in batches]).tolist() == [True] * 24 + [False] * 6
    served = [key for b in batches for key in zip(b.streams, b.starts.tolist(), strict=True)][:24]
    assert sorted(served) == sorted((s, 4 * i) for s, count in counts.items() for i in range(count))


def test_a_queue_loses_nothing_to_timeouts_or_rival_learners(cluster, make_sharded):
    table = make_sharded(slice_len=2, fallback="none")
    names = names_on(table)
    write(table, steps(4), names[0])
    assert not table.can_sample(3)
    with pytest.raises(replayring.Timeout, match="3 fresh windows"):
        table.sample(3, timeout=0.1)
    assert table.stats().fresh_queued == 2

    def learn(_):
        own = cluster.client().table(table.name)
        return [
            (b.streams[i], b.starts[i])
            for b in (own.sample(4) for _ in range(25))
            for i in range(4)
        ]

    with ThreadPoolExecutor(3) as pool, table.vector_writer(names, resume=True) as writer:
        learners = pool.map(learn, range(3))
        # A learner may keep part of a batch for a next call that never comes.
        for step in range(220):
            writer.append({"value": [step] * 3, "next": {"done": [[False]] * 3}})
            writer.flush()
        served = [window for windows in learners for window in windows]
    assert len(set(served)) == 300


def test_a_batch_in_the_steady_state_is_one_call_to_each_shard(make_sharded, monkeypatch):
    table = make_sharded(slice_len=2)
    for name in names_on(table):
        write(table, steps(50), name)
    monkeypatch.setattr("replayring._cluster.gatherer._OFFER_SECONDS", 1e9)
    table.sample(8)
    calls, start = Counter(), replayring._transport.connection.Connection.start
    monkeypatch.setattr(
        "replayring._transport.connection.Connection.start",
        lambda self, *rest: calls.update([self.address]) or start(self, *rest),
    )
    for _ in range(20):
        table.sample(8)
    assert list(calls.values()) == [20, 20, 20]


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.both_transports
def test_short_slices_texts_and_tensordicts_are_joined(make_sharded, padded):
    table = make_sharded(slice_len=4, strict_length=False, pad_output=padded)
    lengths = dict(zip(names_on(table), [1, 3, 4], strict=True))
    for name, length in lengths.items():
        write(table, episodes(length) | {"who": [f"{name}/{i}" for i in range(length)]}, name)
    batch = table.sample(60)
    assert batch.lengths.tolist() == [lengths[name] for name in batch.streams]
    real = batch.handles["position"] >= 0
    assert batch.data["who"][real].tolist() == [
        f"{s}/{i}" for s in batch.streams for i in range(lengths[s])
    ]
    assert (batch.data["value"][real] == batch.handles["position"][real]).all()
    assert batch.to_tensordict()["next"].batch_size == batch.handles.shape
    assert slices_of(pickle.loads(pickle.dumps(batch))) == slices_of(batch)


@pytest.mark.both_transports
def test_updates_reach_the_shard_of_each_handle(cluster, make_sharded):
    table = make_sharded(slice_len=2)
    names = names_on(table)
    for name in names:
        write(table, steps(4) | {"belief": np.zeros(4, np.int64), "version": np.ones(4)}, name)
    batch = table.sample(6)
    belief = batch.data["value"] + 10 * np.array([[names.index(s) + 1] for s in batch.streams])
    # This client has yet to learn that there are shards.
    stranger = cluster.client()._table_of(table._remote.info)
    odd = batch.data["value"] % 2 == 1
    assert (
        stranger.update_async(batch.handles, {"belief": belief}, odd).result().updated == odd
    ).all()
    assert [table.read(s)["belief"].tolist() for s in names] == [
        [0, n + 1, 0, n + 3] for n in (10, 20, 30)
    ]
    versions = np.where(odd, 2.0, 0.0)
    result = table.update(
        batch.handles, {"belief": -belief}, version_key="version", version=versions
    )
    assert (result.updated == odd).all()
    assert (result.version_rejected == ~odd).all()
    versions[0, 0] = np.nan
    with pytest.raises(replayring.InvalidArgument, match="NaN"):
        table.update(batch.handles, {"belief": belief}, version_key="version", version=versions)
    assert all(table.read(name)["belief"].max() == 0 for name in names)


def test_a_vector_writer_spans_shards(make_sharded):
    table = make_sharded()
    names = [name for own in names_on(table, 2) for name in own][::-1]
    values, mask = np.arange(6 * 50).reshape(6, 50), np.random.default_rng(0).random((6, 50)) < 0.7
    with table.vector_writer(names, max_bytes=200) as writer:
        writer.extend({"value": values}, mask)
        with pytest.raises(replayring.InvalidArgument):
            writer.append({"value": np.zeros(6)})
        handles = writer.route({"value": [-1, -2, -3]}, [5, 0, 5])
    assert table.update(handles, {"value": [1001, 1002, 1003]}).updated.all()
    expected = [row[kept].tolist() for row, kept in zip(values, mask, strict=True)]
    expected[0] += [1002]
    expected[5] += [1001, 1003]
    assert [stored(table, name) for name in names] == expected


def test_administration_and_parameters(cluster, make_sharded):
    table = make_sharded(slice_len=2)
    client, names = table.client, names_on(table)
    for name in names:
        write(table, steps(3), name)
    assert (table.stats().size, table.stats().streams, table.stats().missing_shards) == (9, 3, ())
    version = replayring.Client(cluster.listed[2]).publish("policy", {"w": np.ones(2)})
    assert replayring.Client(cluster.listed[1]).fetch("policy")[0] == version
    with pytest.raises(replayring.AlreadyExists, match="slice_len is 2, not 3"):
        client.create_table(table.name, stream_capacity=1000, slice_len=3)
    table.drop_stream(names[1])
    with pytest.raises(replayring.NotFound):
        table.read(names[1])
    assert set(table.sample(50).streams) == {names[0], names[2]}
    table.clear()
    assert not table.can_sample(1)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(cluster.client().table(table.name).sample, 1)
        eventually(lambda: table.stats().waiting_samplers == 3)
        client.drop_table(table.name)
        assert isinstance(waiting.exception(), replayring.NotFound)
    assert table.name not in client.list_tables()


def test_bad_requests_are_refused_and_prefetch_stops(make_sharded):
    table = write(make_sharded(slice_len=2), steps(4))
    for slices, options in [(0, {}), (10**6 + 1, {}), (1, {"keys": ["no"]}), (1, {"beta": 1})]:
        with pytest.raises(replayring.InvalidArgument):
            table.sample(slices, **options)
    with table.batches(2) as batches:
        assert slices_of(next(batches)) == [(0, 1), (2, 3)]
    empty = make_sharded()
    with empty.batches(1, timeout=np.inf):
        eventually(lambda: empty.stats().waiting_samplers == 3)
    eventually(lambda: empty.stats().waiting_samplers == 0)


def test_pacing_follows_write_rates_of_ten_to_one_and_outlives_a_shards_actors(make_sharded):
    table = make_sharded(100_000, slice_len=4, samples_per_insert=2, ratio_tolerance=64)
    fast, slow, _ = names_on(table)
    all_done, sampled = threading.Event(), Counter()

    def act():
        with table.writer(fast) as first:
            with table.writer(slow) as second:
                for step in range(1000):
                    first.extend(steps(40, 40 * step))
                    second.extend(steps(4, 4 * step))
                    first.flush()
                    second.flush()
            for step in range(1000, 1100):
                first.extend(steps(40, 40 * step))
                first.flush()
        all_done.set()

    with ThreadPoolExecutor(1) as pool:
        actor, learner = pool.submit(act), pickle.loads(pickle.dumps(table))
        deadline = time.monotonic() + 120
        while not all_done.is_set() or learner.can_sample(8):
            assert time.monotonic() < deadline, "it has stalled"
            try:
                sampled.update(learner.sample(8, timeout=0.2).streams)
            except replayring.Timeout:
                assert not actor.done() or actor.result() is None
    assert 4 * sampled[fast] == pytest.approx(2 * 44_000, rel=0.02)
    assert 4 * sampled[slow] == pytest.approx(2 * 4000, rel=0.02)


def test_a_seed_repeats_its_samples_across_shards(start_shards):
    client, drawn = start_shards(2).client(), []
    for name in "ab":
        table = client.create_table(name, stream_capacity=99, seed=3)
        for stream in names_on(table):
            write(table, steps(50), stream)
        batch = table.sample(40)
        drawn.append((batch.streams, batch.starts.tolist()))
    assert drawn[0] == drawn[1]
    assert len(set(drawn[0][0])) == 2


def test_a_client_closes_while_the_error_of_a_call_to_shards_is_on_its_way(start_shards):
    cluster = start_shards(2)
    cluster.client().create_table("t", stream_capacity=9)
    with pytest.raises(replayring.AlreadyExists), cluster.client() as client:
        client.create_table("t", stream_capacity=8)
