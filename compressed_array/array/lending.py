"""Lending a whole array's values to ndarrays, and taking them back."""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .._threads import is_in_task
from ..codecs.base import Array
from ..engine._engine import count_loans
from ..engine.flash_store import FlashStore
from ..plan.execute import to_dense
from ..plan.sources import Dense
from . import lifetime, limits, residency
from .base import ArrayBase
from .buffer import OVERDUE, Buffer, collect_overdue
from .interrupts import postponing_signals
from .loans import Loan
from .rounding import Lineage
from .statements import freeze_snapshots

NATIVE_LOAN = Loan(np.empty(0), None, was_blocked=False)
"""The `loan` of each buffer that native/loans.c has lent."""

_lent = weakref.WeakSet[Buffer]()


def can_lend(array: ArrayBase) -> bool:
    """Return whether this shows all of a buffer, in whatever order, that might change."""
    buffer = array._buffer
    if (store := buffer.file_store) is not None and not store.file.device.writable:
        return False  # a copy is as good, and doesn't keep writers from the file
    return 0 < array.nbytes == math.prod(buffer.shape) * buffer.dtype.itemsize


def lend(array: ArrayBase) -> Array | None:
    """Return an ndarray that aliases an array, unless a statement is writing it and can't wait."""
    buffer = array._buffer
    if (shared := buffer.share_loan()) is not None:
        anchor: Array | None = np.frombuffer(shared, np.uint8)
    else:
        anchor = None if (loan := buffer.loan) is None else loan.anchor()
    if anchor is None and (anchor := _anchor(array)) is None:
        return None
    alias = _view(array, anchor)
    alias.flags.writeable = array._writeable
    return alias


def _view(array: ArrayBase, memory: Array) -> Array:
    offset, shape, strides, dtype = array._layout
    return np.ndarray(shape, dtype, memory, offset if array.size else 0, strides)


def _anchor(array: ArrayBase) -> Array | None:
    """Return the buffer's bytes, which stay lent for as long as they are referred to."""
    buffer = array._buffer
    collect_overdue()
    if buffer.storage is not None:
        residency.adapt(buffer)
    elif buffer.history is not None:
        buffer.evaluate()
    # A task must not wait for the statement that started it.
    with buffer.exclusive(wait=not is_in_task()) as is_mine:
        if not is_mine or (buffer.statements > 1 and buffer.loan is None):
            return None
        if (shared := buffer.share_loan()) is not None:  # another thread has just lent it
            return np.frombuffer(shared, np.uint8)
        loan = buffer.loan or _begin(array)
        if (anchor := loan.anchor()) is None:
            # Views of an ndarray skip it as their base, unless its own base is something else.
            anchor = np.frombuffer(loan.bytes.data, np.uint8)
            loan.anchor = weakref.ref(anchor)
            lifetime.watch_collector()
            weakref.finalize(anchor, _on_return, weakref.ref(buffer)).atexit = False
        return anchor


def _begin(array: ArrayBase) -> Loan:
    buffer = array._buffer
    storage, plain, store = buffer.storage, buffer.plain, buffer.file_store
    if plain is None:
        plain = to_dense(buffer.readable())
    if buffer.expression is None:
        freeze_snapshots(buffer)
    before = None
    if blocks := storage or buffer.streams:
        before = Buffer(blocks if blocks.stats is buffer.stats else blocks.copy(buffer.stats))
    elif buffer.history is not None:
        before = Buffer.__new__(Buffer)
        before.become_resident(plain.copy(), for_good=True)
        before._template = buffer.settings
    if before is not None:
        before.codec = buffer.codec
        before.remember(buffer.history)
    earlier = None if before is None else ArrayBase._from_buffer(before)
    loan = Loan(plain, earlier, was_blocked=storage is not None)
    lineage = Lineage.of(array)._replace(is_foreign=True)

    def change_state() -> None:
        for snapshot in buffer.live_snapshots():  # of an expression, which never changes
            snapshot.owner = type(None)
        buffer.snapshots = None
        if storage is not None and store is not None:
            # Python must see each write, which the file may refuse.
            buffer._template, buffer.writes_slowly = storage, True
            lifetime.LOANS[store] = functools.partial(_recall, buffer, loan)
        elif storage is not None:
            buffer.leave_blocks()
        buffer.lineage = lineage
        buffer.hold(plain, None, 0)
        buffer.expression = buffer.streams = buffer.history = None
        buffer.loan = loan
        _lent.add(buffer)

    _finishing(change_state)
    return loan


def _finishing(step: Callable[[], None]) -> None:
    """Take a step that may be repeated, to its end. This costs less than postponing Ctrl-C."""
    try:
        step()
    except BaseException:
        with postponing_signals():
            step()
        raise


def _on_return(reference: weakref.ref[Buffer]) -> None:
    if (buffer := reference()) is not None:
        OVERDUE[buffer] = _end
        # The collector interrupts any code, perhaps amid a change to a cache. Waiting is safe.
        if not lifetime.is_collecting():
            _end(buffer)


def _end(buffer: Buffer) -> None:
    """Take back a buffer that has no alias, unless it is busy."""
    if is_in_task():
        return
    with buffer.exclusive(wait=False) as is_mine:
        if not is_mine or OVERDUE.pop(buffer, None) is None:
            return
        if (loan := buffer.loan) is None or loan is NATIVE_LOAN or loan.anchor() is not None:
            return
        if (store := buffer.file_store) is not None and store.file.unusable is not None:
            return  # in a forked child, whose changes are its parent's to write
        try:
            loan.settle()
        except BaseException:
            OVERDUE[buffer] = _end
            raise
        _finishing(functools.partial(_restore, buffer, loan))
        if loan.before is None and not buffer.is_plain:
            _place(buffer, loan.plain)
    buffer.settle()


def _recall(buffer: Buffer, loan: Loan) -> None:
    """Take back the buffer of a file that is closing. Any aliases become plain ndarrays."""
    with buffer.exclusive():
        try:
            loan.settle()
        finally:
            _finishing(functools.partial(_restore, buffer, loan))


def _restore(buffer: Buffer, loan: Loan) -> None:
    buffer.loan = None
    _lent.discard(buffer)
    if loan.before is None:
        return
    before = loan.before._buffer
    buffer.codec = before.codec
    buffer.remember(before.history)
    if (storage := before.storage) is None:
        assert before.plain is not None
        buffer.become_resident(before.plain, for_good=False)
    elif loan.was_blocked or (loan.was_changed and before.history is not None):
        spent_since = buffer.coded_before, buffer.uses
        buffer.become_blocked(storage)
        buffer.coded_before, buffer.uses = spent_since
        if isinstance(storage.store, FlashStore):
            vars(buffer).pop("_template", None)
            lifetime.LOANS.pop(storage.store, None)
    else:
        streams = storage.copy() if loan.was_changed else storage
        buffer.become_resident(loan.plain, for_good=False, streams=streams)


def _place(buffer: Buffer, plain: Array) -> None:
    """Find a state for exact values that have no blocks."""
    is_pooled = plain.nbytes <= limits.resident_bytes() or residency.fits_pool(
        plain.nbytes, buffer.settings
    )
    if is_pooled or residency.stays_plain(Dense(plain), buffer.settings):
        buffer.become_resident(plain, for_good=not is_pooled)
    else:
        buffer.stored()


def lent_view(value: Any) -> Any:
    """Return a lent array's values as an ndarray, and anything else as it is."""
    collect_overdue()
    if isinstance(value, ArrayBase) and value._buffer.loan is not None:
        alias = lend(value)
        return value if alias is None else alias
    return value


def any_are_lent() -> bool:
    return bool(_lent or count_loans())


def is_alias(value: Any, array: ArrayBase) -> bool:
    """Return whether `value` is an ndarray over a lent array's buffer."""
    buffer = array._buffer
    is_possible = buffer.loan is not None and isinstance(value, np.ndarray)
    return is_possible and np.may_share_memory(value, buffer.plain)


def apart_from(value: Any, target: Any) -> Any:
    """Return `value`, or a copy if it or `target` is an ndarray that aliases the other."""
    if isinstance(target, ArrayBase) and is_alias(value, target):
        return value.copy()
    if isinstance(value, ArrayBase) and is_alias(target, value):
        return np.array(lent_view(value))
    return value
