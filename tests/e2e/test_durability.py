"""Real daemons on real folders, stopped by real signals."""

import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import replayring
from tests.support.processes import DAEMON, eventually, resident_bytes
from tests.support.records import slices_of, step, steps, stored, write


def command(*words):
    result = subprocess.run([DAEMON, *map(str, words)], capture_output=True, text=True, input="")
    return result.returncode, result.stdout + result.stderr


def frames(count, first=0):
    return steps(count, first) | {"frame": np.ones((count, 100_000), np.uint8)}


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_everything_survives_a_stop_with_a_waiting_sampler_and_an_idle_writer(daemon, how):
    client = daemon.start()
    table = client.create_table(
        "t", stream_capacity=9, slice_len=2, fallback="priority", priority_alpha=1
    )
    empty = client.create_table("empty", stream_capacity=9)
    writer = table.writer("env")
    writer.extend(steps(5))
    writer.flush()
    handles = table.sample(1).handles
    table.update(handles, {"value": [[10, 11]]})
    table.update_priorities(handles[0, 0], 1e9)
    version = client.publish("policy", {"w": np.arange(3)})
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(empty.sample, 1)
        eventually(lambda: empty.stats().waiting_samplers == 1)
        before = table.stats()
        for _ in range(2):
            daemon.stop(how)
            daemon.start()
        write(empty, steps(1))
        assert len(waiting.result()) == 1

    assert table.stats() == before
    np.testing.assert_equal(client.fetch("policy"), (version, {"w": np.arange(3)}))
    writer.append(step(5))
    writer.close()
    assert slices_of(table.sample(5)) == [(2, 3), (4, 5)] + [(10, 11)] * 3
    assert table.update(handles, {"value": [[0, 1]]}).updated.all()


def test_a_crash_keeps_what_was_confirmed_and_goes_back_to_the_checkpoint_for_the_rest(daemon):
    client = daemon.start()
    table = write(client.create_table("t", stream_capacity=9, slice_len=2), steps(3))
    saved = client.publish("policy", {"step": 1})
    assert command("checkpoint", "--address", daemon.address)[0] == 0
    lost = client.publish("policy", {"step": 2})
    table.update(table.sample(1).handles, {"value": [[10, 11]]})
    write(table, steps(1, 3), resume=True)
    for name in ("cleared", "dropped"):
        write(client.create_table(name, stream_capacity=9), steps(3))
    client.table("cleared").clear()
    client.drop_table("dropped")
    daemon.stop(signal.SIGKILL)

    daemon.start()
    assert (client.list_tables(), stored(client.table("cleared"))) == (["cleared", "t"], [])
    batch = write(table, steps(2, 4), resume=True).sample(3)
    assert (slices_of(batch), batch.fresh.all()) == ([(0, 1), (2, 3), (4, 5)], True)
    assert client.fetch("policy") == (saved, {"step": 1})
    assert client.publish("policy", {}) > lost


def test_accepted_records_reach_the_disk_without_being_asked_to(daemon):
    table = daemon.start().create_table("t", stream_capacity=9)
    writer = table.writer("env")
    writer.extend(steps(3))
    writer.flush()
    eventually(lambda: writer._lanes.senders[0].outbox.unconfirmed_records() == 0)
    assert np.arange(3).tobytes() in b"".join(daemon.files().values())


def test_a_small_buffer_asks_for_its_syncs(daemon):
    table = daemon.start().create_table("t", stream_capacity=9)
    write(table, frames(100), max_bytes=100_000)
    assert stored(table) == list(range(91, 100))


def test_a_kill_in_the_middle_of_a_second_checkpoint(daemon):
    client = daemon.start()
    table = write(client.create_table("t", stream_capacity=2000, slice_len=1000), frames(1000))
    client.checkpoint()
    write(table, frames(10, 1000), resume=True)
    table.update(
        table.sample(1, keys=["value"]).handles[0], {"frame": np.zeros((1000, 100_000), np.uint8)}
    )
    with pytest.raises(replayring.Timeout):
        client.checkpoint(timeout=0)
    while not list(daemon.folder.glob("patches-*")):
        time.sleep(0)
    daemon.stop(signal.SIGKILL)
    daemon.start()
    records = table.read("env")
    assert records["value"].tolist() == list(range(1010))
    assert len(np.unique(records["frame"][:1000, ::999])) == 1


def test_a_disk_that_fails_refuses_writes_until_it_is_well_again(daemon):
    table = write(daemon.start().create_table("t", stream_capacity=99), frames(1))
    pid, unlimited = daemon.server.process.pid, resource.RLIM_INFINITY
    with table.writer("env") as writer:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (250_000, unlimited))
        writer.extend(frames(3, 1))
        with pytest.raises(replayring.Timeout):
            writer.flush(durable=True, timeout=0.5)
        writer.extend(frames(1, 4))
        with pytest.raises(replayring.Timeout, match=r"disk is full or failing.*File too large"):
            writer.flush(timeout=0.5)
        assert len(table.sample(1)) == 1
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    daemon.stop(signal.SIGKILL)
    daemon.start()
    assert stored(table) == [0, 1, 2, 3, 4]


def test_damage_is_named_and_salvage_keeps_the_rest(daemon, tmp_path):
    table = daemon.start().create_table("t", stream_capacity=99, slice_len=2)
    with table.writer("env") as writer:
        for first in (0, 2, 4):
            writer.extend(frames(2, first))
            writer.flush()
    assert "in use by another" in command("verify", daemon.folder)[1]
    assert (
        "in use by another"
        in command("serve", "--listen=127.0.0.1:0", "--data-dir", daemon.folder)[1]
    )
    daemon.stop()
    assert "are intact" in command("verify", daemon.folder)[1]
    with (daemon.folder / "log-0000000001").open("r+b") as segment:
        segment.seek(300_000)
        segment.write(b"?")
    damaged = daemon.files()

    with pytest.raises(
        replayring.Unavailable, match=r'log-0000000001" is damaged at offset 200\d+'
    ):
        daemon.start()
    assert command("verify", daemon.folder)[0] == 1
    assert "kept 4 records" in command("salvage", daemon.folder, tmp_path / "new")[1]
    assert "is not empty" in command("salvage", daemon.folder, tmp_path / "new")[1]
    assert daemon.files() == damaged
    daemon.folder = tmp_path / "new"
    daemon.start()
    assert set(slices_of(table.sample(50))) == {(0, 1), (4, 5)}


@pytest.mark.measures_memory
def test_recovery_is_alive_but_not_ready_and_needs_no_more_memory_than_the_data(daemon):
    table = daemon.start().create_table("t", stream_capacity=5000)
    for first in range(0, 6000, 1000):
        write(table, frames(1000, first))
    daemon.stop(signal.SIGKILL)
    seen = set()
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(daemon.start)
        while not starting.done():
            with grpc.insecure_channel(
                daemon.address, [("grpc.use_local_subchannel_pool", 1)]
            ) as channel:
                check = health_pb2_grpc.HealthStub(channel).Check
                try:
                    seen.add(
                        tuple(
                            check(health_pb2.HealthCheckRequest(service=name)).status
                            for name in ("liveness", "")
                        )
                    )
                    replayring.Client(daemon.address, timeout=0).list_tables()
                except replayring.Unavailable as error:
                    seen.add(error.reason)
                except grpc.RpcError:
                    continue
    status = health_pb2.HealthCheckResponse
    assert {(status.SERVING, status.NOT_SERVING), "RECOVERING"} <= seen
    assert resident_bytes(daemon.server.process.pid, "VmHWM") < table.stats().bytes + 50_000_000
    daemon.client.checkpoint()
    assert sum(path.stat().st_size for path in daemon.folder.iterdir()) < 1.5 * table.stats().bytes


def test_a_memory_only_daemon_says_so(client):
    with pytest.raises(replayring.InvalidArgument, match="needs --data-dir"):
        client.checkpoint()
    assert "memory only" in command("serve", "--listen=127.0.0.1:0", "--stop-with-stdin")[1]


def test_folders_that_cannot_be_used_are_refused_with_the_cause(tmp_path):
    (tmp_path / "file").touch()
    assert (
        "Not a directory"
        in command("serve", "--listen=127.0.0.1:0", "--data-dir", tmp_path / "file")[1]
    )
    assert "has no replayring data" in command("verify", tmp_path)[1]
    assert "No such file" in command("verify", tmp_path / "nothing")[1]
    assert "not a duration" in command("serve", "--checkpoint-interval", "soon")[1]


def texts(count, size):
    return {"text": ["x" * size] * count}


def shorten(table, slices):
    table.update(table.sample(slices, keys=["text"]).handles.ravel(), texts(slices, 1))


QUEUE = {"stream_capacity": 9999, "slice_len": 1, "cross_episodes": True}


@pytest.mark.parametrize("updated", [0, 100])
def test_recovery_evicts_exactly_what_max_bytes_did(daemon, updated):
    client = daemon.start()
    table = write(
        client.create_table("t", max_bytes=2_200_000, **QUEUE),
        texts(100 if updated else 400, 20_000),
    )
    if updated:
        shorten(table, updated)
    client.checkpoint()
    before = write(table, texts(100, 20_000)).streams()
    daemon.stop(signal.SIGKILL)
    daemon.start()
    assert table.streams() == before


def test_texts_that_were_shortened_do_not_stop_a_restart(daemon):
    table = write(
        daemon.start("--memory-limit=48MiB").create_table("t", **QUEUE), texts(150, 100_000)
    )
    shorten(table, 150)
    before = write(table, texts(380, 100_000)).stats()
    daemon.stop()
    with pytest.raises(replayring.Unavailable, match="--memory-limit"):
        daemon.start("--memory-limit=16MiB")
    daemon.start("--memory-limit=48MiB")
    assert table.stats() == before


def test_disk_use_follows_the_real_sizes_of_texts(daemon):
    client = daemon.start()
    table = write(client.create_table("t", **QUEUE), texts(5000, 1))
    write(table, texts(15, 1_000_000), "dropped").drop_stream("dropped")
    write(table, texts(10, 1_000_000))
    shorten(table, 1)
    sizes = []
    for _ in range(2):
        client.checkpoint()
        sizes.append({path.name: path.stat().st_size for path in daemon.folder.glob("[pr]*")})
    assert sizes[0] == sizes[1]
    assert sum(map(len, daemon.files().values())) < 1.6 * table.stats().bytes


def test_records_that_were_dropped_are_not_resent(daemon):
    table = daemon.start().create_table("t", stream_capacity=9999)
    with table.writer("env") as writer, ThreadPoolExecutor() as pool:
        for value in range(300):
            if value == 100:
                drop = pool.submit(table.drop_stream, "env")
            writer.append(step(value))
            writer.flush()
        drop.result()
    assert stored(table)[0] >= 100


def test_verify_checks_the_spare_and_salvage_falls_back_on_it(daemon, tmp_path):
    write(daemon.start().create_table("t", stream_capacity=9), steps(3))
    daemon.stop()
    for name in ("checkpoint.spare", "checkpoint"):
        whole = (daemon.folder / name).read_bytes()
        (daemon.folder / name).write_bytes(whole.replace(b"format 2", b"format 3"))
        code, output = command("verify", daemon.folder)
        assert (code, f'{name}"' in output) == (1, True)
        assert "kept 3 records" in command("salvage", daemon.folder, tmp_path / name)[1]
        (daemon.folder / name).write_bytes(whole)


def test_the_largest_priority_and_ratio_survive_restarts(tmp_path):
    options = {"stream_capacity": 9, "fallback": "priority", "priority_alpha": 1}
    for run in range(3):
        with replayring.LocalServer("--data-dir", str(tmp_path)) as server:
            client = replayring.Client(server.address)
            with pytest.raises(replayring.InvalidArgument, match="at most 1e"):
                client.create_table("t", samples_per_insert=1e308, **options)
            table = client.create_table("t", samples_per_insert=1e12, **options)
            assert write(table, steps(1)).stats().size == run + 1
            table.update_priorities(table.sample(1).handles, 1e290)
            server.process.kill() if run == 0 else client.checkpoint()
