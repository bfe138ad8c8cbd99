"""Life in a Dask task: the caller's options, the worker's memory, and the size of a result."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..._options import current_options, options, set_options
from ...array.array import CompressedArray
from ...array.flash import MappedFlashArray
from ...outofcore.limits import usable_cores, usable_memory

_OBJECT_BYTES = 2048  # an array's own Python objects: grid, cache, counters


@functools.cache
def _defaults() -> tuple[int, int]:
    return usable_cores(), usable_memory() // 4


def chosen_options() -> dict[str, Any]:
    """Return the caller's options, less defaults that describe only the caller's machine."""
    now, (cores, memory) = current_options(), _defaults()
    # Dask runs a task on each core already.
    chosen = {"threads": 1 if now.threads == cores else now.threads, "tolerance": now.tolerance}
    return chosen if now.memory == memory else chosen | {"memory": now.memory}


def carried(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a task that runs `function` under today's options, and evaluates its result."""
    return functools.partial(_run, chosen_options(), function)


def _run(chosen: dict[str, Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _fit_to_worker(_worker())
    with options(**chosen):
        result = function(*args, **kwargs)
        if isinstance(result, CompressedArray):
            result.clear_cache()
        return result


def _worker() -> Any:
    """Return the worker whose task this thread is running, if any."""
    try:
        return sys.modules["distributed"].get_worker()
    except (KeyError, ValueError):
        return None


def _fit_to_worker(worker: Any) -> None:
    """In a worker's own process, take the default budget from its limit, not from the machine."""
    if worker is None or worker.address.startswith("inproc:"):
        return
    if limit := worker.memory_manager.memory_limit:
        share = limit // (4 * worker.state.nthreads)
        if share < current_options().memory == _defaults()[1]:
            set_options(memory=share)


def held_bytes(array: CompressedArray) -> int:
    """Return the size of a chunk for Dask. A view counts its share, as a view of an ndarray does.

    A worker asks this at the end of each task, on the task's thread. That is the one place where
    the deferred result of an operation of Dask's own can be evaluated before it is kept or sent.
    """
    if isinstance(array, MappedFlashArray):
        return _OBJECT_BYTES
    buffer = array._buffer
    share = min(1.0, array.nbytes / max(1, buffer.readable().nbytes))
    if (worker := _worker()) is not None:
        _fit_to_worker(worker)
        if share >= 0.5 or not buffer.is_deferred:
            array.clear_cache()
    return _OBJECT_BYTES + int(share * array.compressed_nbytes)
