"""Datasets that Minari itself records, and tables that actors write."""

import re
import warnings

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from replayring import InvalidArgument
from tests.support.records import leaves, write

pytestmark = pytest.mark.filterwarnings("ignore:.*(is set to None|env_spec is None|is a guess)")
LENGTHS = (3, 1, 5, 4)
VECTOR = spaces.Box(-1, 1, (3,), np.float32)
IMAGE = spaces.Box(0, 255, (32, 40, 3), np.uint8)
TEXT = spaces.Text(6, min_length=0, charset="ab é<")
SPACES = {
    "box": (VECTOR, spaces.Box(-2, 2, (1,), np.float64)),
    "discrete": (spaces.Discrete(5, start=-2), spaces.MultiDiscrete([2, 3])),
    "image": (IMAGE, spaces.Discrete(3)),
    "text": (TEXT, TEXT),
    "nested": (
        spaces.Dict(camera=IMAGE, goal=spaces.Tuple([VECTOR, spaces.Dict(say=TEXT)])),
        spaces.Tuple([spaces.Discrete(2), *[spaces.MultiBinary(2)] * 11]),
    ),
}


class Random(gym.Env):
    """Its episodes end in turn by termination and by truncation."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)
        action_space.seed(1)
        self.episode = -1

    def _info(self):
        return {"t": self.t, "deep": {"x": np.full(2, self.t / 3), "word": f"é{self.t}"}}

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = self.episode + 1, 0
        return self.observation_space.sample(), self._info()

    def step(self, action):
        self.t += 1
        ends, odd = self.t == LENGTHS[self.episode], self.episode % 2 == 1
        observation = self.observation_space.sample()
        return observation, self.t / 4, ends and not odd, ends and odd, self._info()


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


def record(kind="box", **options):
    env = minari.DataCollector(Random(*SPACES[kind]), **options)
    for number, length in enumerate(LENGTHS):
        env.reset(seed=2**64 - 1 - number, options={"level": number})
        for _ in range(length):
            env.step(env.action_space.sample())
    return env.create_dataset("test/recorded-v0")


def made_of(*changes):
    """Episodes of two steps."""
    usual = {"observations": np.arange(3.0), "actions": [0, 1], "rewards": [1, 2]}
    usual |= {"terminations": [False, True], "truncations": [False, False]}
    return minari.create_dataset_from_buffers(
        "made-v0",
        [EpisodeBuffer(**usual | change) for change in changes],
        observation_space=spaces.Box(-9, 9, (), np.float64),
        action_space=spaces.Discrete(2),
    )


def transitions(count, done_at=(), first=0):
    now, done = np.arange(first, first + count, dtype=np.float32), np.isin(range(count), done_at)
    after = {"obs": now + 1, "reward": now, "terminated": done, "done": done}
    return {"obs": now, "action": np.arange(count) % 3, "next": after}


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def warned(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = call(*arguments, **options)
    assert {w.filename for w in caught} <= {__file__}
    return result, "\n".join(str(w.message) for w in caught)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize("kind", SPACES)
def test_a_dataset_comes_back_unchanged(make_table, kind, data_format):
    dataset = record(kind, record_infos=True, data_format=data_format)
    table, keys = make_table(6, next_of=True), {"reset": "reset"}
    assert warned(table.import_minari, dataset, keys=keys) == (sum(LENGTHS), "")
    assert [(e.length, e.finished) for e in table.episodes()] == [(n, True) for n in LENGTHS]
    options = {"env": Random(*SPACES[kind]), "data_format": data_format, "keys": keys}
    copy, said = warned(table.export_minari, "test/copy-v0", **options)
    assert said == ""
    assert (copy.observation_space, copy.action_space) == SPACES[kind]
    assert_same([vars(e) for e in minari.load_dataset(copy.id)], [vars(e) for e in dataset])
    resets = [(m["seed"], m["options"]) for m in copy.storage.get_episode_metadata(range(4))]
    assert resets == [(2**64 - 1 - n, {"level": n}) for n in range(4)]


@pytest.mark.parametrize("kind", SPACES)
def test_guessed_spaces_hold_the_same_values(make_table, kind):
    dataset, table = record(kind), make_table()
    table.import_minari(dataset.id)
    copy, said = warned(table.export_minari, "copy-v0")
    assert "observation_space is a guess" in said
    assert_same([vars(e) for e in copy], [vars(e) for e in dataset])
    if kind in ("text", "discrete"):
        assert all(o in copy.observation_space for e in copy for o in e.observations)


def test_an_import_is_ready_for_training(make_anywhere, capsys):
    dataset, table = record(), make_anywhere(5, next_of=True, min_size=3)
    table.import_minari(dataset)
    assert "100%" in capsys.readouterr().err
    batch = table.sample(200, n_step=9, gamma=0.5).to_tensordict()
    assert batch["next", "reward"].shape == batch["next", "done"].shape == (200, 1)
    assert batch["next", "reward"].numpy().dtype == np.float32
    for episode in dataset:
        rows = (batch["observation"].numpy() == episode.observations[0]).all(1)
        after = batch[rows.nonzero()[0].tolist()][0]["next"]
        assert np.array_equal(after["observation"], episode.observations[-1])
        assert after["reward"] == episode.rewards @ 0.5 ** np.arange(len(episode))
        assert after["terminated"] == episode.terminations[-1]
        assert after["truncated"] == episode.truncations[-1]


def test_demonstrations_join_what_a_collector_wrote(make_table):
    from torchrl.envs import GymWrapper, InitTracker, TransformedEnv

    rollout = TransformedEnv(GymWrapper(gym.make("Pendulum-v1")), InitTracker()).rollout(7)
    rollout["collector", "traj_ids"] = np.zeros(7, np.int64)
    table = write(make_table(slice_len=3), rollout)
    _, said = warned(table.import_minari, record(record_infos=True))
    assert "rounded to float32: 'action'" in said
    assert "were left out: ('next', 'info', 'deep', 'word')" in said
    assert "zeros" not in said
    records = table.read("test/recorded-v0/000000")
    assert np.flatnonzero(records["is_init"]).tolist() == [0, 3, 4, 9]
    assert (
        records["collector"]["traj_ids"].tolist() == np.repeat([-1, -2, -3, -4], LENGTHS).tolist()
    )
    assert len(set(table.sample(100).streams)) == 2
    copy = table.export_minari("both-v0", env="Pendulum-v1", finished_only=True, author="me")
    assert [len(episode) for episode in copy] == list(LENGTHS)
    assert copy.recover_environment().spec.id == "Pendulum-v1"


def test_a_flat_table_keeps_its_own_names(make_table):
    own = {"s": 0.0, "s2": 0.0, "action": 0, "reward": 0.0, "over": False, "logp": 1.0}
    table = make_table(next_of={"s2": "s"}, end_key="over")
    with table.writer("env") as writer:
        writer.append(own)
    dataset = made_of({})
    with pytest.raises(InvalidArgument, match="observation"):
        table.import_minari(dataset)
    _, said = warned(table.import_minari, dataset, keys={"observation": "s"})
    assert "filled with zeros: 'logp'" in said
    assert {key: v.tolist() for key, v in table.read("made-v0/000000").items()} == {
        "s": [0, 1],
        "s2": [1, 2],
        "action": [0, 1],
        "reward": [1, 2],
        "over": [False, True],
        "logp": [0, 0],
    }


def test_a_second_import_must_be_asked_for(make_anywhere):
    dataset, table = record(), make_anywhere()
    table.import_minari(dataset)
    for same in (dataset.id, dataset.filter_episodes(lambda episode: episode.id == 2)):
        with pytest.raises(InvalidArgument, match="holds this dataset already"):
            table.import_minari(same)
    assert table.import_minari(same, prefix="again/") == 5
    assert table.stats().size == 18
    table.clear()
    assert table.import_minari(dataset, prefix="first/") == 13
    with pytest.raises(InvalidArgument, match="holds this dataset already"):
        table.import_minari(dataset)


def test_what_an_import_changes_is_said(make_table):
    dataset = made_of(
        {"rewards": [0.1, 1], "infos": {"once": 3, "late": [1, 2], "n": [0, 1, 2]}},
        {"terminations": [False, False], "infos": {"n": [0, 0.5, 1], "new": [0, 0, 0]}},
        {"terminations": [True, True]},
    )
    table = make_table(max_records=5)
    _, said = warned(table.import_minari, dataset)
    for part in (
        "rounded to float32: ('next', 'reward')",
        "for each step were left out: 'once'",
        "another dtype or shape were left out: ('next', 'info', 'n')",
        "the table lacks were left out: ('next', 'info', 'new')",
        "1 of the episodes had no end flag",
        "1 of the episodes have an end flag before their end",
        "holds only 5 of the 6",
    ):
        assert part in said
    exact = make_table()
    assert "rounded" not in warned(exact.import_minari, dataset, reward_dtype=float)[1]
    after = exact.read("made-v0/000000")["next"]
    assert (after["reward"][0, 0], after["info"]["late"][:2].tolist()) == (0.1, [1, 2])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"observations": np.zeros(2)}, {}, "episode 1 .* one more observation"),
        ({"actions": [0.5, 1]}, {}, "episode 1 .* do not fit int64"),
        ({"rewards": [1] * 101}, {}, "episode of 101 steps"),
        ({}, {"keys": {"obs": "x"}}, "parts of a step"),
        ({}, {"keys": {"action": "observation"}}, "two parts in one place"),
        ({}, {"reward_dtype": int}, "floating-point"),
        ({}, {"dataset": "absent-v0"}, "no local Minari dataset"),
    ],
)
def test_an_import_that_fails_leaves_no_records(make_table, change, options, message):
    table = make_table()
    with pytest.raises(InvalidArgument, match=message):
        table.import_minari(**{"dataset": made_of({}, change)} | options)
    assert table.streams() == []


@pytest.mark.parametrize("piece_bytes", [1, 100, 1 << 20])
def test_actors_records_are_cut_into_episodes(make_anywhere, monkeypatch, piece_bytes):
    monkeypatch.setattr("replayring._datasets._index.PIECE_BYTES", piece_bytes)
    table = make_anywhere(9)
    write(table, transitions(5, done_at=[1]), "a")
    write(table, transitions(2, done_at=[1], first=5), "a")
    jumping = transitions(4, done_at=[3])
    jumping["next"]["obs"][1] = 77
    write(table, jumping, "b")
    write(table, transitions(11, done_at=[10]), "c")
    dataset, said = warned(table.export_minari, "actors-v0")
    assert [(e.observations.tolist(), e.terminations[-1], e.truncations[-1]) for e in dataset] == [
        ([0, 1, 2], True, False),
        ([2, 3, 4, 5], False, True),
        ([5, 6, 7], True, False),
        ([0, 1, 77], False, True),
        ([2, 3, 4], True, False),
        (list(range(2, 12)), True, False),
    ]
    assert dataset.action_space == spaces.Discrete(3)
    for part in ("2 of the episodes were unfinished", "1 of the episodes were cut", "of 1 streams"):
        assert part in said


def test_other_keys_become_infos_or_are_named(make_table):
    records = {"obs": [1.0, 2.0], "action": [True, False], "reward": [3, 4], "done": [False, True]}
    records |= {"logp": [0.5, 0.25], "info": [{"a": 1}, {}], "tokens": [[1], []], "a/b": [0, 0]}
    table = write(make_table(ragged=["tokens"], json=["info"]), records)
    (episode,), said = warned(table.export_minari, "odd-v0")
    assert episode.observations.tolist() == [1, 2, 2]
    assert {key: values.tolist() for key, values in leaves(episode.infos).items()} == {
        ("extra", "logp"): [0, 0.5, 0.25],
        ("info",): [b"null", b'{"a": 1}', b"{}"],
    }
    for part in ("left out: 'a/b', 'tokens'", "repeats the one before", "count as terminations"):
        assert part in said


def test_observations_at_the_root_are_a_dict(make_table):
    records = transitions(2, done_at=[1])
    records["pixels"], records["next"]["pixels"] = records.pop("obs"), records["next"].pop("obs")
    table = write(make_table(), records)
    dataset = table.export_minari("root-v0")
    assert dataset[0].observations["pixels"].tolist() == [0, 1, 2]
    table.import_minari(dataset)
    assert table.read("root-v0/000000")["next"]["pixels"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset_id": "../up-v0"}, "id is like"),
        ({"dataset_id": "no-version"}, "id is like"),
        ({"dataset_id": "made-v0"}, "exists already"),
        ({"autor": "me"}, "autor"),
        ({"keys": {"reward": "r"}}, "reward was not found"),
        ({"observation_space": VECTOR}, "do not fit"),
        ({"action_space": spaces.Dict(a=VECTOR)}, "does not match"),
        ({"finished_only": True}, "no finished episode"),
    ],
)
def test_an_export_that_fails_leaves_no_dataset(make_table, datasets, options, message):
    made_of({})
    with pytest.raises(InvalidArgument, match=message):
        write(make_table(), transitions(3)).export_minari(**{"dataset_id": "new-v0"} | options)
    assert [path.name for path in datasets.iterdir()] == ["made-v0"]
    assert len(minari.load_dataset("made-v0")) == 1


def test_actors_can_follow_an_import(make_table):
    table = make_table(defaults={"online": False}, next_of=True)
    table.import_minari(record(record_infos=True), keys={"info": None})
    after = {"observation": np.zeros(3, np.float32), "reward": 7.0}
    after |= dict.fromkeys(("done", "terminated", "truncated"), True)
    with table.writer("env") as writer:
        writer.append({"observation": [0, 0, 1], "action": [1], "online": True, "next": after})
    data = table.sample(500, n_step=2).data
    assert np.array_equal(data["online"], data["next"]["reward"][:, 0] == 7)
    assert 0 < data["online"].sum() < 500


@pytest.mark.parametrize("kind", ["discrete", "image"])
def test_a_discrete_space_meets_torchrls_one_hot_form(make_table, kind):
    observations, actions = SPACES[kind]
    step = {"observation": observations.sample(), "action": actions.sample()}
    part, space = ("observation", observations) if kind == "discrete" else ("action", actions)
    step[part] = np.zeros(space.n, np.int64)
    outcome = {"observation": step["observation"], "reward": 0.0, "done": False}
    table, dataset = make_table(schema=step | {"next": outcome}), record(kind)
    warned(table.import_minari, dataset)
    first = getattr(dataset[0], f"{part}s")
    held = table.read("test/recorded-v0/000000", 0, LENGTHS[0])[part]
    assert held.tolist() == np.eye(space.n)[first[: LENGTHS[0]] - space.start].tolist()
    copy, _ = warned(
        table.export_minari, "copy-v0", observation_space=observations, action_space=actions
    )
    for ours, theirs in zip(copy, dataset, strict=True):
        np.testing.assert_array_equal(getattr(ours, f"{part}s"), getattr(theirs, f"{part}s"))


def test_demonstrations_keep_their_returns_under_vec_normalize():
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    from replayring.sb3 import ReplayBuffer

    buffer = ReplayBuffer(20, *SPACES["box"], n_steps=3, gamma=0.5)
    warned(buffer.table.import_minari, record())
    env = VecNormalize(DummyVecEnv([lambda: Random(*SPACES["box"])]), clip_reward=0.5)
    # An episode's rewards are 0.25, 0.5, 0.75 and so on, and each is clipped by itself.
    returns = buffer.sample(1000, env).rewards.numpy().round(4)
    assert np.unique(returns).tolist() == [0.25, 0.5, 0.625, 0.75, 0.875]
    buffer.close()


def test_both_directions_show_a_progress_bar(make_table, capsys):
    table = make_table()
    warned(table.import_minari, made_of({}))
    warned(table.export_minari, "copy-v0")
    assert re.search("importing.*100%.*exporting.*100%", capsys.readouterr().err, re.DOTALL)


def test_infos_fill_a_json_key(make_table):
    dataset = record(record_infos=True)
    outcome = {"observation": VECTOR.sample(), "reward": 0.0, "done": False}
    step = {"observation": VECTOR.sample(), "action": np.zeros(1), "info": {}, "next": outcome}
    # A lone "info" is what the step returned.
    for options, t in (({}, 0), ({"schema": step}, 1)):
        table = make_table(json=["info"], **options)
        warned(table.import_minari, dataset)
        first = table.read("test/recorded-v0/000000")["info"][0]
        assert first == {"t": t, "deep": {"x": [t / 3] * 2, "word": f"é{t}"}}


def test_demonstrations_are_drawn_where_records_carry_their_priority(make_table):
    outcome = {"observation": [0.0], "reward": [0.0], "done": [False]}
    table = make_table(fallback="priority", priority_key="p")
    write(table, {"observation": [0.0], "action": [0], "p": [1.0], "next": outcome})
    _, said = warned(table.import_minari, made_of({}))
    assert "were set to 1: 'p'" in said
    assert "made-v0/000000" in table.sample(200).streams
