"""When a deferred result had better be stored: it costs too much to repeat, or to keep."""

from collections.abc import Iterator

import numpy as np

from .._options import current_options
from ..codecs import Codec
from ..engine.source import Source
from ..engine.storage import Storage
from ..engine.survey import flushed_nbytes
from ..plan.graph import Cell
from ..plan.sources import Dense, Derived
from .limits import resident_bytes

_MAX_COST = 96
_MAX_ARRAYS_HELD = 12
_COST_WORTH_STORING = 12
_COST_WORTH_MEMORY = 16
_BYTES_STORED_FOR_A_SMALL_READ = 2**17
_FREE_SMALL_READS = 8
_USUAL_RATIO = 8
_NEGLIGIBLE_SHARE = 1 / 16


def sources_in(root: Source, owned_too: bool = True) -> Iterator[Source]:
    """Yield each source of an expression once. Stored arrays that still exist may be left out."""
    seen, pending = {root}, [root]
    while pending:
        yield (source := pending.pop())
        below = source.inputs if isinstance(source, Derived) else []
        if isinstance(source, Cell):
            owner = source.owner()
            below = [source.source] * (owned_too or owner is None or owner.is_deferred)
        pending += [part for part in below if part not in seen]
        seen.update(below)


def held_bytes(root: Source, owned_too: bool = True) -> int:
    """Return the bytes that an expression keeps alive."""
    held = {}
    for source in sources_in(root, owned_too):
        if isinstance(source, Storage):
            held[id(source)] = (
                flushed_nbytes(source) if owned_too else source.store.nbytes * (not source.on_flash)
            )
        elif isinstance(source, Dense):
            array = source.array
            while isinstance(array.base, np.ndarray):
                array = array.base
            held[id(array)] = array.nbytes
    return sum(held.values())


def frees_memory(expression: Source | None, codec: Codec, times: float = 1.5) -> bool:
    """Return whether what only the expression keeps alive is so many `times` its own size."""
    if expression is None:
        return False
    own = expression.nbytes / (_USUAL_RATIO if codec.is_lossy(expression.dtype) else 1)
    return held_bytes(expression, owned_too=False) >= times * own


def _holds_too_much(expression: Source, codec: Codec) -> bool:
    """Return whether it has many arrays, or large plain ones that nothing else needs."""
    shares = expression.held.values()
    if sum(shares) <= _MAX_ARRAYS_HELD:
        return False
    count = sum([min(1, share) for share in shares])
    return count > _MAX_ARRAYS_HELD or frees_memory(expression, codec)


def is_worth_storing(expression: Source, uses: int, nbytes: int, codec: Codec) -> bool:
    """Decide at the `uses`-th use of an expression, which is of `nbytes` of it."""
    is_affordable, cost = expression.nbytes <= current_options().memory, expression.cost
    if cost > _MAX_COST:
        return True
    if (is_affordable or not expression.on_flash) and _holds_too_much(expression, codec):
        return True
    if uses == 1 or (expression.on_flash and not is_affordable):
        return False
    if nbytes * 16 < expression.nbytes:
        paid = (uses - _FREE_SMALL_READS) * max(nbytes * cost, _BYTES_STORED_FOR_A_SMALL_READ)
        return paid >= expression.nbytes and (is_affordable or is_resident(expression))
    if frees_memory(expression, codec, 0.75):
        return True
    # Over blocks, storing a result spends the memory that they save.
    if is_resident(expression):
        return (uses - 1) * cost >= _COST_WORTH_STORING
    return is_affordable and cost > _COST_WORTH_MEMORY


def may_replace(old: Source, new: Source) -> bool:
    """Return whether an update of an expression over blocks is better deferred than stored."""
    is_large = 2 * old.nbytes > resident_bytes() and not is_resident(old)
    added = sum([share for key, share in new.held.items() if key not in old.held])
    return is_large and added < _NEGLIGIBLE_SHARE and new.cost <= _MAX_COST // 2


def is_resident(expression: Source) -> bool:
    """Return whether an expression reads plain values alone, and at least as many as it has."""
    leaves = [s for s in sources_in(expression) if isinstance(s, Storage | Dense)]
    return (
        all(type(leaf) is Dense for leaf in leaves)
        and 2 * held_bytes(expression) >= expression.nbytes
    )
