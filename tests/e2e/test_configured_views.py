"""How `views` and `defaults` are read from the configuration file, and described again."""

import re
import textwrap

import numpy as np
import pytest

import replayring
from tests.support.processes import ROOT, cli
from tests.support.records import assert_same_bits, steps, write

VALUES = {
    "float32 = 0.1": np.float32(0.1),
    "float32=-0": np.float32(-0.0),
    "float32 = 3.4028235e38": np.finfo(np.float32).max,
    "float64 = 5e-324": np.float64(5e-324),
    "float16[2] = [.inf, -inf]": np.array([np.inf, -np.inf], np.float16),
    "Float32 [1] = NaN": np.array([np.nan], np.float32),
    "float32 = hex(0100c07f)": np.uint32(0x7FC00001).view(np.float32),
    "int64 = -9_223_372_036_854_775_807": np.int64(1 - 2**63),
    "uint64 = 18446744073709551615": np.uint64(2**64 - 1),
    "int32 = 1e6": np.int32(10**6),
    "uint8[2, 3] = [[1, 2, 3], [4, 5, 010]]": np.array([[1, 2, 3], [4, 5, 10]], np.uint8),
    "int8[2, 2] = -3": np.full((2, 2), -3, np.int8),
    "bool[3] = [true, False, 1]": np.array([True, False, True]),
    "complex64[3] = [1-2j, 3j, 4]": np.array([1 - 2j, 3j, 4], np.complex64),
    "float32[2, 0] = []": np.zeros((2, 0), np.float32),
}


def serve(folder, tables):
    (folder / "config").write_text("tables:\n" + re.sub("(?m)^", "  ", tables))
    return replayring.LocalServer("--config", str(folder / "config"))


def describe(server):
    return cli("table", "describe", "t", "--address", server.address)


def test_defaults_have_the_values_that_were_typed(tmp_path):
    lines = "".join(f"    k{number}: {text}\n" for number, text in enumerate(VALUES))
    with serve(tmp_path, f"t:\n  stream_capacity: 9\n  defaults:\n{lines}") as server:
        records = write(replayring.Client(server.address).table("t"), steps(1)).read("env")
        described = describe(server)
    expected = {f"k{number}": np.array([value]) for number, value in enumerate(VALUES.values())}
    assert_same_bits(records, steps(1) | expected)
    assert described.count("hex(") == 1
    with serve(tmp_path, described) as twin:
        assert_same_bits(
            write(replayring.Client(twin.address).table("t"), steps(1)).read("env"), records
        )


def test_the_defaults_of_the_manual_are_read(tmp_path):
    manual = (ROOT / "docs/configuration.md").read_text()
    defaults = textwrap.indent(re.search(r"```yaml\n(defaults:.*?)```", manual, re.DOTALL)[1], "  ")
    with serve(tmp_path, f"t:\n  stream_capacity: 9\n{defaults}") as server:
        records = write(replayring.Client(server.address).table("t"), steps(1)).read("env")
    assert (records["task"][0], records["info"][0]) == ("unknown", {"seen": False})
    assert (records["goal"].tolist(), records["mask"].sum()) == ([[0, 0, 1]], 64)


def test_what_describe_prints_makes_the_same_table(tmp_path):
    random = np.random.default_rng(0)
    defaults = {
        "text": 'a: "b" #c\n\x1b[31m\x9b\u2028 日本😀 = \\',
        "empty": "",
        "raw": b"\xff\x00",
        "picture": random.integers(0, 256, (900, 1000), np.uint8),
        "a: b": {
            name: np.frombuffer(random.bytes(800), name) for name in ("f2", "f4", "f8", "c8", "c16")
        },
        "finite": {name: random.normal(size=(9, 9)).astype(name) for name in ("f2", "f4", "f8")},
    }
    views = {
        '#\x1b: "x"\n😀': {
            "slice_len": 3,
            "span": (1, 2),
            "strict_length": False,
            "init_key": None,
        },
        "null": {},
        "ppo": {"fallback": "epoch", "seed": 2**63},
        "whole": {"episodes": True, "pad_output": True, "fallback": "priority"},
    }
    with replayring.LocalServer() as server:
        table = replayring.Client(server.address).create_table(
            "t", stream_capacity=9, episodes=True, end_key=("next", "done"), defaults=defaults
        )
        options = {name: table.view(name, min_size=1, **own).options for name, own in views.items()}
        records = write(table, steps(1)).read("env")
        described = describe(server)
    assert not {"\x1b", "\x9b"} & set(described)
    assert "hex(" not in re.search(r'"finite":\n(.*\n){3}', described)[0]
    with serve(tmp_path, described) as twin:
        table = replayring.Client(twin.address).table("t")
        assert describe(twin) == described
        assert {name: table.view(name).options for name in views} == options
        assert_same_bits(write(table, steps(1)).read("env"), records)


def complaint(folder, lines):
    (folder / "config").write_text(f"tables:\n  t:\n    stream_capacity: 9\n    {lines}\n")
    flags = ("--stop-with-stdin", "--listen", "127.0.0.1:0", "--config", folder / "config")
    return cli("serve", *flags, fails=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5", "expected a dtype, a shape and a value"),
        ("float32", "expected a dtype, a shape and a value"),
        ("[0, 1]", "expected a dtype, a shape and a value"),
        ("float = 0", "expected a dtype"),
        ("float32 = 0,5", 'expected a number such as 0.5, not "0,5"'),
        ("float32\xa0= 0", "it has a no-break space"),
        ("float32 = 1 2", "expected a number"),
        ("float32 = 2j", "expected a number"),
        ("complex64 = 1+2", "expected a number such as 0.5 or 1+2j"),
        ("float32 = null", "it needs a value"),
        ("float32 = 1e39", 'float32 cannot hold "1e39"'),
        ("float64 = 1e999", "float64 cannot hold"),
        ("float16 = 1e-8", "float16 cannot hold"),
        ("uint8 = 256", "uint8 cannot hold"),
        ("uint64 = -1", "uint64 cannot hold"),
        ("int64 = 9223372036854775808", "int64 cannot hold"),
        ("int32 = 0.5", "int32 cannot hold"),
        ("int32 = nan", "int32 cannot hold"),
        ("int32 = true", "expected a whole number"),
        ("bool = 2", "expected true or false"),
        ("float32 = [1]", "a list needs a shape"),
        ("float32[3] = [1, 2]", "expected one value for all elements, or lists of the shape [3]"),
        ("float32[2, 2] = [1, 2]", "expected one value for all elements"),
        ("float32[2] = [1, 2", "cannot read the value"),
        ("float32[-1] = 0", "shape [-1] has a negative size"),
        ("float32[100000, 100000] = 0", "a table's defaults may take 1 MiB in all"),
        ("string = none", "put text in quotes"),
        ('string = "a #b"', "cannot read the value"),
        ('bytes = "\\xff"', "bytes in quotes must be ASCII"),
        ("json = {'a'}", "expected a JSON document"),
        ("json[2] = [1, 2]", "a json default is one document"),
        ("int16 = hex(0g00)", "expected two hex digits"),
    ],
)
def test_a_mistake_in_a_default_is_named_with_its_line(tmp_path, text, message):
    assert f'line 5: key "x": {message}' in complaint(tmp_path, f"defaults:\n      x: {text}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "v:\n        slice_length: 3",
            'line 7: a view has no option "slice_length"; did you mean slice_len',
        ),
        ("v:\n        max_bytes: 3", "line 7: max_bytes belongs to the table"),
        ("v:\n        fallback: epochs", "line 7: fallback: expected .* epoch or none"),
        ("v:\n    slice_len: 3", 'line 6: view "v" has no options'),
        ("slice_len: 3", "line 6: expected the options of a view"),
        ("v: {slice_len: 10}", 'line 6: .*view "v".*less than the slice_len'),
        ("v: {slice_len: 2, episodes: true}", 'line 6: .*view "v".*episodes'),
        ("default: {slice_len: 2}", 'line 6: .*"default"'),
        ("good: {}", 'line 6: "good" is given twice'),
        ("\n      ".join(f"v{number}: {{}}" for number in range(70)), "line 68: .*64"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_in_a_view_is_named_with_its_line(tmp_path, text, message):
    assert re.search(message, complaint(tmp_path, f"views:\n      good: {{}}\n      {text}"))
