"""Threads that wait on the device, so that several requests are in flight during computation.

They are apart from the compute pool because they use no processor and ignore `threads`.
"""

import os
import queue
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")

THREADS = 4

_queue: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
_threads: list[threading.Thread] = []


def _forget_threads() -> None:
    global _queue
    _queue = queue.SimpleQueue()
    _threads.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def _serve(jobs: queue.SimpleQueue[Callable[[], None]]) -> None:
    while True:
        jobs.get()()


class Job(Generic[Result]):
    """Work done once, by a background thread or by whoever first needs its result."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work: Callable[[], Result] | None = work
        self._running = threading.Lock()
        self._outcome: Result | Exception

    def start(self) -> None:
        """Offer the work to the background threads."""
        if len(_threads) < THREADS:
            thread = threading.Thread(target=_serve, args=(_queue,), daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the interpreter is exiting; `result` will do the work
                return
            _threads.append(thread)
        _queue.put(self._run)

    def _run(self) -> None:
        with self._running:
            if self._work is not None:
                try:
                    self._outcome = self._work()
                except Exception as error:
                    self._outcome = error
                self._work = None

    def result(self) -> Result:
        """Wait for the work, and return its result or raise its error."""
        if self._work is not None:
            self._run()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome
