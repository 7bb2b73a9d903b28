"""Saving a remote buffer and putting it back, and DreamerV3's whole use of one."""

import copy
import signal

import pytest
import torch
from torchrl import data as rl
from torchrl.checkpoint import Checkpoint

import replayring
from replayring.torchrl import remote
from tests.parity.twins import KINDS, buffer, describe, first, rich, slicer, steps, values

BATCH, LENGTH = 4, 3


def dreamers_buffer(generator):
    members = [
        buffer(
            capacity,
            sampler=rl.StreamingSliceSampler(slice_len=LENGTH, end_key=("next", "done")),
            writer=rl.TensorDictRoundRobinWriter(track_generations=True),
        )
        for capacity in (11, 10, 10)
    ]
    return rl.ReplayBufferEnsemble(
        *members,
        p="sampleable",
        num_buffer_sampled=BATCH,
        routing_dim=0,
        batch_size=BATCH * LENGTH,
        generator=generator,
        prefetch=1,
    )


def rollout(start, count):
    """One long episode in each of 3 environments."""
    data = steps(torch.arange(start, start + count) + 1000 * torch.arange(3)[:, None])
    data["belief"] = torch.zeros(3, count, 2)
    for key in ("is_init", ("next", "done"), ("next", "terminated")):
        data[key].zero_()
    return data


def write_back(rb, batch):
    index, generation = batch["index"][:, 1:], batch["index_generation"][:, 1:]
    belief = batch["value"][:, 1:, :, None].expand(-1, -1, -1, 2).float()
    update = rb.submit_update_if_present(
        index=index, generation=generation, patch={"belief": belief}
    )
    return update.result().updated


def test_dreamer_v3_samples_writes_back_saves_and_resumes(client, tmp_path):
    generator = torch.Generator().manual_seed(0)
    rb, local = remote(dreamers_buffer(generator), client), dreamers_buffer(torch.Generator())
    assert client.list_tables() == ["replay"]
    for each in (rb, local):
        each.extend(rollout(0, 6))
    batch = rb.sample()
    assert batch.shape == batch["index", "buffer_ids"].shape == (BATCH, LENGTH, 1)
    assert describe(batch, exact=False) == describe(local.sample(), exact=False)
    assert torch.equal(
        batch["value"], 1000 * batch["index", "buffer_ids"] + batch["index", "index"]
    )
    assert write_back(rb, batch).all()
    for member, slot in zip(
        *(batch["index", k][:, 1, 0] for k in ("buffer_ids", "index")), strict=True
    ):
        assert rb[int(member)][int(slot)]["belief"].tolist() == [1000 * member + slot] * 2

    for each in (rb, local):
        each.synchronize()
        each.extend(rollout(6, 14))
    assert not write_back(rb, batch).any()
    assert rb.stats() == local.stats()
    prefetched = rb._prefetch_queue[0].result()[0]["value"]
    Checkpoint(replay=rb).save(tmp_path / "saved")
    saved = [rb[member][:] for member in range(3)]
    rb.extend(rollout(20, 4))
    rb.shutdown()

    generator = torch.Generator()
    resumed = remote(dreamers_buffer(generator), client, if_exists="clear")
    Checkpoint(replay=resumed).load(tmp_path / "saved")
    resumed.end_streams()
    resumed.set_rng(generator.manual_seed(5))
    assert resumed.stats() == local.stats()
    assert describe([resumed[member][:] for member in range(3)], True) == describe(saved, True)
    assert torch.equal(resumed.sample()["value"], prefetched)
    resumed.synchronize()
    written = resumed.extend(rollout(500, 5))
    assert torch.equal(written["index"], local.extend(rollout(500, 5))["index"])
    batches = [resumed.sample() for _ in range(20)]
    assert write_back(resumed, batches[-1]).all()
    windows = torch.cat([batch["value"][..., 0] for batch in batches])
    assert (windows.diff() == 1).all()
    assert {500, 1500, 2500} <= set(windows[:, 0].tolist())
    resumed.shutdown()


def test_priorities_the_largest_one_and_the_samplers_numbers_come_back(client, tmp_path):
    rb = remote(buffer(3, sampler=rl.PrioritizedSampler(3, 1, 1, eps=0.5)), client)
    rb.extend(first(3, td_error=torch.tensor([7.5, 1, 1])))
    rb.extend(first(1, 3, td_error=torch.tensor([0.0])))
    rb.sampler.alpha = 0.5
    rb.dumps(tmp_path)
    other = remote(buffer(3, sampler=rl.PrioritizedSampler(3, 1, 1, eps=0.5)), client, "other")
    other.loads(tmp_path)
    assert other.extend(first(1, 4)).tolist() == [1]
    batch = other.sample(999)
    weights = dict(zip(batch["value"].tolist(), batch["priority_weight"].tolist(), strict=True))
    assert weights == pytest.approx({2: 3**-0.5, 3: 1, 4: 1 / 4})


@pytest.mark.parametrize(
    "pacing", [{}, {"samples_per_insert": 1, "ratio_tolerance": 99, "min_size": 6}]
)
def test_only_windows_that_were_still_fresh_are_fresh_again(client, pacing):
    rb = remote(buffer(sampler=slicer(rl.StreamingSliceSampler, slice_len=2)()), client, **pacing)
    options = rb.table.options
    rb.extend(first(5))
    rb.extend(first(1, 5))
    assert values(rb, 4) == [0, 1, 2, 3]
    rb.load_state_dict(rb.state_dict())
    assert (rb.table.stats().fresh_queued, rb.table.options) == (1, options)
    assert values(rb, 2) == [4, 5]


def test_gaps_stay_and_several_writers_records_age_out_together(client):
    rb = remote(buffer(200, sampler=slicer(slice_len=2, traj_key="same", end_key=None)()), client)
    workers = [copy.deepcopy(rb) for _ in range(2)]
    for start in range(0, 100, 10):
        for number, worker in enumerate(workers):
            worker.extend(first(10, start + 1000 * number, same=torch.zeros(10)))
        if start == 70:
            rb.table.end_streams()
    rb.load_state_dict(rb.state_dict())
    workers[0].extend(first(96, 5000, same=torch.zeros(96)))
    assert sorted(rb["value"].tolist())[:104] == [*range(48, 100), *range(1048, 1100)]
    starts = set(rb.sample(20000)["value"][::2].tolist())
    assert {78, 80} <= starts
    assert not {79, 1079} & starts


def test_an_empty_buffer_and_every_type_of_leaf_can_be_saved(client, tmp_path):
    rb, other = (remote(KINDS["rich"].make(), client, name) for name in "ab")
    empty = rb.state_dict()
    rb.extend(rich(torch.arange(5)))
    torch.save(rb.state_dict(), tmp_path / "state")
    other.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    assert describe(other[:], True) == describe(rb[:], True)
    rb.load_state_dict(empty)
    assert (len(rb), rb.write_count) == (0, 0)


def test_a_checkpoint_that_does_not_fit_is_refused_before_anything_is_lost(client, tmp_path):
    source, small, unlike = (
        remote(buffer(n), client, name) for n, name in ((20, "a"), (9, "b"), (20, "c"))
    )
    source.extend(first(3))
    small.extend(first(2))
    unlike.extend(first(2, obs=torch.ones(2, 5)))
    source.dumps(tmp_path)
    for rb, message in ((small, r"capacity is \[20\], not \[9\]"), (unlike, "key 'obs' is")):
        with pytest.raises(replayring.InvalidArgument, match=message):
            rb.loads(tmp_path)
    with pytest.raises(replayring.InvalidArgument, match="not a whole checkpoint"):
        source.load_state_dict(buffer().state_dict())
    piece = tmp_path / "storage/0.piece"
    piece.write_bytes(piece.read_bytes()[:-1])
    with pytest.raises(replayring.InvalidArgument, match="damaged"):
        source.loads(tmp_path)
    assert (len(source), len(small), len(unlike)) == (3, 2, 2)


def test_a_reference_makes_the_table_durable_and_loading_keeps_what_the_daemon_has(daemon):
    def open_buffer(name="replay"):
        rb = buffer(sampler=rl.PrioritizedSampler(20, 1, 1))
        return remote(rb, daemon.address, name, checkpoint="reference", if_exists="join")

    daemon.start()
    rb = open_buffer()
    rb.extend(first(3, td_error=torch.tensor([0.0, 1, 0])))
    state = rb.state_dict()
    assert sum(map(len, state["_storage"].values())) < 100
    daemon.stop(signal.SIGKILL)
    daemon.start()
    resumed = open_buffer()
    resumed.extend(first(1, 3))
    resumed.load_state_dict(state)
    assert (len(resumed), values(resumed, 200)) == (4, [1, 3])
    with pytest.raises(replayring.InvalidArgument, match="names table 'replay', not 'other'"):
        open_buffer("other").load_state_dict(state)
    rb.shutdown()
    resumed.shutdown()


def test_a_reference_to_a_daemon_without_a_data_folder_warns(client):
    with pytest.warns(UserWarning, match="could not save"):
        remote(buffer(), client, checkpoint="reference").state_dict()


@pytest.mark.parametrize("way", ["dumps", "Checkpoint"])
def test_a_reference_in_a_folder_holds_no_records_and_rolls_nothing_back(daemon, tmp_path, way):
    rb, path = remote(buffer(), daemon.start(), checkpoint="reference"), tmp_path / "saved"
    rb.extend(first(3, wide=torch.rand(3, 100_000)))
    rb.dumps(path) if way == "dumps" else Checkpoint(replay=rb).save(path)
    assert 0 < sum(file.stat().st_size for file in path.rglob("*") if file.is_file()) < 100_000
    rb.extend(first(1, 3, wide=torch.rand(1, 100_000)))
    rb.loads(path) if way == "dumps" else Checkpoint(replay=rb).load(path)
    assert (rb["value"].tolist(), rb.write_count) == ([0, 1, 2, 3], 4)
    rb.shutdown()


def test_each_member_of_a_mixing_ensemble_is_put_back(client, tmp_path):
    rb = remote(rl.ReplayBufferEnsemble(buffer(), buffer(), sample_from_all=True), client)
    rb[0].extend(first(2))
    rb[1].extend(first(3, 10))
    state = rb.state_dict()
    rb.dumps(tmp_path)
    for load in (lambda: rb.load_state_dict(state), lambda: rb.loads(tmp_path)):
        for member in (0, 1):
            rb[member].extend(first(1, 99))
        load()
        assert [rb[member]["value"].tolist() for member in (0, 1)] == [[0, 1], [10, 11, 12]]
        assert [rb[member].write_count for member in (0, 1)] == [2, 3]


def test_a_checkpoint_from_the_warm_up_loads_after_keys_were_added(client):
    rb = remote(buffer(), client)
    rb.extend(first(2))
    state = rb.state_dict()
    rb.extend(first(1, 2, logp=torch.ones(1)))
    rb.load_state_dict(state)
    assert (rb["value"].tolist(), rb["logp"].tolist()) == ([0, 1], [0, 0])


def test_a_learners_token_may_save_and_loses_nothing_by_trying_to_load(daemon, tmp_path):
    (tmp_path / "tokens").write_text("learner secret\n")
    daemon.start("--token-file", str(tmp_path / "tokens"))
    with replayring.Client(daemon.address, "secret") as client:
        rb = remote(buffer(), client)
        rb.extend(first(2))
        state = rb.state_dict()
        rb.extend(first(1, 2))
        with pytest.raises(replayring.PermissionDenied, match="admin"):
            rb.load_state_dict(state)
        rb.extend(first(1, 3))
        assert (rb["value"].tolist(), rb.write_count) == ([0, 1, 2, 3], 4)
        rb.shutdown()
        with pytest.warns(UserWarning, match="could not save.*admin"):
            remote(buffer(), client, "named", checkpoint="reference").state_dict()
