import signal

import numpy as np
import pytest

import replayring
from tests.support.processes import eventually, resident_bytes
from tests.support.records import steps, stored, write
from tests.support.stub import Refusal, Stub


def test_max_bytes_evicts_the_oldest_whatever_their_stream(make_table):
    table = write(make_table(max_bytes=45), steps(3), "old")
    write(table, steps(4), "new")
    assert (stored(table, "old"), table.stats().bytes) == ([2], 45)


def test_a_table_that_will_not_fit_draws_one_warning_with_the_sizes(caplog):
    with replayring.LocalServer("--memory-limit", "100MiB") as server:
        table = replayring.Client(server.address).create_table("t", stream_capacity=40)
        for stream in "abcd":
            write(table, {"frame": np.zeros((1, 1 << 20), np.uint8)}, stream)
        eventually(lambda: "will not fit" in caplog.text)
    assert caplog.text.count("will not fit") == 1
    assert "its 3 streams, with records of 1048576 bytes, will need 120.0 MiB" in caplog.text


def test_the_warning_counts_one_frame_of_a_stack(caplog):
    with replayring.LocalServer("--memory-limit", "100MiB") as server:
        table = replayring.Client(server.address).create_table(
            "t", stream_capacity=20_000, frame_stack={"obs": 4}
        )
        write(table, {"obs": np.zeros((1, 4, 84, 84), np.uint8)})
        eventually(lambda: "will not fit" in caplog.text)
    assert "with records of 7060 bytes" in caplog.text


@pytest.mark.measures_memory
@pytest.mark.parametrize("compression", [{}, {"other": "lz4"}])
def test_small_records_with_large_defaults_stay_within_the_limit(tmp_path, compression):
    defaults = {"latent": np.full(8000, 7, np.uint8), "other": np.ones(2000, np.uint8)}
    for is_restart in (False, True):
        with replayring.LocalServer("--memory-limit=64MiB", f"--data-dir={tmp_path}") as server:
            table = replayring.Client(server.address).create_table(
                "t", stream_capacity=1000, defaults=defaults, compression=compression
            )
            if not is_restart:
                write(table, {"value": np.arange(20_000)})
            held = table.read("env")
            assert held["value"].tolist() == list(range(19_000, 20_000))
            assert (held["latent"] == 7).all()
            assert (held["other"] == 1).all()
            assert resident_bytes(server.process.pid, "VmHWM") < (64 + 64) << 20


def test_a_write_that_cannot_be_resent_gets_its_defaults_whole_or_not_at_all():
    with replayring.LocalServer("--memory-limit=64MiB") as server:
        table = replayring.Client(server.address).create_table(
            "t", stream_capacity=10, defaults={key: np.ones(30_000, np.uint8) for key in "ab"}
        )
        with Stub(server.address) as stub:
            with pytest.raises(Refusal, match="out of memory"):
                stub.insert("env", {"value": np.arange(2000)})
            with pytest.raises(Refusal, match="Flush at least every 17895 records"):
                stub.insert("env", {"value": np.arange(20_000)})
            stub.insert("env", {"value": np.arange(200)})
        assert table.stats().inserted == 200


def test_the_rewards_that_returns_sum_count_towards_the_limit():
    with replayring.LocalServer("--memory-limit=64MiB") as server:
        table = replayring.Client(server.address).create_table("t", stream_capacity=999)
        outcome = {"done": np.zeros(999, bool), "reward": np.ones((999, 1000), np.float16)}
        write(table, {"next": outcome})
        with pytest.raises(replayring.ResourceExhausted, match="out of memory"):
            table.sample(16, n_step=999, timeout=0)
        assert len(table.sample(4, n_step=999)) == 4


def test_the_limit_covers_streams_parameters_and_replies():
    with replayring.LocalServer("--memory-limit", "16MiB") as server:
        client = replayring.Client(server.address, timeout=0)
        table = write(
            client.create_table("t", stream_capacity=9),
            {"x": np.ones((9, 1000), np.uint8)},
            timeout=20,
        )
        with pytest.raises(replayring.ResourceExhausted, match="--memory-limit"):
            table.sample(100_000)
        with pytest.raises(replayring.ResourceExhausted, match="--memory-limit"):
            client.publish("policy", {"w": np.zeros(15 << 20, np.uint8)})
        with pytest.raises(replayring.Timeout, match="--memory-limit"):
            table.vector_writer([str(number) for number in range(50_000)])
        for _ in range(20):
            assert table.sample(5000, timeout=20).data["x"].all()


@pytest.mark.measures_memory
def test_indexes_count_against_the_limit():
    """Each record is one byte, and a trajectory and a fresh window of its own."""
    with replayring.LocalServer("--memory-limit", "64MiB") as server:
        table = replayring.Client(server.address).create_table(
            "t", stream_capacity=10**9, slice_len=1, fallback="priority"
        )
        before = resident_bytes(server.process.pid)
        writer = table.writer("env")
        writer.extend({"next": {"done": np.ones(5_000_000, bool)}})
        with pytest.raises(replayring.Timeout, match="--memory-limit"):
            writer.close(timeout=2)
        assert resident_bytes(server.process.pid, "VmHWM") < before + 80 * 2**20
        assert len(table.sample(1)) == 1
        table.client.drop_table("t")
        with pytest.raises(replayring.NotFound):
            writer.close()


def noise(count, size, seed=0):
    """Rows that compress to between a half and all of their size."""
    random = np.random.default_rng(seed)
    rows = random.integers(0, 256, (count, size), np.uint8)
    return {"frame": rows * (np.arange(size) < random.integers(size // 2, size, (count, 1)))}


def test_replacing_is_never_growth():
    with replayring.LocalServer("--memory-limit", "128MiB") as server:
        client = replayring.Client(server.address, timeout=10)
        options = {"stream_capacity": 10**6, "max_bytes": 1 << 22, "compression": {"frame": "lz4"}}
        compressed = write(client.create_table("compressed", **options), noise(999, 9999))
        large = {"x": np.ones((1, 16 << 20), np.uint8)}
        single = write(client.create_table("single", stream_capacity=1), large)
        weights = np.ones(36 << 20, np.uint8)
        client.publish("policy", {"w": weights, "note": ""})
        filler = client.create_table("filler", stream_capacity=10**6).writer("env")
        for _ in range(70):
            filler.extend({"x": np.zeros((1024, 1024), np.uint8)})
        with pytest.raises(replayring.Timeout, match="90% of its --memory-limit"):
            filler.flush(timeout=2)

        with compressed.writer("env") as writer:
            for seed in range(60):
                writer.extend(noise(1, 9999, seed))
                writer.flush()
        assert compressed.update(compressed.sample(50).handles, noise(50, 9999)).updated.any()
        assert write(single, large).stats().inserted == 2
        client.publish("policy", {"w": weights, "note": "a little longer" * 9})
        client.drop_table("filler")
        with pytest.raises(replayring.NotFound):
            filler.close()


def test_max_bytes_holds_when_updates_make_values_longer(daemon):
    options = {"stream_capacity": 9999, "max_bytes": 1 << 20, "compression": {"frame": "lz4"}}
    table = write(
        daemon.start().create_table("t", **options), {"frame": np.zeros((3600, 9999), "u1")}
    )
    assert table.stats().size == 3600
    table.update(table.sample(3600).handles, noise(3600, 9999))
    assert 0 < table.stats().bytes <= 1 << 20
    held = write(table, noise(1, 9999), "other").streams()
    daemon.stop(signal.SIGKILL)
    daemon.start()
    assert table.streams() == held


def test_the_warning_goes_by_the_real_size_of_compressed_records(caplog):
    with replayring.LocalServer("--memory-limit", "100MiB") as server:
        client = replayring.Client(server.address)
        options = {"stream_capacity": 20_000, "compression": {"frame": "lz4"}}
        write(client.create_table("blank", **options), {"frame": np.zeros((99, 9999), np.uint8)})
        write(client.create_table("noisy", **options), noise(99, 9999))
        eventually(lambda: "will not fit" in caplog.text)
    assert ('"noisy" will not' in caplog.text, '"blank"' in caplog.text) == (True, False)
