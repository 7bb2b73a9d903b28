"""What a restart makes of an edited configuration file."""

import shutil

import pytest
import yaml

import replayring
from tests.support.cluster import names_on
from tests.support.processes import cli
from tests.support.records import steps, stored, write


class Site:
    """A data folder, and the daemon that is started on it with one file after another."""

    def __init__(self, folder):
        self.config, self.server = folder / "config", None
        self.flags = ["--data-dir", str(folder / "data"), "--config", str(self.config)]

    def start(self, kill=False, **tables):
        self.stop(kill)
        self.config.write_text(yaml.dump({"tables": tables}))
        self.server = replayring.LocalServer(*self.flags)
        return replayring.Client(self.server.address, timeout=20)

    def stop(self, kill=False):
        if self.server is not None:
            if kill:
                self.server.process.kill()
            self.server.stop()
        self.server = None

    def run(self, *command):
        return cli(*command, "--address", self.server.address)

    def describe(self, name="t"):
        return yaml.safe_load(self.run("table", "describe", name))[name]


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path)
    yield made
    made.stop()


def test_the_log_names_the_tables_that_an_edit_changes(site, caplog):
    caplog.set_level("INFO", logger="replayring.daemon")
    for capacity in (8, 8, 9):
        site.start(t={"stream_capacity": capacity}, other={"stream_capacity": 8})
    site.stop()
    assert caplog.text.count("has changed table") == caplog.text.count('changed table "t"') == 1


@pytest.mark.parametrize("kill", [False, True], ids=["stopped", "killed"])
def test_an_edit_is_applied_and_so_is_its_undoing(site, kill):
    first = {"stream_capacity": 8, "slice_len": 2, "views": {"v": {"slice_len": 3}}}
    second = {
        "stream_capacity": 20,
        "slice_len": 4,
        "max_records": 50,
        "views": {"v": {"slice_len": 5, "fallback": "priority"}},
    }
    write(site.start(t=first).table("t"), steps(6))
    site.run("checkpoint")
    described = site.describe()
    for options, lengths in [(second, (4, 5)), (first, (2, 3))] * 2:
        table = site.start(kill, t=options).table("t")
        assert stored(table) == list(range(6))
        assert table.options["stream_capacity"] == options["stream_capacity"]
        assert (table.sample(1).lengths[0], table.view("v").sample(1).lengths[0]) == lengths
        assert (site.describe() == described) == (options is first)


def test_new_views_and_defaults_are_added_and_none_is_removed(site):
    plain = {"stream_capacity": 9}
    write(site.start(t=plain).table("t"), steps(5, done_at=[2]))
    more = {
        "defaults": {"next": {"cost": "float32[2] = [1, 2]"}},
        "views": {"whole": {"episodes": True}, "ppo": {"fallback": "epoch"}},
    }
    for options in (plain | more, plain | more, plain):
        table = site.start(t=options).table("t")
        assert table.read("env")["next"]["cost"].tolist() == [[1, 2]] * 5
        assert table.view("whole").sample(1).lengths.tolist() == [3]
        assert [len(batch.data["value"]) for batch in table.view("ppo").epoch(4)] == [4, 1]


def test_a_live_alteration_stays_until_the_file_changes_that_option(site):
    def present():
        table = site.describe()
        return table["stream_capacity"], table["slice_len"], table["views"]["v"]["slice_len"]

    options = {"stream_capacity": 8, "slice_len": 2, "views": {"v": {"slice_len": 3}}}
    site.start(t=options)
    site.run("table", "alter", "t", "--stream-capacity", 30)
    site.run("view", "alter", "t", "v", "--slice-len", 5)
    for edit, expected in [
        ({}, (30, 2, 5)),
        ({"slice_len": 4}, (30, 4, 5)),
        ({"stream_capacity": 9, "views": {"v": {"slice_len": 6}}}, (9, 2, 6)),
    ]:
        site.start(t=options | edit)
        assert present() == expected


def test_the_file_takes_over_a_table_that_a_client_made(site):
    write(site.start().create_table("t", stream_capacity=5), steps(3))
    table = site.start(t={"stream_capacity": 6}).table("t")
    assert (table.options["stream_capacity"], stored(table)) == (6, [0, 1, 2])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"stream_capacity": 4}, "2 of the 6 records.*table alter --evict"),
        ({"max_records": 5}, "1 of the 6 records"),
        ({"compression": {"value": "lz4"}}, "compression"),
        ({"frame_stack": {"next": {"done": 1}}}, "frame_stack"),
        ({"next_of": True}, "next_of"),
        ({"defaults": {"logp": "float32 = 1"}}, "logp"),
        ({"schema": {"value": "float32", "next": {"done": "bool[1]"}}}, "value"),
        ({"views": {"v": {"episodes": True, "end_key": "missing"}}}, "missing"),
    ],
    ids=str,
)
def test_a_change_that_cannot_be_made_stops_the_start_and_changes_nothing(site, edit, message):
    options = {"stream_capacity": 8, "defaults": {"logp": "float32 = 0"}}
    write(site.start(a=options, t=options).table("t"), steps(6))
    before = site.describe("a"), site.describe("t")
    harmless = options | {"min_size": 2, "views": {"new": {}}}
    with pytest.raises(replayring.Unavailable, match=message):
        site.start(a=harmless, b=harmless, t=harmless | edit)
    client = site.start()
    assert client.list_tables() == ["a", "t"]
    assert (site.describe("a"), site.describe("t")) == before
    assert stored(client.table("t")) == list(range(6))


def test_a_capacity_is_lowered_by_evicting_first(site):
    write(site.start(t={"stream_capacity": 8}).table("t"), steps(6))
    site.run("table", "alter", "t", "--stream-capacity", 4, "--evict")
    assert stored(site.start(t={"stream_capacity": 4}).table("t")) == [2, 3, 4, 5]


def test_a_shard_that_is_new_since_an_edit_works_with_one_that_was_altered(start_shards, tmp_path):
    config = tmp_path / "config"
    config.write_text("tables: {t: {stream_capacity: 8, slice_len: 2}}")
    cluster = start_shards(2, "--config", str(config), folder=tmp_path)
    config.write_text("tables: {t: {stream_capacity: 9, slice_len: 3, views: {v: {slice_len: 6}}}}")
    cluster.restart(0)
    cluster.stop(1)
    shutil.rmtree(tmp_path / "1")
    cluster.start(1)
    table = cluster.client().create_table("t", stream_capacity=8, slice_len=2)
    for stream in names_on(table):
        write(table, steps(6), stream)
    assert table.sample(4).fresh.all()
    assert table.view("v").sample(2).data["value"].tolist() == [list(range(6))] * 2
