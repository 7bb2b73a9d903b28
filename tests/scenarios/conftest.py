import contextlib
import socket
import subprocess
import sys

import pytest

from tests.scenarios.driver import Peer
from tests.support.processes import BIN, ROOT, needs


@pytest.fixture(scope="session")
def launchers():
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

        def spawning(program):
            def spawn(stdin, stdout, stderr):
                process = subprocess.Popen([program], stdin=stdin, stdout=stdout, stderr=stderr)
                return stack.enter_context(process).pid

            return spawn

        yield {
            "python": fork,
            "cpp": spawning(BIN / "interop_peer"),
            "go": spawning(BIN / "go_peer"),
        }


@pytest.fixture(params=["python", "cpp", pytest.param("go", marks=needs(BIN / "go_peer"))])
def start_peer(request, launchers):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(Peer(launchers[request.param]))


@pytest.fixture
def peer(start_peer):
    """Its `connect` is the first command."""
    return start_peer()
