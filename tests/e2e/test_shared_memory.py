"""Batches through lent memory, and into a caller's own."""

import contextlib
import fcntl
import mmap
import os
import socket
import struct
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
import torch
from tensordict import TensorDict

import replayring
from replayring._transport.memfd import F_ADD_SEALS, F_SEAL_SHRINK, create_memfd
from replayring.v1 import service_pb2 as pb
from tests.support.processes import eventually, output_of, script
from tests.support.records import assert_same_bits, episodes, steps, write

SIZE = 1 << 20


def wide(count):
    return steps(count) | {"wide": np.repeat(np.arange(count)[:, None], 1024, axis=1)}


def is_shared(batch):
    address = batch.data["wide"].ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, stop = (int(edge, 16) for edge in line.split()[0].split("-"))
        if start <= address < stop:
            return "replayring-batch" in line
    return False


def buffers_in(server):
    return Path(f"/proc/{server.process.pid}/maps").read_text().count("memfd:")


def check(batch):
    assert (batch.data["wide"] == batch.handles["position"][..., None]).all()
    return batch


@pytest.fixture
def own():
    with (
        replayring.LocalServer() as server,
        replayring.Client(server.address) as client,
        # A local writer's sockets and buffer would outlast it for a moment, and be counted.
        replayring.Client(server.address, shared_memory=False) as filler,
    ):
        write(filler.create_table("t", stream_capacity=999, slice_len=4), wide(999))
        yield server, client.table("t")


@pytest.mark.local_channel
def test_a_buffer_is_reused_only_after_its_arrays_are_gone(own):
    server, table = own
    assert [is_shared(check(table.sample(4))) for _ in range(3)] == [False, True, True]
    assert buffers_in(server) == 1
    batch = table.sample(4)
    view, expected = batch.to_tensordict()["wide"][1, 2:], batch.data["wide"][1, 2:].copy()
    del batch
    hoard = [table.sample(4) for _ in range(30)]
    assert np.array_equal(view, expected)
    assert sum(is_shared(check(batch)) for batch in hoard) == 7
    view[...] = 0
    del hoard, view
    # A larger batch replaces them.
    assert [is_shared(check(table.sample(100))) for _ in range(12)][-2:] == [True, True]
    last = table.sample(4)
    table.client.close()
    eventually(lambda: buffers_in(server) == 0)
    assert is_shared(check(last))


def test_the_wire_is_used_if_asked_or_if_memory_cannot_be_shared(own, monkeypatch):
    server, _ = own
    unwilling = replayring.Client(server.address, shared_memory=False).table("t")
    assert not any(is_shared(check(unwilling.sample(4))) for _ in range(3))

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", full)
    unable = replayring.Client(server.address).table("t")
    assert not any(is_shared(check(unable.sample(4))) for _ in range(3))


@pytest.mark.local_channel
def test_a_python_without_memfd_create_shares_memory_too(own):
    server, table = own
    write(table.client.create_table("t2", stream_capacity=99), wide(99))
    code = f"""
import fcntl, os
for module, name in ((os, "memfd_create"), (fcntl, "F_ADD_SEALS"), (fcntl, "F_SEAL_SHRINK")):
    vars(module).pop(name, None)
import replayring
table = replayring.Client({server.address!r}).table("t2")
batches = [table.sample(9) for _ in range(3)]
print("replayring-batch" in open("/proc/self/maps").read())
"""
    assert output_of(sys.executable, "-c", code) == "True\n"


def test_a_client_in_another_network_namespace_gets_the_wire(tmp_path):
    with replayring.LocalServer(listen=f"unix:{tmp_path}/socket") as server:
        table = write(
            replayring.Client(server.address).create_table("t", stream_capacity=99), wide(99)
        )
        code = """
            batches = [table.sample(9) for _ in range(3)]
            maps = open("/proc/self/maps").read()
            print(batches[2].data["wide"].shape, "replayring-batch" in maps)
        """
        with script(table, code, "unshare", "-rn") as process:
            assert process.stdout.readline() == "(9, 1024) False\n"


@pytest.mark.local_channel
def test_nothing_is_left_after_a_crash_of_either_side(own):
    server, table = own
    before = set(os.listdir("/dev/shm")), len(os.listdir(f"/proc/{server.process.pid}/fd"))
    with script(table, "kept = [table.sample(4) for _ in range(6)]; print(); input()") as process:
        process.stdout.readline()
        assert buffers_in(server) == 3
    eventually(
        lambda: (
            (set(os.listdir("/dev/shm")), len(os.listdir(f"/proc/{server.process.pid}/fd")))
            == before
        )
    )
    assert buffers_in(server) == 0

    batch = [table.sample(4) for _ in range(2)][1]
    table.sample(4)
    server.process.kill(), server.stop()
    assert is_shared(check(batch))
    with replayring.LocalServer(listen=server.address):
        table = write(table.client.create_table("t", stream_capacity=99), wide(99))
        assert [is_shared(check(table.sample(16))) for _ in range(3)] == [False, True, True]


def test_a_forked_child_keeps_its_batch(own):
    code = """
        table.sample(4)
        batch = table.sample(4)
        expected, (reader, writer) = batch.data["wide"].copy(), os.pipe()
        if os.fork() == 0:
            os.read(reader, 1)
            print((batch.data["wide"] == expected).all(), flush=True)
            os._exit(0)
        del batch
        for _ in range(5):
            table.sample(4)
        os.write(writer, b"!")
        os.wait()
    """
    with script(own[1], code) as process:
        assert process.stdout.readline() == "True\n"


class Lender(contextlib.ExitStack):
    """A client that goes through the handshake by hand."""

    def __init__(self, server):
        super().__init__()
        self.channel = self.enter_context(grpc.insecure_channel(server.address))
        self.invitation = pb.ShareMemoryResponse.FromString(self.call("ShareMemory", b""))

    def call(self, method, message):
        return self.channel.unary_unary(f"/replayring.v1.ReplayService/{method}")(message)

    def make_file(self, seals=F_SEAL_SHRINK, allocate=os.posix_fallocate):
        file = create_memfd("lent")
        self.callback(os.close, file)
        os.ftruncate(file, SIZE), allocate(file, 0, SIZE)
        fcntl.fcntl(file, F_ADD_SEALS, seals)
        return file

    def lend(self, *files, secret=None):
        connection = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        connection.connect(f"\0replayring-{self.invitation.socket}")
        socket.send_fds(connection, [secret or self.invitation.secret], files)
        answer = connection.recv(8)
        return struct.unpack("<Q", answer)[0] if answer else None

    def sample(self, buffer, serial, slices=1):
        request = pb.SampleRequest(
            table="t", slices=slices, shared_buffer=buffer, shared_serial=serial
        )
        reply = pb.SampleResponse.FromString(self.call("Sample", request.SerializeToString()))
        assert bool(reply.data) != bool(reply.shared_size)
        return reply.shared_size


def test_an_unsafe_buffer_is_refused(own, tmp_path):
    server, _ = own
    (tmp_path / "file").write_bytes(bytes(SIZE))
    with Lender(server) as lender, (tmp_path / "file").open("r+b") as plain:
        descriptors = len(os.listdir(f"/proc/{server.process.pid}/fd"))
        assert lender.lend(lender.make_file(), secret=b"guess") is None
        assert lender.lend() is None
        assert lender.lend(plain.fileno(), plain.fileno()) is None
        assert lender.lend(lender.make_file(seals=0)) is None
        assert lender.lend(lender.make_file(allocate=lambda *_: None)) is None
        f_seal_seal, f_seal_write = 1, 8
        for seal in (f_seal_seal, f_seal_write):
            assert lender.lend(lender.make_file(seals=F_SEAL_SHRINK | seal)) is None
        eventually(lambda: len(os.listdir(f"/proc/{server.process.pid}/fd")) == descriptors)
        assert buffers_in(server) == 0


def test_a_buffer_gets_its_own_batches_and_nothing_else(own):
    with Lender(own[0]) as lender:
        file = lender.make_file()
        memory = lender.enter_context(mmap.mmap(file, SIZE))
        buffer = lender.lend(file)
        for spoil in (lambda: os.ftruncate(file, 0), lambda: memory.madvise(mmap.MADV_REMOVE)):
            with pytest.raises(PermissionError):
                spoil()
        size = lender.sample(buffer, 5)
        contents = memory[:]
        assert (any(contents[:size]), any(contents[size:])) == (True, False)
        # A late call, a repeated one, another's id and a batch that is too large.
        for arguments in [(buffer, 4), (buffer, 5), (buffer ^ 2, 6), (buffer, 7, 99)]:
            assert lender.sample(*arguments) == 0
        assert memory[:] == contents


@pytest.mark.parametrize(
    "options", [{}, {"slice_len": 3}, {"slice_len": 3, "strict_length": False}]
)
def test_out_gets_what_sample_returns(make_table, options):
    tables = [write(make_table(seed=1, **options), episodes(2, 7)) for _ in range(2)]
    leading = (5, 3) if options == {"slice_len": 3} else (5 * options.get("slice_len", 1),)
    out = TensorDict(value=torch.zeros(leading, dtype=torch.int64), batch_size=leading)
    keys = ["value", *([("next", "truncated")] if options else [])]
    if options:
        out["next", "truncated"] = torch.zeros(*leading, 1, dtype=torch.bool)
    for _ in range(3):
        expected, batch = tables[0].sample(5, keys=keys), tables[1].sample(5, out=out)
        assert_same_bits(batch.data, expected.data)
        assert batch.data["value"].ctypes.data == out["value"].data_ptr()
        assert batch.to_tensordict().batch_size == expected.handles.shape


def test_a_bad_out_consumes_nothing(make_table):
    table = make_table(slice_len=3)
    good = np.zeros((2, 3), np.int64)
    with pytest.raises(replayring.Timeout, match="empty"):
        table.sample(2, timeout=0, out={"value": good})
    write(table, steps(6))
    for out, message in [
        ({"value": good[:1]}, r"must be int64\[2, 3\]"),
        ({"value": good.astype(float)}, "not float64"),
        ({"value": good.tolist()}, "writable"),
        ({"value": np.broadcast_to(np.int64(0), (2, 3))}, "writable"),
        ({"other": good}, "not in the schema"),
        ({"other": np.zeros((2, 3, 1), bool)}, "not in the schema"),
    ]:
        with pytest.raises(replayring.InvalidArgument, match=message):
            table.sample(2, out=out)
    strided = np.zeros((3, 2), np.int64).T
    assert table.sample(2, out={"value": strided}).fresh.all()
    assert strided.tolist() == [[0, 1, 2], [3, 4, 5]]
