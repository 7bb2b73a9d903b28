"""Ragged keys and queues in the configuration file and on the command line."""

import json
import re
import subprocess
import textwrap

import numpy as np
import pytest

import replayring
from tests.e2e.test_configured_views import complaint, describe, serve
from tests.support.monitoring import stuck_queue
from tests.support.processes import DAEMON, ROOT, cli, eventually
from tests.support.records import steps, write


def test_the_queue_of_the_manual_works_and_is_described(tmp_path):
    manual = (ROOT / "docs/configuration.md").read_text()
    options = re.search(r"### Queues\n.*?```yaml\n(.*?)```", manual, re.DOTALL)[1]
    with serve(tmp_path, "t:\n" + textwrap.indent(options, "  ")) as server:
        described = describe(server)
    with serve(tmp_path, described) as twin, replayring.Client(twin.address) as client:
        assert describe(twin) == described
        table = client.table("t")
        with table.writer("env") as writer:
            record = {"tokens": np.int32([5, 6]), "info": {"a": 1}, "policy_version": np.int64(3)}
            writer.append(record | {"next": {"done": True}})
        train = table.view("train")
        assert not train.can_sample(1)
        assert table.sample(1).ack({"reward": np.float32([0.5])})
        data = train.sample(1, min_version=3).data
        assert (data["tokens"][0].tolist(), data["info"][0]) == ([5, 6], {"a": 1})
        assert (data["reward"][0], data["logp"][0].shape) == (0.5, (0,))
    for line in ("lease: 90", "max_deliveries: 3", "when_full: block", "int32[*]"):
        assert line in described


def test_the_flags_give_what_python_gives(server, client):
    def run(*arguments):
        cli(*arguments, "--address", server.address)

    queue = ("--episodes", "true", "--fallback", "none", "--lease", "1m")
    run("table", "create", "t", "--stream-capacity", 9, "--ragged", "[a, [b, c]]", *queue)
    run("table", "add-keys", "t", "d: float32[0] = []", "e: json = 1", "--ragged=[d]", "--json=[e]")
    run("view", "create", "t", "v", *queue, "--after", "default", "--when-full", "block")
    run("view", "alter", "t", "v", "--max-deliveries", 2, "--version-key", "x", "--reset", "after")
    assert "when_full: block" in describe(server)
    run("view", "alter", "t", "v", "--when-full", "evict")
    expected = describe(server)
    client.drop_table("t")
    same = {"episodes": True, "fallback": "none", "lease": 60}
    table = client.create_table("t", stream_capacity=9, ragged=["a", ("b", "c")], **same)
    table.add_keys({"d": np.zeros(0, np.float32), "e": 1}, ragged=["d"], json=["e"])
    table.view("v", **same, max_deliveries=2, version_key="x")
    assert describe(server) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lease: soon", "line 4: lease: .* not a duration"),
        ("lease: 30s", 'lease needs fallback="none"'),
        ("when_full: wait", "line 4: when_full: expected block or evict"),
        ("ragged: tokens", "line 4: ragged: expected a list of keys"),
        ("schema: {x: 'int32[2, *]'}", "line 4: .*only as its first dimension"),
        ("defaults: {x: 'int32[*] = []'}", "line 4: .*a default has a whole shape"),
        ("views: {v: {json: [x]}}", "line 4: json belongs to the table"),
        ("views: {v: {slice_len: 1, fallback: none, after: w}}", "line 4: .*no such view"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    assert re.search(message, complaint(tmp_path, text))


def test_a_view_may_follow_one_that_comes_later_in_the_file(tmp_path):
    views = "{b: {slice_len: 1, fallback: none, after: a}, a: {slice_len: 1, fallback: none}}"
    with serve(tmp_path, f"t: {{stream_capacity: 9, views: {views}}}") as server:
        table = write(replayring.Client(server.address).table("t"), steps(2))
        assert table.view("b").stats().awaited == 2


def test_stats_show_the_fates_of_units_and_the_view_that_blocks(server, client):
    stats = ["stats", "--address", server.address]
    watching = [DAEMON, *stats, "--watch", "--interval", "0.1"]
    with (
        stuck_queue(client),
        subprocess.Popen(watching, stdout=subprocess.PIPE, text=True) as watch,
    ):
        try:
            for row in (
                r".* ACTORS BLOCKED .* by view train$",
                "train +0 +10 +1 +0 +5 +3 +4 +0 +BL",
            ):
                eventually(lambda row=row: re.match(f"rollouts +{row}", watch.stdout.readline()))
        finally:
            watch.terminate()
        assert re.search("rollouts +train +0 +10 +1 +2 +5 +3 +4 +0 +BLOCKS 1 writer\n", cli(*stats))
        (table,) = json.loads(cli(*stats, "--json"))["tables"]
        assert [(view["leased"], view["awaited"]) for view in table["views"]] == [(0, 11), (1, 0)]
