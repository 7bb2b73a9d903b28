"""What the Python client gives back, and how soon it notices a frozen daemon."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replayring
from replayring._transport import channel
from tests.support.processes import IS_LONG, eventually, paused, script
from tests.support.proxy import Proxy
from tests.support.records import steps, stored, write


def test_closed_clients_leave_no_threads(make_table):
    code = """
        import threading
        from tests.support.processes import eventually
        handles, clients = table.sample(1).handles, [table.client]
        for _ in range(30):
            clients.append(replayring.Client(table.client.address))
            clients[-1].table(table.name).update_async(handles, {"value": [1]})
        for client in clients:
            client.close()
        print([thread.name for thread in threading.enumerate() if "replayring" in thread.name])
        eventually(lambda: threading.active_count() == 1)
        print(clients[-1].table(table.name).update_async(handles, {"value": [2]}).result().updated)
    """
    with script(write(make_table(), steps(1)), code) as learner:
        assert learner.communicate()[0] == "[]\n[ True]\n"


def test_updates_that_outlast_close_are_applied_and_then_their_thread_ends(server, make_table):
    table = write(make_table(), steps(1))
    handles, before = table.sample(1).handles, set(threading.enumerate())
    client = replayring.Client(server.address)
    own = client.table(table.name)
    with paused(server.process):
        own.update_async(handles, {"value": [5]})
        [thread] = [t for t in set(threading.enumerate()) - before if "updates" in t.name]
        client.timeout = 0
        with pytest.raises(replayring.Timeout):
            client.close()
    eventually(lambda: not thread.is_alive())
    assert stored(table) == [5]


def test_keepalive_notices_a_frozen_daemon(server, make_table, monkeypatch):
    if not IS_LONG:
        options = channel._OPTIONS
        hurried = [(k, v // 20 if "alive" in k or "ping_timeout" in k else v) for k, v in options]
        monkeypatch.setattr(channel, "_OPTIONS", hurried)
    table = make_table()
    with Proxy(server.address) as link, ThreadPoolExecutor() as pool:
        waiting = replayring.Client(link.address, timeout=math.inf, shared_memory=False).table(
            table.name
        )
        batch = pool.submit(waiting.sample, 1)
        try:
            eventually(lambda: table.stats().waiting_samplers)
            with paused(server.process):
                eventually(lambda: link.connections > 1, seconds=40)
        finally:
            write(table, steps(1))
        assert batch.result().data["value"].tolist() == [0]


@pytest.mark.measures_memory
@pytest.mark.parametrize(
    ("mebibytes", "then", "arenas"),
    [(600 if IS_LONG else 300, "pass", 2), (50, "client.close()", 1)],
)
def test_the_memory_of_big_batches_returns(make_table, mebibytes, then, arenas):
    code = f"""
        from tests.support.processes import resident_bytes
        client = replayring.Client(table.client.address, shared_memory=False)
        table, before = client.table(table.name), resident_bytes(os.getpid())
        batches = [table.sample({mebibytes}) for _ in range(2)]
        del batches
        {then}
        print((resident_bytes(os.getpid()) - before) >> 20)
    """
    table = write(make_table(1), {"x": np.ones((1, 1 << 20), np.uint8)})
    with script(table, code, "env", f"MALLOC_ARENA_MAX={arenas}") as learner:
        assert int(learner.communicate()[0]) < 20


def test_slices_that_failed_calls_have_left_do_not_pile_up(three_shards):
    """Each `pad_value` is another kind of request, which can use only its own slices."""
    with three_shards.client() as client:
        options = {"slice_len": 1, "fallback": "none", "version_key": "value"}
        table = client.create_table("leftovers", stream_capacity=99, **options)
        for number in range(20):
            write(table, steps(2, 2 * number), resume=True)
            with pytest.raises(replayring.Timeout):
                table.sample(2, timeout=0, at_least=2, min_version=2 * number + 1, pad_value=number)
        assert len(table._session.gatherers["leftovers", "default"].ledger._kept) == 16
        assert table.sample(1, timeout=0, pad_value=19).data["value"].tolist() == [[39]]
        client.drop_table("leftovers")
