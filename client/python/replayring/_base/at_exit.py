"""Work that must be done while this process ends, before Python kills its daemon threads."""

from __future__ import annotations

import multiprocessing.util
import os
import time
from collections.abc import Callable

from replayring._base.shelter import dismiss_helper

# A task is given the time at which the exit began, so that the tasks' timeouts do not add up.
_Task = Callable[[float], None]

# Each with whether it runs after the others.
_tasks: dict[_Task, bool] = {}
_registered_in = 0


def register() -> None:
    """Even with no task, the exit then ends the thread of sheltered jobs."""
    global _registered_in
    if _registered_in != os.getpid():
        _registered_in = os.getpid()
        _schedule(_run)
        # A fork server's child drops its finalizers after it has unpickled its arguments.
        multiprocessing.util.register_after_fork(_run, _schedule)


def _schedule(run: Callable[[], None]) -> None:
    if _registered_in == os.getpid():
        # Unlike atexit, this also runs at the end of a child process.
        multiprocessing.util.Finalize(None, run, exitpriority=10)


def add(task: _Task, last: bool = False) -> None:
    register()
    _tasks[task] = last


def remove(task: _Task) -> None:
    _tasks.pop(task, None)


def _run() -> None:
    began = time.monotonic()
    for turn in (False, True):
        for task, is_last in _tasks.copy().items():
            if is_last is turn:
                task(began)
    dismiss_helper()
