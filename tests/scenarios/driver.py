"""Runs the program of one language, and gives it the commands that peer.py describes."""

import contextlib
import functools
import itertools
import json
import os
import signal
import sys
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.processes import eventually


class PeerError(Exception):
    """Its text is "KIND: MESSAGE"."""


def fails(kind, words=""):
    """`kind` is the name of the Python client's exception. Both are patterns."""
    return pytest.raises(PeerError, match=f"^({kind}): .*({words})")


def batches_of(epoch):
    """Waits for the future of an `epoch` command."""
    return [SimpleNamespace(**batch) for batch in epoch.result()]


class Peer(contextlib.AbstractContextManager):
    """`peer.sample(slices=2)` runs a command and returns its result. It is thread-safe."""

    def __init__(self, launch, **client_options):
        """`launch` starts a program with the given standard streams, and returns its id."""
        self._client_options = client_options
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        (its_input, commands), (replies, its_output) = os.pipe(), os.pipe()
        self.pid = launch(its_input, its_output, self._log.fileno())
        os.close(its_input)
        os.close(its_output)
        self._commands, self._replies = os.fdopen(commands, "wb"), os.fdopen(replies, "rb")
        self._was_killed = False
        self._ids, self._waiting = itertools.count(1), {}
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        for reply in map(json.loads, self._replies):
            future, result = self._waiting.pop(reply["id"]), reply.get("result")
            if "error" in reply:
                future.set_exception(PeerError(f"{reply['error']}: {reply['message']}"))
            else:
                future.set_result(SimpleNamespace(**result) if type(result) is dict else result)
        while self._waiting:
            self._waiting.popitem()[1].set_exception(AssertionError(f"it died: {self.log()}"))

    def start(self, do, **arguments):
        """Returns a future."""
        if do == "connect":
            arguments = self._client_options | arguments
        number, future = next(self._ids), Future()
        self._waiting[number] = future
        line = json.dumps({"id": number, "do": do, **arguments}, default=str) + "\n"
        self._commands.write(line.encode())
        self._commands.flush()
        return future

    def run(self, do, **arguments):
        return self.start(do, **arguments).result()

    def __getattr__(self, do):
        return functools.partial(self.run, do)

    def connect(self, address, timeout=20, **options):
        self.run("connect", address=address, timeout=timeout, **options)
        self.table()
        return self

    def writer(self, *streams, **options):
        return Writer(self, self.open(streams=streams, **options))

    def epoch(self, **arguments):
        return batches_of(self.start("epoch", **arguments))

    def log(self):
        return Path(self._log.name).read_text()

    @contextlib.contextmanager
    def frozen(self):
        os.kill(self.pid, signal.SIGSTOP)
        eventually(lambda: "(stopped)" in Path(f"/proc/{self.pid}/status").read_text())
        yield
        os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        if self._reader.is_alive():
            os.kill(self.pid, signal.SIGKILL)
            self._reader.join()
            self._was_killed = True

    def __exit__(self, *exception):
        self.kill()
        with self._commands, self._replies, self._log:
            # For the report of a test that failed.
            sys.stderr.write(self.log())
        assert self._was_killed, "it crashed"


class Writer:
    def __init__(self, peer, number):
        self._run = functools.partial(peer.run, writer=number)

    def __getattr__(self, do):
        return functools.partial(self._run, do)

    def extend(self, first, count, **options):
        self._run("extend", first=first, count=count, **options)
        return self

    def store(self, first, count):
        """An error of the writer may show in either call."""
        self.extend(first, count).flush()
        return self
