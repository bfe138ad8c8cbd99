"""Flushing a file whose array is closed, dropped, or still open at exit."""

import atexit
import contextlib
import functools
import gc
import os
import threading
import weakref
from typing import Any

from .._extras import numcodecs
from ..codecs import Raw
from ..engine.cache import Cache
from ..engine.flash_store import FlashStore
from ..engine.lock import LOCK
from ..engine.storage import Storage
from ..outofcore.file.background import Job

_caches: dict[FlashStore, Cache] = {}  # of the arrays in use
_deferred: list[Job[None]] = []  # releases that the garbage collector has asked for
_serving_copies: weakref.WeakSet[FlashStore] = weakref.WeakSet()  # of dropped arrays
_collecting: set[int] = set()  # the thread in which the garbage collector is running


def watch(storage: Storage) -> None:
    """See that an array in a file is flushed even if nobody closes it."""
    assert isinstance(storage.store, FlashStore)
    if not isinstance(storage.codec, Raw):
        numcodecs()  # a flush at exit or after the collector is no time to import
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)
    _caches[storage.store] = storage.cache
    weakref.finalize(storage, _on_drop, storage.store).atexit = False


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


def release_dropped(path: str) -> None:
    """Let go of `path` if this process holds it only for an array that no longer exists."""
    _finish_deferred()
    for store in list(_serving_copies):
        if store.file.unusable is None and store.file.device.is_at(path):
            store.close()


def _flush(store: FlashStore) -> None:
    if (cache := _caches.get(store)) is not None and store.file.unusable is None:
        with LOCK:
            cache.write_back()
        store.check_whole()  # only an explicit flush commits half an assignment
        store.commit()


def _empty_cache(store: FlashStore) -> None:
    if (cache := _caches.pop(store, None)) is not None:
        with LOCK:
            cache.discard_all()


def _note_collection(phase: str, details: Any) -> None:
    if phase == "start":
        _collecting.add(threading.get_ident())
    else:
        _collecting.clear()


def _on_drop(store: FlashStore) -> None:
    if store not in _caches:
        return
    if threading.get_ident() in _collecting:
        # The collector interrupts any code, perhaps amid a change to a cache or a file.
        _deferred.append(job := Job(functools.partial(_release, store)))
        job.start()
    else:
        _release(store)


def _release(store: FlashStore) -> None:
    try:
        _flush(store)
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


@atexit.register
def _flush_all() -> None:
    with contextlib.ExitStack() as each:  # so that one failure doesn't stop the others
        for store in list(_caches):
            each.callback(_flush, store)
        each.callback(_finish_deferred)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_deferred.clear)
