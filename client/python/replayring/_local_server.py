"""A private daemon as a child process."""

from __future__ import annotations

import logging
import os
import re
import selectors
import subprocess
import threading
from collections import deque
from typing import IO

from replayring._base.arguments import Deadline
from replayring._base.errors import Unavailable
from replayring._daemon import find_daemon

_log = logging.getLogger("replayring.daemon")
_TROUBLE = re.compile(r'(\S+ |\S+"level":")(warning|error)')
# Whoever set these meant them for the command line and another daemon.
_OF_CLIENTS = ("REPLAYRING_TOKEN_FILE", "REPLAYRING_TLS_CERT", "REPLAYRING_TLS_KEY")
_LISTENING = "listening on "


class LocalServer:
    """Starts a daemon, which ends with the `with` block or with this process.

    `flags` are more arguments of `replayring serve`. The daemon's log goes to the logger
    "replayring.daemon".
    """

    def __init__(self, *flags: str, listen: str = "127.0.0.1:0", timeout: float = 60.0) -> None:
        self._timeout = timeout
        self.process = subprocess.Popen(
            [find_daemon(), "serve", "--listen", listen, "--stop-with-stdin", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env={name: value for name, value in os.environ.items() if name not in _OF_CLIENTS},
            # Ctrl-C must not stop the daemon before the writers have flushed.
            start_new_session=True,
        )
        self._last_lines: deque[str] = deque(maxlen=20)
        self._logger = threading.Thread(
            target=_forward, args=(self.process.stderr, self._last_lines), daemon=True
        )
        self._logger.start()
        try:
            self.address = self._await_address()
        except BaseException:
            self.stop()
            raise

    def _await_address(self) -> str:
        assert self.process.stdout is not None
        # `select` would refuse a descriptor above 1023, which a process with many files has.
        with selectors.DefaultSelector() as selector:
            selector.register(self.process.stdout, selectors.EVENT_READ)
            if not selector.select(Deadline(self._timeout).remaining()):
                raise Unavailable(f"the daemon did not start within {self._timeout} seconds")
        line = self.process.stdout.readline()
        if not line.startswith(_LISTENING):
            self.stop()
            raise Unavailable("the daemon did not start: " + "\n".join(self._last_lines))
        return line.removeprefix(_LISTENING).rstrip("\n")

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._logger.join()
        for pipe in (self.process.stdin, self.process.stdout, self.process.stderr):
            if pipe is not None:
                pipe.close()

    def __enter__(self) -> LocalServer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def _forward(log: IO[str], last_lines: deque[str]) -> None:
    for line in log:
        last_lines.append(line.rstrip())
        _log.log(
            logging.WARNING if _TROUBLE.match(line) else logging.INFO,
            "%s",
            line.rstrip(),
        )
