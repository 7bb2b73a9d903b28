"""How long records wait for others to join their chunk."""

from __future__ import annotations

import time

from replayring._base.bell import Bell

# The rest of `max_delay` is for the thread to wake.
_SHARE_OF_DELAY = 0.9


class Linger:
    """A timer that the user's thread starts and the sender's waits for.

    It repeats while records keep coming, so that the sender wakes once for each chunk.
    """

    def __init__(self, max_delay: float, has_work: Bell) -> None:
        self.seconds = max_delay * _SHARE_OF_DELAY
        self._has_work = has_work
        # When the first record came since the timer last ran out.
        self._started_at: float | None = None
        # None while the timer is stopped.
        self.ends_at: float | None = None

    def start(self) -> None:
        if self._started_at is None:
            self._started_at = time.monotonic()
        if self.ends_at is None:
            self._has_work.ring()

    def has_run_out(self) -> bool:
        """If so, the records so far are due. Only the sender may ask."""
        now = time.monotonic()
        if self.ends_at is not None and now >= self.ends_at and self._started_at is None:
            self.ends_at = None
        if self._started_at is None:
            return False
        if self.ends_at is None:
            self.ends_at = self._started_at + self.seconds
        if now < self.ends_at:
            return False
        self._started_at, self.ends_at = None, now + self.seconds
        return True
