"""Today's client has the names of each released one, and opens what that one saved."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tensordict import TensorDict

import replayring
from tests.releases import names
from tests.releases.running import python_output
from tests.support.certificates import Authority
from tests.support.processes import ROOT
from tests.support.records import assert_same_bits


@pytest.fixture(scope="module")
def saved(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keepsakes")
    (folder / "tokens").write_text("learner secret\n")
    flags = [*Authority(folder).flags(mutual=True), "--token-file", str(folder / "tokens")]

    def load(name):
        return pickle.loads((folder / f"{name}.pickle").read_bytes())

    with replayring.LocalServer(*flags) as server:
        program = ROOT / "tests/releases/keepsakes.py"
        python_output(program, server.address, "secret", folder, client_of=release, cwd=folder)
        assert load("source").startswith(str(release))
        yield SimpleNamespace(load=load, folder=folder, address=server.address)


def test_every_public_name_and_parameter_is_still_there(saved):
    modules, released = saved.load("names")
    assert "replayring.torchrl.RemoteReplayBuffer.extend" in released
    assert list(names.breaks(released, names.public_names(modules))) == []


def test_pickled_classes_are_todays(saved):
    today = names.public_objects(saved.load("names")[0])
    for path, value in saved.load("public").items():
        assert value == today[path], path


def test_a_pickled_client_keeps_its_token_and_certificates(saved):
    with saved.load("client") as client:
        assert (client.address, client.timeout) == (saved.address, 33)
        assert "compressed" in client.list_tables()


def test_pickled_tables_work_and_their_options_still_make_them(saved):
    for table, options, records in saved.load("tables"):
        assert_same_bits(table.read("a"), records)
        assert len(table.sample(2)) == 2
        assert options.items() <= table.options.items()
        assert table.client.create_table(table.name, **options).stats().size == 11


def test_pickled_values_keep_every_attribute(saved):
    for value, kind, attributes in saved.load("values"):
        assert type(value) is getattr(replayring, kind)
        assert repr(value)
        for name, expected in attributes.items():
            if name == "data":
                assert_same_bits(value.data, expected)
            else:
                np.testing.assert_equal(getattr(value, name), expected, f"{kind}.{name}")


def test_pickled_batches_become_tensordicts_and_pickle_again(saved):
    for batch, batch_size in saved.load("batches"):
        data = pickle.loads(pickle.dumps(batch)).to_tensordict()
        assert data.batch_size == batch_size
        assert data["value"].tolist() == batch.data["value"].tolist()


def test_pickled_handles_reach_their_records(saved):
    table = saved.load("client").table("prioritized")
    assert table.update_priorities(saved.load("handles"), 3.0).updated.all()


def test_a_pickled_torchrl_buffer_goes_on(saved):
    buffer = saved.load("buffer")
    buffer.extend(TensorDict({"value": torch.full([2], 7)}, [2]))
    assert len(buffer) == 5
    for _ in range(2):
        sample = buffer.sample()
        assert sample["renamed"].tolist() == [7, 7]
    buffer.update_tensordict_priority(sample.set("td_error", torch.ones(2)))
    buffer.close()


def test_an_export_imports_whole(saved, make_table):
    source, target = saved.load("client").table("compressed"), make_table()
    assert target.import_memmap(saved.folder / "export", progress=False) == 11
    assert [(s.name, s.gaps) for s in target.streams()] == [("a", (3,)), ("b/é", ())]
    for stream in target.streams():
        assert_same_bits(target.read(stream.name), source.read(stream.name))
