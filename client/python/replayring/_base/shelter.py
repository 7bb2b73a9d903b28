"""Keeps KeyboardInterrupt away from work that must not stop halfway.

Python raises it, like any exception of a signal handler, only in the main thread, but there at
almost any instant. So the main thread takes no lock that other threads need, and changes what it
shares with them only in single steps, such as an `append`. Whatever needs more is `sheltered`.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

# A signal that comes just before the main thread blocks, or to another thread, does not wake it.
SIGNAL_CHECK_SECONDS = 0.2
# How long an interrupt waits for its job to stop, so that the job cannot overtake the next call.
_WIND_DOWN_SECONDS = 1.0


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


class _Abandoned(BaseException):
    """Unwinds a job whose caller has been interrupted."""


class _Job:
    def __init__(self, work: Callable[[], Any]) -> None:
        self.work = work
        self.is_abandoned = self.has_ended = False
        # The job blocks on `alarm`, and its caller on `ended`.
        self.alarm: SimpleQueue[None] = SimpleQueue()
        self.ended: SimpleQueue[None] = SimpleQueue()
        self.result: Any = None
        self.errors: list[BaseException] = []


class _Current(threading.local):
    job: _Job | None = None


_current = _Current()


def stop_if_abandoned() -> None:
    if (job := _current.job) is not None and job.is_abandoned:
        raise _Abandoned


def must_wake_up() -> bool:
    """Whether this thread, waiting without `block`, has to look for an interrupt now and then."""
    return _current.job is not None or is_main_thread()


def wind_down() -> float:
    """Lets an abandoned job wait again, and returns for how long its caller waits for it."""
    _current.job = None
    return _WIND_DOWN_SECONDS


def block(alarm: SimpleQueue[None], seconds: float | None) -> None:
    """Waits for an item in `alarm`, but may return early. A job must wait in no other way."""
    if (job := _current.job) is not None:
        job.alarm = alarm
        stop_if_abandoned()
    elif is_main_thread() and (seconds is None or seconds > SIGNAL_CHECK_SECONDS):
        seconds = SIGNAL_CHECK_SECONDS
    with contextlib.suppress(Empty):
        alarm.get(timeout=seconds)


class _Helper:
    """A thread for jobs. It ends once nothing refers to this object."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Any] = SimpleQueue()
        self.thread = threading.Thread(
            target=_serve,
            args=(self.jobs, weakref.ref(self, self.jobs.put)),
            name="replayring-shelter",
            daemon=True,
        )
        # Thread.start takes locks, so it needs shelter itself.
        has_started: SimpleQueue[bool] = SimpleQueue()
        try:
            _thread.start_new_thread(_start, (self.thread, has_started))
        except RuntimeError:
            has_started.put(False)
        self.has_started = has_started.get()


def _start(thread: threading.Thread, has_started: SimpleQueue[bool]) -> None:
    with contextlib.suppress(RuntimeError):
        thread.start()
    has_started.put(thread.is_alive())


def _serve(jobs: SimpleQueue[Any], farewell: object) -> None:
    while (job := jobs.get()) is not farewell:
        _current.job = job
        try:
            job.result = job.work()
        except _Abandoned:
            pass
        except BaseException as error:
            job.errors.append(error)
        job.has_ended = True
        # An idle thread must not keep a batch or a writer alive.
        ended, job, _current.job = job.ended, None, None
        ended.put(None)


# One helper is enough, unless a signal handler makes a call in the middle of another.
_idle: list[_Helper] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _take_idle() -> _Helper | None:
    try:
        return _idle.pop()
    except IndexError:
        return None


def _run_aside(work: Callable[[], _T]) -> _T:
    helper = _take_idle() or _Helper()
    if not helper.has_started:
        # Python starts no thread while it exits, when writers are still being closed.
        return work()
    job = _Job(work)
    try:
        helper.jobs.put(job)
        while not job.has_ended:
            block(job.ended, None)
    except BaseException:
        job.is_abandoned = True
        job.alarm.put(None)
        # This ends the wait below even if the job was never handed over.
        helper.jobs.put(_Job(functools.partial(job.ended.put, None)))
        del helper
        with contextlib.suppress(Empty):
            job.ended.get(timeout=_WIND_DOWN_SECONDS)
        raise
    _idle.append(helper)
    # The traceback of an error keeps this frame, and the helper ends only once nothing has it.
    del helper
    if job.errors:
        raise job.errors.pop()
    result: _T = job.result
    return result


def sheltered(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Called from the main thread, the function runs on another while the main thread waits.

    After an interrupt it runs on to its end, or unwinds from its next wait or call to a daemon.
    """

    @functools.wraps(function)
    def run(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
        if not is_main_thread() or sys.is_finalizing():
            return function(*arguments, **keywords)
        return _run_aside(functools.partial(function, *arguments, **keywords))

    return run


def dismiss_helper() -> None:
    """Ends the idle thread. The next job starts another."""
    with contextlib.suppress(IndexError):
        while not sys.is_finalizing():
            _idle.pop().thread.join()
