"""More clients than the daemon has file descriptors."""

import contextlib
import resource
import socket

import replayring
from tests.support.monitoring import figures, is_serving
from tests.support.processes import announced, eventually
from tests.support.records import steps, stored, write

LOOPBACK = "127.0.0.1:0"


def test_the_excess_is_refused_the_folder_works_and_accepting_goes_on(tmp_path, caplog):
    flags = ("--data-dir", str(tmp_path), "--health-listen", LOOPBACK, "--metrics-listen", LOOPBACK)
    with replayring.LocalServer(*flags) as server:
        health, metrics = announced(server, "health"), announced(server, "metrics")
        client = replayring.Client(server.address)
        table = write(client.create_table("t", stream_capacity=9), steps(2))
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (256, 256))
        host, port = server.address.split(":")
        with contextlib.ExitStack() as crowd:
            for _ in range(300):
                crowd.enter_context(socket.create_connection((host, int(port))))
            eventually(lambda: not is_serving(health, "connections"))
            found = figures(metrics)
            assert found["connections",] >= found["connections_limit",] == 192
            assert found["connections_refused_total",] >= 300 - 192
            assert is_serving(health, "liveness")
            write(table, steps(2, 2), resume=True)
            client.checkpoint()
        assert stored(replayring.Client(server.address).table("t")) == [0, 1, 2, 3]
        eventually(lambda: is_serving(health, "connections"))
    assert caplog.text.count("raise the limit on open files") == 1


def test_accepting_goes_on_after_there_was_no_descriptor_at_all():
    with replayring.LocalServer() as server:
        usual = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, usual[1]))
        with contextlib.suppress(replayring.Error):
            replayring.Client(server.address, timeout=0.3).list_tables()
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, usual)
        assert replayring.Client(server.address).list_tables() == []
