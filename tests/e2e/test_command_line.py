"""The configuration file, variables and flags, and the commands that act on daemons."""

import contextlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml

import replayring
from tests.support.cluster import names_on
from tests.support.processes import DAEMON, cli, eventually
from tests.support.records import steps, write

CONFIG = """\
# A comment.
memory_limit: 1GiB
checkpoint-interval: 90s
tables:
  replay:
    span: [true, 1]
    stream_capacity: 1_000_000
    slice_len: 4
    max_bytes: 8Gi
    end_keys: [[next, done], lost]
    truncated_key: null
    samples_per_insert: 0.5
    schema:
      obs: float32[3, 2]
      lost: bool
      next: {done: "bool[1]"}
  übung:
    stream_capacity: 1e3
"""
SAVED_AS = {
    "plain": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last newline": lambda text: text.rstrip().encode(),
}


def memory_limit(server, *flags):
    shards = json.loads(cli("stats", "--json", "--address", server.address, *flags))["shards"]
    return shards[0]["memory_limit"]


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_read_the_same_however_they_were_saved(tmp_path, save):
    (tmp_path / "tokens").write_bytes(
        save("# Who may.\n\n  Learner\tabc  replay , übung # ours\nadmin xyz\n")
    )
    (tmp_path / "config").write_bytes(save(f"{CONFIG}token_file: {tmp_path / 'tokens'}\n"))
    (tmp_path / "token").write_bytes(save("xyz\n"))
    with replayring.LocalServer("--config", str(tmp_path / "config")) as server:
        assert memory_limit(server, "--token-file", tmp_path / "token") == 2**30
        client = replayring.Client(server.address, "abc")
        assert client.table("übung").options["stream_capacity"] == 1000
        client.create_table(
            "replay",
            stream_capacity=1_000_000,
            slice_len=4,
            span=(True, 1),
            max_bytes=8 << 30,
            end_keys=[("next", "done"), "lost"],
            truncated_key=None,
            samples_per_insert=0.5,
            schema={"obs": np.zeros((3, 2), np.float32), "lost": False, "next": {"done": [False]}},
        )


def test_flags_come_before_variables_and_those_before_the_file(tmp_path, monkeypatch):
    (tmp_path / "config").write_text("memory_limit: 3GB\nallow_insecure: no\nlog_format: JSON")
    monkeypatch.setenv("REPLAYRING_CONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("REPLAYRING_ADDRESS", "unix:/nowhere")
    # Kubernetes sets these for a Service of our name.
    monkeypatch.setenv("REPLAYRING_PORT", "tcp://127.0.0.1:1")
    monkeypatch.setenv("REPLAYRING_SERVICE_HOST", "127.0.0.1")
    for variable, flags, expected in [
        ("", [], 3),
        ("2GB", [], 2),
        ("2GB", ["--memory-limit=1GB"], 1),
    ]:
        monkeypatch.setenv("REPLAYRING_MEMORY_LIMIT", variable)
        with replayring.LocalServer(*flags) as server:
            assert memory_limit(server) == expected * 10**9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "\nmemory_limt: 1GB",
            'line 2: there is no setting "memory_limt"; did you mean memory_limit?',
        ),
        ("table: {}", "did you mean tables?"),
        ("slice_len: 3", "indent it under a table's name"),
        (
            "tables:\n  t:\n    capacity: 3",
            'line 3: a table has no option "capacity"; did you mean stream_capacity?',
        ),
        (
            "tables:\n  t:\n    stream_capacity: 1,000",
            "line 3: stream_capacity: expected a whole number",
        ),
        ("tables:\n  t:\n    fresh: maybe", 'line 3: fresh: expected true or false, not "maybe"'),
        ("tables:\n  t:\n    slice_len: 3", 'line 2: table "t": it needs a stream_capacity'),
        ("tables:\n  t: {stream_capacity: 2, slice_len: 3}", "less than the slice_len"),
        ("tables:\n  t:\n    schema:\n      x: float[3]", 'line 4: key "x": expected a dtype'),
        ("tables:\n  t:\n    schema: &a {x: *a}", "line 3"),
        ("tables: [t]", "line 1: expected tables"),
        ("\n\nmemory_limit: lots", 'line 3: memory_limit: "lots" is not a size'),
        ("shard_index: first", 'line 1: shard_index: expected a whole number, not "first"'),
        ("allow_insecure: perhaps", "line 1: allow_insecure: expected true or false"),
        ("data_dir:", "line 1: data_dir: it needs a value"),
        ("data_dir: [a, b]", "line 1: data_dir: expected one value"),
        ("data_dir: a\ndata-dir: b", 'line 2: "data-dir" is given twice'),
        ("log_format: text\n---\nlog_format: json", "line 3: a second YAML document"),
        ("tables:\n\tt: {", "line 2"),
        ("tables:\n\tt:\n\t\tslice_len: 1", "spaces, not tabs"),
        ("listen:\xc2\xa0a\nlog_format: json", "no-break space"),
        ("# \xf7\x9e\x8c\x81", "line 1: it is not UTF-8"),
        ('tables: {t: {stream_capacity: 1, schema: {"\\_": bool}}}', "must be UTF-8"),
        (",", "stray comma"),
        ("shards: [a:1, b:1]", "--shards needs --shard-index"),
        ("shards: a:1, b:1\nshard_index: 2", "lists only 2"),
        ("shards: [a:1, a:1]\nshard_index: 0", "twice"),
        ("shards: [a:b]", "needs HOST:PORT"),
        ("memory_limit: 8", "give a unit"),
        ("data_dir: ~/data", "only a shell expands"),
        ("x: 1\n# caf\xe9", "line 2: it is not UTF-8"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, message):
    (tmp_path / "config").write_text(text, "latin-1")
    assert message in cli("serve", "--stop-with-stdin", "--config", tmp_path / "config", fails=True)


def test_mistyped_commands_flags_and_variables_get_a_suggestion():
    assert "did you mean stats?" in cli("stat", fails=True)
    assert "did you mean describe?" in cli("table", "descibe", fails=True)
    assert "did you mean --data-dir?" in cli("serve", "--datadir=x", fails=True)
    assert "did you mean --slice-len?" in cli(
        "table", "create", "t", "--slice_len", "3", fails=True
    )
    assert "mean --stream-capacity?" in cli("table", "alter", "t", "--capacity", "9", fails=True)
    assert "--episodes needs a value" in cli(
        "view", "create", "t", "v", "--episodes", "--address", "127.0.0.1:1", fails=True
    )
    assert 'there is no dtype "float"' in cli("table", "add-keys", "t", "a: float = 0", fails=True)
    assert "subcommands" in cli("table", fails=True).lower()
    assert "did you mean REPLAYRING_DATA_DIR?" in cli(
        "serve", fails=True, env={"REPLAYRING_DATADIR": "x"}
    )


def test_the_table_commands_work_across_shards(start_shards, tmp_path, monkeypatch):
    cluster = start_shards(2, folder=tmp_path)
    monkeypatch.setenv("REPLAYRING_ADDRESS", cluster.listed[1])
    name = 'a/b "c"\n\x1b[31m\x9b: #日本😀'
    options = ["--stream-capacity", "1_000", "--slice-len", "2", "--end-key", "[next, done]"]
    cli(
        "table",
        "create",
        name,
        *options,
        "--init-key",
        "null",
        "--samples-per-insert",
        "0.1234567891",
    )
    table = cluster.client().table(name)
    names = names_on(table)
    for stream in names:
        write(table, steps(5), stream)
    described = cli("table", "describe", name, "--streams")
    assert f'"{names[1]}" on shard 1 holds 5 records' in described
    assert yaml.safe_load(described)[name]["schema"] == {
        "next": {"done": "bool[1]"},
        "value": "int64[]",
    }
    (tmp_path / "config").write_text(
        "tables:\n" + "".join(f"  {line}\n" for line in described.split("\n"))
    )
    with replayring.LocalServer("--config", str(tmp_path / "config")) as twin:
        assert replayring.Client(twin.address).table(name).options == table.options

    assert json.loads(cli("table", "list")) == name
    stats = json.loads(cli("stats", "--json"))
    assert [stats["tables"][0][field] for field in ("name", "size", "capacity")] == [name, 10, 2000]
    assert [shard["tables"][0]["size"] for shard in stats["shards"]] == [5, 5]
    cli("checkpoint"), cli("drain", "1")
    shown = cli("stats")
    assert shown.splitlines()[-1].endswith("draining")
    assert not {"\x1b", "\x9b"} & set(shown + described)
    cli("table", "drop", name, "--stream", names[0])
    assert table.stats().size == 5
    cli("table", "clear", name)
    assert table.stats().size == 0
    cli("table", "drop", name)
    assert "there is no table" in cli("table", "describe", name, fails=True)
    cluster.kill(0)
    assert "AWAY" in cli("stats")
    assert "shard 0" in cli("checkpoint", fails=True)


def test_the_watch_says_which_side_waits(server, make_table):
    table = make_table(10**6, samples_per_insert=1, ratio_tolerance=1)
    command = [DAEMON, "stats", "--watch", "--interval", "0.1", "--address", server.address]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(watch.terminate)

        def await_verdict(verdict):
            eventually(lambda: verdict in watch.stdout.readline())

        await_verdict("idle")
        with ThreadPoolExecutor(1) as pool, table.writer("a") as writer:
            learner = pool.submit(table.sample, 1)
            await_verdict("LEARNER STARVING")
            for _ in range(2):
                writer.extend(steps(10))
                writer._settle(None)
            learner.result()
            await_verdict("ACTORS BLOCKED")
            table.sample(20)


def test_logs_are_json_quiet_and_limited(caplog):
    caplog.set_level("INFO")
    with replayring.LocalServer("--log-format", "json") as server:
        table = replayring.Client(server.address).create_table('"\n', stream_capacity=9)
        eventually(lambda: "memory limit" in caplog.text)
        caplog.clear()
        with pytest.raises(replayring.Timeout):
            table.sample(1, timeout=0)
        write(table, steps(3)).sample(1)
        for _ in range(200):
            with pytest.raises(replayring.AlreadyExists):
                table.client.create_table(table.name, stream_capacity=8)
    refusal, stopping = (json.loads(record.message) for record in caplog.records)
    assert (refusal["level"], caplog.records[0].levelname) == ("warning", "WARNING")
    assert "refused CreateTable" in refusal["message"]
    assert stopping["message"] == "stopping"


def test_false_turns_a_mark_off_and_in_quotes_names_a_key(tmp_path):
    options = "{stream_capacity: 9, slice_len: 2, truncated_key: false, init_key: 'false'}"
    (tmp_path / "config.yaml").write_text(f"tables: {{t: {options}}}")
    with replayring.LocalServer("--config", str(tmp_path / "config.yaml")) as server:
        replayring.Client(server.address).create_table(
            "t", stream_capacity=9, slice_len=2, truncated_key=None, init_key="false"
        )
        assert "truncated_key: null" in cli("table", "describe", "t", "--address", server.address)
