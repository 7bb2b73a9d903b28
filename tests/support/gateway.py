"""A real gateway, which a test starts, stops and kills."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from replayring._daemon import find_daemon


class Gateway(contextlib.AbstractContextManager):
    """It keeps its address through restarts. `with` starts it."""

    def __init__(self, shards, *flags, listen="127.0.0.1:0", env=None):
        self.address, self.process = listen, None
        self._flags = ["--shards", shards, "--stop-with-stdin", *map(str, flags)]
        self._env = os.environ | (env or {})
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115

    def launch(self):
        command = [find_daemon(), "gateway", "--listen", self.address, *self._flags]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._log, text=True, env=self._env
        )
        return self

    def await_listening(self):
        line = self.process.stdout.readline()
        assert line.startswith("listening on "), self.log()
        self.address = line.removeprefix("listening on ").strip()
        return self

    def start(self):
        return self.launch().await_listening()

    def stop(self, how=signal.SIGTERM):
        process, self.process = self.process, None
        with process:
            process.send_signal(how)
            try:
                assert process.wait(20) == (-how if how == signal.SIGKILL else 0), self.log()
            finally:
                process.kill()

    def kill(self):
        self.stop(signal.SIGKILL)

    def log(self):
        return Path(self._log.name).read_text()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        with self._log:
            # For the report of a test that failed.
            sys.stderr.write(self.log())
            if self.process is not None:
                self.stop()
