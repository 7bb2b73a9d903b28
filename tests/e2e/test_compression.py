import json

import grpc
import numpy as np
import pytest

import replayring
from replayring.v1 import service_pb2 as pb
from replayring.v1 import tensor_pb2
from tests.support.cluster import names_on
from tests.support.frames import atari_frames
from tests.support.processes import cli
from tests.support.records import assert_same_bits, episodes, write

CODECS = pytest.mark.parametrize("codec", ["lz4", "zstd"])


def game(*lengths):
    records = episodes(*lengths)
    records["next"]["pixels"] = atari_frames("Breakout", 64)[: sum(lengths)].copy()
    # It cannot be compressed.
    records["noise"] = np.random.default_rng(0).bytes(sum(lengths) * 64)
    records["noise"] = np.frombuffer(records["noise"], np.float32).reshape(-1, 16)
    return records


def options(codec):
    return {"compression": {"next": {"pixels": codec}, "noise": codec}}


@CODECS
@pytest.mark.parametrize("asks", [True, False], ids=["client expands", "daemon expands"])
@pytest.mark.parametrize(
    "shape", [{}, {"slice_len": 4}, {"slice_len": 4, "strict_length": False, "pad_output": True}]
)
def test_a_compressed_table_serves_what_a_plain_one_does(
    make_table, codec, asks, shape, monkeypatch
):
    if not asks:
        monkeypatch.setattr("replayring._sample.sampler.accepted_codecs", list)
    plain, packed = (
        write(make_table(40, seed=1, **shape, **more), game(20, 2, 42))
        for more in ({}, options(codec))
    )
    assert packed.stats().bytes < plain.stats().bytes / 8
    assert packed.options["compression"] == {("next", "pixels"): codec, ("noise",): codec}
    for arguments in ({}, {"keys": ["noise"]}, {"pad_value": 7}):
        batches = [table.sample(20, **arguments) for table in (plain, packed)]
        assert_same_bits(batches[1].data, batches[0].data)
    batch = packed.sample(3)
    assert batch.to_tensordict()["next", "pixels"].shape == (*batch.handles.shape, 210, 160, 3)
    assert_same_bits(packed.read("env"), plain.read("env"))


@CODECS
def test_only_a_client_that_asks_gets_compressed_bytes(server, make_table, codec):
    table = write(make_table(**options(codec)), game(1))
    frame = game(1)["next"]["pixels"].tobytes()
    with grpc.insecure_channel(server.address) as channel:
        sample = channel.unary_unary("/replayring.v1.ReplayService/Sample")

        def data(*accepted):
            request = pb.SampleRequest(table=table.name, slices=1, accepted_codecs=accepted)
            return pb.SampleResponse.FromString(sample(request.SerializeToString())).data

        own = tensor_pb2.Codec.Value(f"CODEC_{codec.upper()}")
        assert frame in data()
        assert frame in data(3 - own)
        assert len(data(own)) < len(frame) / 8


@CODECS
def test_updates_survive_restarts_and_the_disk_stays_small(tmp_path, codec):
    expected = game(64)
    with replayring.LocalServer("--data-dir", str(tmp_path)) as server:
        table = replayring.Client(server.address).create_table(
            "t", stream_capacity=99, slice_len=32, **options(codec)
        )
        batch = write(table, expected).sample(2)
        pixels, top = batch.data["next"]["pixels"], np.zeros((32, 210), bool)
        top[:, :50] = True
        table.update(batch.handles[0], {"next": {"pixels": pixels[1]}})
        table.update(batch.handles[1], {"next": {"pixels": 255 - pixels[1]}}, mask=top)
        with pytest.raises(replayring.InvalidArgument, match=r"expected uint8\[32, 210, 160, 3\]"):
            table.update(batch.handles[0], {"next": {"pixels": pixels[0, :, 1:]}})
        table.client.checkpoint()
        write(table, expected, "after the checkpoint")
        server.process.kill()
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 3 * pixels.nbytes / 8
    with replayring.LocalServer("--data-dir", str(tmp_path)) as server:
        table = replayring.Client(server.address).table("t")
        assert_same_bits(table.read("after the checkpoint"), expected)
        expected["next"]["pixels"][:32] = pixels[1]
        expected["next"]["pixels"][32:, :50] = 255 - pixels[1, :, :50]
        assert_same_bits(table.read("env"), expected)


def test_it_works_across_shards_and_from_the_command_line(start_shards):
    cluster = start_shards(2)
    flags = ["--address", cluster.listed[0], "--stream-capacity", "99", "--max-bytes", "200kB"]
    described = cli(
        "table", "create", "t", *flags, "--compression", json.dumps(options("zstd")["compression"])
    )
    assert '"pixels": zstd' in described
    table = cluster.client().table("t")
    for name in names_on(table):
        write(table, game(64), name)
    batch = table.sample(50)
    assert table.stats().size > 2 * 8, "max_bytes counts compressed bytes"
    assert np.array_equal(
        batch.data["next"]["pixels"], game(64)["next"]["pixels"][batch.data["value"]]
    )


@pytest.mark.parametrize(
    ("compression", "message"),
    [
        ("lz4", "must map keys"),
        ({"noise": "gzip"}, "gzip"),
        ({"pixels": "lz4"}, 'compression: key "pixels" is not in the schema'),
        ({("next", "done"): "lz4"}, "must be several numbers"),
    ],
)
def test_a_bad_compression_is_refused(make_table, compression, message):
    with pytest.raises(replayring.InvalidArgument, match=message):
        write(make_table(slice_len=2, compression=compression), game(2))


@CODECS
def test_a_record_that_grows_when_compressed_does_not_end_its_writer(make_table, codec):
    noise = np.frombuffer(np.random.default_rng(0).bytes(4120), np.uint8)
    table = make_table(max_bytes=4130, compression={"x": codec})
    write(table, {"x": np.stack([noise, noise * 0])})
    assert table.stats().inserted == 2
