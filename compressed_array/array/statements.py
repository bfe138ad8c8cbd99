"""Writes that native code leaves to Python. Each is rounded as one, and is undone or finished."""

import contextlib
import contextvars
import math
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..codecs import Quantize
from ..codecs.base import Array
from ..codecs.fills import Range, survey
from ..engine.regions import Region, whole
from ..engine.source import Source
from ..engine.storage import Storage
from ..plan.elementwise import applied, chosen
from ..plan.errors import ErrorsOnce
from ..plan.execute import Destination, copy_into, to_dense
from ..plan.joined import join
from ..plan.layout import Layout
from ..plan.sources import Dense, Poured
from ..plan.targets import Target
from ..plan.view import reshaped, sliced, view_of
from . import deferral, residency, rounding
from .buffer import Buffer, evaluate_smaller_readers
from .descent import Descent
from .fills import fills_passed_on
from .interrupts import postponing_signals
from .rounding import FOREIGN, Lineage, Replaced
from .snapshots import bytes_to_freeze, freeze
from .storage_options import plan_storage

if TYPE_CHECKING:
    from .base import ArrayBase

_ALWAYS_UNDONE_BYTES = 2**24
_LEAST_RATIO_UNDONE = 4
_BLANK_RATIO = 50
_LARGEST_STAGED = 2**28  # bytes; no option, so that no value depends on one


def assign(
    array: "ArrayBase", values: Source, lineage: Lineage | None, where: Source | None = None
) -> None:
    """Write values of the array's shape and dtype. Without a `lineage`, they have been rounded."""
    array._check_writeable()
    if not array.size:
        return
    buffer = array._buffer
    buffer.evaluate()
    if _is_all_reshaped(array) and not isinstance(values, Poured):
        values, where = reshaped(values, buffer.shape), where and reshaped(where, buffer.shape)
        array = array._view(buffer.layout)
    is_cached = Destination(view_of(buffer.use(array.nbytes, True), array._layout)).is_cached
    needs_all = (
        buffer.history is not None and lineage is not None and not rounding.is_sampled(values)
    )
    if ((is_cached and where is None) or needs_all) and type(values) is not Dense:
        values = Dense(to_dense(values))
    if lineage is not None and where is None:
        where = _changes(array, values)
    is_cached &= where is None
    with ErrorsOnce(), writing(array, values, lineage, where, is_cached) as target:
        if is_cached and type(values) is Dense:
            target.write(whole(array.shape), values.array)
        else:
            copy_into(target, values, where)


def _changes(array: "ArrayBase", values: Source) -> Source | None:
    """Return a mask of what changes, if a library codec's own values are being written back."""
    history, codec = array._buffer.history, array._buffer.codec
    if history is None or codec.rounds(array.dtype) or not history.has_written(array):
        return None
    rounder = codec.rounder(array.dtype)
    if rounder is None or not rounding.is_written_back(
        values, array._source(), rounder.with_amount(history.amount)
    ):
        return None
    return applied(np.not_equal, values, array._snapshot())


def _is_all_reshaped(array: "ArrayBase") -> bool:
    """Return whether an array is all of its buffer, in order, under another shape."""
    buffer, layout = array._buffer, array._layout
    is_all = array.size == math.prod(buffer.shape) and array.dtype == buffer.dtype
    return is_all and array.shape != buffer.shape and layout.is_contiguous()


def redefine(array: "ArrayBase", values: Source, lineage: Lineage) -> bool:
    """Leave a large deferred array so after an update in place, if that keeps no more alive.

    `values` won't change. Return False, having done nothing, if they had better be written.
    """
    buffer = array._buffer
    if not buffer.is_deferred or buffer.codec.is_lossy(buffer.dtype):
        return False
    with buffer.exclusive():
        if (old := buffer.expression) is None:
            return False
        new = values if array._is_whole() else _with_slab(old, array._layout, values)
        if new is None or not deferral.may_replace(old, new):
            return False
        for snapshot in buffer.live_snapshots():
            snapshot.owner = type(None)  # it has the old expression, which never changes
        buffer.snapshots, buffer.expression, buffer.uses = None, new, 0
        array._absorb(lineage, True)
    return True


def _with_slab(old: Source, layout: Layout, values: Source) -> Source | None:
    """Return what is read from a file with other values in a view, if that cuts one axis alone."""
    same = Layout.contiguous(old.shape, old.dtype)
    if not old.on_flash or (layout.strides, layout.dtype) != (same.strides, same.dtype):
        return None
    cut = [axis for axis, n in enumerate(layout.shape) if n != old.shape[axis]]
    if len(cut) != 1 or not values.nbytes:
        return None
    [axis] = cut
    start, rest = divmod(layout.offset, layout.strides[axis])
    if rest or (stop := start + layout.shape[axis]) > old.shape[axis]:
        return None
    before, after = (
        sliced(old, [*[slice(None)] * axis, part]) for part in (slice(start), slice(stop, None))
    )
    return join([before, values, after], axis)


@contextlib.contextmanager
def writing(
    array: "ArrayBase",
    values: Source | None = None,
    lineage: Lineage | None = FOREIGN,
    where: Source | None = None,
    in_one_piece: bool = False,
    is_always_undone: bool = False,
    replaced: Replaced | None = None,
) -> Iterator[Source]:
    """Yield the source whose `write` changes the array, for one statement.

    `values` are those to be written, if they are known; they have the array's shape, unless they
    are those of a selection, which comes with `replaced`. `in_one_piece` promises one write that
    the cache can take. `is_always_undone` keeps the old blocks to the end, whatever they cost.
    """
    array._check_writeable()
    buffer = array._buffer
    buffer.evaluate()
    with buffer.exclusive(), contextlib.ExitStack() as safeguards:
        if values is not None and not (where or replaced) and buffer.statements == 1:
            _anticipate_noise(array, values)
        is_read = bool(buffer.snapshots) or type(values) is Dense
        freeze_snapshots(buffer)
        buffer.streams = None
        live = buffer.readable()
        target = view_of(live, array._layout)
        is_undone = (
            isinstance(live, Storage)
            and not in_one_piece
            and (is_always_undone or _is_cheap_to_undo(live))
        )
        if isinstance(live, Storage) and is_undone:
            safeguards.enter_context(_undoing_blocks(live))
        if lineage is not None:
            target = _rounding(array, target, values, lineage, where, replaced, is_read)
        if type(live) is Dense and any(part and part.may_fail for part in (values, where)):
            safeguards.enter_context(_undoing_plain(view_of(live, array._layout)))
        elif not (is_undone or in_one_piece):
            safeguards.enter_context(postponing_signals())
        del live
        yield target


def _anticipate_noise(array: "ArrayBase", values: Source) -> None:
    """Spare a nearly blank array the encoding of values that won't shrink."""
    buffer, storage = array._buffer, array._buffer.storage
    if storage is None or 2 * array.nbytes < storage.nbytes or values.shape != array.shape:
        return
    if buffer.history is not None or not residency.may_leave_blocks(storage):
        return
    if storage.store.nbytes * _BLANK_RATIO < storage.nbytes:
        settings = Buffer(values).settings
        if residency.stays_plain(values, settings):
            del storage
            residency.become_plain(buffer)


def freeze_snapshots(buffer: Buffer) -> None:
    def waiting() -> list[Any]:
        return [snapshot for snapshot in buffer.live_snapshots() if not snapshot.is_in_step]

    if buffer.plain is not None and waiting():
        apart, low, high = bytes_to_freeze(waiting())
        evaluate_smaller_readers(buffer, min(apart, high - low))
    if snapshots := waiting():
        freeze(buffer, snapshots)


def _rounding(
    array: "ArrayBase",
    target: Source,
    values: Source | None,
    lineage: Lineage,
    where: Source | None,
    replaced: Replaced | None,
    is_read: bool,
) -> Source:
    """Return the target with this write's loss. If it `is_read`, the values may come of its own."""
    buffer, history = array._buffer, array._buffer.history
    is_selection = bool(where or replaced)
    if history is None or array.dtype.kind not in "fc":
        array._absorb(lineage, values is not None and not is_selection)
        return target
    if (lineage.is_foreign or lineage.has_fills) and values and rounding.can_sample(values):
        _find_fills(buffer, values)
        if rounding.is_sampled(values) and type(values) is not Dense:
            rounding.keep_fills(history, fills_passed_on(values, buffer.known_range))
    new = values
    if values and where and not replaced and lineage.scaling:
        new = chosen(where, values, target)
    is_first = not (is_selection or lineage.is_rounded or history.has_written(array))
    is_filled = is_first and lineage.is_foreign and 2 * array.size > math.prod(buffer.shape)
    descent = Descent(values if is_filled else None, buffer.codec)
    lineage = descent.lineage if descent.lineage.is_rounded else lineage
    old = replaced or (lambda: target)
    rounding.record_write(history, array, lineage, new, old, is_selection, is_read)
    descent.remember(history)
    codec = buffer.codec = buffer.codec.keeping_only(history.kept)
    if (storage := buffer.storage) is not None and not codec.rounds(storage.dtype):
        # New data goes through the library, and anything else is rounded and stored as it is.
        is_for_library = history.is_fresh and not (history.shift or history.spread)
        if storage.coder.was_rounded == is_for_library or storage.codec is not codec:
            storage.write_back()
        storage.coder.was_rounded, storage.coder.codec = not is_for_library, codec
        if is_for_library:
            return target
    rounder = codec.rounder(buffer.dtype)
    assert rounder is not None
    rounder = rounder.with_amount(history.amount)
    if values is None or rounding.can_sample(values) or isinstance(values, Poured):
        return Target(target, rounder)
    return _Surveying(target, rounder, buffer)


class _Surveying(Target):
    """A target for values that are read only once, so that their fills are found as they come."""

    def __init__(self, base: Source, rounder: Quantize, buffer: Buffer) -> None:
        super().__init__(base, None)
        self._plain, self._buffer, self._turn = rounder, buffer, threading.Lock()

    def write(self, region: Region, values: Array, where: Array | None = None) -> None:
        with self._turn:
            kept = _find_fills(self._buffer, Dense(values))
        Target(self.base, self._plain.keeping_only(kept)).write(region, values, where)


def _find_fills(buffer: Buffer, values: Source) -> tuple[float, ...]:
    assert buffer.history is not None
    if not rounding.is_sampled(values) and not buffer.history.may_have_fills(
        rounding.sample_of(values)
    ):
        return buffer.history.kept
    found = rounding.find_new_fills(buffer.history, values, _known_range(buffer))
    buffer.known_range = found or buffer.known_range
    return buffer.history.kept


def _known_range(buffer: Buffer) -> Range | None:
    """Return about the range of an array's values, unless it has none to speak of."""
    if buffer.known_range is None and buffer.history is not None:
        sample = rounding.sample_of_old(buffer.readable())
        found = None if sample is None else survey(sample, None, buffer.history.kept).range
        return found if found and any(found) else None
    return buffer.known_range


def _is_cheap_to_undo(storage: Storage) -> bool:
    """Return False if keeping the old blocks to the end could take more memory than NumPy."""
    if storage.on_flash or storage.nbytes <= _ALWAYS_UNDONE_BYTES:
        return True
    return storage.store.nbytes <= max(_ALWAYS_UNDONE_BYTES, storage.nbytes // _LEAST_RATIO_UNDONE)


@contextlib.contextmanager
def _undoing_blocks(storage: Storage) -> Iterator[None]:
    before = storage.snapshot()
    try:
        yield
    except GeneratorExit:
        raise
    except BaseException:
        with postponing_signals():
            storage.restore(before)
        raise


@contextlib.contextmanager
def _undoing_plain(target: Source) -> Iterator[None]:
    assert type(target) is Dense
    before = target.array.copy()
    try:
        yield
    except GeneratorExit:
        raise
    except BaseException:
        np.copyto(target.array, before)
        raise


@contextlib.contextmanager
def _staging(array: "ArrayBase", lineage: Lineage) -> Iterator[Source]:
    """Yield a place for all of an array's new values, and then assign them."""
    array._check_writeable()
    staged: Source
    if rounding.is_sampled(array):
        staged = plan_storage(array.shape, array.dtype, {}).in_ram()
    else:
        staged = Dense(np.zeros(array.shape, array.dtype))
    yield staged
    assign(array, staged, lineage)


class Scope(contextlib.ExitStack):
    """A call that may write to some of its arguments. Those statements end when it does.

    `is_direct` says that its writes are being counted, and must not be staged.
    """

    def __init__(self, *operands: Any, is_direct: bool = False) -> None:
        super().__init__()
        self._operands, self._is_direct, self._targets = operands, is_direct, dict[Any, Source]()

    def __enter__(self) -> "Scope":
        self.callback(_scope.reset, _scope.set(self))
        return self

    def target(self, array: "ArrayBase") -> Source:
        if (key := (id(array._buffer), array._layout)) not in self._targets:
            array._buffer.use(array.nbytes)
            is_staged = not self._is_direct and self._needs_values(array)
            statement = (_staging if is_staged else writing)(array, lineage=self.lineage)
            self._targets[key] = self.enter_context(statement)
        return self._targets[key]

    def _needs_values(self, array: "ArrayBase") -> bool:
        """Return whether the rounding should see a result before any of it is written."""
        buffer = array._buffer
        if buffer.history is None or not buffer.history.has_written(array):
            return False
        is_operand = any(getattr(x, "_buffer", None) is buffer for x in self._operands)
        return array.nbytes <= _LARGEST_STAGED if is_operand else not rounding.is_sampled(array)

    @property
    def lineage(self) -> Lineage:
        return Lineage.of(*self._operands)


_scope = contextvars.ContextVar[Scope]("scope")


def present_scope() -> Scope:
    return _scope.get()
