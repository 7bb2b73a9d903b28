"""`next_of` and `frame_stack`: their forms, their errors, and what is kept."""

import logging
import signal

import numpy as np
import pytest

import replayring
from tests.support.processes import cli, eventually
from tests.support.records import assert_same_bits, leaves, write
from tests.support.stacks import Camera, assert_same_records, folder_bytes
from tests.support.views import SPREAD, stranger

ONCE = {"next_of": True, "frame_stack": {"obs": 4}}
FRAME_BYTES = 32 * 32


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (ONCE, {"next_of": True, "frame_stack": {("obs",): 4}}),
        ({"next_of": {"next_obs": "obs"}}, {"next_of": {("next_obs",): ("obs",)}}),
        ({"next_of": {"next": {"obs": ("a", "b")}}}, {"next_of": {("next", "obs"): ("a", "b")}}),
        ({"next_of": {"after": None}}, {"next_of": {("after",): None}}),
        ({"frame_stack": {"a": {"b": [4, -1]}}}, {"frame_stack": {("a", "b"): (4, -1)}}),
        ({"next_of": False, "frame_stack": {}}, {}),
    ],
)
def test_the_options_come_back_as_create_table_takes_them(make_anywhere, given, shown):
    table = make_anywhere(**given)
    options = stranger(table).options
    assert {name: options[name] for name in options.keys() & ONCE.keys()} == shown
    assert table.client.create_table(table.name, **options).options == options
    with pytest.raises(replayring.AlreadyExists, match="frame_stack"):
        table.client.create_table(table.name, **options | {"frame_stack": {"other": 2}})


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"next_of": "obs"}, "next_of must be a dict"),
        ({"next_of": {"next_obs": True}}, "next_of must map 'next_obs' to a key"),
        ({"next_of": {"obs": "obs"}}, "next_of.*obs"),
        ({"frame_stack": 4}, "frame_stack must be a dict"),
        ({"frame_stack": {"obs": 2.5}}, "'obs': the count must be an integer"),
        ({"frame_stack": {"obs": (4, 0, 1)}}, r"a count or \(count, axis\)"),
        ({"frame_stack": {"obs": 0}}, "frame_stack.*1"),
        ({"frame_stack": {"obs": 65}}, "frame_stack.*64"),
        ({"frame_stack": {"obs": 3}}, "frame_stack.*obs.*3"),
        ({"frame_stack": {"obs": (4, 3)}}, "frame_stack.*obs.*axis"),
        ({"frame_stack": {"absent": 4}}, "frame_stack.*absent"),
        ({"next_of": {"absent": "obs"}}, "next_of.*absent"),
        ({"next_of": {"narrow": "obs"}}, r"obs.*differs from its twin.*narrow.*uint8\[4, 16, 32\]"),
        ({"next_of": {"floats": "obs"}}, "obs.*differs from its twin.*floats.*float32"),
        ({"frame_stack": {"obs": 4}, "defaults": {"obs": Camera(0).step()["obs"]}}, "obs.*default"),
        (ONCE | {"slice_len": 2, "end_key": "obs"}, "obs"),
    ],
)
def test_options_that_do_not_fit_the_records_are_refused(make_table, options, complaint):
    record = Camera(0).step()
    record |= {"narrow": record["obs"][:, :16], "floats": record["obs"].astype(np.float32)}
    with pytest.raises(replayring.InvalidArgument, match=complaint):
        make_table(schema=record, **options)


def test_without_a_schema_the_first_write_is_refused_and_the_table_stays_usable(make_table):
    table = make_table(**ONCE)
    with pytest.raises(replayring.InvalidArgument, match=r"frame_stack.*obs"):
        write(table, Camera(0, count=3).steps(2))
    assert write(table, Camera(0).steps(2)).stats().size == 2


def test_shared_keys_cannot_be_patched_or_altered_but_the_others_can(make_table):
    records = Camera(0).steps(3)
    table = write(make_table(**ONCE), records)
    handles = table.handles("env")
    for key in ("obs", ("next", "obs")):
        with pytest.raises(replayring.InvalidArgument, match="obs"):
            table.update(handles, {key: np.zeros_like(records["obs"]), "action": [7, 7, 7]})
    for name, value in (("next_of", None), ("frame_stack", {"obs": 2})):
        with pytest.raises(replayring.InvalidArgument, match=name):
            table.alter(**{name: value})
    with pytest.raises(replayring.InvalidArgument, match="frame_stack"):
        table.view("other", frame_stack={"obs": 4})
    assert_same_bits(table.read("env"), records)
    assert table.update(handles, {"action": [7, 7, 7]}).updated.all()
    assert_same_bits(table.read("env"), records | {"action": np.full(3, 7)})


def test_nodes_are_paired_and_stacked_leaf_by_leaf(make_table):
    left, right = Camera(0, ends=0).steps(200), Camera(1, ends=0).steps(200)
    records = {
        "obs": {"left": left["obs"], "right": right["obs"]},
        "next_obs": {"left": left["next"]["obs"], "right": right["next"]["obs"]},
    }
    table = write(make_table(200, next_of={"next_obs": "obs"}, frame_stack={"obs": 4}), records)
    assert_same_bits(table.read("env"), records)
    assert table.stats().bytes < 1.2 * 200 * 2 * FRAME_BYTES


def test_next_of_true_takes_flags_and_text_and_leaves_alone_what_has_no_twin(make_table):
    records = Camera(0).steps(5) | {"done": np.zeros((5, 1), bool), "note": list("abcde")}
    records["next"] |= {"note": list("bcdef"), "action": np.zeros((5, 40)), "only": np.ones((5, 9))}
    plain, table = write(make_table(), records), write(make_table(next_of=True), records)
    assert_same_records(table, plain)
    patch = {"action": np.arange(5), ("next", "only"): np.zeros((5, 9))}
    assert table.update(table.handles("env"), patch).updated.all()


def test_max_bytes_counts_what_is_kept(make_table):
    records, limit = Camera(0).steps(400), 100 * FRAME_BYTES
    plain = write(make_table(400, max_bytes=limit), records)
    table = write(make_table(400, max_bytes=limit, **ONCE), records)
    size = table.stats().size
    assert table.stats().bytes <= limit
    assert size > 6 * plain.stats().size
    assert_same_bits(leaves(table.read("env")), {k: v[-size:] for k, v in leaves(records).items()})


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("codec", [None, "zstd"])
def test_an_export_has_whole_records_and_an_import_shares_them_again(
    make_anywhere, tmp_path, compressed, codec
):
    options = ONCE | {"compression": codec and {"obs": codec}}
    table, plain, again = make_anywhere(**options), make_anywhere(), make_anywhere(**options)
    for number, stream in enumerate([*SPREAD, SPREAD[0]]):
        write(table, Camera(number).steps(130 if number < 3 else 30), stream)
    assert table.export_memmap(tmp_path / "out", progress=False, compressed=compressed) == 300
    for other in (plain, again):
        other.import_memmap(tmp_path / "out", progress=False)
        for stream in SPREAD:
            assert_same_bits(other.read(stream), table.read(stream))
    assert again.stats().bytes < plain.stats().bytes / 6


@pytest.mark.parametrize("compressed", [False, True])
def test_an_export_warns_that_it_repeats_the_frames(make_table, tmp_path, compressed):
    table = write(make_table(200, **ONCE), Camera(0, shape=(1, 128, 128)).steps(150))
    with pytest.warns(UserWarning, match=r"up to 19\.7 MB, since it has each record's frames"):
        table.export_memmap(tmp_path / "out", progress=False, compressed=compressed)


def test_the_folder_stays_small_while_the_stream_wraps_around(daemon):
    client, camera = daemon.start(), Camera(0, shape=(1, 128, 128), ends=0)
    table = client.create_table("t", stream_capacity=100, **ONCE)
    for _ in range(4):
        write(table, records := camera.steps(100), resume=True)
        client.checkpoint()
    daemon.stop(signal.SIGKILL)
    # Checkpoints leave files in place until most of their records are dead.
    assert folder_bytes(daemon.folder) < 3 * 100 * 128 * 128
    daemon.start()
    assert_same_bits(table.read("env"), records)


def test_salvage_keeps_only_records_whose_frames_are_all_intact(daemon, tmp_path):
    table, camera = daemon.start().create_table("t", stream_capacity=99, **ONCE), Camera(0, ends=0)
    records = camera.steps(60) | {"action": np.arange(60)}
    with table.writer("env") as writer:
        for first in range(0, 60, 10):
            writer.extend({key: v[first : first + 10] for key, v in leaves(records).items()})
            writer.flush(durable=True)
    daemon.stop(signal.SIGKILL)
    log = daemon.folder / "log-0000000001"
    content = bytearray(log.read_bytes())
    content[content.index(records["next"]["obs"][25, -1].tobytes())] ^= 1
    log.write_bytes(content)
    cli("salvage", daemon.folder, tmp_path / "new")
    daemon.folder = tmp_path / "new"
    daemon.start()
    kept = leaves(table.read("env"))
    numbers = kept["action",]
    assert {*range(20), *range(34, 60)} <= set(numbers) <= {*range(20), *range(30, 60)}
    assert_same_bits(kept, {key: value[numbers] for key, value in leaves(records).items()})


@pytest.mark.parametrize(
    ("stack", "warnings"), [((4, 0), 0), ((4, -1), 1), ((2, 0), 1)], ids=["right", "axis", "count"]
)
def test_frames_that_do_not_repeat_get_one_warning(caplog, stack, warnings):
    records = Camera(0, shape=(1, 8, 8)).steps(300)
    with caplog.at_level(logging.INFO, "replayring.daemon"), replayring.LocalServer() as server:
        with replayring.Client(server.address) as client:
            table = client.create_table("pixels", stream_capacity=300, frame_stack={"obs": stack})
            for stream in ("a", "b", "a"):
                assert_same_bits(write(table, records, stream).read(stream), records)
        eventually(lambda: sum("axis" in line for line in caplog.messages) >= warnings)
    lines = [line for line in caplog.messages if "axis" in line]
    assert len(lines) == warnings
    assert all("pixels" in line and "obs" in line and "count" in line for line in lines)
