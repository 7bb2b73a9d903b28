"""Random tables come back from an export as they were, and TensorDict sees the same records."""

import base64
import json
import math
import random

import numpy as np
import pytest
import torch
from tensordict import TensorDict

from replayring._records.dtypes import BY_WIRE
from replayring.v1 import service_pb2 as pb
from tests.support.cluster import Cluster
from tests.support.processes import IS_LONG
from tests.support.records import leaves

pytestmark = pytest.mark.filterwarnings("ignore:.*import_memmap (gives|reads)")

NAMES = ["shape", "device", "_type", "_class", "_names", "_format_version", "type", "dtype", "data"]
NAMES += ["batch_size", "keys", "names", "_tensordict", "shape~1", "0", "is_nested"]
NAMES += ["meta.json", "replayring.json", "replayring.priorities", "records.bin", "x", "x.memmap"]
NAMES += ["a/b", "a%2Fb", "/", "../up", ".", "..", " ", "\0", "\n", "\\", "%", "A", "a", "CON"]
NAMES += ["\xe9", "e\u0301", "表" * 85, "😀", "k" * 248, "k" * 250, "k" * 256, "/" * 256]
SHAPES = [(), (), (), (1,), (2,), (2, 3), (0,), (2, 0), (0, 2)]
TEXTS = ["", "plain", "é表😀", 'a,\n"b"\\', "\0\r\u2028", "]}", "pickle.pkl", "[1]"]
DOCUMENTS = [None, True, 2**70, 0.1, math.nan, -math.inf, {"shape": [1]}, {}, *TEXTS]
LISTS = [[], [[]], [1, 2], ["a", "b"], [[1], [2]], [[1, 2], [3]], [[1, 2], [3, 4]], [None]]


def random_leaf(rng, dtype, shape):
    size = math.prod(shape)
    if not dtype.is_text:
        raw = np.frombuffer(rng.randbytes(size * dtype.numpy.itemsize), np.uint8)
        return (raw % 2 if dtype.name == "bool" else raw).view(dtype.numpy).reshape(shape)
    choices = {
        "string": TEXTS,
        "bytes": [b"", b"\xff\0\n", rng.randbytes(9)],
        "json": rng.sample(rng.choice([DOCUMENTS, LISTS, DOCUMENTS + LISTS]), rng.randint(1, 3)),
    }[dtype.name]
    return np.fromiter(rng.choices(choices, k=size), object, size).reshape(shape)


def random_schema(rng):
    """A layout with a leaf to count records by, and the dtype and shape of each leaf."""
    layout, fields = pb.CreateTableRequest().schema, {}
    # Most of the traps are in texts.
    dtypes = [dtype for dtype in BY_WIRE.values() for _ in range(3 if dtype.is_text else 1)]

    def add_leaf(key, dtype, shape):
        fields[key] = dtype, shape
        layout.leaves.add(key={"path": key}, tensor={"dtype": dtype.wire, "shape": shape})

    def fill(parent, batch_size):
        for name in rng.sample(NAMES, rng.randint(0 if parent else 2, 5)):
            key = (*parent, name)
            if len(key) < 3 and rng.random() < 0.3:
                own = batch_size + rng.choice([(), (), (2,)])
                names = [f"dim{i}" for i in range(len(own))]
                layout.nodes.add(key={"path": key}, batch_size=own, names=names)
                fill(key, own)
            else:
                add_leaf(key, rng.choice(dtypes), batch_size + rng.choice(SHAPES))

    fill((), ())
    add_leaf(("wide",), rng.choice([dtype for dtype in dtypes if not dtype.is_text]), (5,))
    if rng.random() < 0.2:
        add_leaf(("d" * 240,) * 32, rng.choice(dtypes), ())
    return layout, fields


def random_table(rng, client):
    layout, fields = random_schema(rng)
    options = {"stream_capacity": 9, "fallback": rng.choice(["window", "priority"])}
    if codec := rng.choice([None, "lz4", "zstd"]):
        options["compression"] = {"wide": codec}
    table = client.create_table("source", **options)
    request = pb.ProposeSchemaRequest(table=table.name, schema=layout)
    ask(table, 0, "ProposeSchema", request)
    for stream in rng.choices(rng.sample(NAMES, 3), k=rng.randint(1, 5)):
        count = rng.randint(1, 7)
        records = {key: random_leaf(rng, t, (count, *shape)) for key, (t, shape) in fields.items()}
        with table.vector_writer([stream]) as writer:
            handles = writer.route(records, [0] * count)
        if options["fallback"] == "priority":
            table.update_priorities(handles, rng.choices([0, 1e-30, 0.1, 7, 1e30], k=count))
    return table


def ask(table, shard, method, request):
    client = table.client
    return client._shards.call(
        shard, method, request.SerializeToString(), client._session.deadline()
    )


def contents(table):
    """The daemon's own bytes, which no fault of decoding can hide, and the priorities."""
    found, priorities = {}, []
    for stream in table.streams():
        request = pb.ReadRequest(table=table.name, stream=stream.name, priorities=True)
        reply = pb.ReadResponse.FromString(ask(table, stream.shard, "Read", request))
        tensors = [leaf.tensor for leaf in reply.records.leaves]
        found[stream.name] = (
            reply.records,
            [reply.data[tensor.offset : tensor.offset + tensor.size] for tensor in tensors],
            [gap - stream.oldest for gap in stream.gaps],
        )
        priorities += reply.priorities
    return found, priorities


def check_what_tensordict_sees(folder, table):
    loaded = TensorDict.load_memmap(folder, allow_pickle=False)
    index = json.loads((folder / "replayring.json").read_text())
    renamed = {tuple(key): name for key, name in index["renamed"]}
    streams = [leaves(table.read(stream.name)) for stream in table.streams()]
    for key in streams[0]:
        if list(key) in index["unlisted"]:
            continue
        expected = np.concatenate([stream[key] for stream in streams])
        seen = loaded.get(tuple(renamed.get(key[: i + 1], name) for i, name in enumerate(key)))
        if list(key) in index["base64"]:
            expected = np.frompyfunc(lambda raw: base64.b64encode(raw).decode(), 1, 1)(expected)
        if expected.dtype == object:
            assert json.dumps(seen.tolist()) == json.dumps(expected.tolist())
        else:
            assert (seen.shape, str(seen.dtype)) == (expected.shape, f"torch.{expected.dtype}")
            if expected.size:
                assert seen.flatten().view(torch.uint8).numpy().tobytes() == expected.tobytes()


@pytest.fixture(scope="module")
def shards():
    with Cluster(2) as cluster, cluster.start_all().client() as connected:
        yield connected


@pytest.mark.parametrize("seed", range(1000 if IS_LONG else 25))
def test_a_random_table_comes_back(seed, client, shards, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr("replayring._datasets._index.PIECE_BYTES", rng.choice([1, 500, 1 << 20]))
    for name in shards.list_tables():
        shards.drop_table(name)
    source = random_table(rng, rng.choice([client, shards]))
    expected, priorities = contents(source)
    for name, compressed in (("plain", False), ("compressed", True)):
        assert source.export_memmap(tmp_path / name, False, compressed=compressed)
        target = rng.choice([client, shards]).create_table(name, **source.options)
        assert target.import_memmap(tmp_path / name, progress=False) == source.stats().size
        assert contents(target) == (expected, pytest.approx(priorities))
    check_what_tensordict_sees(tmp_path / "plain", source)
    assert {path.name for path in tmp_path.iterdir()} == {"plain", "compressed"}
