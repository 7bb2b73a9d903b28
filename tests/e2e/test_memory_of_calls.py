"""What calls in progress hold counts against the memory limit, however slow their callers."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from google.protobuf.message_factory import GetMessageClass

import replayring
from replayring.v1 import service_pb2 as pb
from tests.support.monitoring import figures
from tests.support.processes import announced, cli, eventually, resident_bytes
from tests.support.proxy import Proxy
from tests.support.records import write

MIB = 1 << 20
LIMIT = 96 * MIB
# docs/durability.md gives this beside the limit.
BESIDE = 64 * MIB
CALLERS = 24
SERVICE = pb.DESCRIPTOR.services_by_name["ReplayService"]


def frames(count, size=MIB):
    return {"frame": np.zeros((count, size), np.uint8), "step": np.arange(count)}


def leaf(name, dtype, shape, offset, size):
    tensor = {"dtype": f"D_TYPE_{dtype}", "shape": shape, "offset": offset, "size": size}
    return {"key": {"path": [name]}, "tensor": tensor}


def request_type(method):
    return GetMessageClass(SERVICE.methods_by_name[method].input_type)


def messages_of_each_rpc(ticket=b""):
    """Those that can be large, are. The table "paced" holds back all writes."""
    frame = leaf("frame", "UINT8", [8, MIB], 0, 8 * MIB)
    step = leaf("step", "INT64", [8], 8 * MIB, 64)
    handles = leaf("", "INT64", [8, 2], 8 * MIB, 128)["tensor"]
    many_handles = leaf("", "INT64", [1 << 18, 2], 0, 4 * MIB)["tensor"]
    priorities = leaf("", "FLOAT64", [1 << 18], 0, 2 * MIB)["tensor"]
    data = bytes(8 * MIB + 128)
    schema = {"leaves": [leaf("frame", "UINT8", [MIB], 0, 0), leaf("step", "INT64", [], 0, 0)]}
    records = {"leaves": [frame, step]}
    default = {
        "key": {"path": ["x"]},
        "dtype": "D_TYPE_UINT8",
        "shape": [MIB // 2],
        "value": bytes(MIB // 2),
    }
    leases = {"table": "t", "view": "queue", "receipt": ticket * 65_536}
    patch = {"handles": handles, "patch": {"leaves": [frame]}, "data": data}
    fields = {
        "CreateTable": {"table": "small", "options": {"stream_capacity": 1}},
        "DescribeTable": {"table": "wide", "list_streams": True},
        "ListTables": {},
        "ClearTable": {"table": "small"},
        "DropTable": {"table": "small"},
        "DropStream": {"table": "t", "stream": "nothing"},
        "EndStreams": {"table": "t"},
        "ProposeSchema": {"table": "t", "schema": schema},
        "CreateView": {"table": "t", "view": "v", "options": {"fallback": "FALLBACK_EPOCH"}},
        "DropView": {"table": "t", "view": "v"},
        "Alter": {"table": "wide", "options": {"defaults": [default]}, "changed": ["defaults"]},
        "ListEpisodes": {"table": "episodes", "total": {"path": ["step"]}},
        "Stats": {},
        "Checkpoint": {},
        "Insert": {"table": "paced", "stream": "env", "records": records, "data": data},
        "Sample": {"table": "t", "slices": 24},
        "CanSample": {"table": "t", "slices": 1},
        "ShareMemory": {},
        "OpenLocalChannel": {},
        "Read": {"table": "t", "stream": "env"},
        "Update": {"table": "t", **patch},
        "UpdatePriorities": {
            "table": "t",
            "handles": many_handles,
            "priorities": priorities,
            "data": data,
        },
        "Renew": leases,
        "Acknowledge": leases | patch,
        "Release": leases,
        "Publish": {"name": "policy", "parameters": {"leaves": [frame]}, "data": data},
        "Fetch": {"name": "policy"},
        "DescribeShard": {},
        "DrainShard": {},
        "Locate": {"table": "wide", "streams": [f"{n:0200}" for n in range(2000)]},
    }
    calls = {name: [request_type(name)(**given)] for name, given in fields.items()}
    chunk = {"sequence": 1, "run_streams": [0], "run_lengths": [8]}
    calls["Write"] = [
        pb.WriteRequest(open={"table": "paced", "streams": ["env"], "writer_id": 1}),
        pb.WriteRequest(schema=schema),
        pb.WriteRequest(chunk=chunk, data=data[: 8 * MIB + 64]),
    ]
    return {name: [message.SerializeToString() for message in calls[name]] for name in calls}


@contextlib.contextmanager
def limited_daemon(limit, folder, *flags):
    """Also checks that its resident size never passed what the manual allows."""
    flags = [*flags, "--memory-limit", str(limit), *(["--data-dir", str(folder)] if folder else [])]
    with replayring.LocalServer(*flags) as server, replayring.Client(server.address) as client:
        yield server, client
        assert resident_bytes(server.process.pid, "VmHWM") < 1.1 * limit + BESIDE


def memory_used(server):
    """The command line tries again if gRPC, past its quota, ends the call."""
    return json.loads(cli("stats", "--json", "--address", server.address))["shards"][0][
        "memory_used"
    ]


def await_calm(metrics, calls):
    """Until the calls have ended, or the daemon has taken all of them that it will for now.

    It asks the metrics, since a recent gRPC takes no new connection while its quota is full.
    """
    seen = None
    for _ in range(20):
        time.sleep(0.03)
        before, seen = seen, figures(metrics)["memory_used_bytes",]
        if all(call.done() for call in calls) or seen == before:
            return


@contextlib.contextmanager
def crowd(server, method, requests, is_paused):
    """Callers that get nothing of their replies, or get them slowly."""
    options = [("grpc.max_receive_message_length", -1)]
    with Proxy(server.address) as proxy, grpc.insecure_channel(proxy.address, options) as channel:
        grpc.channel_ready_future(channel).result(20)
        proxy.bytes_a_second = 300 * MIB
        with proxy.holding_replies() if is_paused else contextlib.nullcontext():
            call = channel.stream_stream(f"/{SERVICE.full_name}/{method}")
            yield [call(iter(requests)) for _ in range(CALLERS)]


@pytest.mark.measures_memory
@pytest.mark.parametrize("has_folder", [False, True], ids=["memory", "folder"])
@pytest.mark.parametrize("compression", [None, {"frame": "lz4"}], ids=["plain", "lz4"])
def test_every_rpc_with_slow_and_paused_callers(tmp_path, compression, has_folder):
    flags = "--metrics-listen", "127.0.0.1:0"
    with limited_daemon(LIMIT, has_folder and tmp_path, *flags) as (server, client):
        metrics = announced(server, "metrics")
        options = {"stream_capacity": 32, "compression": compression}
        table = write(client.create_table("t", fallback="priority", **options), frames(32))
        queue = table.view("queue", slice_len=1, cross_episodes=True, fallback="none", lease=600)
        messages = messages_of_each_rpc(queue.sample(8, keys=["step"]).receipt)
        assert set(messages) == set(SERVICE.methods_by_name)
        paced = client.create_table("paced", samples_per_insert=1, ratio_tolerance=1, **options)
        write(paced, frames(1))
        wide = client.create_table("wide", stream_capacity=1)
        wide.vector_writer([f"{n:0200}" for n in range(5000)]).close()
        ends = {"step": np.arange(200_000), "next": {"done": np.ones(200_000, bool)}}
        write(client.create_table("episodes", stream_capacity=200_000), ends)
        for method, requests in messages.items():
            for is_paused in (False, True):
                with crowd(server, method, requests, is_paused) as calls:
                    await_calm(metrics, calls)
                    peak = resident_bytes(server.process.pid, "VmHWM")
                    assert peak < 1.1 * LIMIT + BESIDE, method
        assert len(table.sample(24)) == 24


@pytest.mark.measures_memory
def test_inserts_that_wait_are_counted():
    with limited_daemon(256 * MIB, None) as (server, client):
        paced = client.create_table(
            "paced", stream_capacity=9, samples_per_insert=1, ratio_tolerance=1
        )
        write(paced, frames(1))
        with grpc.insecure_channel(server.address) as channel:
            insert = channel.unary_unary(f"/{SERVICE.full_name}/Insert")
            request = messages_of_each_rpc()["Insert"][0]
            calls = [insert.future(request) for _ in range(8)]
            eventually(lambda: paced.stats().waiting_writers == len(calls))
            assert memory_used(server) > 64 * MIB
        eventually(lambda: memory_used(server) < 4 * MIB)


@pytest.mark.measures_memory
def test_the_log_does_not_keep_the_uncompressed_message(tmp_path):
    with limited_daemon(64 * MIB, tmp_path) as (_, client):
        table = client.create_table("t", stream_capacity=9, compression={"frame": "lz4"})
        with table.writer("env") as writer:
            for _ in range(20):
                writer.extend(frames(40))
        assert table.stats().inserted == 800


@pytest.mark.measures_memory
@pytest.mark.parametrize("has_folder", [False, True], ids=["memory", "folder"])
def test_many_writers_of_large_records_stay_inside_a_small_pod(tmp_path, has_folder):
    limit = 512 * MIB * 4 // 5
    with limited_daemon(limit, has_folder and tmp_path) as (server, client):
        table = client.create_table("t", stream_capacity=11)

        def act(stream):
            with replayring.Client(server.address) as own:
                write(own.table("t"), frames(40), str(stream), max_bytes=16 * MIB)

        with ThreadPoolExecutor(32) as pool:
            list(pool.map(act, range(32)))
        assert table.stats().inserted == 32 * 40
        assert resident_bytes(server.process.pid, "VmHWM") < 512 * MIB
