import contextlib
import functools
import os
import socket
import subprocess
import sys

import pytest

from tests.scenarios.driver import Peer
from tests.support.cluster import Cluster
from tests.support.processes import BIN, ROOT, needs, output_of


@pytest.fixture(scope="session")
def launchers(tmp_path_factory):
    """For each language, the argument of a Peer."""
    with contextlib.ExitStack() as stack:
        ours, its = socket.socketpair()
        with its:
            command = [sys.executable, "-m", "tests.scenarios.peer"]
            stack.enter_context(subprocess.Popen(command, stdin=its, cwd=ROOT))
        stack.enter_context(ours)

        def fork(*files):
            socket.send_fds(ours, [b"."], files)
            return int(ours.recv(20))

        def spawn(program, stdin, stdout, stderr):
            variables = os.environ | {"GORACE": "halt_on_error=1"}
            process = subprocess.Popen(
                [program], stdin=stdin, stdout=stdout, stderr=stderr, env=variables
            )
            return stack.enter_context(process).pid

        @functools.cache
        def with_race_detector():
            path = tmp_path_factory.mktemp("go") / "go_peer"
            output_of(
                "go", "build", "-race", "-o", path, "./internal/go_peer", cwd=ROOT / "client/go"
            )
            return path

        yield {
            "python": fork,
            "cpp": functools.partial(spawn, BIN / "interop_peer"),
            "go": lambda *files: spawn(with_race_detector(), *files),
            "plain go": functools.partial(spawn, BIN / "go_peer"),
        }


def pytest_generate_tests(metafunc):
    """Python and C++ use the local channel. A module with BOTH_TRANSPORTS also runs without it."""
    chosen = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "start_peer" not in metafunc.fixturenames or "start_peer" in chosen:
        return
    kinds = ["python", "cpp", pytest.param("go", marks=needs(BIN / "go_peer"))]
    if getattr(metafunc.module, "BOTH_TRANSPORTS", False):
        kinds += ["python_grpc", "cpp_grpc"]
    metafunc.parametrize("start_peer", kinds, indirect=True)


@pytest.fixture
def start_peer(request, launchers):
    language = request.param.removesuffix("_grpc")
    options = {} if language == request.param else {"shared_memory": False}
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(Peer(launchers[language], **options))


@pytest.fixture
def peer(start_peer):
    """Its `connect` is the first command."""
    return start_peer()


@pytest.fixture(scope="session")
def shared_cluster():
    with Cluster(3) as cluster:
        yield cluster.start_all()


@pytest.fixture
def three_shards(shared_cluster):
    """Without data folders. Stopping them is slow, so tests share them, and leave all running."""
    yield shared_cluster
    with shared_cluster.client() as client:
        for name in client.list_tables():
            client.drop_table(name)


@pytest.fixture(params=["one daemon", "three shards"])
def table(request):
    """Of transitions, and empty."""
    if request.param == "one daemon":
        client = request.getfixturevalue("client")
    else:
        client = request.getfixturevalue("three_shards").client()
    return client.create_table("t", stream_capacity=100)
