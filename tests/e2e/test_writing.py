import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replayring
from tests.support.processes import eventually, paused, resident_bytes, script
from tests.support.records import slices_of, step, steps, stored, write

pytestmark = pytest.mark.both_transports


def test_records_are_copied_and_arrive_without_a_flush(make_table):
    table = make_table(slice_len=2, fallback="none")
    with table.writer("env") as writer:
        record = step(np.array(0))
        for _ in range(2):
            writer.append(record)
            record["value"] += 1
        assert slices_of(table.sample(1)) == [(0, 1)]


@pytest.mark.parametrize(("resume", "first"), [(True, 0), (False, 2)])
def test_resume_continues_after_a_close(make_table, resume, first):
    table = write(make_table(slice_len=4), steps(2))
    assert write(table, steps(4, 2), resume=resume).sample(1).starts[0] == first


def test_a_paused_daemon_blocks_writers_at_their_limit():
    frame = np.zeros(100_000 - 9, np.uint8)
    with replayring.LocalServer() as server:
        table = replayring.Client(server.address).create_table("t", stream_capacity=100)
        with table.writer("env", max_bytes=1_000_000) as writer:
            writer.append(step(0) | {"frame": frame})
            writer.flush()
            with paused(server.process):
                for value in range(1, 11):
                    writer.append(step(value) | {"frame": frame}, timeout=0)
                before = resident_bytes("self")
                for _ in range(500):
                    with pytest.raises(
                        replayring.Timeout, match=r"room in the writer's buffer.*not answered"
                    ):
                        writer.append(step(-1) | {"frame": frame}, timeout=0)
                assert resident_bytes("self") - before < 10_000_000
        assert stored(table) == list(range(11))


def test_a_call_larger_than_the_buffer_says_how_much_it_took():
    with replayring.LocalServer() as server:
        table = write(
            replayring.Client(server.address).create_table("t", stream_capacity=999), steps(1)
        )
        with table.writer("env", max_bytes=900) as writer:
            with paused(server.process):
                with pytest.raises(replayring.Timeout, match="first 100 of 500") as caught:
                    writer.extend(steps(500, 1), timeout=0.05)
                with pytest.raises(replayring.Timeout):
                    writer.flush(timeout=0)
            writer.extend(steps(400, 1 + caught.value.records_taken))
        assert stored(table) == list(range(501))


def test_one_record_may_be_larger_than_the_buffer(make_table):
    table = make_table()
    frames = np.random.default_rng(0).integers(256, size=(3, 6_000_000), dtype=np.uint8)
    assert np.array_equal(
        write(table, {"frame": frames}, max_bytes=100).read("env")["frame"], frames
    )


def test_a_write_that_finds_no_room_waits_for_it_and_says_so():
    megabyte = {"frame": np.zeros((1, 1 << 20), np.uint8)}
    with replayring.LocalServer("--memory-limit", "8MiB") as server:
        table = replayring.Client(server.address).create_table("t", stream_capacity=100)
        for number in range(6):
            write(table, megabyte | steps(1), f"other-{number}")
        with table.writer("env") as writer:
            for value in range(3):
                writer.extend(megabyte | steps(1, value))
            with pytest.raises(replayring.Timeout, match="--memory-limit"):
                writer.flush(timeout=1)
            assert table.sample(1).data["frame"].shape == (1, 1 << 20)
            for number in range(3):
                table.drop_stream(f"other-{number}")
        assert stored(table) == [0, 1, 2]


def test_masked_rows_leave_no_gap(make_table):
    table = make_table(slice_len=3, fallback="none")
    values, done = np.arange(8).reshape(2, 4), np.zeros((2, 4, 1), bool)
    with table.vector_writer(["a", "b"]) as writer:
        writer.append({"value": values[:, 0], "next": {"done": done[:, 0]}}, mask=[False, False])
        writer.extend({"value": values, "next": {"done": done}}, mask=(values != 1) & (values != 7))
        handles = writer.route(steps(3, 20), [1, 0, 1])
    assert slices_of(table.sample(2)) == [(4, 5, 6), (0, 2, 3)]
    assert table.update(handles, {"value": [30, 31, 32]}).updated.all()
    assert (stored(table, "a")[3:], stored(table, "b")[3:]) == ([31], [30, 32])


def test_a_writer_that_is_never_closed_still_delivers(make_table):
    table = make_table()
    with script(table, "table.writer('env', max_delay=60).extend(steps(5))") as actor:
        assert actor.wait() == 0
    assert stored(table) == [0, 1, 2, 3, 4]


def test_a_table_can_be_sent_to_another_process_and_shared_by_threads(make_table):
    table = make_table()
    workers = [multiprocessing.get_context("spawn").Process(target=write, args=(table, steps(5)))]
    workers += [threading.Thread(target=write, args=(table, steps(5), str(i))) for i in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert table.stats().size == 45


def test_after_a_fork_a_client_fails_at_once_and_the_parent_goes_on(make_table):
    code = """
        writer = table.writer("env")
        writer.append(step(0))
        if os.fork() == 0:
            for call in (table.stats, lambda: writer.append(step(-1)), writer.close):
                try:
                    call()
                except replayring.Error as error:
                    print(error)
            sys.exit()
        os.wait()
        writer.append(step(1))
        writer.close()
    """
    table = make_table()
    with script(table, code) as parent:
        assert parent.communicate(timeout=30)[0].count('get_context("spawn")') == 3
    assert stored(table) == [0, 1]


@pytest.mark.parametrize(
    "call", ["table.sample(1, float('inf'))", "next(table.batches(1, 2, float('inf')))"]
)
def test_a_wait_yields_to_ctrl_c_and_leaves_no_waiter(make_table, call):
    table = make_table()
    with script(
        table, f"try: {call}\nexcept KeyboardInterrupt: print('interrupted')\ninput()"
    ) as learner:
        eventually(lambda: table.stats().waiting_samplers == 1)
        learner.send_signal(signal.SIGINT)
        assert learner.stdout.readline() == "interrupted\n"
        eventually(lambda: table.stats().waiting_samplers == 0)


def test_every_other_wait_yields_to_ctrl_c_too(make_table):
    code = """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        writer, away = table.writer("env"), replayring.Client("unix:/nonexistent")
        writer.extend(steps(9))
        writer.flush()
        extend, fetch = lambda: writer.extend(steps(5000)), lambda: table.client.fetch("none")
        for wait in (extend, writer.flush, writer.close, fetch, away.list_tables):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                wait()
            except KeyboardInterrupt:
                print("interrupted")
    """
    with script(make_table(samples_per_insert=1, ratio_tolerance=1), code) as actor:
        assert actor.communicate(timeout=40)[0].split() == ["interrupted"] * 5


def test_a_writer_holds_64_mebibytes_by_default(server, make_table):
    with make_table(1).writer("env") as writer:
        record = {"x": np.zeros(1 << 20, np.uint8)}
        writer.append(record)
        writer.flush()
        with paused(server.process):
            for _ in range(64):
                writer.append(record, timeout=0)
            with pytest.raises(replayring.Timeout):
                writer.append(record, timeout=0)


def test_records_that_cannot_be_delivered_at_exit_are_reported(make_table):
    code = """
        sys.stderr = sys.stdout
        with table.writer("env") as writer:
            writer.extend(steps(10))
            writer.flush()
            writer.extend(steps(500))
            sys.exit()
    """
    with script(make_table(samples_per_insert=1, ratio_tolerance=1), code) as actor:
        assert "500 records are lost at exit" in actor.communicate()[0]


def test_a_fork_servers_child_flushes_a_writer_that_it_opened_while_starting(make_table):
    code = """
        import functools, multiprocessing, operator

        class Opened:
            def __reduce__(self):
                return functools.partial(table.writer, "env", max_delay=600), ()

        extend = operator.methodcaller("extend", steps(9))
        child = multiprocessing.get_context("forkserver").Process(target=extend, args=[Opened()])
        child.start()
        child.join()
        print(child.exitcode, table.stats().size)
    """
    with script(make_table(), code) as parent:
        assert parent.communicate(timeout=40)[0].split() == ["0", "9"]


def test_closing_a_client_only_interrupts_its_other_users(client, make_table):
    table = make_table(5000)

    def act():
        with table.writer("env", max_delay=0) as writer:
            for value in range(300):
                writer.append(step(value))
                table.stats()

    with ThreadPoolExecutor() as pool:
        actor = pool.submit(act)
        for _ in range(100):
            client.list_tables()
            client.close()
        actor.result()
    assert stored(table) == list(range(300))
