"""Calls that take long, on a table "big" with a key "x".

Each is a generator of the call to time. Between two, it puts the table back as it was.
"""

import itertools

import grpc
import numpy as np

from replayring.v1 import service_pb2 as pb
from tests.support.records import write

_STREAMS, _CAPACITY = 10, 1_000_000


def _huge_sample(client):
    table = client.create_table("big", stream_capacity=20, slice_len=1, cross_episodes=True)
    with table.vector_writer([str(number) for number in range(50_000)]) as writer:
        writer.extend({"x": np.zeros((50_000, 20)), "y": np.zeros((50_000, 20, 4), np.float32)})
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    request = pb.SampleRequest(table="big", slices=1_000_000, fresh=False).SerializeToString()
    with grpc.insecure_channel(client.address, options) as channel:
        # Left as bytes, so that the caller takes no core.
        call = channel.unary_unary("/replayring.v1.ReplayService/Sample")
        while True:
            yield lambda: call(request)


def _masked_update(client):
    frames = np.random.default_rng(0).integers(0, 4, (1040, 3, 64, 64), np.uint8)
    table = client.create_table(
        "big", stream_capacity=1040, slice_len=1, cross_episodes=True, compression={"y": "zstd"}
    )
    handles = write(table, {"x": np.zeros(1040), "y": frames}).sample(1040).handles.ravel()
    mask = np.broadcast_to([True, False, True], (1040, 3))
    while True:
        yield lambda: table.update(handles, {"y": frames}, mask)


def _drop(client):
    while True:
        table = client.create_table("big", stream_capacity=3_000_000, compression={"y": "lz4"})
        write(table, {"x": np.zeros(3_000_000), "y": np.zeros((3_000_000, 64), np.uint8)})
        # Or the call would share the daemon with the saving of these records.
        client.checkpoint()
        yield lambda: client.drop_table("big")


def _idle_checkpoint(client):
    table = client.create_table("big", stream_capacity=5_000_000, slice_len=1)
    write(table, {"x": np.zeros(5_000_000, np.uint8), "next": {"done": np.ones(5_000_000, bool)}})
    client.checkpoint()
    while True:
        yield lambda: [client.checkpoint() for _ in range(10)]


def _fill(table):
    """Episodes of 100 steps."""
    steps = np.arange(_CAPACITY)
    records = {"x": steps.astype(np.float32), "next": {"done": steps % 100 == 99}}
    for stream in range(_STREAMS):
        write(table, records, str(stream), resume=True)
    assert table.stats().size == _STREAMS * _CAPACITY
    table.client.checkpoint()
    return table


def _ten_million(client):
    """With priorities, which are the most that a view keeps for each record."""
    options = {"stream_capacity": _CAPACITY, "slice_len": 16, "fallback": "priority"}
    table = _fill(client.create_table("big", **options))
    handles = table.sample(10_000, fresh=False).handles[:, 0]
    table.update_priorities(handles, np.random.default_rng(0).exponential(size=len(handles)))
    return table


def _build_view(client):
    table = _ten_million(client)
    while True:
        yield lambda: table.view("late", slice_len=32, fallback="priority")
        assert table.view("late").sample(1).data["x"].shape == (1, 32)
        table.drop_view("late")


def _alter_slice_len(client):
    table = _ten_million(client)
    for length in itertools.cycle((32, 16)):
        yield lambda length=length: table.alter(slice_len=length)
        assert table.sample(1).data["x"].shape == (1, length)


def _alter_alpha(client):
    table = _ten_million(client)
    for alpha in itertools.cycle((0.75, 0.5)):
        yield lambda alpha=alpha: table.alter(priority_alpha=alpha)
        assert table.options["priority_alpha"] == alpha


def _lower_capacity(client):
    table = _ten_million(client)
    while True:
        yield lambda: table.alter(stream_capacity=_CAPACITY // 10, evict=True)
        assert table.stats().size == _STREAMS * _CAPACITY // 10
        table.alter(stream_capacity=_CAPACITY)
        _fill(table)


def _add_keys(client):
    table = _ten_million(client)
    for key in map("added-{}".format, itertools.count()):
        yield lambda key=key: table.add_keys({key: np.ones(4, np.float32)})
        assert table.read("0", 0, 1)[key].sum() == 4


LONG_CALLS = {
    "sampling 1M slices of 50,000 streams": _huge_sample,
    "a masked update of 12.8 MB of a zstd key": _masked_update,
    "dropping 3M compressed rows": _drop,
    "ten checkpoints of 5M unchanged episodes": _idle_checkpoint,
    "building a view of 10M records": _build_view,
    "altering their `slice_len`": _alter_slice_len,
    "altering their `priority_alpha`": _alter_alpha,
    "evicting 9M of them by a lower capacity": _lower_capacity,
    "`add_keys` on them": _add_keys,
}
