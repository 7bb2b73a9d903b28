"""Ragged keys, on one daemon and over shards."""

import numpy as np
import pytest

from tests.scenarios.driver import fails
from tests.scenarios.leaves import from_json, to_json
from tests.scenarios.test_views import NAMES


def rows(value):
    """Those of the record that has this value: from none to three."""
    return np.arange(value, value + value % 4 * 2, dtype=np.float32).reshape(-1, 2)


def records(values):
    done = np.arange(len(values)) == len(values) - 1
    return {"value": np.array(values), "obs": list(map(rows, values)), "next": {"done": done}}


def lists(ragged):
    return [element.tolist() for element in ragged]


@pytest.fixture
def actor(peer, table):
    """Its table "t" has a ragged key, and an episode for each shard."""
    table.client.drop_table("t")
    peer.run("connect", address=table.client.address, timeout=20)
    peer.create_table(options={"stream_capacity": 9, "episodes": True, "ragged": ["obs"]})
    peer.table()
    for name, values in zip(NAMES, ([1, 2], [4], [7, 8, 9]), strict=True):
        peer.write_leaves(stream=name, leaves=to_json(records(values)))
    return peer


def test_each_record_keeps_its_own_rows(actor, table):
    held = table.client.table("t").read(NAMES[2])["obs"]
    assert [held[i].tolist() for i in range(3)] == lists(map(rows, [7, 8, 9]))
    assert from_json(actor.read_leaves(stream=NAMES[1]))["obs"][0].shape == (0, 2)

    flat = actor.sample(slices=3)
    assert sorted(flat.values) == [1, 2, 4, 7, 8, 9]
    assert lists(from_json(flat.leaves)["obs"]) == lists(map(rows, flat.values))
    padded = actor.sample(slices=8, pad_value=0)
    assert lists(from_json(padded.leaves)["obs"]) == lists(map(rows, padded.values))

    patch = records([value + 1 for value in flat.values])
    assert (
        actor.update_leaves(handles=flat.handles, leaves=to_json(patch | {"next": {}}))
        == [True] * 6
    )
    actor.add_ragged_key(name="votes", values=[3, 1])
    changed = from_json(actor.read_leaves(stream=NAMES[2]))
    assert lists(changed["obs"]) == lists(map(rows, [8, 9, 10]))
    assert lists(changed["votes"]) == [[3, 1]] * 3


def test_a_later_write_may_lack_a_ragged_key_that_was_added(actor):
    actor.add_ragged_key(name="votes", values=[3, 1])
    own = [np.array([5, 6, 7]), np.array([], np.int64)]
    for more in ({}, {"votes": own}):
        actor.write_leaves(stream="late", leaves=to_json(records([1, 2]) | more))
    held = from_json(actor.read_leaves(stream="late"))
    assert lists(held["votes"]) == [[3, 1], [3, 1], [5, 6, 7], []]


def test_compressed_rows_come_back_in_samples_and_reads(peer, table):
    table.client.drop_table("t")
    options = {"episodes": True, "ragged": ["obs"], "compression": {"obs": "zstd"}}
    table.client.create_table("t", stream_capacity=9, **options)
    peer.connect(table.client.address)
    for name, values in zip(NAMES, ([1, 2], [4], [7, 8, 9]), strict=True):
        peer.write_leaves(stream=name, leaves=to_json(records(values)))
        assert lists(from_json(peer.read_leaves(stream=name))["obs"]) == lists(map(rows, values))
    batch = peer.sample(slices=3)
    assert sorted(batch.values) == [1, 2, 4, 7, 8, 9]
    assert lists(from_json(batch.leaves)["obs"]) == lists(map(rows, batch.values))


def test_a_plain_tensor_serves_if_its_rows_are_of_the_right_type(actor):
    even = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
    actor.write_leaves(stream="even", leaves=to_json(records([0, 0]) | {"obs": even}))
    assert lists(from_json(actor.read_leaves(stream="even"))["obs"]) == even.tolist()
    # Each has whole rows of the right size in bytes.
    for wrong in (even.reshape(2, 2, 3), list(even.reshape(2, 6)), list(even.astype(np.complex64))):
        with fails("InvalidArgument", "obs"):
            actor.write_leaves(stream="odd", leaves=to_json(records([0, 0]) | {"obs": wrong}))
