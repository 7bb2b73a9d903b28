import re
import sys

import numpy as np

import atari_apex
import impala_queue
import pendulum_sac
import sac_replay
from tests.support.processes import BIN, ROOT, output_of


def example(name, *arguments):
    return output_of(sys.executable, f"client/python/examples/{name}.py", *arguments)


def test_the_demo_runs_in_its_own_environment_without_torch():
    output = output_of("./run", "demo", "--seconds", "2")
    assert len(re.findall(r"^ +\d +[\d,]+ +[\d,]+ +[1-9][\d,]* +\d+%", output, re.MULTILINE)) == 2
    assert re.search(r"in [1-9][\d,]* fresh and", output)
    assert "torch" not in (ROOT / "scripts/requirements-demo.txt").read_text()


def test_the_demo_runs_on_shards():
    output = output_of("./run", "demo", "--seconds", "1", "--shards", "3")
    assert len(re.findall(r"^Shard \d took [1-9][\d,]* records", output, re.MULTILINE)) > 1


def test_the_cpp_quickstart(server, client):
    assert output_of(BIN / "replayring_quickstart", server.address).split()[::2] == list("012345")
    assert client.list_tables() == ["quickstart"]


def test_a_short_cartpole_run_learns(tmp_path):
    picture = tmp_path / "curve.png"
    output = example("cartpole_dqn", "--updates", "3000", "--picture", str(picture))
    # A random policy gets 22, and an untrained network about 9.
    assert float(re.search(r"mean return ([\d.]+)", output)[1]) > 60
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_a_short_ppo_run_learns():
    output = example("cartpole_ppo", "--iterations", "6")
    returns = [float(score) for score in re.findall(r"mean return ([\d.]+)", output)]
    assert len(returns) == 6
    assert returns[0] < 30 < 60 < returns[-1]


def test_a_short_grpo_run_learns_and_outlives_a_rank(client):
    output = example("grpo", "--address", client.address, "--steps", "40")
    rewards = [float(score) for score in re.findall(r"mean reward ([\d.]+)", output)]
    assert len(rewards) == 4
    assert rewards[-1] > rewards[0] + 0.15
    assert "rank 1 has ended with status -9" in output
    stats = client.table("rollouts").view("train").stats()
    assert (stats.finished, stats.fresh_dropped) == (40 * 2 * 16, 0)
    assert stats.redelivered >= 16


def test_sac_runs_on_both_buffers(client, monkeypatch, capsys):
    flags = f"--address {client.address} --steps 110 --episodes 1"
    monkeypatch.setattr(sys, "argv", ["pendulum_sac", *flags.split()])
    pendulum_sac.main()
    assert len(re.findall(r"mean return -\d", capsys.readouterr().out)) == 2
    assert client.table("pendulum").stats().sampled == 10 * 128


def test_apex_trains_on_frames_that_are_stored_once(client, monkeypatch, capsys):
    flags = f"--address {client.address} --actors 1 --warm-up 200 --updates 3 --batch 4"
    monkeypatch.setattr(sys, "argv", ["atari_apex", *flags.split()])
    atari_apex.main()
    size = re.search(r"3 updates, .* ([\d,]+) bytes a step", capsys.readouterr().out)[1]
    assert int(size.replace(",", "")) < 1.1 * 84 * 84
    assert client.fetch("apex")[1]["0.weight"].shape == (32, 4, 8, 8)


def test_dreamers_states_converge_through_write_back():
    before, after = map(float, re.findall(r"\d+\.\d+", example("dreamer_replay")))
    assert after < before / 20


def test_the_sac_recipe_leaves_out_filler_steps_and_mixes_two_tables(client):
    online, demonstrations = sac_replay.fill(client)
    records = online.read("env-0")
    assert len(records["action"]) == 600 - 2
    # Only a filler step has a reward of 0, and a jump between its two observations.
    assert records["next"]["reward"].all()
    assert np.abs(records["next"]["observation"] - records["observation"])[:, :2].max() < 0.5
    is_full_push = np.abs(sac_replay.mixed_batch(online, demonstrations)["action"][:, 0]) == 2
    assert is_full_push.tolist() == [False] * 128 + [True] * 128


def test_the_impala_queue_serves_each_unroll_once_and_in_order(client):
    served = {}
    for batch in impala_queue.run(client):
        assert batch.fresh.all()
        for stream, start in zip(batch.streams, batch.starts, strict=True):
            served.setdefault(stream, []).append(start)
    assert list(served.values()) == [list(range(0, 600, 20))] * 4
    stats = client.table("unrolls").stats()
    assert (stats.finished, stats.fresh_dropped) == (120, 0)
    assert stats.size < stats.inserted / 3
