import contextlib
import gc
import os
import shutil
import uuid

import pytest

import replayring
from tests.support.cluster import Cluster
from tests.support.daemon import Daemon
from tests.support.gateway import Gateway


def pytest_addoption(parser):
    parser.addoption(
        "--grpc-only", action="store_true", help="Python clients do not use the local channel"
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--grpc-only"):
        items[:] = [item for item in items if not item.get_closest_marker("local_channel")]


def pytest_collection_finish():
    # A full collection over torch's and JAX's modules holds the GIL for as long as a short lease.
    gc.freeze()


@pytest.fixture(autouse=True)
def transport(request, monkeypatch):
    if request.config.getoption("--grpc-only") or getattr(request, "param", "") == "grpc":
        # For the clients that the test makes, and for its `script`s.
        monkeypatch.setattr("replayring._client.IS_POSSIBLE", False)


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("both_transports")
    if marker and not metafunc.config.getoption("--grpc-only"):
        metafunc.parametrize("transport", ["local", "grpc"], indirect=True)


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


@pytest.fixture
def start_gateway(start_shards):
    """It asks for `start_shards` so that gateways end before their shards."""
    with contextlib.ExitStack() as stack:

        def make(*arguments, start=True, **options):
            gateway = stack.push(Gateway(*arguments, **options))
            return gateway.start() if start else gateway

        yield make


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
