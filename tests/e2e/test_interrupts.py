"""A KeyboardInterrupt at any instant costs at most the interrupted call."""

import contextlib
import itertools
import json
import math
import pickle
import signal
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replayring
from tests.support.cluster import Cluster, names_on
from tests.support.interrupts import interrupt_everywhere
from tests.support.processes import IS_LONG, eventually, paused, script
from tests.support.queues import BRIEF, counts
from tests.support.records import step, steps, stored, write


class Scene:
    """A client with a writer, a prefetcher and background updates, which must all work on."""

    def __init__(self, client):
        self.client = client
        self.table = self.make_table(100_000)
        self.source = self.make_table(8, fallback="priority")
        # With these a batch is large enough for shared memory.
        write(self.source, {"value": np.arange(8), "wide": np.zeros((8, 40_000), np.uint8)})
        self.handles = self.source.sample(1).handles
        self.view = self.source.view("epochs", fallback="epoch")
        self.batches = self.source.batches(1, keys=["value"])
        self._witness = self.table.writer("witness")
        self._witnessed = 0
        client.publish("interrupted", {"w": np.zeros(2)})

    def make_table(self, capacity, **options):
        return self.client.create_table(uuid.uuid4().hex, stream_capacity=capacity, **options)

    def interrupt(self, call, prepare=lambda: (), enters_grpc=IS_LONG):
        """All calls take the same lines through grpcio, so only the long form repeats those."""

        def keep_busy():
            self._witness.append(step(self._witnessed))
            self._witnessed += 1
            return prepare()

        files = interrupt_everywhere(call, keep_busy, lambda f: enters_grpc or "/grpc/" not in f)
        assert any("client/python/replayring" in name for name in files)
        self.check()
        # A lock that this thread has kept would only stop another.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self.check).result()
        return files

    def check(self):
        self._witness.flush()
        assert stored(self.table, "witness") == list(range(self._witnessed))
        for _ in range(4):
            assert next(self.batches).data["value"].shape == (1,)
        update = self.source.update_priorities_async(self.handles, 1.0)
        assert update.result(20).updated.all()
        assert self.source.sample(1).handles.shape == (1,)

    def close(self):
        self.batches.close()
        self._witness.close()


@pytest.fixture
def scene(client):
    with contextlib.closing(Scene(client)) as made:
        yield made


@pytest.fixture(scope="module")
def cluster():
    with Cluster(2) as shards:
        yield shards.start_all()


@pytest.fixture
def sharded_scene(cluster):
    with cluster.client() as client, contextlib.closing(Scene(client)) as made:
        yield made


def times_out(call):
    with contextlib.suppress(replayring.Timeout):
        call()


CALLS = {
    "sample": lambda s: s.source.sample(1, keys=["value"]).handles,
    "sample through shared memory": lambda s: s.source.sample(1),
    "sample into arrays": lambda s: s.source.sample(1, out={"value": np.zeros(1, np.int64)}),
    "can_sample": lambda s: s.source.can_sample(1),
    "next batch": lambda s: next(s.batches),
    "read": lambda s: s.source.read("env", keys=["value"]),
    "update": lambda s: s.source.update(s.handles, {"value": [3]}),
    "update_priorities": lambda s: s.source.update_priorities(s.handles, np.ones(1)),
    "update_async": lambda s: s.source.update_async(s.handles, {"value": [3]}).result(),
    "flush_updates": lambda s: (
        s.source.update_priorities_async(s.handles, 2.0).done(),
        s.source.flush_updates(),
    ),
    "stats": lambda s: s.source.stats(),
    "end_streams": lambda s: s.source.end_streams(),
    "create_table": lambda s: s.client.create_table("same", stream_capacity=1),
    "view": lambda s: s.source.view("other", seed=1),
    "drop_view": lambda s: s.source.drop_view(s.source.view("brief", seed=1).name),
    "alter": lambda s: s.source.alter(priority_beta=0.5),
    "epoch": lambda s: list(s.view.epoch(5, keys=["value"])),
    "episodes": lambda s: s.table.episodes(total="value"),
    "handles": lambda s: s.source.handles("env", -2),
    "shards": lambda s: s.client.shards(),
    "publish": lambda s: s.client.publish("interrupted", {"w": np.ones(2)}),
    "publish through shared memory": lambda s: s.client.publish("large", {"w": np.ones(20_000)}),
    "fetch that times out": lambda s: times_out(lambda: s.client.fetch("none", timeout=0)),
    "unpickle and connect": lambda s: pickle.loads(pickle.dumps(s.client)).list_tables(),
    "close": lambda s: s.client.close(),
}


@pytest.mark.parametrize("name", CALLS)
def test_at_every_line_of_a_call(scene, name):
    scene.interrupt(lambda: CALLS[name](scene))


@pytest.mark.parametrize("transport", ["grpc"], indirect=True)
def test_at_every_line_of_taking_a_batch_from_a_thread(scene):
    scene.interrupt(lambda: next(scene.batches))


@pytest.mark.parametrize("transport", ["grpc"], indirect=True)
@pytest.mark.parametrize("name", ["sample", "fetch that times out"])
def test_at_every_line_inside_grpcio(scene, name):
    files = scene.interrupt(lambda: CALLS[name](scene), enters_grpc=True)
    assert any(file.endswith("grpc/_channel.py") for file in files)


@pytest.mark.parametrize("name", CALLS if IS_LONG else ["sample", "update", "end_streams", "alter"])
def test_at_every_line_of_a_call_to_shards(sharded_scene, name):
    sharded_scene.interrupt(lambda: CALLS[name](sharded_scene))


def write_with_interrupts(scene, put, streams=("env",), **options):
    """`put(writer, n)` writes the value n to each stream. Odd ones are never interrupted."""
    table = scene.make_table(100_000)
    numbers, whole = itertools.count(1), []
    with (
        table.vector_writer(streams, **options)
        if streams[1:]
        else table.writer(streams[0], **options) as writer
    ):

        def prepare():
            whole.append(next(numbers))
            put(writer, whole[-1])
            return writer, next(numbers)

        files = scene.interrupt(put, prepare)
    for stream in streams:
        values = stored(table, stream)
        assert values == sorted(set(values))
        assert [value for value in values if value % 2] == whole
        # Some interrupts came before the record was taken, and some after.
        assert len(whole) < len(values) < 2 * len(whole)
    assert not any(stream.gaps for stream in table.streams())
    return files


WRITES = {
    "append": lambda writer, n: writer.append(step(n)),
    "append text": lambda writer, n: writer.append({"value": n, "note": "text"}),
    "extend": lambda writer, n: writer.extend(steps(1, n)),
    "flush": lambda writer, n: (writer.append(step(n)), writer.flush(durable=True)),
}


@pytest.mark.parametrize("name", WRITES)
@pytest.mark.both_transports
def test_at_every_line_of_a_write(scene, name):
    write_with_interrupts(scene, WRITES[name])


@pytest.mark.both_transports
def test_at_every_line_of_a_write_that_waits_for_room(scene):
    write_with_interrupts(scene, WRITES["append"], max_bytes=1)


@pytest.mark.local_channel
@pytest.mark.parametrize(("size", "max_delay"), [(1, math.inf), (1, 0), (140_000, math.inf)])
def test_at_every_line_of_a_write_that_the_caller_sends(scene, size, max_delay):
    def put(writer, n):
        writer.append(step(n) | {"frame": np.zeros(size, np.uint8)})
        writer.flush()
        # The sender gives the turn back just after it has confirmed a flush.
        while n % 2 and not getattr(writer._lanes.senders[0].outbox.local_call, "turn", None):
            time.sleep(0.001)

    files = write_with_interrupts(scene, put, max_delay=max_delay)
    assert any(file.endswith("local_output.py") for file in files)


@pytest.mark.parametrize("limit", ["CHUNK_BYTES", "_MAX_PUTS"])
@pytest.mark.both_transports
def test_at_every_line_of_a_write_that_fills_a_chunk(scene, monkeypatch, limit):
    monkeypatch.setattr(f"replayring._write.outbox.{limit}", 1)
    write_with_interrupts(scene, WRITES["append"], max_delay=math.inf)


@pytest.mark.both_transports
def test_at_every_line_of_a_write_that_brings_a_new_key(scene):
    table, writers = scene.make_table(10_000, defaults={"extra": -1}), []

    def finish(writer):
        writer.append(step(2))
        writer.append(step(3) | {"extra": 3})
        writer.close()

    def prepare():
        for previous in writers[-1:]:
            finish(previous)
        writers.append(table.writer("env", max_delay=math.inf))
        writers[-1].append(step(0))
        return writers[-1:]

    scene.interrupt(lambda writer: writer.append(step(1) | {"extra": 1}), prepare)
    finish(writers[-1])
    records = table.read("env")
    assert np.bincount(records["value"])[[0, 2, 3]].tolist() == [len(writers)] * 3
    assert (records["extra"] == np.where(records["value"] % 2, records["value"], -1)).all()


@pytest.mark.both_transports
def test_at_every_line_of_a_write_to_shards(sharded_scene):
    def route(writer, n):
        handles = writer.route({"value": np.array([n, n])}, [1, 0])
        returned.append((n, handles))

    returned, table = [], sharded_scene.make_table(100_000)
    streams = names_on(table)
    sharded_scene.make_table = lambda _: table
    write_with_interrupts(sharded_scene, route, streams)
    columns = [stored(table, stream) for stream in reversed(streams)]
    for n, handles in returned:
        assert [c[p] for c, p in zip(columns, handles["position"], strict=True)] == [n, n]


@pytest.mark.both_transports
def test_at_every_line_of_opening_a_writer(scene):
    table, numbers = scene.make_table(10_000), itertools.count()

    def prepare():
        # A writer that was opening must not fence the next one.
        with table.writer("env") as writer:
            writer.append(step(next(numbers)))
        return ()

    scene.interrupt(lambda: table.writer("env"), prepare)
    assert stored(table) == list(range(next(numbers)))


@pytest.mark.both_transports
def test_at_every_line_of_closing_a_writer(scene):
    table, writers = scene.make_table(10_000), []

    def prepare():
        for previous in writers[-1:]:
            previous.close()
        writers.append(table.writer("env", resume=True))
        writers[-1].append(step(len(writers) - 1))
        return writers[-1:]

    scene.interrupt(lambda writer: writer.close(), prepare)
    assert stored(table) == list(range(len(writers)))
    assert table.streams()[0].gaps == ()


@pytest.mark.both_transports
def test_at_every_line_of_a_prefetcher(scene):
    def prefetchers():
        return sum(thread.name == "replayring-prefetch" for thread in threading.enumerate())

    def prefetch():
        with scene.source.batches(1, keys=["value"]) as batches:
            next(batches)

    before = prefetchers()
    scene.interrupt(prefetch)
    eventually(lambda: prefetchers() <= before)


def take_prefetched(queue, _):
    with queue.batches(1, prefetch=1) as batches:
        next(batches).ack()


LEASE_CALLS = {
    "sample": lambda queue, _: queue.sample(1).ack(),
    "ack with a patch": lambda _, batch: batch.ack({"reward": batch.data["value"]}),
    "ack by receipt": lambda queue, batch: queue.ack(batch.receipt),
    "release": lambda _, batch: batch.release(),
    "prefetch": take_prefetched,
    "close": lambda queue, _: queue.client.close(),
}


def lease_with_interrupts(scene, name):
    """What an interrupt leaves behind comes back, and what the user holds is still renewed."""
    queue = scene.make_table(
        5000, slice_len=1, fallback="none", lease=BRIEF, defaults={"reward": -1}
    )
    held = []

    def prepare():
        # The user, who has the batch, repeats the call.
        while held:
            held.pop().ack()
        held.append(queue.sample(1))
        return queue, held[0]

    write(queue, steps(5000))
    scene.interrupt(LEASE_CALLS[name], prepare)
    held.pop().ack()
    witness = queue.sample(1)
    eventually(lambda: counts(queue)["leased"] == 1)
    if name == "close":
        time.sleep(BRIEF)
    assert witness.ack()
    assert queue.sample(5000, at_least=1).ack()
    assert counts(queue) == {"finished": 5000}
    records = queue.read("env")
    assert ((records["reward"] == -1) | (records["reward"] == records["value"])).all()


@pytest.mark.parametrize("name", LEASE_CALLS)
def test_at_every_line_of_a_call_with_leases(scene, name):
    lease_with_interrupts(scene, name)


@pytest.mark.parametrize("name", LEASE_CALLS if IS_LONG else ["sample"])
def test_at_every_line_of_a_call_with_leases_on_shards(sharded_scene, name):
    lease_with_interrupts(sharded_scene, name)


def test_real_signals_in_a_busy_learner(make_table):
    code = f"""
        import json, random, threading
        source = table.client.create_table(table.name + "s", stream_capacity=9, fallback="priority")
        handles = write(source, steps(9)).sample(1).handles
        writer, batches = table.writer("env"), source.batches(1)
        frame, taken, number = np.zeros(12_000, np.uint8), [], 0

        def append():
            global number
            number += 1
            writer.append({{"value": number, "frame": frame}})
            taken.append(number)

        calls = [
            append,
            lambda: source.sample(1),
            lambda: next(batches),
            lambda: source.update_priorities_async(handles, 1.0).result(),
            lambda: (append(), writer.flush()),
        ]
        random.seed(0)
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        for call in calls * {1000 if IS_LONG else 60}:
            try:
                # It repeats, as an impatient user does, since Python drops one in a finalizer.
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3), 5)
                while True:
                    call()
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
        for call in calls:
            call()
        writer.close()
        print(json.dumps(taken))
    """
    table = make_table(1_000_000, compression={"frame": "lz4"})
    with script(table, code) as learner:
        taken = json.loads(learner.communicate(timeout=250)[0])
    values = table.read("env", keys=["value"])["value"].tolist()
    assert values == sorted(set(values))
    assert set(taken) <= set(values)


@pytest.mark.parametrize(
    "wait",
    [
        "table.sample(1)",
        "table.client.fetch('none')",
        "next(table.batches(1))",
    ],
)
def test_a_wait_for_shards_yields_to_ctrl_c_and_leaves_no_waiter(cluster, wait):
    table = cluster.client().create_table(uuid.uuid4().hex, stream_capacity=2, slice_len=2)
    code = f"""
        try:
            print("waiting")
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
        print(table.stats().size)
        input()
    """
    with script(table, code) as learner:
        assert learner.stdout.readline() == "waiting\n"
        if "fetch" not in wait:
            eventually(lambda: table.stats().waiting_samplers)
        learner.send_signal(signal.SIGINT)
        assert [learner.stdout.readline() for _ in range(2)] == ["interrupted\n", "0\n"]
        eventually(lambda: not table.stats().waiting_samplers)
        write(table, steps(2))
        assert table.sample(1).fresh.all()


def test_waits_for_a_frozen_daemon_yield_to_ctrl_c():
    code = """
        handles = table.sample(1).handles
        print("ready")
        input()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        update = table.update_priorities_async(handles, 1.0)
        opening = lambda: table.writer("env")
        for wait in (update.result, table.flush_updates, opening, table.stats, table.client.close):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                wait()
            except KeyboardInterrupt:
                print("interrupted")
        print(update.result().updated.all())
    """
    with replayring.LocalServer() as server:
        client = replayring.Client(server.address)
        table = write(client.create_table("t", stream_capacity=1, fallback="priority"), steps(1))
        with script(table, code) as learner:
            assert learner.stdout.readline() == "ready\n"
            with paused(server.process):
                print(file=learner.stdin, flush=True)
                assert [learner.stdout.readline() for _ in range(5)] == ["interrupted\n"] * 5
            assert learner.stdout.readline() == "True\n"


def test_a_signal_handler_may_make_calls_in_the_middle_of_one(cluster):
    code = """
        def feed(*_):
            write(table, steps(1, 7))

        signal.signal(signal.SIGALRM, feed)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        print(table.sample(1).data["value"])
    """
    with script(cluster.client().create_table("fed", stream_capacity=1), code) as learner:
        assert learner.communicate(timeout=60)[0] == "[7]\n"
