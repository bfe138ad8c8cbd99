"""The one thread pool, rebuilt after a fork.

`concurrent.futures` won't do: it refuses work at exit, when open files are flushed, and its
callers sit idle while they wait.
"""

import contextlib
import contextvars
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import threadpoolctl

from ._options import current_options
from .outofcore.limits import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int], contextlib.AbstractContextManager[Callable[[int], object] | None]]

_in_task = contextvars.ContextVar("in_task", default=False)
_jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
_workers: list[threading.Thread] = []
_progress: Progress | None = None
_blas_lock = threading.Lock()
_blas_users = 0
_blas_own_limits: list[tuple[Any, int]] = []


def _forget_pool() -> None:
    global _jobs, _blas_lock
    _jobs, _blas_lock = queue.SimpleQueue(), threading.Lock()
    _workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)


def _serve(jobs: queue.SimpleQueue[Callable[[], None]]) -> None:
    while True:
        jobs.get()()


def set_progress(progress: Progress | None) -> None:
    """Report outermost runs: `progress(total)` yields a callback that takes the items done."""
    global _progress
    _progress = progress


@contextlib.contextmanager
def progress(total: int) -> Iterator[Callable[[int], object]]:
    """Yield the callback of a long loop on this thread, which takes how much of `total` is done."""
    with (
        _progress(total) if _progress and not _in_task.get() else contextlib.nullcontext() as report
    ):
        yield report or (lambda done: None)


class _Run(Generic[Item, Result]):
    """Items that the caller and any free workers take in order."""

    def __init__(self, task: Callable[[Item], Result], items: Sequence[Item]) -> None:
        self.work: tuple[Callable[[Item], Result], Sequence[Item]] | None = (task, items)
        self.positions = iter(range(len(items)))
        self.results: list[Any] = [None] * len(items)
        self.errors: list[BaseException] = []
        self.helping = 0
        self.changed = threading.Condition()

    def take_items(self, report: Callable[[int], object] | None = None) -> None:
        for position in self.positions:
            if (work := self.work) is None:
                return
            self.results[position] = work[0](work[1][position])
            if report:
                report(position + 1)

    def help(self) -> None:
        with self.changed:
            self.helping += 1
        try:
            self.take_items()
        except BaseException as error:
            self.errors.append(error)
            self.work = None
        finally:
            with self.changed:
                self.helping -= 1
                self.changed.notify()

    def wait(self) -> None:
        # A worker that is busy elsewhere isn't waited for: it will find nothing left to take.
        with self.changed:
            self.changed.wait_for(lambda: not self.helping)
            self.work = None


def is_in_task() -> bool:
    return _in_task.get()


def thread_count() -> int:
    """Return the threads that a `parallel_map` made here would use: one inside another's task."""
    return 1 if _in_task.get() else current_options().threads


def parallel_map(
    task: Callable[[Item], Result], items: Sequence[Item], threads: int | None = None
) -> list[Result]:
    """Return `task(item)` for each item, computed on up to `threads` threads, the caller's too.

    Items start in order, in the caller's context. Tasks must not wait for one another. After an
    error or Ctrl-C no item starts, and those under way finish before it is raised.
    """
    if _in_task.get() or len(items) < 2:
        return [task(item) for item in items]
    helpers = min(threads or current_options().threads, len(items)) - 1
    with contextlib.suppress(RuntimeError):  # the system allows no more threads
        while len(_workers) < helpers:
            (worker := threading.Thread(target=_serve, args=(_jobs,), daemon=True)).start()
            _workers.append(worker)
    run = _Run(task, items)
    token = _in_task.set(True)
    try:
        for _ in range(min(helpers, len(_workers))):
            _jobs.put(functools.partial(contextvars.copy_context().run, run.help))
        with _progress(len(items)) if _progress else contextlib.nullcontext() as report:
            run.take_items(report)
    except BaseException:
        run.work = None
        raise
    finally:
        _in_task.reset(token)
        run.wait()
    if run.errors:
        raise run.errors[0]
    return run.results


@functools.cache
def _blas_libraries() -> list[Any]:
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def blas_keeps_to(count: int) -> bool:
    """Return whether BLAS, left to itself, uses at most `count` threads."""
    if count >= usable_cores():
        return True
    return not _blas_users and all(library.num_threads <= count for library in _blas_libraries())


@contextlib.contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Hold BLAS, process-wide, to at most `count` threads until the last user leaves."""
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_own_limits[:] = [(library, library.num_threads) for library in _blas_libraries()]
        for library, own in _blas_own_limits:
            library.set_num_threads(min(count, own))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            for library, own in () if _blas_users else _blas_own_limits:
                library.set_num_threads(own)
