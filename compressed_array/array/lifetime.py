"""Flushing a file whose array is closed, dropped, or still open at exit."""

import atexit
import contextlib
import functools
import gc
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any

from .._extras import numcodecs
from ..codecs import Raw
from ..engine.cache import Cache
from ..engine.flash_store import FlashStore
from ..engine.lock import LOCK
from ..engine.storage import Storage
from ..outofcore.file.background import Job

LOANS: dict[FlashStore, Callable[[], None]] = {}
"""For each file whose values are lent, the call that takes them back. It keeps the file open."""

_caches: dict[FlashStore, Cache] = {}  # of the arrays in use
_watchers: "weakref.WeakKeyDictionary[FlashStore, Any]" = weakref.WeakKeyDictionary()
_deferred: list[Job[None]] = []  # releases that the garbage collector has asked for
_serving_copies: weakref.WeakSet[FlashStore] = weakref.WeakSet()  # of dropped arrays
_collecting: set[int] = set()  # the thread in which the garbage collector is running
_lost_writes = threading.Event()  # a flush has failed where no caller could be told
_LAST_OF_ALL = -(2**30)


def watch(storage: Storage) -> None:
    """See that an array in a file is flushed even if nobody closes it."""
    assert isinstance(storage.store, FlashStore)
    if not isinstance(storage.codec, Raw):
        numcodecs()  # a flush at exit or after the collector is no time to import
    watch_collector()
    if "multiprocessing.util" in sys.modules:
        _watch_worker(os.getpid())
    _caches[storage.store] = storage.cache
    _watchers[storage.store] = watcher = weakref.finalize(storage, _on_drop, storage.store)
    watcher.atexit = False


def hand_over(storage: Storage) -> None:
    """Watch an array in place of the one whose file it has taken, if that was watched."""
    assert isinstance(storage.store, FlashStore)
    if storage.store in _caches:
        _watchers[storage.store].detach()
        watch(storage)


def close(store: FlashStore) -> None:
    """Flush, and release the file even if that fails."""
    try:
        _flush(store)
    finally:
        store.close()
        _empty_cache(store)


def roll_back(storage: Storage) -> None:
    """Return to the last commit, values and metadata alike. No other thread may be writing."""
    assert isinstance(storage.store, FlashStore)
    storage.forget()
    storage.store.rollback()
    storage.coder.recall_history()


def release_dropped(path: str) -> None:
    """Let go of `path` if this process holds it only for an array that no longer exists."""
    _finish_deferred()
    for store in list(_serving_copies):
        if store.file.unusable is None and store.file.device.is_at(path):
            store.close()


def _flush(store: FlashStore) -> None:
    if (cache := _caches.get(store)) is not None and store.file.unusable is None:
        if recall := LOANS.get(store):
            recall()
        with LOCK:
            cache.write_back()
        store.check_whole()  # only an explicit flush commits half an assignment
        cache.coder.commit()


def _empty_cache(store: FlashStore) -> None:
    if (cache := _caches.pop(store, None)) is not None:
        with LOCK:
            cache.discard_all()


def watch_collector() -> None:
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)


def is_collecting() -> bool:
    """Return whether the garbage collector has interrupted this thread, once it is watched."""
    return threading.get_ident() in _collecting


def _note_collection(phase: str, details: Any) -> None:
    if phase == "start":
        _collecting.add(threading.get_ident())
    else:
        _collecting.clear()


def _on_drop(store: FlashStore) -> None:
    if store not in _caches:
        return
    if is_collecting():
        # The collector interrupts any code, perhaps amid a change to a cache or a file.
        _deferred.append(job := Job(functools.partial(_release, store)))
        job.start()
    else:
        _release(store)


def _release(store: FlashStore) -> None:
    try:
        _flush(store)
    except Exception:
        _lost_writes.set()
        raise
    finally:
        _empty_cache(store)
        if store.has_copies:  # such as `open(path) * 2`, which may be too large for RAM
            _serving_copies.add(store)
        else:
            store.close()


def _finish_deferred() -> None:
    for job in _deferred.copy():
        try:
            job.result()
        finally:
            with contextlib.suppress(ValueError):  # another thread has removed it
                _deferred.remove(job)


def _flush_all() -> bool:
    """Flush every open array, report each failure, and return whether no write has been lost."""
    steps: list[Callable[[], None]] = [functools.partial(_flush, store) for store in list(_caches)]
    for step in (_finish_deferred, *steps):
        try:
            step()
        except Exception:
            _lost_writes.set()
            traceback.print_exc()
    return not _lost_writes.is_set()


class _FailsLastFlush:
    """Stands in for `sys.stderr`, so that Python exits with status 120, as when output is lost.

    An exit handler has no other way to set the status without cutting the other handlers short.
    """

    def __init__(self, stream: Any) -> None:
        self._stream, self._is_finalizing = stream, sys.is_finalizing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        self._stream.flush()
        if self._is_finalizing():
            raise OSError("an array was not flushed")


@atexit.register
def _at_exit() -> None:
    if not _flush_all():
        sys.stderr = _FailsLastFlush(sys.stderr)


@functools.cache
def _watch_worker(process: int) -> None:
    """Flush at the end of a `multiprocessing.Process` too, which runs no exit handlers."""
    from multiprocessing import util

    def register(_: object = None) -> None:
        util.Finalize(None, _at_end_of_worker, exitpriority=_LAST_OF_ALL)

    register()
    # A worker drops its finalizers after importing the main module, which may have opened a file.
    util.register_after_fork(_watch_worker, register)


def _at_end_of_worker() -> None:
    import multiprocessing

    if multiprocessing.parent_process() is not None and not _flush_all():
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        os._exit(1)


def _after_fork() -> None:
    global _lost_writes
    _lost_writes = threading.Event()
    _deferred.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
