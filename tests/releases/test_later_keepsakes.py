"""Today's client opens the views, batches, exports and buffers that releases since 0.2.0 saved."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import replayring
from replayring import Episode, KeyInfo
from tests.releases.later_keepsakes import TOKENS, sb3_model, torchrl_buffer
from tests.releases.running import python_output
from tests.support.processes import ROOT


@pytest.fixture(scope="module")
def saved(later_release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keepsakes")
    (folder / "tokens").write_text("admin secret\n")
    (folder / "token").write_text("secret\n")

    def load(name):
        return pickle.loads((folder / f"{name}.pickle").read_bytes())

    with replayring.LocalServer("--token-file", str(folder / "tokens")) as server:
        program = ROOT / "tests/releases/later_keepsakes.py"
        python_output(program, server.address, folder, client_of=later_release, cwd=folder)
        assert load("source").startswith(str(later_release))
        with replayring.Client(server.address, "secret") as client:
            yield SimpleNamespace(load=load, folder=folder, client=client)


def assert_rollouts(records):
    assert [row.tolist() for row in records["tokens"]] == TOKENS
    assert records["info"].tolist() == [{"step": step} for step in range(4)]
    assert records["next_obs"].tolist() == [[1, 2], [2, 3], [3, 4], [4, 5]]
    assert records["reward"].tolist() == [0.5] * 4


def test_pickled_views_work_and_their_options_still_make_them(saved):
    for view, options in saved.load("views"):
        with view.table.client:
            assert options.items() <= view.options.items()
            assert len(view.table.view(view.name, **options).sample(1)) == len(view.sample(1)) == 1


def test_pickled_batches_keep_their_ragged_keys_receipts_and_epochs(saved):
    leased, returns = saved.load("batches")
    assert_rollouts(leased.data)
    assert [row.tolist() for row in leased.to_tensordict()["tokens"].unbind()] == TOKENS
    assert (leased.lengths.tolist(), leased.deliveries.tolist()) == ([2, 2], [1, 1])
    assert leased.receipt
    assert saved.client.table("rollouts").ack(leased.receipt)
    assert (returns.epoch, returns.ends_epoch) == (1, True)
    assert returns.data["steps_to_next_obs"].tolist() == (2 - returns.starts % 2).tolist()


def test_pickled_values_are_todays(saved):
    stats, episodes, schema = saved.load("values")
    assert (stats.finished, stats.views["train"].fresh_queued) == (2, 2)
    assert episodes == [Episode("env", start, 2, True, False, 1.0) for start in (0, 2)]
    assert schema["tokens"] == KeyInfo(np.dtype("int32"), (), ragged=True)
    assert schema == saved.client.table("rollouts").schema


@pytest.mark.parametrize("name", ["export", "compressed"])
def test_an_export_imports_whole(saved, make_table, name):
    table = make_table(ragged=["tokens"])
    assert table.import_memmap(saved.folder / name, progress=False) == 4
    assert_rollouts(table.read("env"))


@pytest.mark.parametrize("way", ["pickle", "state_dict", "dumps"])
def test_a_torchrl_buffer_comes_back_with_its_priorities(saved, client, way):
    buffer = saved.load("buffer") if way == "pickle" else torchrl_buffer(client, "t")
    if way == "state_dict":
        buffer.load_state_dict(saved.load("state_dict"))
    elif way == "dumps":
        buffer.loads(saved.folder / "torchrl")
    batch = buffer.sample(200)
    weights = dict(zip(batch["value"].tolist(), batch["priority_weight"].tolist(), strict=True))
    assert (len(buffer), weights) == (2, pytest.approx({0: 1, 1: 1 / 4}))


def test_a_stable_baselines3_buffer_loads(saved, client):
    model = sb3_model(client, "t")
    model.load_replay_buffer(saved.folder / "sb3.pkl")
    [stream] = saved.client.table("sb3").streams()
    [loaded] = [one for one in client.table("t").streams() if one.end > one.oldest]
    expected = saved.client.table("sb3").read(stream.name)
    np.testing.assert_equal(client.table("t").read(loaded.name), expected)
    assert model.replay_buffer.size() == 8
