"""Waiting for other threads without a lock, which an interrupt could leave held."""

from __future__ import annotations

from collections.abc import Callable
from queue import SimpleQueue
from typing import Protocol

from replayring._base.arguments import Deadline
from replayring._base.shelter import block


class Alarm(Protocol):
    def put(self, item: None, /) -> None: ...


class Bell:
    """A condition variable without a lock.

    No change is missed if a thread rings after it changes the state, and listens before it reads.
    """

    def __init__(self) -> None:
        self._alarms: set[Alarm] = set()

    def ring(self) -> None:
        for alarm in self._alarms.copy():
            alarm.put(None)
            self._alarms.discard(alarm)

    def listen(self) -> SimpleQueue[None]:
        """An alarm for `block`, which the next ring sets off."""
        alarm: SimpleQueue[None] = SimpleQueue()
        self._alarms.add(alarm)
        return alarm

    def attach(self, alarm: Alarm) -> None:
        """Like `listen`, for another kind of alarm. Each serves only once."""
        self._alarms.add(alarm)

    def forget(self, alarm: Alarm) -> None:
        self._alarms.discard(alarm)

    def wait_until(self, condition: Callable[[], object], deadline: Deadline) -> bool:
        """False if the deadline passes first."""
        while not condition():
            if deadline.passed():
                return False
            alarm = self.listen()
            if not condition():
                block(alarm, deadline.remaining())
            self._alarms.discard(alarm)
        return True


def sleep(seconds: float) -> None:
    """Unlike `time.sleep`, it lets a sheltered job be abandoned."""
    Bell().wait_until(lambda: False, Deadline(seconds))
