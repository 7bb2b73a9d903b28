"""A data folder that is removed, damaged, filled or shared under a running daemon."""

import fcntl
import os
import resource
import shutil
import signal

import numpy as np
import pytest

import replayring
from tests.support.monitoring import figures, is_serving
from tests.support.processes import announced, cli, eventually
from tests.support.records import step, steps, stored, write


def fill(client):
    table = client.create_table("t", stream_capacity=99, fallback="priority", priority_alpha=1)
    write(table, steps(5))
    handle = table.sample(1).handles
    table.update(handle, {"value": [-1]})
    table.update_priorities(handle, 1e12)
    client.publish("policy", {"step": 1})
    client.checkpoint()
    return table, stored(table)


def test_a_folder_that_has_gone_is_named_and_is_filled_again_once_it_is_back(daemon, caplog):
    table, values = fill(daemon.start("--metrics-listen", "127.0.0.1:0"))
    metrics = announced(daemon.server, "metrics")
    with table.writer("env", resume=True) as writer:
        assert is_serving(daemon.address, "data-folder")
        shutil.rmtree(daemon.folder)
        writer.append(step(5))
        with pytest.raises(replayring.Timeout, match=r"data folder has lost files|replay/"):
            writer.flush(durable=True, timeout=1.5)
        with pytest.raises(replayring.Error, match="lost files"):
            table.client.checkpoint(timeout=1)
        eventually(lambda: not is_serving(daemon.address, "data-folder"))
        assert figures(metrics)["data_folder_failing",] == 1
        assert len(table.sample(1)) == 1
        assert "writes are refused" in caplog.text
        daemon.folder.mkdir()
    eventually(lambda: is_serving(daemon.address, "data-folder"))
    assert "in use by another" in cli("verify", daemon.folder, fails=True)
    daemon.stop(signal.SIGKILL)
    client = daemon.start()
    assert stored(table) == [*values, 5]
    # The new record has the largest priority too.
    assert set(table.sample(99).data["value"]) == {-1, 5}
    assert client.fetch("policy")[1] == {"step": 1}


@pytest.mark.parametrize("pattern", ["checkpoint", "log-*1", "log-*2", "patches-*", "parameters-*"])
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 3)])
def test_what_is_called_durable_is_so_whichever_file_was_lost(daemon, pattern, damage):
    table, values = fill(daemon.start())
    with table.writer("other") as writer:
        (path,) = daemon.folder.glob(pattern)
        damage(path)
        writer.append(step(7))
    daemon.stop(signal.SIGKILL)
    assert "are intact" in cli("verify", daemon.folder)
    client = daemon.start()
    assert (stored(table), stored(table, "other")) == (values, [7])
    assert client.fetch("policy")[1] == {"step": 1}


def test_a_daemon_that_cannot_save_says_so_when_it_stops(daemon, caplog):
    caplog.set_level("INFO")
    fill(daemon.start())
    shutil.rmtree(daemon.folder)
    daemon.server.stop()
    assert daemon.server.process.returncode == 1
    assert "the last checkpoint failed: the data folder has lost files" in caplog.text


def test_another_daemons_data_in_its_place_is_left_alone(daemon, tmp_path):
    with replayring.LocalServer("--data-dir", str(tmp_path / "other")) as other:
        theirs = replayring.Client(other.address)
        for name in "abcdef":
            write(theirs.create_table(name, stream_capacity=9), steps(3))
            theirs.checkpoint()
    client = daemon.start()
    write(client.create_table("t", stream_capacity=9), steps(50))
    daemon.folder.rename(tmp_path / "ours")
    (tmp_path / "other").rename(daemon.folder)
    before = daemon.files()
    with pytest.raises(replayring.Error, match="is not this daemon's"):
        client.checkpoint(timeout=1)
    assert daemon.files() == before


def test_a_checkpoint_that_keeps_failing_names_the_disk(daemon):
    client = daemon.start()
    table = write(client.create_table("t", stream_capacity=99), {"x": np.ones((99, 9999), "u1")})
    client.checkpoint()
    usual = resource.prlimit(daemon.server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.server.process.pid, resource.RLIMIT_FSIZE, (50_000, usual[1]))
    table.update(table.sample(99).handles, {"x": np.zeros((99, 9999), "u1")})
    for timeout in (1, 0):
        with pytest.raises(replayring.Error, match=r"patches-\d+.: File too large"):
            client.checkpoint(timeout=timeout)
    resource.prlimit(daemon.server.process.pid, resource.RLIMIT_FSIZE, usual)
    client.checkpoint()


def test_the_folder_is_locked_by_a_file_as_other_hosts_would_see_it(daemon):
    daemon.start()
    with (daemon.folder / "lock").open("r+") as lock:
        with pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        daemon.stop()
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "in use by another" in cli("verify", daemon.folder, fails=True)
        with pytest.raises(replayring.Unavailable, match="in use by another"):
            daemon.start()
