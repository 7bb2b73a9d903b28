import contextlib
import os
import shutil
import uuid

import pytest

import replayring
from tests.support.cluster import Cluster
from tests.support.daemon import Daemon


@pytest.fixture(scope="session")
def server():
    with replayring.LocalServer() as running:
        yield running
        assert running.process.poll() is None, "the daemon died"
    assert running.process.returncode == 0


@pytest.fixture
def client(server):
    with replayring.Client(server.address, timeout=20) as connected:
        yield connected
        for name in connected.list_tables():
            connected.drop_table(name)


@pytest.fixture
def make_table(client):
    def make(stream_capacity=100, **options):
        return client.create_table(uuid.uuid4().hex, stream_capacity=stream_capacity, **options)

    return make


@pytest.fixture
def daemon(tmp_path):
    running = Daemon(tmp_path)
    yield running
    if running.server is not None:
        running.server.stop()
    shutil.rmtree(tmp_path)


@pytest.fixture
def start_shards():
    with contextlib.ExitStack() as stack:

        def make(*arguments, start=True, **options):
            cluster = stack.enter_context(Cluster(*arguments, **options))
            return cluster.start_all() if start else cluster

        yield make


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
