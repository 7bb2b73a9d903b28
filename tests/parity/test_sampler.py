"""The same streams go to TorchRL's samplers and to the daemon."""

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.data import (
    LazyTensorStorage,
    PrioritizedSampler,
    PrioritizedSliceSampler,
    RandomSampler,
    ReplayBufferEnsemble,
    SliceSampler,
    StreamingSliceSampler,
    TensorDictReplayBuffer,
    TensorDictRoundRobinWriter,
)

from replayring.torchrl import RemoteReplayBuffer
from tests.parity.streams import (
    assert_same_sample,
    both,
    extend_all,
    random_stream,
    records,
    slices_in,
)
from tests.support.statistics import same_distribution

# The sampler's options, and the key of the stream's trajectory ids.
OPTIONS = {
    "end flags": ({}, None),
    "collector ids": ({}, ("collector", "traj_ids")),
    "episode ids": ({}, "episode"),
    "traj_key": ({"traj_key": "id"}, "id"),
    "traj_key and end_key": ({"traj_key": "id", "end_key": ("next", "other")}, "id"),
    "end_key beside ids": ({"end_key": ("next", "other")}, "episode"),
    "end_keys": ({"end_keys": [("next", "done"), ("next", "other"), "absent"]}, None),
    "no init mark": ({"init_key": None}, None),
    "no truncated mark": ({"truncated_key": None}, None),
    "marks elsewhere": ({"truncated_key": ("marks", "cut"), "init_key": ("next", "other")}, None),
    "short": ({"strict_length": False}, None),
    "padded": ({"strict_length": False, "pad_output": True}, "episode"),
    "left span": ({"span": (2, False)}, None),
    "full span": ({"span": True}, "episode"),
    "short with full span": ({"span": True, "strict_length": False}, None),
}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", OPTIONS)
def test_fresh_windows_and_their_marks_are_identical(client, name, seed):
    options, id_key = OPTIONS[name]
    random = np.random.default_rng(seed)
    length, capacity = int(random.integers(3, 6)), int(random.integers(12, 40))
    local, remote = both(
        client, lambda: StreamingSliceSampler(slice_len=length, **options), capacity
    )
    stream, served = random_stream(random, 300, id_key), 0
    start = 0
    while start < len(stream):
        # A call that overruns what TorchRL still needs of its ring is a deliberate difference.
        stop = start + int(random.integers(1, capacity - length))
        extend_all((local, remote), stream[start:stop])
        start = stop
        alive = sum(
            torch.equal(local.sampler._slot_versions[i], v) for i, v in local.sampler._queued_slices
        )
        assert remote.table.stats().fresh_queued == alive
        assert (len(remote), remote.write_count) == (len(local), local.write_count)
        if count := int(random.integers(alive + 1)):
            assert_same_sample(remote.sample(count * length), local.sample(count * length))
            served += count
    assert served > 5


@pytest.mark.parametrize("name", [name for name in OPTIONS if "mark" not in name])
def test_the_fallback_has_the_same_slices_and_distribution(client, name):
    options, id_key = OPTIONS[name]
    buffers = both(client, lambda: SliceSampler(slice_len=4, **options), 45)
    for part in random_stream(np.random.default_rng(7), 70, id_key).split(10):
        extend_all(buffers, part)
    theirs, ours = (
        slices_in(b.sample(80_000), 4 if "pad_output" in options else None) for b in buffers
    )
    assert set(ours) == set(theirs)
    assert same_distribution(ours, theirs)


def test_the_comparison_rejects_another_fallback(client, make_table):
    local, _ = both(client, lambda: SliceSampler(slice_len=4), 45)
    windows = RemoteReplayBuffer(
        client, make_table(slice_len=4, fresh=False, fallback="window").name
    )
    extend_all((local, windows), random_stream(np.random.default_rng(7), 45))
    theirs, ours = slices_in(local.sample(80_000)), slices_in(windows.sample(80_000))
    assert set(ours) == set(theirs)
    assert not same_distribution(ours, theirs)


def test_fallback_slices_have_the_same_marks_and_padding(client):
    buffers = both(
        client, lambda: SliceSampler(slice_len=4, strict_length=False, pad_output=True), 45
    )
    extend_all(buffers, random_stream(np.random.default_rng(7), 45))
    theirs, ours = (buffer.sample(4000).reshape(-1, 4) for buffer in buffers)
    by_start = {int(start): row for row, start in enumerate(theirs["value"][:, 0])}
    assert not ours["collector", "mask"].all()
    assert_same_sample(ours, theirs[[by_start[int(start)] for start in ours["value"][:, 0]]])


def test_streams_are_weighted_as_in_a_routed_ensemble(client):
    members = [
        TensorDictReplayBuffer(storage=LazyTensorStorage(30), sampler=SliceSampler(slice_len=3))
        for _ in range(3)
    ]
    local = ReplayBufferEnsemble(
        *members, p="sampleable", routing_key="env", num_buffer_sampled=500
    )
    remote = RemoteReplayBuffer(
        client, "t", stream_capacity=30, sampler=SliceSampler(slice_len=3), routing_key="env"
    )
    random = np.random.default_rng(1)
    stream = random_stream(random, 60).set("env", random.choice(3, 60, p=[0.6, 0.3, 0.1]))
    for part in stream.split(2):
        extend_all((local, remote), part)
    theirs = [part for _ in range(8) for part in slices_in(local.sample(1500).reshape(-1), 3)]
    ours = slices_in(remote.sample(12_000), 3)
    assert set(ours) == set(theirs)
    assert same_distribution(ours, theirs)


def test_random_sampler(client):
    buffers = both(client, RandomSampler, 20)
    extend_all(buffers, records(15))
    extend_all(buffers, records(15, 15, done_at=[20]))
    theirs, ours = (buffer.sample(20_000) for buffer in buffers)
    assert same_distribution(ours["value"].tolist(), theirs["value"].tolist())
    assert_same_sample(*(sample[sample["value"] == 20][:1] for sample in (ours, theirs)))


def weights_by_start(sample, starts):
    return dict(
        zip(
            sample["value"][starts].tolist(),
            sample["priority_weight"][starts].tolist(),
            strict=True,
        )
    )


def test_prioritized_sampler(client):
    buffers = both(
        client, lambda: PrioritizedSampler(20, alpha=0.7, beta=0.5, reduction="mean"), 20
    )
    for buffer in buffers:
        index = buffer.extend(records(10))
        buffer.update_priority(index[:3], torch.tensor([0.5, 4, 2]))
        buffer.extend(records(5, 10))
        sample = buffer.sample(1000)
        sample = sample[sample["value"] >= 13]
        buffer.update_tensordict_priority(
            sample.set("td_error", sample["value"][:, None] * torch.tensor([0.1, 0.3]))
        )
        buffer.sampler.beta = 0.9
    theirs, ours = (buffer.sample(30_000) for buffer in buffers)
    assert set(ours.keys(True, True)) == set(theirs.keys(True, True))
    assert same_distribution(ours["value"].tolist(), theirs["value"].tolist())
    assert weights_by_start(ours, ...) == pytest.approx(weights_by_start(theirs, ...), rel=1e-5)


def test_priorities_that_come_with_the_records(client):
    buffers = both(client, lambda: PrioritizedSampler(9, alpha=1, beta=1), 9)
    extend_all(buffers, records(3, td_error=torch.tensor([1.0, 2, 8])))
    for buffer in buffers:
        buffer.add(records(1, 3, td_error=torch.tensor([4.0]))[0])
    theirs, ours = (weights_by_start(buffer.sample(1000), ...) for buffer in buffers)
    assert ours == pytest.approx(theirs) == {0: 1, 1: 0.5, 2: 0.125, 3: 0.25}


@pytest.mark.parametrize(
    "options", [{}, {"strict_length": False}, {"span": (0, 2)}, {"span": (False, True)}], ids=str
)
def test_prioritized_slice_sampler(client, options):
    buffers = both(
        client, lambda: PrioritizedSliceSampler(30, 0.8, 0.5, slice_len=4, **options), 30
    )
    priorities = 1 + 3 * torch.rand(24)
    priorities[0] = 1
    for buffer in buffers:
        buffer.update_priority(buffer.extend(records(24, done_at=[6, 11, 17, 23])), priorities)
    theirs, ours = (buffer.sample(60_000) for buffer in buffers)
    if options.get("span") == (False, True):
        # TorchRL's prioritized sampler never starts on a trajectory's last record.
        ours = ours[~ours["next", "truncated"].roll(1).ravel() | ~ours["next", "truncated"].ravel()]
    assert set(slices_in(ours)) == set(slices_in(theirs))
    assert same_distribution(slices_in(ours), slices_in(theirs))
    weights = [weights_by_start(s, s["next", "truncated"].roll(1).ravel()) for s in (ours, theirs)]
    assert weights[0] == pytest.approx(weights[1], rel=1e-5)


@pytest.mark.parametrize("versions", [None, "at least", "newer"])
def test_update_if_present(client, versions):
    results = []
    for make in (
        lambda **given: TensorDictReplayBuffer(storage=LazyTensorStorage(12), **given),
        lambda **given: RemoteReplayBuffer(client, "t", capacity=12, **given),
    ):
        buffer = make(
            sampler=StreamingSliceSampler(slice_len=3),
            writer=TensorDictRoundRobinWriter(track_generations=True),
        )
        buffer.extend(records(12, belief=torch.zeros(12, 2), version=torch.full((12,), 2)))
        sample = buffer.sample(12)[
            [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11] + [9, 10, 11] * bool(versions)
        ]
        buffer.extend(records(3, 12, belief=torch.zeros(3, 2), version=torch.full((3,), 2)))
        extra = {}
        if versions:
            offered = torch.tensor([3, 3, 3, 1, 2, 3, 1, 2, 3, 4, 3, 5, 3, 4, 5])
            extra = {
                "version_key": "version",
                "version": offered,
                "require_newer": versions == "newer",
            }
        patch = {"belief": torch.arange(1.0, 2 * len(sample) + 1).reshape(-1, 2)}
        result = buffer.update_if_present(
            index=sample["index"], generation=sample["index_generation"], patch=patch, **extra
        )
        after = buffer.sample(3000)
        held = {
            int(r[0]): r[1:].tolist()
            for r in torch.cat(
                [after["value"][:, None], after["belief"], after["version"][:, None]], 1
            )
        }
        rejected = None if result.version_rejected is None else result.version_rejected.tolist()
        results.append((result.updated.tolist(), rejected, result.stale_count, held))
    assert results[0] == results[1]
    assert results[0][2] == 3


def test_the_documented_example(client):
    buffer = RemoteReplayBuffer(
        client.address,
        "replay",
        stream_capacity=16,
        sampler=StreamingSliceSampler(slice_len=3),
        batch_size=6,
    )
    done = torch.zeros(6, 1, dtype=torch.bool)
    buffer.extend(TensorDict({"value": torch.arange(6), ("next", "done"): done}, batch_size=[6]))
    assert buffer.sample()["value"].reshape(2, 3).tolist() == [[0, 1, 2], [3, 4, 5]]
