"""Views, episodes and epochs, on one daemon and over shards."""

import numpy as np
import pytest

from replayring.v1 import service_pb2 as pb
from tests.scenarios.driver import batches_of, fails
from tests.support.cluster import alone
from tests.support.processes import eventually
from tests.support.records import episodes, steps, write

# The stream that each of three shards gets.
NAMES = ["env-2", "env-6", "env-0"]


def fill(table, *counts):
    """Returns each record's stream and position."""
    for name, count in zip(NAMES, counts, strict=True):
        write(table, steps(count), name)
    shards = len(table.client.shards())
    assert {stream.shard for stream in table.streams()} == set(range(shards))
    return sorted((n, i) for n, count in zip(NAMES, counts, strict=True) for i in range(count))


def units_in(*batches):
    return sorted(unit for b in batches for unit in zip(b.streams, b.starts, strict=True))


def test_each_view_serves_every_window_once_in_its_own_way(peer, table):
    fill(table, 4, 8, 12)
    peer.connect(table.client.address)
    peer.create_view(view="pairs", options={"slice_len": 2})
    for _ in range(2):
        peer.create_view(view="fours", options={"slice_len": 4, "fallback": "none"})
    with fails("AlreadyExists", "slice_len"):
        peer.create_view(view="fours", options={"slice_len": 5})
    with fails("InvalidArgument", "stream_capacity"):
        peer.create_view(view="large", options={"stream_capacity": 5})
    with fails("NotFound", "large"):
        peer.join_view(view="large")
    assert peer.list_views() == ["default", "fours", "pairs"]
    assert [peer.stats(view=view).queued for view in ("default", "fours", "pairs")] == [0, 6, 12]

    pairs = peer.sample(view="pairs", slices=12)
    assert pairs.fresh == [True] * 12
    assert pairs.values == [start + i for start in pairs.starts for i in range(2)]
    assert len(set(units_in(pairs))) == 12
    assert not peer.can_sample(view="fours", slices=7)
    with fails("Timeout"):
        peer.sample(view="fours", slices=9, at_least=7, timeout=0.05)
    with fails("InvalidArgument", "at_least"):
        peer.sample(view="fours", slices=2, at_least=3)
    first, rest = (peer.sample(view="fours", slices=4, at_least=2) for _ in range(2))
    assert (first.shape, rest.shape) == ([4, 4], [2, 4])
    assert len(set(units_in(first, rest))) == 6
    assert peer.sample(view="pairs", slices=30, at_least=1).shape == [30, 2]
    assert peer.sample(slices=3).shape == [3]


def test_the_handles_of_a_read_set_priorities_in_one_view_only(peer, table):
    fill(table, 5, 5, 5)
    peer.connect(table.client.address)
    for view in ("ranked", "level"):
        peer.create_view(view=view, options={"fallback": "priority", "priority_alpha": 2})
    assert peer.read(stream=NAMES[1], start=-2) == [3, 4]
    handles = peer.handles(stream=NAMES[1], start=-2)
    assert peer.prioritize(view="ranked", handles=handles, values=[0, 10**9]) == [True, True]
    assert set(units_in(peer.sample(view="ranked", slices=50))) == {(NAMES[1], 4)}
    assert len(set(units_in(peer.sample(view="level", slices=500)))) == 15
    peer.drop_view(view="ranked")
    with fails("NotFound", "ranked"):
        peer.prioritize(view="ranked", handles=handles, values=[1, 1])


def test_episodes_are_whole_and_padded_to_the_longest_in_the_batch(peer, table):
    lengths = dict(zip(NAMES, [(3, 1), (7,), (2, 4)], strict=True))
    listed = []
    for name, own in sorted(lengths.items()):
        write(table, steps(sum(own) + 1, done_at=np.cumsum(own) - 1), name)
        for start, length in zip(np.cumsum([0, *own]).tolist(), [*own, 1], strict=True):
            listed.append(
                [name, start, length, start < sum(own), sum(range(start, start + length))]
            )
    peer.connect(table.client.address).create_view(view="flat", options={"episodes": True})
    assert peer.episodes(view="flat") == peer.episodes() == listed

    def rows_of(batch):
        return [list(range(s, s + n)) for s, n in zip(batch.starts, batch.lengths, strict=True)]

    flat = peer.sample(view="flat", slices=5)
    assert (flat.shape, sorted(flat.lengths)) == ([17], [1, 2, 3, 4, 7])
    assert flat.values == [value for row in rows_of(flat) for value in row]

    # By another client, so this one learns of it only from the replies.
    table.view("flat").alter(pad_output=True)
    for slices, options in [(30, {}), (30, {"pad_value": -1}), *[(1, {}), (2, {})] * 5]:
        batch = peer.sample(view="flat", slices=slices, **options)
        width, rows = max(batch.lengths), rows_of(batch)
        assert batch.shape == [slices, width]
        padding = [[options.get("pad_value", row[-1])] * (width - len(row)) for row in rows]
        assert batch.values == [v for r, p in zip(rows, padding, strict=True) for v in r + p]
        assert batch.mask == [i < len(row) for row in rows for i in range(width)]
        assert [position >= 0 for _, position in batch.handles] == batch.mask


def test_padded_slices_keep_their_length_when_all_are_one_record_short(peer, table):
    for name in NAMES:
        write(table, episodes(3, 3), name)
    options = {"slice_len": 4, "strict_length": False, "pad_output": True}
    peer.connect(table.client.address).create_view(view="padded", options=options)
    assert peer.sample(view="padded", slices=20).shape == [20, 4]


def test_an_epoch_ends_with_a_short_batch_and_the_next_follows(peer, table):
    peer.connect(table.client.address).create_view(view="ppo", options={"fallback": "epoch"})
    assert not peer.can_sample(view="ppo", slices=4)
    with fails("Timeout"):
        peer.sample(view="ppo", slices=4, timeout=0.05)
    units = fill(table, 1, 3, 6)
    for number in (1, 2):
        assert peer.can_sample(view="ppo", slices=4)
        batches = peer.epoch(view="ppo", slices=4)
        assert [(b.shape, b.epoch, b.ends_epoch) for b in batches] == [
            ([4], number, False),
            ([4], number, False),
            ([2], number, True),
        ]
        assert units_in(*batches) == units
    assert peer.epoch(view="ppo", slices=4, number=2) == []
    assert [b.ends_epoch for b in peer.epoch(view="ppo", slices=5)] == [False, True]
    assert peer.stats(view="ppo").epoch == 3
    with fails("InvalidArgument", "epoch"):
        peer.epoch(slices=4)

    assert peer.sample(view="ppo", slices=4).epoch == 4
    table.view("ppo").alter(fallback="window")
    batch = peer.sample(view="ppo", slices=40)
    assert (batch.shape, batch.epoch, batch.ends_epoch) == ([40], 0, False)


@pytest.mark.parametrize(
    ("options", "units"),
    [
        ({"episodes": True}, [(0, 0, 3), (0, 3, 1), (1, 0, 5), (2, 0, 2), (2, 2, 3)]),
        ({"slice_len": 2}, [(0, 0, 2), (1, 0, 2), (1, 2, 2), (2, 0, 2), (2, 2, 2)]),
    ],
    ids=["episodes", "windows"],
)
def test_an_epoch_serves_each_episode_or_window_once(peer, table, options, units):
    for name, lengths in zip(NAMES, [(3, 1), (5,), (2, 3)], strict=True):
        write(table, episodes(*lengths), name)
    peer.connect(table.client.address)
    peer.create_view(view="ppo", options=options | {"fallback": "epoch"})
    batches = peer.epoch(view="ppo", slices=3)
    assert [(len(b.lengths), b.ends_epoch) for b in batches] == [(3, False), (2, True)]
    served = [
        (NAMES.index(name), start, length)
        for b in batches
        for name, start, length in zip(b.streams, b.starts, b.lengths, strict=True)
    ]
    assert sorted(served) == units
    values = [start + i for _, start, length in served for i in range(length)]
    assert batches[0].values + batches[1].values == values


def test_three_learners_get_each_unit_of_an_epoch_once(start_peer, table):
    units = fill(table, 100, 10, 61)
    learners = [start_peer().connect(table.client.address) for _ in range(3)]
    for learner in learners:
        learner.create_view(view="ppo", options={"fallback": "epoch"})
    for number in (1, 2, 3):
        running = [each.start("epoch", view="ppo", slices=8, number=number) for each in learners]
        shares = [batches_of(epoch) for epoch in running]
        assert units_in(*(batch for share in shares for batch in share)) == units
        assert {batch.epoch for share in shares for batch in share} == {number}
        assert all(batch.shape == [8] for share in shares for batch in share[:-1])


def test_an_epoch_goes_on_through_the_restart_of_a_shard(peer, start_shards, tmp_path):
    cluster = start_shards(3, folder=tmp_path)
    units = fill(cluster.client().create_table("t", stream_capacity=100), 20, 50, 30)
    peer.connect(cluster.listed[0]).create_view(view="ppo", options={"fallback": "epoch"})
    first = peer.sample(view="ppo", slices=40)
    cluster.restart(1)
    eventually(lambda: peer.stats().missing == [])
    rest = peer.epoch(view="ppo", slices=16)
    assert {batch.epoch for batch in [first, *rest]} == {1}
    assert units_in(first, *rest) == units


def test_a_view_that_is_dropped_fails_the_learner_that_waits_on_it(peer, table):
    peer.connect(table.client.address).create_view(view="eval", options={"slice_len": 2})
    waiting = peer.start("sample", view="eval", slices=1)
    assert not peer.can_sample(view="eval", slices=1)
    if len(table.client.shards()) == 1:
        eventually(lambda: table.view("eval").stats().waiting_samplers == 1)
    table.drop_view("eval")
    for call in (
        waiting.result,
        lambda: peer.stats(view="eval"),
        lambda: peer.drop_view(view="eval"),
    ):
        with fails("NotFound", "eval"):
            call()
    assert peer.list_views() == ["default"]


def test_a_drop_of_a_view_that_was_interrupted_is_not_undone(peer, three_shards):
    table = three_shards.client().create_table("t", stream_capacity=9)
    fill(table, 2, 2, 2)
    peer.connect(three_shards.listed[0]).create_view(view="eval", options={"slice_len": 2})
    alone(three_shards.address(0), "DropView", pb.DropViewRequest(table="t", view="eval"))
    assert set(peer.sample(view="eval", slices=50).streams) == set(NAMES[1:])
    peer.drop_view(view="eval")
    assert table.views() == ["default"]


def test_a_new_seed_draws_like_a_view_that_began_with_it(peer, table):
    fill(table, 50, 50, 50)
    peer.connect(table.client.address).sample(slices=5)
    peer.alter(options={"seed": 9})
    peer.create_view(view="twin", options={"seed": 9})
    assert peer.sample(slices=20).handles == peer.sample(view="twin", slices=20).handles
