"""Frames that are stored once, and n-step returns, on one daemon and over shards."""

import numpy as np
import pytest

from replayring.v1 import service_pb2 as pb
from tests.scenarios.driver import fails
from tests.scenarios.leaves import from_json, to_json
from tests.scenarios.relay import Relay, editing
from tests.support.cluster import Cluster, names_on
from tests.support.records import assert_same_bits, leaves, write

# The stream that each of three shards gets.
NAMES = ["env-2", "env-6", "env-0"]


@pytest.fixture(params=["one daemon", "three shards"])
def anywhere(request):
    """A Python client."""
    if request.param == "one daemon":
        return request.getfixturevalue("client")
    return request.getfixturevalue("three_shards").client()


def stacked_episodes(seed, axis, lengths=(40, 1, 23)):
    """Stacks of four frames. An episode starts with zeros, and has a true final observation."""
    random, now, later = np.random.default_rng(seed), [], []
    for length in lengths:
        frames = random.integers(0, 256, (length + 4, 24, 24), np.uint8)
        frames[:3] = 0
        stacks = [np.stack(frames[i : i + 4], axis) for i in range(length + 1)]
        now, later = now + stacks[:-1], later + stacks[1:]
    values = np.arange(sum(lengths))
    done = np.isin(values, np.cumsum(lengths) - 1)
    return {"value": values, "obs": np.array(now), "next": {"obs": np.array(later), "done": done}}


def one_episode():
    """The observations 0 to 3, and then the final one."""
    values = np.arange(4)
    last = values == 3
    after = {"obs": values + 1, "reward": np.ones(4, np.float32), "done": last, "terminated": last}
    return {"value": values, "obs": values, "cost": values * 8.0, "next": after}


@pytest.fixture
def table(anywhere):
    made = anywhere.create_table("t", stream_capacity=9)
    for name in NAMES:
        write(made, one_episode(), name)
    return made


def by_position(batch):
    """Each leaf's value for the positions 0 to 3, which must be the same wherever one is drawn."""
    found, starts = {}, np.array(batch.starts)
    for key, values in leaves(from_json(batch.leaves)).items():
        found["/".join(key)] = [np.unique(values[starts == i]).item() for i in range(4)]
    return found


@pytest.mark.parametrize(
    ("twin", "axis", "options"),
    [
        ({"key": ["next", "obs"], "of": ["obs"]}, 0, {}),
        ({"key": ["next"], "of": []}, -1, {"slice_len": 1, "cross_episodes": True}),
    ],
    ids=["named, channels first", "all under next, channels last"],
)
def test_frames_come_back_bit_for_bit_and_take_less_room(peer, anywhere, twin, axis, options):
    peer.run("connect", address=anywhere.address, timeout=20)
    stack = {"key": ["obs"], "count": 4, "axis": axis}
    for _ in range(2):
        peer.create_table(
            options={"stream_capacity": 50} | options, next_of=[twin], frame_stack=[stack]
        )
    peer.table()
    plain = anywhere.create_table("plain", stream_capacity=50)
    for seed, name in enumerate(NAMES):
        records = stacked_episodes(seed, axis)
        peer.write_leaves(stream=name, leaves=to_json(records))
        write(plain, records, name)
        assert_same_bits(from_json(peer.read_leaves(stream=name)), plain.read(name))
    assert anywhere.table("t").stats().bytes < plain.stats().bytes / 4

    batch = peer.sample(slices=200)
    held = {name: leaves(plain.read(name)) for name in NAMES}
    assert set(batch.streams) == set(NAMES)
    for key, values in leaves(from_json(batch.leaves)).items():
        drawn = zip(batch.streams, batch.starts, strict=True)
        assert values.tobytes() == b"".join(held[n][key][i - 14].tobytes() for n, i in drawn), key


def test_compressed_frames_and_their_twins_come_back_bit_for_bit(peer, anywhere):
    options = {"next_of": True, "frame_stack": {"obs": 4}, "compression": {"obs": "lz4"}}
    anywhere.create_table("t", stream_capacity=9, fallback="epoch", **options)
    peer.connect(anywhere.address)
    held = {}
    for seed, name in enumerate(NAMES):
        records = stacked_episodes(seed, 0, (5, 1, 3))
        # Frames of noise would not shrink.
        records["obs"] //= 128
        records["next"]["obs"] //= 128
        peer.write_leaves(stream=name, leaves=to_json(records))
        assert_same_bits(from_json(peer.read_leaves(stream=name)), records)
        held[name] = leaves(records)
    batch = peer.sample(slices=27)
    drawn = list(zip(batch.streams, batch.starts, strict=True))
    assert len(set(drawn)) == 27
    for key, values in leaves(from_json(batch.leaves)).items():
        assert values.tobytes() == b"".join(held[n][key][i].tobytes() for n, i in drawn), key


def test_options_that_do_not_suit_the_records_are_named(peer, anywhere):
    def create(**options):
        peer.create_table(options={"stream_capacity": 9}, **options)
        peer.table()

    peer.run("connect", address=anywhere.address, timeout=20)
    with fails("InvalidArgument", "frame_stack"):
        create(frame_stack=[{"key": ["obs"], "count": 0, "axis": 0}])
    for options in (
        {"frame_stack": [{"key": ["obs"], "count": 3, "axis": 0}]},
        {"frame_stack": [{"key": ["obs"], "count": 4, "axis": 3}]},
        {"next_of": [{"key": ["next", "obs"], "of": ["value"]}]},
    ):
        [name] = options
        create(**options)
        with fails("AlreadyExists", name):
            create()
        with fails("InvalidArgument", name):
            peer.write_leaves(stream="env", leaves=to_json(stacked_episodes(0, 0, [2])))
        assert peer.stats().size == 0
        peer.drop_table()


def test_every_way_of_sampling_gives_the_same_returns(peer, table):
    peer.connect(table.client.address)
    peer.create_view(view="once", options={"fallback": "epoch"})
    three = {"n_step": 3, "gamma": 0.5}
    peer.prefetch(slices=200, ahead=2, **three)
    [epoch] = peer.epoch(view="once", slices=12, **three)
    # The daemon answers with an empty batch, which has none of the added keys.
    assert peer.epoch(view="once", slices=12, number=1, **three) == []
    for batch in (peer.sample(slices=200, **three), peer.next(), epoch):
        assert set(batch.streams) == set(NAMES)
        assert by_position(batch) == {
            "value": [0, 1, 2, 3],
            "obs": [0, 1, 2, 3],
            "cost": [0, 8, 16, 24],
            "next/reward": [1.75, 1.75, 1.5, 1],
            "next/obs": [3, 4, 4, 4],
            "next/done": [False, True, True, True],
            "next/terminated": [False, True, True, True],
            "gamma": [0.125, 0.125, 0.25, 0.5],
            "steps_to_next_obs": [3, 3, 2, 1],
        }
        records = from_json(batch.leaves)
        assert (records["gamma"].dtype, records["steps_to_next_obs"].dtype) == ("float32", "int64")


def test_the_numbers_and_the_reward_may_change_from_call_to_call(peer, table):
    peer.connect(table.client.address)
    usual = by_position(peer.sample(slices=200, n_step=2))
    assert usual["next/reward"] == pytest.approx([1.99, 1.99, 1.99, 1])
    myopic = by_position(peer.sample(slices=200, n_step=4, gamma=0))
    assert (myopic["next/reward"], myopic["gamma"]) == ([1] * 4, [0] * 4)
    keys = [["value"], ["obs"], ["cost"]]
    costs = peer.sample(slices=200, n_step=2, gamma=1, reward_key=["cost"], keys=keys)
    assert by_position(costs) == {
        "value": [0, 1, 2, 3],
        "obs": [0, 1, 2, 3],
        "cost": [8, 24, 40, 24],
        "gamma": [1, 1, 1, 1],
        "steps_to_next_obs": [2, 2, 2, 1],
    }
    assert "gamma" not in by_position(peer.sample(slices=200))


def test_a_return_that_cannot_be_made_is_an_error_that_names_the_cause(peer, table):
    peer.connect(table.client.address)
    peer.create_view(view="pairs", options={"slice_len": 2})
    for options, cause in [
        ({"n_step": 0}, "n_step"),
        ({"n_step": 4097}, "n_step"),
        ({"n_step": 3, "gamma": 1.5}, "gamma"),
        ({"n_step": 3, "reward_key": ["prize"]}, "prize"),
        ({"n_step": 3, "reward_key": ["value"]}, "value"),
        ({"n_step": 3, "view": "pairs"}, "n_step"),
    ]:
        with fails("InvalidArgument", cause):
            peer.sample(slices=2, **options)
    assert peer.stats(view="pairs").queued == 6


@pytest.mark.parametrize("shards", [1, 2])
def test_a_daemon_that_passes_over_n_step_gives_no_batch(peer, shards):
    def as_released(response):
        added = (["gamma"], ["steps_to_next_obs"])
        for leaf in [leaf for leaf in response.batch.leaves if leaf.key.path in added]:
            response.batch.leaves.remove(leaf)

    with Cluster(shards) as cluster, Relay(cluster.address(shards - 1)) as relay:
        cluster.listed[-1] = relay.address
        table = cluster.start_all().client().create_table("t", stream_capacity=9)
        for name in names_on(table):
            write(table, one_episode(), name)
        peer.connect(cluster.listed[0])
        relay.rewrites = {"Sample": editing(pb.SampleResponse, as_released)}
        with fails("Error", "too old for n_step"):
            peer.sample(slices=200, n_step=3)
        assert peer.sample(slices=200).shape == [200]
        peer.prefetch(slices=200, ahead=2, n_step=3)
        with fails("Error", "too old for n_step"):
            peer.next()


def test_steps_that_the_records_have_of_their_own_do_not_pass_for_a_return(peer, client, server):
    """Only a daemon that passes over n_step would serve them, so the relay has to pretend."""

    def add_steps(response):
        response.info.schema.leaves.add(
            key={"path": ["steps_to_next_obs"]}, tensor={"dtype": "D_TYPE_INT64"}
        )

    write(client.create_table("t", stream_capacity=9), one_episode())
    with Relay(server.address) as relay:
        relay.rewrites = {"DescribeTable": editing(pb.DescribeTableResponse, add_steps)}
        peer.connect(relay.address)
        for _ in range(2):
            with fails("Error", "too old for n_step"):
                peer.sample(slices=2, n_step=3)
