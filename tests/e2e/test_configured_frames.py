"""`next_of` and `frame_stack` in the configuration file and on the command line."""

import re
import textwrap

import numpy as np
import pytest

import replayring
from tests.e2e.test_configured_views import complaint, describe, serve
from tests.support.processes import ROOT, cli
from tests.support.records import assert_same_bits, write


def test_the_table_of_the_manual_stores_each_frame_once(tmp_path):
    manual = (ROOT / "docs/configuration.md").read_text()
    options = re.search(r"```yaml\n(next_of:.*?)```", manual, re.DOTALL)[1]
    frames = np.random.default_rng(0).integers(0, 256, (104, 24, 24), np.uint8)
    stacks = np.lib.stride_tricks.sliding_window_view(frames, 4, axis=0)
    first = np.moveaxis(stacks, -1, 1)
    records = {
        "obs": first[:-1],
        "next_obs": first[1:],
        "camera": {"left": stacks[:-1]},
        "next": {"left": stacks[1:]},
    }
    tables = f"t:\n  stream_capacity: 100\n{textwrap.indent(options, '  ')}"
    with serve(tmp_path, tables) as server:
        table = write(replayring.Client(server.address).table("t"), records)
        assert_same_bits(table.read("env"), records)
        assert table.stats().bytes < 4 * stacks.nbytes / 6


@pytest.mark.parametrize(
    ("name", "spellings", "expected"),
    [
        ("next_of", ["true", "True", "yes", '"true"', "{next: true}", "{next: TRUE}"], True),
        ("next_of", ["false", "null", "{}"], None),
        ("next_of", ["{y2: y}", "{y2: [y]}", '{"y2": "y"}'], {("y2",): ("y",)}),
        ("next_of", ['{a: "true"}', "{a: [true]}"], {("a",): ("true",)}),
        ("next_of", ["{a: {b: [c, d]}, e: true}"], {("a", "b"): ("c", "d"), ("e",): None}),
        ("frame_stack", ["{obs: 4}", '{obs: "4"}', "{obs: [4]}", "{obs: [4, 0]}"], {("obs",): 4}),
        ("frame_stack", ["{a: {b: [4, -1]}}", "{[a, b]: [+4,-1,]}"], {("a", "b"): (4, -1)}),
        ("frame_stack", ["null", "{}"], None),
    ],
    ids=str,
)
def test_the_file_and_the_flags_give_what_python_gives(tmp_path, name, spellings, expected):
    tables = "".join(
        f"t{number}:\n  stream_capacity: 9\n  {name}: {text}\n"
        for number, text in enumerate(spellings)
    )
    with serve(tmp_path, tables) as server, replayring.Client(server.address) as client:
        flags = ["--stream-capacity", 9, "--address", server.address]
        cli("table", "create", "t", "--" + name.replace("_", "-"), spellings[0], *flags)
        assert len(client.list_tables()) == len(spellings) + 1
        for table in client.list_tables():
            assert client.table(table).options.get(name) == expected, table


@pytest.mark.parametrize(
    "options",
    [
        {"next_of": True, "frame_stack": {"pixels": (4, -1), ("a", "b"): 2}},
        {"next_of": {"next": None, "a: b": "true", ("c", "#"): ("d", "日本"), "null": "no"}},
        {"next_of": {"next": None, ("next", "a", "b"): "c", ("next", "d"): "e", "z": "y"}},
    ],
    ids=str,
)
def test_what_describe_prints_makes_the_same_table(tmp_path, client, server, options):
    table = client.create_table("t", stream_capacity=9, **options)
    described = describe(server)
    with serve(tmp_path, described) as twin:
        assert replayring.Client(twin.address).table("t").options == table.options
        assert describe(twin) == described


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("next_of: obs", "line 4: next_of: expected true, or a mapping"),
        ("next_of: [next_obs, obs]", "line 4: next_of: expected true, or a mapping"),
        ("next_of:\n      a:", 'line 5: key "a": expected the key whose next value it holds'),
        ("next_of: {a: false}", 'line 4: key "a": expected the key whose next value it holds'),
        ("next_of: {a: [[b]]}", 'line 4: key "a": expected one value'),
        ("next_of: {a: b, a: c}", 'line 4: "a" is given twice'),
        ("next_of: {a: {b: c}, [a, b]: d}", 'line 2: table "t": next_of: .* is given twice'),
        ("next_of: {[]: a}", "line 4: expected a name"),
        ("next_of: {a: b}\n    schema: {a: int8, b: int16}", "line 2: .*differs from its twin"),
        ("next_of:\n    next_obs: obs", 'line 5: a table has no option "next_obs"'),
        ("frame_stack: 4", r"line 4: frame_stack: expected a mapping such as \{obs: 4\}"),
        ("frame_stack: {obs: 4.5}", 'line 4: key "obs": expected a number of frames.*not "4.5"'),
        ("frame_stack: {obs: [-1, 4]}", 'line 4: key "obs": expected a number.*not "-1"'),
        ("frame_stack: {obs: [4, last]}", 'line 4: key "obs": expected an axis.*not "last"'),
        ("frame_stack: {obs: [4, 84, 84]}", 'line 4: key "obs": expected a number of frames'),
        ("frame_stack: {obs: (4, -1)}", r'line 4: key "obs": expected .*\[4, -1\] with an axis'),
        ("frame_stack: {obs: 4, -1}", 'line 4: key "-1": expected a number of frames'),
        ("frame_stack: {obs: 65}", 'line 2: table "t": .*frame_stack.*64'),
        ("frame_stacks: {obs: 4}", "line 4: .*did you mean frame_stack"),
        ("views: {v: {next_of: true}}", "line 4: next_of belongs to the table"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, message):
    assert re.search(message, complaint(tmp_path, text))
