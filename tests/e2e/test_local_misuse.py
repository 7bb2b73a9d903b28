"""Clients of the local channel that die, stall or send nonsense harm nobody else."""

import contextlib
import os
import random
import socket
import struct
import threading
import time
from pathlib import Path

import pytest

import replayring
from replayring.v1 import service_pb2 as pb
from tests.support.processes import eventually, paused
from tests.support.queues import QUEUE
from tests.support.raw_channel import RawChannel, frame, lent_frame
from tests.support.raw_requests import chunk, insert, opening, sample, start_write
from tests.support.records import steps, stored, write

READ = frame("Read", pb.ReadRequest(table="t", stream="full"))


def unix_sockets(pid):
    listed = Path(f"/proc/{pid}/net/unix").read_text().splitlines()
    links = set()
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.add(os.readlink(path))
    return links & {f"socket:[{line.split()[6]}]" for line in listed}


def memory_used(raw):
    return pb.StatsResponse.FromString(raw.over_grpc("Stats", [b""])[0].body).memory_used


@pytest.fixture
def raw():
    """Afterwards the daemon must serve, and hold no more than it did before."""
    with replayring.LocalServer() as server, replayring.Client(server.address) as client:
        pid, before = server.process.pid, unix_sockets(server.process.pid)
        with RawChannel(server.address) as channel:
            channel.pid, channel.table = pid, client.create_table("t", stream_capacity=1 << 20)
            channel.over_grpc("Insert", [insert(range(200_000), "full")])
            yield channel
            assert channel.connect().call("Sample", sample(1)).code == "OK"
        assert stored(channel.table, "full") == list(range(200_000))
        client.drop_table("t")
        client.close()
        eventually(lambda: unix_sockets(pid) <= before)
        eventually(lambda: "raw-channel" not in Path(f"/proc/{pid}/maps").read_text())
        eventually(lambda: memory_used(channel) < 100_000)
    assert server.process.returncode == 0


def cpu_ticks(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))


def test_idle_stalled_and_deaf_connections_cost_no_cpu(raw):
    for _ in range(100):
        raw.connect()
    raw.lend(4096)
    raw.connect().flood(READ * 100)
    raw.connect().sendall(frame("Insert", insert(range(9000)))[:-1])
    raw.connect().sendall(frame("Fetch", pb.FetchRequest(name="never")) + READ)
    half_closed = raw.connect()
    half_closed.sendall(READ)
    # Until the reply has begun, a half-close could cancel the call.
    half_closed.recv(1, socket.MSG_PEEK)
    half_closed.shutdown(socket.SHUT_WR)
    writer = start_write(raw.connect())
    writer.sendall(frame("Write", pb.WriteRequest(report={})) * 20_000)

    def is_at_rest():
        before = cpu_ticks(raw.pid)
        time.sleep(1)
        return cpu_ticks(raw.pid) - before <= 1

    eventually(is_at_rest)
    assert half_closed.reply().code == "OK"


def test_a_client_may_go_after_any_byte(raw):
    frames = [frame("Hello", raw.invitation.ticket), frame("Sample", sample(1)), READ]
    script = b"".join(frames + [frame("Write", m) for m in (*opening(), chunk(1, [0, 1]))])
    for size in range(len(script) + 1):
        with raw.stranger() as connection:
            connection.sendall(script[:size])
            if size % 2:
                connection.finish()
    with raw.stranger() as connection:
        connection.sendall(script)
        connection.finish()
    assert raw.table.stats().size in range(200_002, 200_005, 2)


@pytest.mark.parametrize("in_write", [False, True])
def test_nonsense_ends_its_connection_with_a_reason(raw, in_write):
    buffer, _ = raw.lend(4096)
    name = "Write" if in_write else "Insert"
    outside = [(buffer + 2, 0, 1), (buffer, 0, 4097), (buffer, 4097, 0), (buffer, 2, 2**64 - 1)]
    for nonsense in [
        b"GET / HTTP/1.1\r\n\r\n",
        struct.pack("<IHH", (256 << 10) + 1, 5, 0),
        struct.pack("<IHH", 0, 65, 0),
        frame(name, bytes(24), is_lent=2),
        frame(name, bytes(23), is_lent=1),
        frame(name, bytes(9))[:-1],
        frame("Sample" if in_write else "Absent"),
        frame("Hello", raw.invitation.ticket),
        frame("Token", bytes(9000)),
        *(lent_frame(name, *place) for place in outside),
    ]:
        connection = start_write(raw.connect()) if in_write else raw.connect()
        connection.sendall(nonsense)
        (reply,) = connection.finish()
        assert (reply.code, reply.is_last) == ("INVALID_ARGUMENT", True), nonsense[:30]


def test_damaged_frames_get_whole_replies(raw):
    rng, (buffer, memory) = random.Random(1), raw.lend(4096)
    message = insert([1, 2], "other").SerializeToString()
    memory[: len(message)] = message
    calls = [frame("Sample", sample(2)), frame("Shard", b"0/1"), frame("Insert", message)]
    calls += [lent_frame("Insert", buffer, 0, len(message))]
    writes = b"".join(frame("Write", request) for request in (*opening(), chunk(1, [0])))
    codes = set()
    for _ in range(500):
        script = bytearray(b"".join(rng.choices(calls, k=3)) + writes)
        for _ in range(rng.randrange(3)):
            script[rng.randrange(len(script))] = rng.randrange(rng.choice([3, 256]))
        with raw.connect() as connection:
            connection.sendall(script)
            *replies, last = connection.finish()
        assert last.is_last
        assert not any(reply.is_last for reply in replies)
        codes |= {reply.code for reply in (*replies, last)}
    assert {"OK", "INVALID_ARGUMENT", "NOT_FOUND"} <= codes


@pytest.mark.parametrize("records", [1000, 600_000])
def test_what_is_stored_is_a_copy_that_was_checked(raw, records):
    message = insert([5] * records).SerializeToString()
    buffer, memory = raw.lend(len(message))
    memory[:] = message
    header, is_over = len(message) - 8 * records, threading.Event()

    def scribble():
        while not is_over.wait(0.0001):
            memory[:header] = b"\xff" * header if memory[0] != 0xFF else message[:header]

    def call():
        connection.sendall(lent_frame("Insert", buffer, 0, len(message)))
        codes.append(connection.reply().code)
        return len(codes) > 20 and {"OK", "INVALID_ARGUMENT"} <= set(codes)

    connection, codes, thread = raw.connect(), [], threading.Thread(target=scribble)
    thread.start()
    try:
        eventually(call)
    finally:
        is_over.set()
        thread.join()
    memory[:] = bytes(len(message))
    assert stored(raw.table) == [5] * min(codes.count("OK") * records, 1 << 20)


def test_a_sample_whose_client_has_hung_up_gets_no_released_unit(server, make_table):
    table = write(make_table(**QUEUE), steps(1))
    request = pb.SampleRequest(table=table.name, slices=1, accepts_lease=True)
    with RawChannel(server.address) as channel:
        holder = channel.connect()
        for _ in range(20):
            slices = pb.SampleResponse.FromString(holder.call("Sample", request).body).slices
            waiter = channel.connect()
            waiter.sendall(frame("Sample", request))
            eventually(lambda: table.stats().waiting_samplers == 1)
            # The daemon then learns of both at once.
            with paused(server.process):
                release = pb.ReleaseRequest(table=table.name, receipt=slices.receipt)
                holder.sendall(frame("Release", release))
                waiter.close()
            assert holder.reply().code == "OK"
            eventually(lambda: table.stats().waiting_samplers == 0)
            assert table.stats().leased == 0
