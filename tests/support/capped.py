"""A daemon that dies if an input makes it take memory or time without bound."""

import contextlib
import resource

import replayring
from tests.support.processes import resident_bytes

MIB, GIB = 1 << 20, 1 << 30
CPU_SECONDS = 300


@contextlib.contextmanager
def capped_server(memory_limit=6 * GIB, beside=0):
    with replayring.LocalServer("--memory-limit", str(memory_limit)) as running:
        pid = running.process.pid
        # A sanitizer has reserved terabytes by now.
        cap = resident_bytes(pid, "VmData") + memory_limit + beside
        resource.prlimit(pid, resource.RLIMIT_DATA, (cap, cap))
        resource.prlimit(pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        yield running
        assert running.process.poll() is None, "the daemon died"
