"""Changing an array's length along one axis, at the cost of what is added."""

import contextlib
import functools
import math
import sys
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..codecs.base import Array
from ..engine.flash_store import FlashStore
from ..engine.grid import BLOCK_BYTES, make_grid
from ..engine.history import new_history
from ..engine.regions import Region, Shape
from ..engine.storage import Storage
from ..engine.store import RamStore
from ..outofcore.file.sections import Section
from ..plan.layout import Layout
from ..plan.regrid import grid_for, regridded
from ..plan.sources import Dense
from ..plan.targets import check_fits
from ..plan.tiles import Tiles, tile_bytes
from . import lifetime
from .buffer import Buffer
from .inputs import as_source, is_dask_array
from .interrupts import postponing_signals
from .schema import Schema
from .statements import freeze_snapshots

if TYPE_CHECKING:
    from .base import ArrayBase

_SPARE_SHARE = 8


def check_owner(array: "ArrayBase", action: str) -> None:
    """Raise unless an array's length is its own to change."""
    if array.base is not None:
        raise ValueError(f"cannot {action} this array: it does not own its data")
    array._buffer.check_not_lent(action)
    store = array._buffer.settings.store
    if isinstance(store, FlashStore) and isinstance(store.file, Section):
        raise ValueError(
            f"cannot {action} one variable of a dataset; use ds.ca.save(path, append_dim=...)"
        )


def has_views(array: "ArrayBase") -> bool:
    return sys.getrefcount(array._buffer) > 2


def append(array: Any, values: Any, axis: int = 0) -> None:
    """Add one slice, or several, to an array that owns its data."""
    array._check_writeable()
    if isinstance(values, list | tuple):
        is_ours = any(hasattr(item, "_buffer") for item in values[:1])
        values = (
            np.stack(values)
            if is_ours
            else np.asarray(values, array.dtype if array.dtype.names else None)
        )
    source, rest = as_source(values), array.shape[:axis] + array.shape[axis + 1 :]
    is_one = source.shape == rest and bool(array.ndim)
    if not (
        is_one
        or (
            len(source.shape) == array.ndim > 0
            and source.shape[:axis] + source.shape[axis + 1 :] == rest
        )
    ):
        raise ValueError(
            f"values of shape {source.shape} can't be appended to an array of shape {array.shape}"
        )
    _check_cast(source.array if type(source) is Dense else values, source.dtype, array.dtype)
    del source
    values = values[...] if values is array else values  # which is about to be longer
    if not array._is_whole():
        _straighten(array)
    with array._buffer.exclusive():
        start = array.shape[axis]
        stop = start + (1 if is_one else values.shape[axis])
        if type(values) is np.ndarray and not axis and _add_blocks(array, values, stop):
            return
        with _with_length(array, axis, stop):
            array[(*[slice(None)] * axis, start if is_one else slice(start, stop))] = values
    array._buffer.settle()


def _add_blocks(array: Any, values: Array, length: int) -> bool:
    """Append a few rows that need no rounding and start a layer, or else return False.

    No block that exists changes, so there is nothing to undo, and a stream of planes costs little
    more than its encoding.
    """
    buffer, old = array._buffer, array._buffer.storage
    if old is None or not old.is_tiled or old.grid.transposed or old.codec.is_lossy(old.dtype):
        return False
    start, side, shape = old.shape[0], old.block_shape[0], (length, *old.shape[1:])
    is_few = 0 < values.nbytes <= 2 * tile_bytes() and values.dtype == old.dtype
    if not (is_few and start and not start % side) or (
        start == side and old.grid.block_size * old.width < BLOCK_BYTES // 4
    ):
        return False
    grid = make_grid(shape, old.width, old.grid.wanted_shape)
    if grid.block_shape != old.block_shape:
        return False
    old.write_back()
    new, rows = old.like(old.store, old.stats, grid), values.reshape(-1, *shape[1:])
    numbers = range(old.grid.count, grid.count)
    blocks = [rows[box] for box in _boxes(rows.shape, grid.block_shape)]
    try:
        old.store.resize(grid.count)
        new.coder.save(numbers, blocks, [None] * len(blocks))
        _take(buffer, new)
        _show(array, shape, None, buffer.codec)
    except BaseException:
        with postponing_signals():
            old.store.resize(old.grid.count)
            _take(buffer, old)
            _show(array, old.shape, None, buffer.codec)
        raise
    return True


@functools.lru_cache(4)
def _boxes(shape: Shape, sides: Shape) -> list[Region]:
    return list(Tiles(shape, sides))


def _take(buffer: Buffer, storage: Storage) -> None:
    """Make these a buffer's blocks, and its file's."""
    buffer.become_blocked(storage)
    if isinstance(store := storage.store, FlashStore):
        described = store.file.description
        described["array"] |= Schema.grid_to_json(storage.grid)
        store.file.description = described
        lifetime.hand_over(storage)


def _check_cast(values: Any, given: np.dtype[Any], dtype: np.dtype[Any]) -> None:
    """Refuse values that the dtype would change, by more than a float's rounding."""
    if np.can_cast(given, dtype, "same_kind" if dtype.kind in "fc" else "safe"):
        return
    kinds = {given.kind, dtype.kind}
    if any(kinds <= set(family) for family in ("biuf", "S", "U", "m", "M")):
        if not (hasattr(values, "_buffer") or is_dask_array(values)):
            values = np.asarray(values)
        with np.errstate(all="ignore"):
            if ((values.astype(dtype) == values) | (values != values) & (given.kind in "mM")).all():
                return
    raise TypeError(f"these values of {given} would change in an array of {dtype}; cast them first")


def resize(array: Any, length: int) -> None:
    """Drop rows of an array that owns its data, or add rows of zeros."""
    array._check_writeable()
    start = len(array)
    if length < start:
        _leave_views(array)
    with array._buffer.exclusive(), _with_length(array, 0, length):
        storage = array._buffer.storage
        if length > start and (storage is None or any(storage.fill)):
            array[start:] = np.zeros((), array.dtype)
    array._buffer.settle()


def _leave_views(array: Any) -> None:
    """Let any views keep today's values, which may be about to go."""
    if not has_views(array):
        return
    buffer = array._buffer
    with buffer.exclusive():
        own, storage = buffer.copy(), buffer.storage
        if storage is not None and isinstance(storage.store, FlashStore):
            assert own.storage is not None
            buffer.become_blocked(own.storage)
            own = Buffer(storage)
        own.attributes = buffer.attributes
        array._attach(own, array._layout, True)


@contextlib.contextmanager
def _with_length(array: Any, axis: int, length: int) -> Iterator[None]:
    """Give an array a new length, and its old one again if the block fails."""
    buffer = array._buffer
    buffer.evaluate()
    freeze_snapshots(buffer)
    shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
    is_resident = buffer.storage is None and not axis and 0 not in shape

    def show_old(shape: Shape, history: Any, codec: Any, failure: Any, *_: Any) -> None:
        if failure:
            _show(array, shape, history, codec)

    with contextlib.ExitStack() as undoing:
        with postponing_signals():
            undoing.push(functools.partial(show_old, buffer.shape, buffer.history, buffer.codec))
            change = _resident if is_resident else _blocked
            undoing.enter_context(change(array, shape, axis))
        yield


def _straighten(array: Any) -> None:
    """Give an array that was reshaped in place, or is in Fortran's order, a buffer of its shape."""
    if isinstance(array._buffer.settings.store, FlashStore) or has_views(array):
        raise ValueError("this array was reshaped in place or is in Fortran's order; grow a copy()")
    twin = array.copy("C")
    twin._buffer.attributes = array._buffer.attributes
    array._attach(twin._buffer, twin._layout, True)


def _show(array: Any, shape: Shape, history: Any, codec: Any) -> None:
    buffer = array._buffer
    buffer.shape, buffer.layout = shape, Layout.contiguous(shape, buffer.dtype)
    buffer.codec = codec
    buffer.remember(history)
    array._attach(buffer, buffer.layout, True)


def _show_grown(array: Any, shape: Shape) -> None:
    buffer = array._buffer
    old, history = buffer.history, new_history(buffer.codec, shape, buffer.dtype)
    if old is not None and history is not None:
        history.past, history.kept = old.past, old.kept
        history.least, history.most = old.least, old.most
    _show(array, shape, history, buffer.codec)


@contextlib.contextmanager
def _resident(array: Any, shape: Shape, axis: int) -> Iterator[None]:
    """Keep the values at the start of a longer ndarray, which is seldom replaced."""
    buffer = array._buffer
    plain, template, streams = buffer.plain, buffer.settings, buffer.streams
    grid, room = grid_for(template, shape, axis), buffer.room()
    if room is None or room is not plain.base or not len(plain) <= shape[0] <= len(room):
        rows = shape[0] + (shape[0] // _SPARE_SHARE + 1) * (shape[0] > len(plain))
        check_fits(rows * math.prod(shape[1:]) * plain.itemsize, "the longer array", "use flash")
        room = np.empty((rows, *shape[1:]), plain.dtype)
        room[: len(plain)] = plain[:rows]
        buffer.room = weakref.ref(room)
    buffer._template = template.like(RamStore(), grid=grid)
    buffer.become_resident(room[: shape[0]], buffer.is_plain)
    _show_grown(array, shape)
    try:
        yield
    except GeneratorExit:
        raise
    except BaseException:
        buffer._template = template
        buffer.become_resident(plain, buffer.is_plain, streams)
        raise


@contextlib.contextmanager
def _blocked(array: Any, shape: Shape, axis: int) -> Iterator[None]:
    buffer = array._buffer
    old = buffer.stored()
    with regridded(old, grid_for(old, shape, axis), axis, functools.partial(_take, buffer)) as new:
        _take(buffer, new)
        _show_grown(array, shape)
        yield
