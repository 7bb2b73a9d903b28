import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DAEMON = os.environ.get("REPLAYRING_DAEMON", str(ROOT / "build/bin/replayring"))
BIN = Path(DAEMON).parent
# `./run check-long` asks for the long forms of tests.
IS_LONG = "REPLAYRING_LONG_TESTS" in os.environ


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


@contextlib.contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def resident_bytes(pid, field="VmRSS"):
    """The field VmHWM is the peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1])


@contextlib.contextmanager
def script(table, code, *launcher):
    """Runs `code` in another Python, which has `table`, `replayring` and the record helpers."""
    is_local = table.client._shards.may_be_local
    preamble = (
        "import os, signal, sys, replayring; from tests.support.records import *\n"
        # A shell's background job, as CI may be, passes on that Ctrl-C is ignored.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"table = replayring.Client({table.client.address!r}, shared_memory={is_local})"
        f".table({table.name!r})\n"
    )
    command = [*launcher, sys.executable, "-u", "-c", preamble + textwrap.dedent(code)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as process:
        try:
            yield process
        finally:
            process.kill()


def cli(*arguments, fails=False, env=None):
    """Runs the command line, and returns its output, or if it is to fail, its complaint."""
    result = subprocess.run(
        [DAEMON, *map(str, arguments)],
        input="",
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
    )
    assert result.returncode == int(fails), result.stderr
    return result.stderr if fails else result.stdout


def announced(server, what):
    """The address in the daemon's next line, such as "metrics on ADDR"."""
    return server.process.stdout.readline().strip().removeprefix(f"{what} on ")


def replace_file(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


def output_of(*command, cwd=ROOT, env=None):
    """A variable that is None is removed."""
    variables = {
        name: value for name, value in (os.environ | (env or {})).items() if value is not None
    }
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, cwd=cwd, env=variables
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"{program} is missing")
