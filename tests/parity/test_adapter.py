"""What RemoteReplayBuffer does besides sampling."""

import itertools
import pickle
import threading

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import (
    LazyTensorStorage,
    ListStorage,
    PrioritizedSampler,
    PrioritizedSliceSampler,
    ReplayBuffer,
    ReplayBufferEnsemble,
    SamplerWithoutReplacement,
    SliceSampler,
    SliceSamplerWithoutReplacement,
    StreamingSliceSampler,
)
from torchrl.data.replay_buffers.scheduler import LinearScheduler
from torchrl.envs import RenameTransform

import replayring
from replayring.torchrl import RemoteReplayBuffer
from tests.parity.streams import both, extend_all, records, slices_in
from tests.parity.twins import Note
from tests.support.processes import eventually


@pytest.fixture
def make(client):
    def make(length=3, **options):
        sampler = StreamingSliceSampler(slice_len=length)
        return RemoteReplayBuffer(client, "t", **{"capacity": 100, "sampler": sampler} | options)

    return make


def test_batch_dimensions_are_streams_and_the_last_of_extend_is_time(make):
    buffer, data = make(), records(12).reshape(2, 2, 3)
    buffer.extend(data[..., :2])
    buffer.add(data[..., 2])
    assert slices_in(buffer.sample(12)) == [(0, 1, 2), (3, 4, 5), (6, 7, 8), (9, 10, 11)]
    for record in records(3, 20):
        buffer.add(record)
    assert slices_in(buffer.sample(3)) == [(20, 21, 22)]
    assert (len(buffer), buffer.write_count) == (15, 15)


def test_routing_dim_names_the_streams(make):
    buffer = make(routing_dim=1)
    buffer.extend(records(6).reshape(3, 2))
    assert slices_in(buffer.sample(6)) == [(0, 2, 4), (1, 3, 5)]
    with pytest.raises(replayring.InvalidArgument, match="use extend"):
        buffer.add(records(1)[0])


def test_routing_key_names_the_streams_as_they_turn_up(make):
    buffer = make(routing_key="env")
    buffer.extend(records(2, env=torch.tensor([[7], [7]])))
    written = buffer.extend(records(4, 2, env=torch.tensor([[0], [7], [0], [0]])))
    buffer.update_if_present(
        index=written, generation=written["index_generation"], patch={"value": torch.arange(12, 16)}
    )
    assert sorted(slices_in(buffer.sample(6))) == [(0, 1, 13), (12, 14, 15)]
    for wrong in (torch.tensor([[0.5]]), torch.tensor([[-1]]), torch.tensor([[0, 1]])):
        with pytest.raises(replayring.InvalidArgument, match="one integer for each record"):
            buffer.extend(records(1, env=wrong))


def test_end_streams_and_empty(make):
    buffer = make()
    buffer.extend(records(2))
    buffer.end_streams()
    buffer.extend(records(2, 2))
    assert not buffer.can_sample(3)
    with pytest.raises(TimeoutError, match="a trajectory of at least 3"):
        buffer.sample(3, wait=False)
    buffer.add(records(1, 4)[0])
    assert buffer.can_sample(3)
    assert set(slices_in(buffer.sample(300))) == {(2, 3, 4)}
    buffer.empty()
    assert (len(buffer), buffer.write_count) == (0, 0)


def test_a_copy_writes_streams_of_its_own_and_earlier_ones_age_out(make):
    buffer = make(capacity=None, storage=LazyTensorStorage(6))
    buffer.extend(records(4))
    copy = pickle.loads(pickle.dumps(buffer))
    copy.extend(records(4, 4))
    assert set(slices_in(buffer.sample(300))) == {(4, 5, 6), (5, 6, 7)}
    assert len(buffer) == 6


def test_transforms_run_both_ways_and_info_has_torchrls_keys(client):
    buffers = both(client, lambda: StreamingSliceSampler(slice_len=3), 9, batch_size=3)
    for buffer in buffers:
        buffer.append_transform(RenameTransform([], [], ["stored"], ["given"]))
        buffer.append_transform(lambda sample: sample.set("twice", 2 * sample["stored"]))
    extend_all(buffers, records(3, given=torch.arange(3)))
    (theirs, their_info), (ours, our_info) = (buffer.sample(return_info=True) for buffer in buffers)
    assert ours["twice"].tolist() == theirs["twice"].tolist() == [0, 2, 4]
    assert our_info.keys() == their_info.keys() | {"index_generation"}
    assert our_info["index"][0].shape == their_info["index"][0].shape
    assert "index" not in buffers[1].sample(include_info=False)


def test_iteration_with_prefetch_keeps_the_order(make):
    buffer = make(batch_size=3, prefetch=2, transform=lambda sample: sample.reshape(1, 3))
    buffer.extend(records(30))
    starts = [int(sample["value"][0, 0]) for sample in itertools.islice(buffer, 5)]
    assert starts == [0, 3, 6, 9, 12]
    eventually(lambda: buffer.table.stats().sampled == 21)
    buffer.empty()
    buffer.extend(records(3, 50))
    assert buffer.sample()["value"].tolist() == [[50, 51, 52]]
    buffer.extend(records(3, 53))
    buffer.synchronize()
    buffer.shutdown()
    assert buffer.table.stats().inserted == 6
    assert "replayring-prefetch" not in [thread.name for thread in threading.enumerate()]


def test_pin_memory_pins_every_leaf_or_says_why_it_cannot(make, monkeypatch):
    is_pinned = torch.Tensor.is_pinned
    if not torch.accelerator.is_available():
        with pytest.raises(replayring.InvalidArgument, match="needs an accelerator"):
            make(pin_memory=True)
        # Shared memory stands in for pinned memory.
        monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda leaf: leaf.clone().share_memory_())
        is_pinned = torch.Tensor.is_shared
    buffer = make(pin_memory=True)
    buffer.extend(records(3, note="text"))
    sample = buffer.sample(3)
    assert all(map(is_pinned, sample.values(True, True)))
    assert sample["note"] == ["text"] * 3


def test_keys_that_the_first_write_lacked_are_added_with_zeros(make):
    buffer = make()
    buffer.extend(records(1))
    extend_all([buffer, buffer], records(1, state=torch.ones(1), note="text"))
    sample = buffer.sample(3)
    assert (sample["state"].tolist(), sample["note"]) == ([0, 1, 1], ["", "text", "text"])


def test_an_actor_that_may_not_add_keys_drops_them_with_one_warning(tmp_path):
    (tmp_path / "tokens").write_text("actor a\nlearner l\n")
    with replayring.LocalServer("--token-file", str(tmp_path / "tokens")) as server:
        learner, actor = (
            RemoteReplayBuffer(server.address, "t", capacity=9, token=t) for t in "la"
        )
        actor.extend(records(1))
        with pytest.warns(UserWarning, match="drops 'log_prob', 'state'") as caught:
            extend_all([actor, actor], records(1, state=torch.ones(1), log_prob=torch.ones(1)))
        assert len(caught) == 1
        assert len(learner) == 3
        assert "state" not in learner.sample(3)
        actor.close()


def test_with_a_schema_absent_keys_are_zeros(make):
    buffer = make(schema=records(4, state=torch.ones(4, 2)))
    buffer.extend(records(2))
    buffer.extend(records(1, 2, state=torch.ones(1, 2)))
    assert buffer.sample(3)["state"].sum(1).tolist() == [0, 0, 2]
    with pytest.raises(replayring.InvalidArgument, match="'other' is not in the schema"):
        buffer.extend(records(1, other=torch.ones(1)))


def test_one_process_can_collect_and_train_under_pacing(make):
    buffer = make(samples_per_insert=1, ratio_tolerance=2)
    buffer.extend(records(6))
    buffer.extend(records(6, 6))
    assert len(buffer) == 6
    assert slices_in(buffer.sample(6)) == [(0, 1, 2), (3, 4, 5)]
    buffer.flush()
    assert len(buffer) == 12


def test_num_slices_fixes_the_slice_length(make):
    buffer = make(sampler=SliceSampler(num_slices=2), batch_size=8)
    buffer.extend(records(4))
    assert slices_in(buffer.sample()) == [(0, 1, 2, 3)] * 2
    with pytest.raises(replayring.InvalidArgument, match="must stay 8"):
        buffer.sample(12)
    with pytest.raises(replayring.InvalidArgument, match="must divide"):
        buffer.sample(7)


def test_a_table_that_exists_is_used_as_it_is_or_not_at_all(client, make):
    make().extend(records(3))
    with pytest.warns(UserWarning, match="has 3 records already") as caught:
        assert slices_in(RemoteReplayBuffer(client, "t").sample(3)) == [(0, 1, 2)]
    assert len(caught) == 1
    with pytest.raises(replayring.AlreadyExists, match="has 3 records already"):
        make(if_exists="error")
    assert len(make(if_exists="clear")) == 0
    with pytest.raises(replayring.AlreadyExists, match="slice_len is 3, not 4"):
        make(4, capacity=None)


def test_an_index_from_elsewhere_is_refused(make):
    buffer = make(sampler=PrioritizedSampler(9, 1, 1))
    buffer.extend(records(3))
    with pytest.raises(replayring.InvalidArgument, match="must come from"):
        buffer.update_priority(torch.arange(3), torch.ones(3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": SamplerWithoutReplacement(shuffle=False)}, "shuffle=False"),
        (
            {"sampler": SliceSamplerWithoutReplacement(slice_len=3)},
            "a SliceSamplerWithoutReplacement",
        ),
        ({"sampler": SliceSampler(slice_len=3, fragmented=True)}, "fragmented"),
        ({"sampler": SliceSampler(slice_len=3, output_layout="batch_time")}, "output_layout"),
        (
            {
                "sampler": SliceSampler(
                    slice_len=3, ends=torch.ones(4, dtype=torch.bool), cache_values=True
                )
            },
            "ends",
        ),
        ({"sampler": SliceSampler(num_slices=3)}, "needs a batch_size"),
        ({"if_exists": "replace"}, "if_exists must be"),
        ({"sampler": PrioritizedSampler(9, 1, 1, max_priority_within_buffer=True)}, "max_priority"),
        ({"capacity": None, "storage": ListStorage(9)}, "a ListStorage"),
        ({"collate_fn": list}, "no option 'collate_fn'"),
        ({"slice_len": 4}, "set by the sampler"),
        ({"routing_key": "env", "routing_dim": 0}, "exclude each other"),
        ({"prefetch": 2}, "needs a batch_size"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_an_error(client, make, options, message):
    with pytest.raises(replayring.InvalidArgument, match=message):
        make(**options)
    assert client.list_tables() == []


def test_torchrls_harmless_keywords_and_inverted_transforms(make):
    buffer = make(shared=True, collate_fn=None, transform=lambda s: s.set("seen", s["index"]))
    buffer.append_transform(lambda data: data.set("twice", 2 * data["value"]), invert=True)
    buffer.extend(records(3))
    assert buffer.table.read(buffer.table.streams()[0].name)["twice"].tolist() == [0, 2, 4]
    sample = buffer.sample(3)
    assert torch.equal(sample["seen"], sample["index"])


def test_the_buffer_goes_on_after_a_failure(client, make):
    calls = itertools.count()
    buffer = make(
        batch_size=3,
        prefetch=2,
        transform=lambda s: s.set("x", s["value"] * (1 / (next(calls) - 1))),
    )
    buffer.extend(records(3))
    buffer.sample()
    with pytest.raises(ZeroDivisionError):
        buffer.sample()
    assert buffer.sample()["value"].tolist() == [0, 1, 2]

    client.drop_table("t")
    with pytest.raises(replayring.NotFound):
        buffer.extend(records(3))
    make()
    buffer.extend(records(3, 5))
    assert len(buffer) == 3


def test_a_full_daemon_can_be_sampled_and_emptied():
    with replayring.LocalServer("--memory-limit", "8MiB") as server:
        buffer = RemoteReplayBuffer(server.address, "t", capacity=100)
        buffer.extend(records(10, frame=torch.zeros(10, 1 << 20, dtype=torch.uint8)))
        assert len(buffer.sample(2, wait=False)) == 2
        buffer.empty()
        buffer.flush()
        assert 0 < len(buffer) < 5


def test_first_priorities_are_checked_before_the_write_and_do_not_wait_for_pacing(make):
    buffer = make(sampler=PrioritizedSampler(9, 1, 1), samples_per_insert=1, ratio_tolerance=1)
    with pytest.raises(replayring.InvalidArgument, match="finite"):
        buffer.extend(records(1, td_error=torch.tensor([torch.nan])))
    for first in (0, 2, 4):
        buffer.extend(records(2, first, td_error=torch.tensor([0.0, 1])))
    buffer.sample(2)
    eventually(lambda: len(buffer) == 4)
    assert set(buffer.sample(200)["value"].tolist()) == {1, 3}
    buffer.close()


def test_shards_and_an_actors_token_need_no_other_code(start_shards, tmp_path):
    (tmp_path / "tokens").write_text("actor a\nlearner l\n")
    cluster = start_shards(3, "--token-file", str(tmp_path / "tokens"))

    def buffer(token, capacity=100):
        sampler = PrioritizedSliceSampler(100, alpha=1.0, beta=1.0, slice_len=2)
        return RemoteReplayBuffer(
            cluster.listed[1], "t", sampler=sampler, capacity=capacity, batch_size=400, token=token
        )

    with pytest.raises(replayring.PermissionDenied):
        buffer("a")
    learner, actor = buffer("l"), buffer("a")
    with pytest.raises(replayring.AlreadyExists):
        buffer("a", capacity=99)
    values, flags = torch.arange(48).reshape(24, 2), torch.zeros(24, 2, 1, dtype=torch.bool)
    actor.extend(TensorDict({"value": values, ("next", "done"): flags}, [24, 2]))
    assert (len(learner), len({stream.shard for stream in learner.table.streams()}) > 1) == (
        48,
        True,
    )
    batch = learner.sample()
    learner.update_priority(batch["index"], (batch["value"] < 2) * 1.0)
    assert learner.sample()["value"].tolist() == [0, 1] * 200
    cluster.kill(2)
    assert learner.sample(return_info=True)[1]["missing_shards"] == (2,)


def test_it_is_a_replay_buffer_that_can_be_indexed_saved_and_mixed(make, tmp_path):
    buffer = make(sampler=PrioritizedSampler(9, 1, 1), batch_size=50)
    assert isinstance(buffer, ReplayBuffer)
    index = buffer.extend(records(3, td_error=torch.tensor([0.0, 1, 0])))
    buffer[index[1:2]] = TensorDict(value=torch.tensor([7]), batch_size=1)
    assert buffer[:]["value"].tolist() == [0, 7, 2]
    buffer.dumps(tmp_path)
    buffer.empty(empty_write_count=False)
    buffer.extend(records(2, td_error=torch.ones(2)))
    assert (buffer.stats()["size"], buffer.write_count) == (2, 5)
    buffer.loads(tmp_path)
    assert (len(buffer), buffer.write_count) == (3, 3)
    mixed = ReplayBufferEnsemble(buffer, sample_from_all=True, batch_size=50)
    assert mixed.sample()["value"].unique().tolist() == [7]


def test_a_sampler_without_replacement_ends_the_iteration(make):
    buffer = make(sampler=SamplerWithoutReplacement(), batch_size=4, prefetch=2)
    buffer.extend(records(10))
    for _ in range(2):
        batches = [batch["value"].tolist() for batch in buffer]
        assert list(map(len, batches)) == [4, 4, 2]
        assert sorted(itertools.chain(*batches)) == list(range(10))


def test_the_sampler_object_sets_priorities_eps_and_alpha(make):
    sampler = PrioritizedSampler(9, alpha=1.0, beta=torch.tensor(1.0), eps=0.5)
    buffer = make(sampler=sampler, batch_size=200)
    sampler.update_priority(buffer.extend(records(2)), torch.tensor([0.0, 1.5]))
    assert buffer.sample()["priority_weight"].unique().tolist() == pytest.approx([1 / 4, 1])
    LinearScheduler(buffer, "alpha", 0.5, num_steps=1).step()
    assert buffer.sample()["priority_weight"].unique().tolist() == pytest.approx([1 / 2, 1])


def test_a_storage_that_would_hold_sequences_gets_one_warning(make):
    buffer = make(capacity=None, storage=LazyTensorStorage(100))
    with pytest.warns(UserWarning, match="stores single steps") as caught:
        extend_all([buffer, buffer], records(6).reshape(2, 3))
    assert len(caught) == 1


def test_a_nested_tensorclass_keeps_its_type(make):
    buffer = make()
    buffer.extend(records(3, note=Note(torch.arange(3), "text", batch_size=[3])))
    note = buffer.sample(3)["note"]
    assert (type(note), note.level.tolist()) == (Note, [0, 1, 2])
