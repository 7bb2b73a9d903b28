"""N-step returns and frames that are stored once, through TorchRL's buffers."""

import pickle
import uuid

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl import data as rl
from torchrl.envs import MultiStepTransform
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss, HardUpdate

import replayring
from replayring.torchrl import RemoteReplayBuffer, remote
from tests.support.records import assert_same_bits
from tests.support.stacks import Camera

STEPS = "steps_to_next_obs"
THREE = {"n_step": 3, "gamma": 0.5}
REWARDS, LENGTHS = torch.tensor([1.75, 1.75, 1.5, 1]), torch.tensor([3, 3, 2, 1])


def episode(count=4, ends=True):
    obs = torch.arange(float(count))[:, None]
    done = (obs == count - 1) & ends
    outcome = {"obs": obs + 1, "reward": torch.ones(count, 1), "done": done, "terminated": done}
    action = torch.ones(count, 1, dtype=torch.long)
    return TensorDict({"obs": obs, "action": action, "next": outcome}, [count])


def local(sampler=None, ndim=1, size=100, **keywords):
    storage = rl.LazyTensorStorage(size, ndim=ndim)
    return rl.TensorDictReplayBuffer(storage=storage, sampler=sampler, **keywords)


@pytest.fixture(params=["remote", "RemoteReplayBuffer"])
def make(request, client):
    def make(sampler=None, batch_size=4, prefetch=None, **keywords):
        name, given = uuid.uuid4().hex, {"batch_size": batch_size, "prefetch": prefetch}
        if request.param == "remote":
            return remote(local(sampler, **given), client, name, **keywords)
        return RemoteReplayBuffer(client, name, capacity=100, sampler=sampler, **given, **keywords)

    return make


def assert_three_steps(sample):
    at = sample["obs"][..., 0].long()
    assert torch.equal(sample["next", "reward"][..., 0], REWARDS[at])
    assert torch.equal(sample[STEPS], LENGTHS[at])
    assert torch.equal(sample["gamma"], 0.5 ** LENGTHS[at])
    assert torch.equal(sample["next", "obs"][..., 0].long(), at + LENGTHS[at])


@pytest.mark.parametrize("prefetch", [None, 2])
@pytest.mark.parametrize(
    "sampler",
    [rl.RandomSampler, rl.SamplerWithoutReplacement, lambda: rl.PrioritizedSampler(100, 0.6, 0.4)],
    ids=["random", "without replacement", "prioritized"],
)
def test_each_sampler_of_transitions_serves_them(make, sampler, prefetch):
    rb = make(sampler(), 3, prefetch, **THREE)
    for _ in range(4):
        rb.extend(episode())
        assert_three_steps(sample := rb.sample())
    # Reading gives what was written.
    assert (rb[sample["index"]]["next", "reward"] == 1).all()
    rb.shutdown()


def test_the_numbers_can_change_and_a_copy_has_them(make):
    rb = make()
    rb.extend(episode())
    rb.set_n_step(**THREE)
    assert_three_steps(rb.sample())
    twin = pickle.loads(pickle.dumps(rb))
    rb.set_n_step(None)
    assert STEPS not in rb.sample()
    assert_three_steps(twin.sample())


def test_environments_and_members_stay_apart(client):
    rb = remote(local(ndim=2, batch_size=40), client, "environments", **THREE)
    rb.extend(torch.stack([episode(ends=False)] * 3))
    assert_three_steps(rb.sample())
    mixed = remote(rl.ReplayBufferEnsemble(local(), local(), sample_from_all=True), client, **THREE)
    for number in range(2):
        mixed[number].extend(episode())
    assert_three_steps(mixed.sample(40))


def test_other_keys_for_the_reward_and_the_end(make):
    rb = make(reward_key="gain", end_key="last", **THREE)
    rb.extend(episode(ends=False).update({"gain": torch.ones(4), "last": torch.arange(4) == 1}))
    sample = rb.sample()
    at = sample["obs"][:, 0].long()
    assert torch.equal(sample["gain"], torch.tensor([1.5, 1, 1.5, 1])[at])


def test_a_dqn_loss_has_the_value_worked_out_by_hand(make):
    """With Q(obs) = obs, the targets are 1.75 + 0.125 * 3, and then the rewards alone."""
    rb = make(rl.SamplerWithoutReplacement(), **THREE)
    rb.extend(episode())
    actor = QValueActor(torch.nn.Linear(1, 1, bias=False), in_keys=["obs"], action_space="one_hot")
    torch.nn.init.ones_(next(actor.parameters()))
    loss = DQNLoss(actor, loss_function="l2", action_space="one_hot")
    loss.make_value_estimator(gamma=0.5)
    HardUpdate(loss, value_network_update_interval=1)
    errors = np.array([0 - 2.125, 1 - 1.75, 2 - 1.5, 3 - 1])
    assert loss(rb.sample())["loss"].item() == pytest.approx((errors**2).mean())


def test_multi_step_transform_differs_in_its_flags_and_holds_records_back(make):
    ours = make(rl.SamplerWithoutReplacement(), 7, **THREE)
    theirs = local(transform=MultiStepTransform(3, 0.5))
    for rb in (ours, theirs):
        rb.extend(torch.cat([episode(), episode(3)]).set("n", torch.arange(7)))
    assert (len(ours), len(theirs)) == (7, 4)
    sample = ours.sample()
    sample, stored = sample[sample["n"].argsort()][:4], theirs[:]
    for key in (("next", "reward"), ("next", "obs"), "gamma", STEPS):
        assert torch.equal(sample[key], stored[key])
    assert sample["next", "terminated"][:, 0].tolist() == [False, True, True, True]
    assert stored["next", "terminated"][:, 0].tolist() == [False, False, False, True]
    assert {"nonterminal", "original_reward"} <= {*stored.keys(), *stored["next"].keys()}


def test_what_cannot_have_n_step_returns_is_refused(make, client):
    with pytest.raises(replayring.InvalidArgument, match="single transitions"):
        make(rl.SliceSampler(slice_len=2), **THREE)
    with pytest.raises(replayring.InvalidArgument, match="gamma needs n_step"):
        make(gamma=0.5)
    with pytest.raises(replayring.InvalidArgument, match="shuffle=False runs here"):
        remote(local(rl.SamplerWithoutReplacement(shuffle=False)), client, **THREE)
    assert client.list_tables() == []
    with pytest.raises(replayring.InvalidArgument, match="single transitions"):
        make(rl.SliceSampler(slice_len=2)).set_n_step(3)
    rb = remote(local(batch_size=2), client, **THREE)
    rb.extend(torch.stack([episode()] * 2))
    with pytest.raises(replayring.InvalidArgument, match="ndim=2"):
        rb.sample()


def test_an_n_step_sample_is_written_back_only_in_part(make):
    rb = make(rl.SamplerWithoutReplacement(), **THREE)
    rb.extend(episode())
    sample = rb.sample()
    with pytest.raises(replayring.InvalidArgument, match="select the keys"):
        rb[sample["index"]] = sample
    rb[sample["index"]] = sample.select("action") * 2
    assert rb[:]["action"][:, 0].tolist() == [2] * 4
    assert_three_steps(rb.sample())


def pixels(count):
    return TensorDict(Camera(0, dtype="float32").steps(count), [count])


def contents(rb):
    return rb[:].exclude("index").numpy()


@pytest.mark.parametrize("next_of", [True, {("next", "obs"): "obs"}])
def test_whole_records_are_written_back_if_their_frames_are_unchanged(make, next_of):
    rb = make(next_of=next_of, frame_stack={"obs": 4})
    index = rb.extend(data := pixels(8))
    assert data["obs"].isnan().any()
    data["action"] += 10
    rb[index] = data
    assert_same_bits(contents(rb), data.exclude("index").numpy())
    for key in ("obs", ("next", "obs")):
        with pytest.raises(replayring.InvalidArgument, match="obs"):
            rb[index] = data.clone().fill_(key, 0).fill_("action", 0)
    assert_same_bits(contents(rb), data.exclude("index").numpy())


def test_a_checkpoint_restores_shared_frames_and_n_step_returns(make, tmp_path):
    options = {"next_of": True, "frame_stack": {"obs": 4}, "batch_size": 100, **THREE}
    rb, other = (make(rl.SamplerWithoutReplacement(), **options) for _ in range(2))
    rb.extend(pixels(130).set("n", torch.arange(130)))
    rb.dumps(tmp_path)
    other.loads(tmp_path)
    assert_same_bits(contents(other), contents(rb))
    assert other.table.stats().bytes < 1.3 * 100 * 32 * 32 * 4
    before, after = (s[s["n"].argsort()].exclude("index") for s in (rb.sample(), other.sample()))
    assert_same_bits(after.numpy(), before.numpy())


def test_twins_that_appear_after_the_warm_up_are_added(make):
    rb, state = make(next_of=True), torch.rand(4, 16)
    rb.extend(episode())
    rb.extend(episode().update({"state": state, ("next", "state"): state + 1}))
    assert torch.equal(rb[:]["next", "state"], torch.cat([0 * state, state + 1]))
