"""How a writer's chunks travel: from which thread, through what, and with which responses."""

import contextlib
import itertools
import math
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import replayring
from replayring._write import local_output, local_watch, local_write, requests
from tests.scenarios.relay import Relay
from tests.support.processes import eventually, paused, script
from tests.support.records import step, steps, stored, write

both_transports, local_channel = pytest.mark.both_transports, pytest.mark.local_channel


def outbox_of(writer):
    return writer._lanes.senders[0].outbox


def is_local(writer):
    """Whether its call is on the local channel. A flush shows that the call is under way."""
    writer.flush()
    return outbox_of(writer).local_call is not None


def frames(count, size, first=0):
    """Each record's bytes differ from those of the others."""
    values = np.arange(first, first + count)
    return {"value": values, "frame": (values[:, None] + np.arange(size) * 7).astype(np.uint8)}


def assert_frames(table, count, size):
    np.testing.assert_equal(table.read("env"), frames(count, size))


@local_channel
@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_writer_is_local_unless_told_otherwise(server, make_table, shared_memory):
    client = replayring.Client(server.address, shared_memory=shared_memory)
    with client, client.table(make_table().name).writer("env") as writer:
        writer.append(step(0))
        assert is_local(writer) == shared_memory


@local_channel
def test_a_flush_and_sparse_records_are_sent_by_the_callers_thread(make_table, monkeypatch):
    table, senders, send = make_table(10**5), set(), local_output.LocalOutput.send_inline

    def spy(*arguments):
        senders.add(threading.current_thread())
        send(*arguments)

    def is_sent_here(after):
        senders.clear()
        writer.append(step(0))
        after()
        return senders == {threading.current_thread()}

    monkeypatch.setattr(local_output.LocalOutput, "send_inline", spy)
    with table.writer("env", max_delay=math.inf) as writer:
        eventually(lambda: is_sent_here(writer.flush))
    with table.writer("env", max_delay=0.001) as writer:
        eventually(lambda: is_sent_here(lambda: None))


@both_transports
def test_a_tight_loop_fills_large_chunks(make_table):
    table = make_table(10_000)
    with table.writer("env", max_delay=60) as writer:
        for value in range(10_000):
            writer.append(step(value))
    assert outbox_of(writer).accepted.sequence <= 4
    assert stored(table) == list(range(10_000))


@both_transports
@pytest.mark.parametrize("pause", [0, 0.001, 0.03])
@pytest.mark.parametrize("max_delay", [0, 0.01])
def test_the_last_records_are_sent_and_confirmed_with_no_further_call(make_table, pause, max_delay):
    table = make_table()
    with table.writer("env", max_delay=max_delay) as writer:
        for burst in (1, 2, 7):
            first = table.stats().size
            for value in range(first, first + burst):
                time.sleep(pause)
                writer.append(step(value))
            eventually(lambda size=first + burst: table.stats().size == size)
        eventually(lambda: not outbox_of(writer).unconfirmed_records())
    assert stored(table) == list(range(10))


@both_transports
def test_a_refusal_that_comes_after_the_last_call_is_acted_on(make_table):
    table = make_table()
    with table.writer("env") as writer:
        writer.append(step(0))
        writer.flush()
        table.drop_stream("env")
        writer.append(step(1))
        eventually(lambda: table.stats().size)
        assert stored(table) == [1]


@local_channel
def test_an_idle_writer_never_wakes(make_table):
    def wake_ups():
        lines = Path(f"/proc/self/task/{thread.native_id}/status").read_text().splitlines()
        return [line for line in lines if "ctxt_switches" in line]

    def stays_asleep():
        before = wake_ups()
        time.sleep(0.7)
        return wake_ups() == before

    table, others = make_table(), set(threading.enumerate())
    with table.writer("env") as writer:
        [thread] = [t for t in set(threading.enumerate()) - others if "writer" in t.name]
        writer.extend(steps(3))
        eventually(lambda: table.stats().size == 3)
        eventually(stays_asleep)


@both_transports
@pytest.mark.parametrize(("count", "size"), [(3000, 9_000), (60, 700_000), (3, 7_000_000)])
def test_large_chunks_arrive_whole_though_the_daemon_falls_behind(server, make_table, count, size):
    table, records = make_table(count), frames(count, size)
    with table.writer("env") as writer:
        writer.extend({key: column[:1] for key, column in records.items()})
        writer.flush()
        cuts = np.unique([1, *np.random.default_rng(0).integers(1, count, 20), count])
        with contextlib.ExitStack() as frozen:
            frozen.enter_context(paused(server.process))
            for start, stop in itertools.pairwise(cuts):
                writer.extend({key: column[start:stop] for key, column in records.items()})
                if stop > count // 2:
                    frozen.close()
    np.testing.assert_equal(table.read("env"), records)


@both_transports
def test_a_crash_in_the_middle_of_large_chunks_loses_and_doubles_nothing(daemon):
    table = daemon.start().create_table("t", stream_capacity=999)
    with table.writer("env") as writer:
        writer.extend(frames(100, 50_000))
        was_local = is_local(writer)
        writer.extend(frames(200, 50_000, 100))
        daemon.stop(signal.SIGKILL)
        writer.extend(frames(100, 50_000, 300))
        daemon.start()
        assert is_local(writer) == was_local
    assert_frames(table, 400, 50_000)


@local_channel
def test_a_writer_that_cannot_lend_a_buffer_goes_on_by_grpc(make_table, monkeypatch):
    def refuse(*_):
        raise ConnectionRefusedError

    monkeypatch.setattr(local_output, "LentBuffer", refuse)
    table = make_table(999)
    with table.writer("env") as writer:
        writer.extend(frames(1, 9_000))
        assert is_local(writer)
        writer.extend(frames(500, 9_000, 1))
        assert not is_local(writer)
    assert_frames(table, 501, 9_000)


@both_transports
@pytest.mark.parametrize("name_bytes", [1, 200])
def test_many_streams_with_masks_and_routes(make_table, name_bytes):
    """With the longer names, the first message is too large for the local channel."""
    table, numbers = make_table(9), np.arange(2000)
    names = [str(number).zfill(name_bytes) for number in numbers]
    with table.vector_writer(names) as writer:
        writer.append({"value": numbers})
        writer.append({"value": numbers + 10_000}, mask=numbers % 3 == 0)
        handles = writer.route({"value": numbers[::-1] + 20_000}, numbers[::-1])
    assert handles["position"][::-1].tolist() == (1 + (numbers % 3 == 0)).tolist()
    for number in (0, 127, 128, 129, 1998, 1999):
        added = [0, 10_000, 20_000] if number % 3 == 0 else [0, 20_000]
        assert stored(table, names[number]) == [number + each for each in added]


@local_channel
def test_many_writers_take_few_descriptors_and_give_them_back(make_table):
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    table, count = write(make_table(), steps(1)), local_watch.MAX_LOCAL_CALLS + 20
    before = descriptors()
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(table.writer(str(number))) for number in range(count)]
        for writer in writers:
            writer.append(step(0))
        assert 0 < sum(map(is_local, writers)) <= local_watch.MAX_LOCAL_CALLS
        assert descriptors() <= before + 3 * local_watch.MAX_LOCAL_CALLS + 5
    assert table.stats().size == 1 + count
    eventually(lambda: descriptors() <= before + 5)


@local_channel
def test_a_signal_handler_may_close_a_writer_in_the_middle_of_its_turn(make_table, monkeypatch):
    table, work, closed = make_table(), local_write.LocalWrite._work_here, []

    def close_and_work(*arguments):
        if not closed:
            closed.append(True)
            writer.close()
        return work(*arguments)

    writer, count = table.writer("env", max_delay=math.inf), 0
    monkeypatch.setattr(local_write.LocalWrite, "_work_here", close_and_work)
    while not closed:
        writer.append(step(count))
        count += 1
        writer.flush()
    assert stored(table) == list(range(count))


@both_transports
def test_threads_that_race_to_seal_and_send_agree(make_table):
    table, interval = make_table(10**5), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with table.writer("env", max_delay=0) as writer, ThreadPoolExecutor(2) as pool:
            appending = pool.submit(lambda: [writer.append(step(n)) for n in range(5000)])
            while not appending.done():
                outbox_of(writer)._seal_all()
                writer.flush()
            appending.result()
    finally:
        sys.setswitchinterval(interval)
    assert stored(table) == list(range(5000))


@both_transports
@pytest.mark.parametrize("is_persistent", [False, True])
def test_a_steady_writer_leaves_chunks_unanswered_and_can_flush(
    tmp_path, monkeypatch, is_persistent
):
    def spy(*arguments, **keywords):
        prefixes.append(take(*arguments, **keywords))
        return prefixes[-1]

    def ends_quietly():
        writer.append(step(0))
        return prefixes[-3:] == [requests.QUIET] * 3

    prefixes, take = [], requests.Requests.take
    monkeypatch.setattr(requests.Requests, "take", spy)
    flags = ["--data-dir", str(tmp_path)] if is_persistent else []
    with replayring.LocalServer(*flags) as server, replayring.Client(server.address) as client:
        table = client.create_table("t", stream_capacity=10**5)
        with table.writer("env", max_delay=0) as writer:
            eventually(ends_quietly)
            writer.flush()
            assert table.stats().size == outbox_of(writer).records


def test_a_daemon_that_may_refuse_report_is_sent_none(tmp_path, monkeypatch):
    """The relay lacks OpenLocalChannel, as the daemons before Report did."""
    monkeypatch.setattr("replayring._write.grpc_call.REPORT", b"\xff")
    with (
        replayring.LocalServer("--data-dir", str(tmp_path)) as server,
        Relay(server.address) as relay,
        replayring.Client(relay.address) as client,
    ):
        table = client.create_table("t", stream_capacity=100)
        with table.writer("env", max_delay=0) as writer:
            for value in range(30):
                writer.append(step(value))
                eventually(lambda size=value + 1: table.stats().size == size)
                writer.flush()
        assert stored(table) == list(range(30))


@both_transports
def test_a_forked_child_that_exits_leaves_the_call_alone(make_table):
    code = """
        import numpy as np
        writer = table.writer("env", max_delay=60)
        writer.extend({"frame": np.zeros((3, 500_000), np.uint8)})
        writer.flush()
        outbox = writer._lanes.senders[0].outbox
        call = outbox.local_call
        if os.fork() == 0:
            del writer, outbox, call
            sys.exit()
        os.wait()
        writer.extend({"frame": np.ones((3, 500_000), np.uint8)})
        writer.flush()
        print(outbox.local_call is call)
    """
    table = make_table()
    with script(table, code) as parent:
        assert parent.communicate(timeout=30)[0] == "True\n"
    assert table.read("env")["frame"][:, -1].tolist() == [0, 0, 0, 1, 1, 1]
