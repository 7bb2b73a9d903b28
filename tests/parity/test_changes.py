"""A table that is altered under a buffer, and buffers that no longer match their table."""

import copy
import warnings

import pytest
import torch
from torchrl import data as rl

import replayring
from replayring.torchrl import RemoteReplayBuffer, remote
from tests.parity.twins import buffer, environments, first, slicer, values


def test_in_a_table_that_has_grown_each_index_still_names_its_own_record(client):
    writer = rl.TensorDictRoundRobinWriter(track_generations=True)
    rb = remote(buffer(4, sampler=rl.PrioritizedSampler(4, 1, 1), writer=writer), client)
    rb.extend(first(4))
    client.table("replay").alter(stream_capacity=12, max_records=12)
    assert rb.extend(first(6, 4)).tolist() == [0, 1, 2, 3, 0, 1]
    batch = rb.sample(500)
    assert torch.equal(batch["index"] < 4, batch["value"] >= 6)
    assert torch.equal(rb[batch["index"]]["value"], batch["value"])
    assert (len(rb), rb[:]["value"].tolist()) == (10, [8, 9, 6, 7, 0, 1, 2, 3, 4, 5])
    patch = {"obs": -batch["obs"]}
    generation = batch["index_generation"]
    rb.update_if_present(index=batch["index"], generation=generation, patch=patch)
    assert torch.equal(rb["obs"][:, 1], rb["value"].float())
    rb.update_priority(batch["index"], (batch["value"] % 7 == 1) * 1.0)
    assert values(rb, 200) == [1, 8]


def test_so_it_does_with_a_stream_for_each_environment(client):
    rb = remote(rl.TensorDictReplayBuffer(storage=rl.LazyTensorStorage(6, ndim=2)), client)
    rb.extend(environments(torch.arange(2)))
    client.table("replay").alter(stream_capacity=5, max_records=15)
    rb.extend(environments(torch.arange(2, 5)))
    batch = rb.sample(500)
    assert len(batch["value"].unique()) == 15
    assert torch.equal(rb.storage[batch["index"].unbind(-1)]["value"], batch["value"])


def test_a_larger_buffer_joins_a_table_in_the_way_that_the_error_says(client):
    remote(buffer(4), client).extend(first(4))
    with pytest.raises(replayring.AlreadyExists, match=r"is 4, not 9.*table\('replay'\).alter"):
        remote(buffer(9), client, if_exists="join")
    client.table("replay").alter(stream_capacity=9, max_records=9)
    rb = remote(buffer(9), client, if_exists="join")
    rb.extend(first(5, 4))
    assert values(rb, 500) == list(range(9))


def test_clearing_replaces_the_table_of_another_size_or_sampler(client):
    old = remote(buffer(4, generator=torch.Generator()), client)
    old.extend(first(2))
    old.extend(first(2, late=torch.ones(2)))
    old.sample(1)
    rb = remote(buffer(9, sampler=slicer()()), client, if_exists="clear")
    rb.extend(first(7, 14))
    assert (rb.write_count, values(rb, 300)) == (7, list(range(14, 21)))
    assert len(RemoteReplayBuffer(client, "replay", capacity=5, if_exists="clear")) == 0
    assert client.table("replay").options["max_records"] == 5


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda table: table.view("eval", slice_len=2), {}),
        (lambda table: table.alter(max_bytes=1 << 20), {}),
        (lambda table: None, {"priority_key": "value"}),
    ],
)
def test_clearing_keeps_a_table_that_it_could_not_make_again(client, change, options):
    old = remote(buffer(4), client)
    old.extend(first(2))
    change(old.table)
    with pytest.raises(replayring.Error, match=r"drop_table|priority_key"):
        remote(buffer(9), client, if_exists="clear", **options)
    assert len(old) == 2


@pytest.mark.parametrize("is_wrapped", [True, False])
@pytest.mark.parametrize(
    ("sampler", "change"),
    [
        (slicer(), {"slice_len": 6}),
        (slicer(), {"slice_len": 2}),
        (slicer(), {"slice_len": None}),
        (slicer(strict_length=False), {"slice_len": 6, "span": False}),
        (rl.RandomSampler, {"slice_len": 2}),
        (rl.RandomSampler, {"episodes": True}),
    ],
)
def test_a_sampler_is_never_served_slices_of_another_length(client, is_wrapped, sampler, change):
    if is_wrapped:
        rb = remote(buffer(sampler=sampler()), client)
    else:
        rb = RemoteReplayBuffer(client, "replay", capacity=20, sampler=sampler())
    rb.extend(first(7))
    assert len(rb.sample(6)) == 6
    client.table("replay").alter(**change)
    with pytest.raises(replayring.InvalidArgument, match="slice_len has been changed"):
        rb.sample(6)


def test_loading_a_reference_to_records_that_are_gone_warns(client):
    rb = remote(buffer(), client, checkpoint="reference")
    rb.extend(first(3))
    with pytest.warns(UserWarning, match="could not save"):
        state = rb.state_dict()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        rb.load_state_dict(state)
    cleared = remote(buffer(), client, checkpoint="reference", if_exists="clear")
    with pytest.warns(UserWarning, match="had 3 records at the checkpoint.* now has 0"):
        cleared.load_state_dict(state)


def test_a_learner_that_has_written_nothing_can_have_the_device_auto(client):
    storage = rl.LazyTensorStorage(9, device="auto")
    rb = remote(rl.TensorDictReplayBuffer(storage=storage, transform=lambda data: data), client)
    copy.deepcopy(rb).extend(first(2))
    assert values(rb, 99) == [0, 1]
