"""Jobs that are called again and again, each on a thread of its own."""

import collections
import contextlib
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor


class Crew(contextlib.AbstractContextManager):
    """The first job that fails stops the others, and leaving the `with` block raises its error."""

    def __init__(self, jobs):
        self.rounds = collections.Counter({job.__name__: 0 for job in jobs})
        self._is_over, self._errors = threading.Event(), []
        self._pool = ThreadPoolExecutor(len(jobs))
        for job in jobs:
            self._pool.submit(self._repeat, job)

    def _repeat(self, job):
        try:
            while not self._is_over.is_set():
                job()
                self.rounds[job.__name__] += 1
        except BaseException as error:
            # The others may take until their timeouts to stop.
            traceback.print_exc()
            self._errors.append(error)
            self._is_over.set()

    def wait(self, seconds):
        if self._is_over.wait(seconds):
            raise self._errors[0]

    def wait_until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"it never happened; rounds: {self.rounds}"
            self.wait(0.02)

    def __exit__(self, *_):
        self._is_over.set()
        self._pool.shutdown()
        if self._errors:
            raise self._errors[0]
