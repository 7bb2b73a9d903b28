"""What `remote` does that a local twin cannot show: chances, other processes, refusals."""

import copy
import gc
import pickle
import threading

import pytest
import torch
from tensordict import TensorDict, lazy_stack
from torchrl import data as rl
from torchrl.data.llm import History
from torchrl.data.replay_buffers.scheduler import LinearScheduler
from torchrl.envs import CatFrames, RandomCropTensorDict

import replayring
from replayring.torchrl import RemoteReplayBuffer, _internals, remote
from tests.parity.twins import KINDS, Kind, Note, buffer, environments, first, slicer, steps, values
from tests.support.processes import eventually


def test_without_an_address_a_private_daemon_lasts_as_long_as_the_buffer_or_a_copy():
    rb = remote(buffer())
    rb.extend(first(3))
    twin, watcher = copy.deepcopy(rb), replayring.Client(rb.table.client.address, timeout=0.1)
    del rb
    gc.collect()
    assert values(twin, 99) == [0, 1, 2]
    del twin
    gc.collect()

    def is_gone():
        try:
            return not watcher.list_tables()
        except replayring.Unavailable:
            return True

    eventually(is_gone)


def test_a_table_with_records_is_an_error_or_cleared_or_joined(client):
    remote(buffer(), client).extend(first(3))
    refused = buffer()
    with pytest.raises(replayring.AlreadyExists, match="has 3 records already; pass if_exists"):
        remote(refused, client)
    joined = remote(refused, client, if_exists="join")
    assert (len(joined), joined.write_count, int(joined[1]["value"])) == (3, 3, 1)
    with pytest.raises(replayring.AlreadyExists, match="is 20, not 9"):
        remote(buffer(9), client, if_exists="join")
    assert len(joined) == 3
    cleared = remote(buffer(), client, if_exists="clear")
    assert (len(cleared), cleared.write_count) == (0, 0)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("if_exists", ["error", "clear"])
def test_a_pickled_copy_joins_whatever_its_original_did(client, if_exists):
    for rb in (
        remote(buffer(), client, if_exists=if_exists),
        RemoteReplayBuffer(client, "t", capacity=20, if_exists=if_exists),
    ):
        rb.extend(first(3))
        pickle.loads(pickle.dumps(rb)).extend(first(1, 3))
        assert sorted(rb["value"].tolist()) == [0, 1, 2, 3]


def test_a_table_with_a_lease_is_refused_and_loses_nothing(client):
    rb = remote(buffer(), client)
    rb.extend(first(3))
    rb.table.alter(slice_len=1, fallback="none", fresh=True, lease=600)
    with pytest.raises(replayring.InvalidArgument, match="must be acknowledged"):
        rb.sample(1)
    with pytest.raises(replayring.InvalidArgument, match="would never acknowledge"):
        remote(buffer(), client, if_exists="join")
    assert rb.table.stats().leased == 0


def test_copies_write_streams_of_their_own_and_share_the_counts(client):
    rb = remote(buffer(8, sampler=rl.PrioritizedSampler(8, 1, 1)), client)
    worker = pickle.loads(pickle.dumps(rb))
    rb.extend(first(3))
    worker.extend(first(3, 3))
    assert rb[:]["value"].tolist() == worker[:]["value"].tolist() == list(range(6))
    batch = rb.sample(200)
    assert torch.equal(rb[batch["index"]]["value"], batch["value"])
    rb.update_priority(batch["index"], (batch["value"] % 3 == 1) * 1.0)
    assert values(worker, 200) == [1, 4]
    worker.extend(first(3, 6))
    with pytest.raises(IndexError, match="does not hold"):
        rb[0]
    rb.empty(empty_write_count=False)
    assert (len(worker), worker.write_count) == (0, 9)


def test_a_learner_gets_the_shapes_and_types_that_only_its_workers_have_seen(client):
    rb = remote(KINDS["slices of a grid"].make(), client)
    pickle.loads(pickle.dumps(rb)).extend(environments(torch.arange(5)))
    batch = rb.sample()
    assert torch.equal(batch["index"][:, 1], batch["value"] // 1400)
    assert (rb[:].shape, rb.storage.shape, rb.write_count) == ((3, 5), (5, 3), 5)


def test_every_way_of_writing_through_reaches_the_right_records(client):
    rb = remote(KINDS["grid"].make(), client)
    rb.extend(environments(torch.arange(3)))
    numbers = torch.arange(9).reshape(3, 3)
    rb[torch.tensor([2, 0, 1]), :] = TensorDict(value=numbers, batch_size=[3, 3])
    assert torch.equal(rb["value"], numbers[[1, 2, 0]])
    rb["value"] = numbers
    rb[1, 2] = TensorDict(value=torch.tensor(-1))
    assert rb["value"].flatten().tolist() == [0, 1, 2, 3, 4, -1, 6, 7, 8]

    rb = remote(buffer(), client, "flat")
    rb.extend(first(3))
    rb.update_({"value": torch.tensor([7, 8, 9])})
    rb.set_at_("value", torch.tensor([5]), torch.tensor([1]))
    rb[:] = rb[:].set("advantage", torch.ones(3))
    assert (rb["value"].tolist(), rb["advantage"].tolist()) == ([7, 5, 9], [1] * 3)


def test_a_sample_can_wait_for_another_writer(client):
    rb = remote(buffer(), client)
    with pytest.raises(RuntimeError, match="empty storage"):
        rb.sample(1)
    with pytest.raises(TimeoutError):
        rb.sample(1, wait=True, timeout=0.02)
    writer = threading.Timer(0.05, copy.deepcopy(rb).extend, [first(1)])
    writer.start()
    assert rb.sample(1, wait=True, timeout=20)["value"].tolist() == [0]
    writer.join()


def test_pacing_holds_a_collecting_thread_back_and_not_the_learner(client):
    rb = remote(buffer(5000), client, samples_per_insert=1, ratio_tolerance=10)
    rb.extend(first(10))
    collector = threading.Thread(target=lambda: [rb.extend(first(500)) for _ in range(6)])
    collector.start()
    eventually(lambda: rb.table.stats().waiting_writers)
    assert len(rb) == len(rb[:]) == 10
    assert rb.state_dict()["_storage"]
    for _ in range(301):
        rb.sample(10)
    collector.join()
    assert len(rb) == 3010


def test_keys_that_come_after_the_warm_up_are_added_unless_the_write_is_refused(client):
    rb = remote(buffer(), client)
    rb.extend(first(1, early=torch.ones(1)))
    with pytest.raises(replayring.InvalidArgument, match="key 'obs'"):
        rb.extend(first(1, obs=torch.ones(1, 5), never=torch.ones(1)))
    agents = TensorDict(logp=torch.ones(1, 2), batch_size=[1, 2])
    rb.extend(first(1, agents=agents))
    assert rb["early"].tolist() == [1, 0]
    assert (rb["agents"].shape, rb["agents", "logp"].tolist()) == ((2, 2), [[0, 0], [1, 1]])
    assert "never" not in rb[:]
    with pytest.raises(replayring.InvalidArgument, match="'agents' differs from the table's"):
        rb.extend(first(1, agents=Note(torch.ones(1), "", batch_size=[1])))


def test_items_that_are_sequences_can_be_cropped(client):
    rb = remote(buffer(10, transform=RandomCropTensorDict(3, -1)), client)
    rb.extend(steps(torch.arange(24).reshape(4, 6)))
    crops = rb.sample(50)["value"]
    assert (len(rb), crops.shape) == (4, (50, 3))
    assert (crops.diff() == 1).all()
    assert (crops[:, 0] // 6 == crops[:, 2] // 6).all()


def test_a_history_comes_back_as_one(client):
    rb = remote(buffer(), client)
    chats = [
        [{"role": "user", "content": text}, {"role": "assistant", "content": "ok"}] for text in "ab"
    ]
    rb.extend(first(2, history=History.from_chats(chats)))
    history = rb.sample(9)["history"]
    assert (type(history), history.shape) == (History, (9, 2))
    assert rb[1]["history"].content == ["b", "ok"]


def test_schedulers_tensors_eps_and_the_sampler_object_give_torchrls_weights(client):
    def weights(wrap):
        sampler = rl.PrioritizedSampler(20, torch.tensor(1.0), torch.tensor(0.5), eps=0.25)
        rb = buffer(sampler=sampler)
        schedulers = [
            LinearScheduler(rb, "beta", 1.0, 2),
            LinearScheduler(sampler, "alpha", 0.5, 2),
        ]
        wrap(rb).extend(first(3))
        sampler.update_priority(torch.tensor([0, 1]), torch.tensor([0.0, 2]))
        rb.extend(first(1, 3))
        found = rb.sampler._sum_tree[torch.arange(5)].tolist()
        for scheduler in schedulers * 2:
            scheduler.step()
            batch = rb.sample(999)
            found += [batch["priority_weight"][batch["value"] == n][0].item() for n in range(4)]
        return found

    assert weights(lambda rb: remote(rb, client)) == pytest.approx(weights(lambda rb: rb), 1e-5)


@pytest.mark.parametrize(
    "sampler",
    [
        slicer(rl.PrioritizedSliceSampler, 20, 1, 1, slice_len=5, span=(False, True)),
        slicer(rl.PrioritizedSliceSampler, 20, 1, 1, slice_len=5, strict_length=False),
        slicer(slice_len=5, span=(2, 1)),
        slicer(slice_len=5, span=True),
        slicer(slice_len=5, span=(False, True), strict_length=False),
        slicer(slice_len=2, traj_key="absent", end_key=None),
        slicer(slice_len=2, end_key=None, end_keys=["absent"]),
    ],
)
@pytest.mark.filterwarnings("ignore:SliceSampler returned a short")
def test_the_same_slices_can_be_drawn_as_in_torchrl(client, sampler):
    def slices(rb):
        data = first(9, episode=torch.arange(9) // 4) if rb.sampler.end_keys else first(9)
        data["next", "done"] = torch.isin(data["value"], torch.tensor([2, 8]))[:, None]
        rb.extend(data)
        batch = rb.sample(4000)
        stops = batch["next", "truncated"].flatten().nonzero().flatten() + 1
        return {tuple(part.tolist()) for part in batch["value"].tensor_split(stops[:-1])}

    assert slices(remote(buffer(sampler=sampler()), client)) == slices(buffer(sampler=sampler()))


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [4, 4, 2]), (True, [4, 4])])
@pytest.mark.parametrize("prefetch", [None, 2])
def test_a_pass_without_replacement_serves_each_record_once(client, drop_last, sizes, prefetch):
    sampler = rl.SamplerWithoutReplacement(drop_last)
    rb = remote(buffer(10, sampler=sampler, batch_size=4, prefetch=prefetch), client)
    for start in (0, 10, 20):
        rb.extend(first(10, start))
        batches = [batch["value"] for batch in rb]
        assert list(map(len, batches)) == sizes
        served = set(torch.cat(batches).tolist())
        assert len(served) == sum(sizes)
        assert served <= set(range(start, start + 10))


@pytest.mark.filterwarnings("ignore:The last dimension of the tensordict")
def test_the_sampler_of_cat_frames_draws_a_slice_for_each_item(client):
    def stacks(make):
        frames = CatFrames(3, -1, in_keys=["frame"], out_keys=["stack"], reset_key="_reset")
        transform, sampler = frames.make_rb_transform_and_sampler(300)
        rb, data = make(sampler=sampler, transform=transform), first(6)
        data["frame"] = data["value"][:, None].float()
        data["next", "frame"] = data["frame"] + 1
        data["done"] = data["next", "done"] = torch.zeros(6, 1, dtype=torch.bool)
        rb.extend(data)
        batch = rb.sample(300)
        return len(batch), set(map(tuple, batch["stack"].tolist()))

    def local(**parts):
        return rl.ReplayBuffer(storage=rl.LazyTensorStorage(20), **parts)

    expected = 300, {(0, 1, 2), (1, 2, 3), (2, 3, 4), (3, 4, 5)}
    assert stacks(local) == expected
    assert stacks(lambda **parts: remote(local(**parts), client)) == expected
    assert stacks(lambda **parts: RemoteReplayBuffer(client, "t", capacity=20, **parts)) == expected


def test_num_slices_follows_the_batch_size(client):
    rb = remote(buffer(sampler=slicer(slice_len=None, num_slices=2)()), client)
    rb.extend(first(7))
    for length in (3, 7, 1):
        assert (rb.sample(2 * length)["value"].reshape(2, length).diff() == 1).all()


def test_a_generator_repeats_the_draws(client):
    generator = torch.Generator().manual_seed(1)
    rb = remote(buffer(generator=generator, batch_size=30), client)
    rb.extend(first(20))
    draws = [rb.sample()["value"].tolist() for _ in range(2)]
    generator.manual_seed(1)
    assert [rb.sample()["value"].tolist() for _ in range(2)] == draws
    assert draws[0] != draws[1]


def test_an_ensemble_mixes_two_tables_or_a_table_and_a_local_buffer(client):
    tables = remote(rl.ReplayBufferEnsemble(buffer(), buffer(), sample_from_all=True), client, "m")
    assert client.list_tables() == ["m/0", "m/1"]
    offline = buffer()
    for number, member in enumerate((tables[0], tables[1], offline)):
        member.extend(first(2, 10 * number))
    mixed = rl.ReplayBufferEnsemble(tables[0], offline, p=[0.5, 0.5], num_buffer_sampled=50)
    assert [sorted(set(row.tolist())) for row in tables.sample(100)["value"]] == [[0, 1], [10, 11]]
    batch = mixed.sample(200)
    assert torch.equal(batch["value"], 20 * batch["index", "buffer_ids"] + batch["index", "index"])
    assert batch["index", "buffer_ids"].unique().tolist() == [0, 1]


@pytest.mark.parametrize("relayed", [False, True])
def test_shards_need_no_other_code(start_shards, start_gateway, relayed):
    address = start_shards(2).listed[0]
    address = start_gateway(address).address if relayed else address
    rb = remote(KINDS["prioritized grid"].make(), address)
    rb.extend(environments(torch.arange(4)))
    state = rb.state_dict()
    rb.extend(environments(torch.arange(4)))
    rb.load_state_dict(state)
    batch = rb.sample(300)
    rb.update_priority(batch["index"], (batch["value"] % 1400 == 2) * 1.0)
    assert values(rb, 300) == [2, 1402, 2802]
    rb.shutdown()


def filled():
    rb = buffer()
    rb.extend(first(1))
    return rb


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (filled, {}, "takes an empty buffer"),
        (list, {}, "not a list"),
        (lambda: buffer(consume_after_n_samples=1), {}, "consume_after_n_samples"),
        (lambda: buffer(writer=rl.TensorDictMaxValueWriter("value")), {}, "MaxValueWriter"),
        (lambda: buffer(checkpointer=rl.FlatStorageCheckpointer()), {}, "FlatStorageCheckpointer"),
        (lambda: rl.ReplayBuffer(storage=rl.CompressedListStorage(9)), {}, "CompressedListStorage"),
        (buffer, {"slice_len": 3}, "follows from the buffer"),
        (KINDS["grid"].make, {"schema": first(1)}, "must come from the first write"),
        (buffer, {"if_exists": "keep"}, "if_exists must be"),
        (buffer, {"max_byte": 1}, "did you mean max_bytes"),
        (KINDS["in order"].make, {"samples_per_insert": 1}, "no effect on a Sampler.*shuffle"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_a_table_is_made(client, make, options, message):
    with pytest.raises(replayring.InvalidArgument, match=message):
        remote(make(), client, **options)
    assert client.list_tables() == []


def test_calls_that_cannot_be_honoured_are_refused(client):
    rb, local = (
        remote(KINDS["slices"].make(), client),
        remote(KINDS["in order"].make(), client, "l"),
    )
    routed = remote(KINDS["routed"].make(), client, "r")
    rb.extend(first(4))
    ragged = lazy_stack([first(1, x=torch.ones(1, n))[0] for n in (1, 2)])
    ends = TensorDict({("next", "done"): torch.ones(4, 1, dtype=torch.bool)}, [4])
    for call, message in [
        (lambda: remote(rb, client, "again"), "remote already"),
        (lambda: rb.set_sampler(rl.RandomSampler()), "keeps its storage"),
        (lambda: rb.__setitem__(slice(None), ends), "boundary key"),
        (lambda: rb.extend(ragged), "one shape in all members"),
        (lambda: copy.deepcopy(local).extend(first(1)), "must see every write"),
        (lambda: routed[0].sample(3), "call this on their ensemble"),
        (lambda: routed.sample(12), "batch size must be 6"),
        (lambda: remote(Kind().make(), checkpoint="reference"), "outlives"),
    ]:
        with pytest.raises(replayring.InvalidArgument, match=message):
            call()


def test_a_torchrl_that_lacks_a_private_name_is_named(monkeypatch):
    monkeypatch.delattr(rl.ReplayBufferEnsemble, "_route")
    with pytest.raises(ImportError, match=r"ReplayBufferEnsemble._route, which torchrl 0\.15"):
        _internals.check_versions()
