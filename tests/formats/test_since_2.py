"""What format 2 added, from a checkpoint and from the log. eras.py wrote most of it.

A crash loses the samples, updates and releases of the era "logged".
"""

import pytest

import replayring
from tests.formats.eras import pairs
from tests.formats.folders import ERAS, FOLDERS, opened
from tests.support.queues import counts
from tests.support.records import slices_of, stored
from tests.support.stub import Refusal, Stub

each_era = pytest.mark.parametrize("era", ERAS)


@pytest.fixture(scope="module", params=FOLDERS[1:], ids=lambda folder: folder.name)
def client(request, tmp_path_factory):
    """Each test has tables of its own in it."""
    with opened(request.param, tmp_path_factory.mktemp("format")) as connected:
        yield connected


def test_the_log_changes_a_table_of_the_checkpoint(client):
    table = client.table("viewed")
    assert table.views() == ["default", "episodes", "epochs", "late", "ranked"]
    assert table.options["stream_capacity"] == 20
    assert table.read("env")["tag"].tolist() == ["new"] + ["old"] * 5
    assert table.read("env")["logp"].tolist() == [-1] * 6
    assert slices_of(table.sample(1)) == [(3, 4, 5)]
    assert slices_of(table.view("late").sample(2)) == [(0, 1), (3, 4)]
    assert table.view("episodes").sample(9, at_least=1).lengths.tolist() == [1, 3]
    assert table.view("ranked").options["priority_alpha"] == 0.9
    assert set(table.view("ranked").sample(30).data["value"].tolist()) == {4}
    rest = table.view("epochs").sample(9)
    assert (len(set(rest.data["value"].tolist())), rest.epoch, rest.ends_epoch) == (4, 1, True)


@each_era
def test_views_of_each_kind_and_altered_options(client, era):
    table = client.create_table(f"{era}-views", stream_capacity=5, slice_len=2)
    assert (table.options["stream_capacity"], table.options["slice_len"]) == (20, 3)
    assert table.views() == ["default", "epochs", "keyed", "paced", "runs", "short"]
    with pytest.raises(replayring.NotFound, match="it was dropped"):
        table.drop_view("dropped")
    assert slices_of(table.sample(1)) == [(3, 4, 5)]
    assert set(table.view("keyed").sample(30).data["value"].tolist()) == {2}
    assert slices_of(table.view("runs").sample(4)) == [(0, 1), (2, 2), (3, 3), (4, 5)]
    short = table.view("short", slice_len=9, strict_length=False, fresh=False)
    assert short.options["slice_len"] == 4
    assert set(slices_of(short.sample(200))) == {(0, 1), (2,), (3, 4, 5)}
    rest = table.view("epochs").sample(9)
    assert (len(rest), rest.epoch, rest.ends_epoch) == ({"saved": 2, "logged": 3}[era], 1, True)
    paced = table.view("paced")
    assert (paced.options["samples_per_insert"], paced.options["ratio_tolerance"]) == (1, 9)
    assert slices_of(paced.sample(1)) == [({"saved": 2, "logged": 0}[era],)]


@each_era
def test_shared_frames_and_compressed_ragged_json_and_added_keys(client, era):
    table = client.table(f"{era}-frames")
    data = table.read("env")
    stacks = [[2, 3], [3, 4], [14, 15], [15, 16]]
    assert data["obs"].swapaxes(1, 2).tolist() == [[stack] * 16 for stack in stacks]
    assert data["last"].tolist() == [[stack] * 16 for stack in stacks]
    assert (data["next"]["obs"] == data["obs"] + 1).all()
    assert data["next"]["done"].tolist() == [False, True, False, False]
    assert data["packed"].tolist() == [[t] * 32 for t in (2, 3, 4, 5)]
    assert data["info"].tolist() == [{f"k{t}": [t, "é"]} for t in (2, 3, 4, 5)]
    assert data["weight"].tolist() == [0.5, 0.5, 2, 0.5]
    assert [row.tolist() for row in data["ids"]] == [[7, 8]] * 4
    tokens, meta = {"saved": ([9, 9, 9], None), "logged": ([0, 1], {"a": 1})}[era]
    assert [row.tolist() for row in data["tokens"]] == [[0, 1], [], [0], tokens]
    assert data["meta"].tolist() == [{"a": 1}] * 3 + [meta]
    assert list(table.options["compression"].values()) == ["zstd", "lz4", "zstd"]
    added = {key for key, info in table.schema.items() if info.has_default}
    assert added == {"weight", "ids", "meta"}


@each_era
def test_a_chain_of_queues_with_a_blocked_write(client, era):
    table = client.table(f"{era}-queue")
    train = table.view("train")
    assert counts(table) == {"fresh_queued": 5, "finished": 2, "given_up": 1, "stale_dropped": 1}
    assert counts(train) == {"awaited": 5, "fresh_queued": 1, "finished": 1, "fresh_dropped": 2}
    assert (table.options["max_deliveries"], table.options["lease"]) == (2, 1e6)
    batch = table.sample(5)
    assert slices_of(batch) == [(8, 9), (10, 11), (12, 13), (14, 15), (16, 17)]
    assert batch.deliveries.tolist() == {"saved": [2, 2, 1, 1, 1], "logged": [1] * 5}[era]
    with Stub(client.address) as stub:
        again = {"table": table.name, "writer_id": 7, "epoch": 1, "sequence": 2}
        with pytest.raises(Refusal, match=r"TIMEOUT.*train"):
            stub.insert("env", pairs(6, 14), timeout_seconds=0, **again)
        scored = train.sample(1)
        assert (slices_of(scored), scored.data["reward"].tolist()) == ([(4, 5)], [40, 50])
        assert scored.ack()
        stub.insert("env", pairs(6, 14), **again)
    assert stored(table) == list(range(6, 20))


@each_era
def test_writers_stay_fenced_and_a_resent_chunk_is_not_stored_again(client, era):
    table = client.table(f"{era}-fenced")
    with Stub(client.address) as stub:
        for stream in ("taken", "dropped"):
            with pytest.raises(Refusal, match="FENCED"):
                stub.insert(stream, pairs(2), table=table.name, writer_id=1, epoch=1, sequence=2)
        stub.insert("taken", pairs(2, 20), table=table.name, writer_id=2, epoch=2, sequence=1)
    assert table.streams() == [replayring.StreamInfo("taken", 0, 4, (2,))]
    assert stored(table, "taken") == [10, 11, 20, 21]


@each_era
def test_what_max_bytes_evicted_stays_out_and_an_import_is_not_fresh(client, era):
    assert client.table(f"{era}-sized").read("env")["note"].tolist() == ["b" * 30, "c" * 30]
    batch = client.table(f"{era}-imported").sample(1)
    assert (slices_of(batch), batch.fresh.tolist()) == ([(0, 1)], [False])
