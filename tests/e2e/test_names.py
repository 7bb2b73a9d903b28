"""Names and keys are only ever text."""

import json
import logging

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import replayring
from tests.e2e.test_metrics import scrape
from tests.support.processes import announced, cli
from tests.support.records import write

NAMES = [
    "a/b",
    "../../up",
    "a.b",
    "..",
    '"quoted"',
    "it's",
    "back\\slash",
    "line\nbreak",
    "\r",
    " ",
]
NAMES += ["\x1b[31m", "\x9b31m", "表", "עברית", "e\u0301", "\xe9", "%s{}", "null", "1e3", "a: #b"]
NAMES += ["--help", "\0"]


def fill(client):
    for name in NAMES:
        record = {name: {other: [number] for number, other in enumerate(NAMES)}}
        write(client.create_table(name, stream_capacity=1), record, name)
        client.publish(name, {name: 1})
    return client


def check(table, name):
    batch = table.sample(1, keys=[name])
    assert batch.streams == [name]
    assert [batch.data[name][other].item() for other in NAMES] == list(range(len(NAMES)))


def is_harmless(text):
    return all(character.isprintable() or character == "\n" for character in text)


def test_through_a_restart_and_in_no_file_name(tmp_path):
    flags = ("--data-dir", str(tmp_path / "a/b/data"))
    with replayring.LocalServer(*flags) as server:
        fill(replayring.Client(server.address))
    with replayring.LocalServer(*flags) as server:
        client = replayring.Client(server.address)
        assert client.list_tables() == sorted(NAMES)
        for name in NAMES:
            check(client.table(name), name)
            assert client.fetch(name)[1] == {name: 1}
    kinds = {path.name.split("-")[0] for path in tmp_path.rglob("*") if path.is_file()}
    assert kinds - {"lock"} <= {
        "checkpoint",
        "checkpoint.spare",
        "log",
        "parameters",
        "records",
        "patches",
    }


def test_through_an_export(client, make_table, tmp_path):
    fill(client)
    for number, name in enumerate(NAMES):
        client.table(name).export_memmap(tmp_path / f"a/b/{number}", progress=False)
        copy = make_table()
        copy.import_memmap(tmp_path / f"a/b/{number}", progress=False)
        check(copy, name)
    assert {path.name for path in (tmp_path / "a").iterdir()} == {"b"}
    assert len(list((tmp_path / "a/b").iterdir())) == len(NAMES)


def test_in_terminals_metrics_errors_and_logs(caplog):
    caplog.set_level(logging.INFO)
    with replayring.LocalServer("--metrics-listen", "127.0.0.1:0") as server:
        client, at = fill(replayring.Client(server.address)), ("--address", server.address)
        assert is_harmless(cli("stats", *at))
        listing = cli("table", "list", *at)
        assert is_harmless(listing)
        assert listing.count("\n") == len(NAMES)
        stats = json.loads(cli("stats", "--json", *at))
        assert [table["name"] for table in stats["tables"]] == sorted(NAMES)
        families = text_string_to_metric_families(scrape(announced(server, "metrics")))
        labels = {sample.labels.get("table") for family in families for sample in family.samples}
        assert labels - {None} == set(NAMES)
        with pytest.raises(replayring.NotFound, match=r'no table "\\033\[0m\\n"'):
            client.table("\x1b[0m\n")
        for name in NAMES:
            with pytest.raises(replayring.AlreadyExists) as refusal:
                client.create_table(name, stream_capacity=2)
            assert str(refusal.value).isprintable()
            if name != "\0":
                description = cli("table", "describe", *at, "--", name)
                assert is_harmless(description)
                assert yaml.safe_load(description)[name]["schema"][name].keys() == set(NAMES)
    assert any("OPTIONS_DIFFER" in message for message in caplog.messages)
    assert all(message.isprintable() for message in caplog.messages)
