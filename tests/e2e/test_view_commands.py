"""The commands that alter tables, and that make and show views and episodes, over two shards."""

import contextlib
import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml

from tests.support.cluster import names_on
from tests.support.processes import DAEMON, ROOT, cli, eventually
from tests.support.records import episodes, steps, stored, write

ODD_NAME = 'a "v"\n\x1b[31m\x9b: #日本'


@pytest.fixture
def cluster(start_shards, monkeypatch):
    started = start_shards(2)
    monkeypatch.setenv("REPLAYRING_ADDRESS", started.listed[1])
    return started


@pytest.fixture
def table(cluster):
    """Each shard has a stream with episodes of 3 and 5 records."""
    made = cluster.client().create_table("t", stream_capacity=20, slice_len=2)
    for stream in names_on(made):
        write(made, episodes(3, 5), stream)
    return made


def described(name="t"):
    return yaml.safe_load(cli("table", "describe", name))[name]


def each_shard(field):
    return [shard["tables"][0][field] for shard in json.loads(cli("stats", "--json"))["shards"]]


def cells(text):
    return [re.split("  +", line) for line in text.splitlines()]


def test_options_are_altered_and_reset(table):
    before = described()
    changes = "--stream-capacity 1e3 --max-bytes 1MiB --init-key false --fallback priority"
    printed = cli("table", "alter", "t", *changes.split(), "--slice-len", 3)
    assert yaml.safe_load(printed)["t"] == described()
    assert described() == before | {
        "stream_capacity": 1000,
        "max_bytes": 2**20,
        "init_key": None,
        "slice_len": 3,
        "fallback": "priority",
        "priority_alpha": 0.6,
        "priority_beta": 0.4,
    }
    assert each_shard("capacity") == [1000, 1000]
    assert table.sample(4).lengths.tolist() == [3] * 4
    cli("table", "alter", "--reset", "max-bytes,init_key", "--reset", "fallback", "t")
    assert described() == before | {"stream_capacity": 1000, "slice_len": 3}


def test_the_widest_span_follows_the_present_length_or_the_new_one(table):
    cli("table", "alter", table.name, "--span", "true")
    assert described()["span"] == [1, 1]
    cli("table", "alter", "t", "--span", "[false, true]", "--slice-len", 5)
    assert described()["span"] == [0, 4]
    cli("table", "alter", "t", "--reset", "span")
    assert "span" not in described()


def test_evicting_must_be_asked_for(table):
    assert "--evict" in cli("table", "alter", "t", "--stream-capacity", 3, fails=True)
    assert each_shard("size") == [8, 8]
    cli("table", "alter", "t", "--stream-capacity", 3, "--evict")
    assert [stored(table, stream.name) for stream in table.streams()] == [[5, 6, 7]] * 2


def test_mistakes_are_named_and_change_nothing(table):
    cli("view", "create", table.name, "v", "--slice-len", 3)
    before = described()
    for command, message in {
        "table alter t": "give an option to change",
        "table alter t --slice-len 3 --reset slice-len": "both given a value and reset",
        "table alter t --reset slice-length": "did you mean slice_len?",
        "table alter t --reset compression": "compression cannot be altered",
        "table alter t --reset next-of": "next_of cannot be altered",
        "table alter t --reset stream_capacity": "stream_capacity",
        "table alter t --slice-len 21": "less than the slice_len",
        "table alter nowhere --slice-len 2": "there is no table",
        "table add-keys t logp=0": "expected KEY: TYPE = VALUE",
        "table add-keys t 'a: int8 = 1' 'b: int8 = 300'": "int8 cannot hold",
        "table add-keys t 'a: int8 = 1' 'a: int8 = 2'": '"a"',
        "table add-keys t 'value: int64 = 1'": '"value"',
        "table episodes t --total reward": '"reward"',
        "table episodes t --view w": '"w"',
        "view create t v --slice-len 4": "slice_len is 3, not 4",
        "view create t w --max-records 4": 'does not take "--max-records"',
        "view create t w --episodes true --slice-len 2": "episodes",
        "view alter t w --slice-len 2": '"w"',
        "view alter t '' --slice-len 4": "view name",
        "view alter t v --reset max_bytes": "belongs to the table",
        "view drop t default": '"default"',
        "view drop t w": '"w"',
        "view craete t w": "did you mean create?",
    }.items():
        assert message in cli(*shlex.split(command), fails=True), command
    assert described() == before


def test_a_change_with_a_shard_away_is_refused_at_once(cluster, table):
    cluster.kill(0)
    for command in (
        "table alter t --slice-len 3",
        "view create t v",
        "table add-keys t 'a: bool = 0'",
    ):
        assert "shard 0" in cli(*shlex.split(command), fails=True)
    cluster.start(0)
    assert described(table.name).keys().isdisjoint({"views", "defaults"})
    assert described()["slice_len"] == 2


def test_added_keys_reach_held_records_and_later_writes(table):
    for _ in range(2):
        cli("table", "add-keys", "t", "goal: int8[2] = [1, 2]", "next: {cost: float32 = 0.5}")
    write(table, steps(8), "later")
    for stream in table.streams():
        records = table.read(stream.name)
        assert records["goal"].tolist() == [[1, 2]] * 8
        assert records["next"]["cost"].tolist() == [0.5] * 8


def test_a_view_is_created_altered_listed_and_dropped(table):
    for _ in range(2):
        printed = cli("view", "create", "t", ODD_NAME, "--episodes", "true", "--fallback", "none")
    assert yaml.safe_load(printed) == described()["views"]
    assert sorted(table.view(ODD_NAME).sample(4).lengths) == [3, 3, 5, 5]
    printed += cli("view", "alter", "t", ODD_NAME, "--slice-len", 4, "--reset", "fallback,episodes")
    assert table.view(ODD_NAME).sample(3).lengths.tolist() == [4] * 3
    assert described()["slice_len"] == 2
    default, other = cli("view", "list", "t").splitlines()
    assert (default, json.loads(other)) == ("default", ODD_NAME)
    printed += cli("stats") + cli("stats", "--json") + cli("view", "drop", "t", ODD_NAME)
    assert not {"\x1b", "\x9b"} & set(printed)
    assert each_shard("views") == [[], []]


@pytest.mark.usefixtures("cluster")
def test_a_table_is_created_with_views_and_defaults():
    flags = ["--views", "{ppo: {fallback: epoch}}", "--defaults", "{logp: float32 = 0}"]
    for _ in range(2):
        printed = yaml.safe_load(cli("table", "create", "t", "--stream-capacity", 9, *flags))
        assert printed["t"] == described()
    assert described()["defaults"] == {"logp": "float32[] = 0"}
    assert [[view["name"] for view in views] for views in each_shard("views")] == [["ppo"]] * 2


def test_episodes_are_listed_with_their_totals(cluster):
    table = cluster.client().create_table("t", stream_capacity=6)
    assert cli("table", "episodes", "t") == "There are no episodes.\n"
    first, second = sorted(names_on(table))
    write(table, steps(7, done_at=[2, 4]) | {"lost": np.zeros(7, bool)}, first)
    write(table, episodes(3) | {"lost": np.ones(3, bool)}, second)
    assert cells(cli("table", "episodes", "t", "--total", "value")) == [
        ["STREAM", "START", "LENGTH", "TOTAL", "STATE"],
        [first, "1", "2", "3", "finished, partial"],
        [first, "3", "2", "7", "finished"],
        [first, "5", "2", "11", "unfinished"],
        [second, "0", "3", "3", "finished"],
    ]
    cli("view", "create", "t", "lives", "--episodes", "true", "--end-key", "lost")
    lines = cli("table", "episodes", "t", "--view", "lives", "--json", "--total", "[value]")
    listed = list(map(json.loads, lines.splitlines()))
    assert [episode["length"] for episode in listed] == [6, 1, 1, 1]
    assert listed[-1] == {
        "stream": second,
        "start": 2,
        "length": 1,
        "finished": True,
        "partial": False,
        "total": 2,
    }


def test_stats_sum_each_view_over_the_shards(table):
    assert "VIEW" not in cli("stats")
    table.view("ppo", fallback="epoch").sample(6)
    table.view("whole", episodes=True).sample(1)
    table.sample(4)
    tables, views, _ = cli("stats").split("\n\n")
    assert [row[0] for row in cells(tables)] == ["TABLE", "t"]
    header, *rows = cells(views)
    default, ppo, whole = (dict(zip(header, row, strict=True)) for row in rows)
    assert (default["VIEW"], default["SAMPLED"], default["RATIO"]) == ("default", "8", "0.50")
    assert (ppo["SAMPLED"], ppo["EPOCH"], ppo["FRESH"]) == ("6", "1 (10 left)", "0%")
    assert (whole["QUEUED"], whole["EPOCH"], whole["FRESH"]) == ("3", "-", "100%")
    (summed,) = json.loads(cli("stats", "--json"))["tables"]
    assert (summed["size"], summed["sampled"]) == (16, 8)
    assert [(view["name"], view["epoch"], view["epoch_left"]) for view in summed["views"]] == [
        ("ppo", 1, 10),
        ("whole", None, 0),
    ]


def test_the_watch_says_which_view_starves(server, make_table):
    table = make_table()
    queue = table.view("queue", slice_len=2, fallback="none")
    command = [DAEMON, "stats", "--watch", "--interval", "0.1", "--address", server.address]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch,
        contextlib.ExitStack() as stack,
        ThreadPoolExecutor(1) as pool,
    ):
        stack.callback(watch.terminate)

        def await_row(pattern):
            eventually(lambda: re.match(rf"{table.name} +{pattern}", watch.stdout.readline()))

        learner = pool.submit(queue.sample, 1)
        await_row("queue .* LEARNER STARVING")
        await_row(r"\d.* LEARNER STARVING")
        await_row("default .* idle")
        write(table, steps(2))
        learner.result()
        await_row(r"queue +[1-9].* 100% ")


def test_the_commands_of_the_manual_run(cluster):
    table = write(cluster.client().create_table("replay", stream_capacity=9), episodes(4))
    manual = (ROOT / "docs/configuration.md").read_text()
    for line in re.search(r"## Commands\n\n```sh\n(.*?)```", manual, re.DOTALL)[1].splitlines():
        printed = cli(*shlex.split(line)[1:])
    assert cells(printed)[1] == ["env", "0", "4", "nan", "finished"]
    assert table.view("whole").sample(1).data["advantage"].tolist() == [0] * 4
