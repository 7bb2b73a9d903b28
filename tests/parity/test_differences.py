"""Each deliberate difference in docs/torchrl.md, with TorchRL's result and ours."""

import pytest
import torch
from torchrl.data import (
    LazyTensorStorage,
    PrioritizedSliceSampler,
    ReplayBufferEnsemble,
    SliceSampler,
    StreamingSliceSampler,
    TensorDictReplayBuffer,
)

import replayring
from replayring.torchrl import RemoteReplayBuffer
from tests.parity.streams import both, extend_all, records, slices_in
from tests.support.statistics import fits


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_windows_do_not_depend_on_how_records_were_split(client):
    def first_windows(sizes):
        buffers = both(client, lambda: StreamingSliceSampler(slice_len=4), 6)
        for part in records(9).split(sizes):
            extend_all(buffers, part)
        return [slices_in(buffer.sample(4))[0] for buffer in buffers]

    theirs, ours = first_windows(1)
    assert theirs == ours == (4, 5, 6, 7)
    theirs, ours = first_windows([9])
    assert (theirs, ours) == ((3, 4, 5, 6), (4, 5, 6, 7))


def test_fresh_windows_come_first_across_all_streams(client):
    members = [
        TensorDictReplayBuffer(
            storage=LazyTensorStorage(999), sampler=StreamingSliceSampler(slice_len=3)
        )
        for _ in range(2)
    ]
    local = ReplayBufferEnsemble(*members, p="sampleable", routing_key="env", num_buffer_sampled=1)
    remote = RemoteReplayBuffer(
        client,
        "t",
        stream_capacity=999,
        sampler=StreamingSliceSampler(slice_len=3),
        routing_key="env",
    )
    for buffer in (local, remote):
        buffer.extend(records(999, env=torch.zeros(999, dtype=torch.long)))
        buffer.sample(999)
        buffer.extend(records(3, 5000, env=torch.ones(3, dtype=torch.long)))
    assert local.sample(3)["value"].max() < 999
    assert remote.sample(3)["value"].tolist() == [5000, 5001, 5002]


def test_an_integer_span_leaves_what_its_documentation_says(client):
    buffers = both(client, lambda: SliceSampler(slice_len=5, span=(0, 1)), 8)
    extend_all(buffers, records(8, done_at=[7]))
    theirs, ours = (min(map(len, slices_in(buffer.sample(5000)))) for buffer in buffers)
    assert (theirs, ours) == (2, 4)


def test_a_stored_truncated_flag_is_kept(client):
    buffers = both(client, lambda: StreamingSliceSampler(slice_len=3), 3)
    extend_all(
        buffers, records(3).set(("next", "truncated"), torch.tensor([[True], [False], [False]]))
    )
    theirs, ours = (buffer.sample(3)["next", "truncated"].ravel().tolist() for buffer in buffers)
    assert (theirs, ours) == ([0, 0, 1], [1, 0, 1])


def test_with_pad_output_the_mask_is_always_there_and_every_slice_is_padded(client):
    buffers = both(
        client,
        lambda: SliceSampler(slice_len=3, strict_length=False, pad_output=True, span=(1, 0)),
        5,
    )
    extend_all(buffers, records(5, done_at=[4]))
    theirs, ours = (buffer.sample(300) for buffer in buffers)
    assert len(theirs) < len(ours) == 300
    assert ("collector", "mask") not in theirs.keys(True)
    assert not ours["collector", "mask"].all()


def test_a_configured_key_that_the_records_lack_is_an_error_at_once(client):
    local, remote = both(client, lambda: StreamingSliceSampler(slice_len=3, traj_key="typo"), 9)
    local.extend(records(3))
    assert local.sample(3)["value"].tolist() == [0, 1, 2]
    with pytest.raises(replayring.InvalidArgument, match=r'"typo" is not in the schema.*"value"'):
        remote.extend(records(3))


def test_options_that_speed_up_a_scan_change_nothing(client):
    scan = {"cache_values": True, "compile": True, "use_gpu": "cpu"}
    local, tuned = both(client, lambda: SliceSampler(slice_len=3, **scan), 9)
    _, plain = both(client, lambda: SliceSampler(slice_len=3), 9)
    assert local.sampler.cache_values
    assert local.sampler.compile
    assert tuned.table.options == plain.table.options


def test_streams_count_by_their_valid_starts_and_not_by_their_trajectories(client):
    local = TensorDictReplayBuffer(
        storage=LazyTensorStorage(12, ndim=2), sampler=SliceSampler(slice_len=3)
    )
    remote = RemoteReplayBuffer(client, "t", stream_capacity=6, sampler=SliceSampler(slice_len=3))
    extend_all((local, remote), records(12, done_at=[2, 5, 11]).reshape(2, 6))
    theirs, ours = (
        [part[0] < 6 for part in slices_in(b.sample(15_000), 3)] for b in (local, remote)
    )
    assert fits(theirs, {True: 2, False: 1})
    assert fits(ours, {True: 2, False: 4})


def test_weights_are_scaled_by_valid_starts_only(client):
    buffers = both(client, lambda: PrioritizedSliceSampler(4, 1, 1, slice_len=3), 4)
    for buffer in buffers:
        data = records(4, done_at=[3], is_init=torch.zeros(4, 1, dtype=torch.bool))
        buffer.update_priority(buffer.extend(data), torch.tensor([2, 2, 0.5, 0.5]))
    theirs, ours = (buffer.sample(3) for buffer in buffers)
    assert theirs["priority_weight"].tolist() == pytest.approx([0.25] * 3)
    assert ours["priority_weight"].tolist() == [1] * 3
    assert ours["is_init"].ravel().tolist() == [1, 0, 0]
    assert ours["next", "truncated"].ravel().tolist() == [0, 0, 1]
