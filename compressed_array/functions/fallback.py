"""Running NumPy's own function on dense copies, for what has no blockwise version."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._options import current_options
from .._warnings import PerformanceWarning, warn
from ..array.array import CompressedArray
from ..array.flat import FlatIterator
from ..codecs.base import Array
from ..codecs.raw import as_bits
from ..engine.regions import whole
from ..outofcore.sizes import format_size
from ..plan.sources import fetch
from ..plan.targets import check_fits
from ..plan.tiles import map_tiles, tile_bytes, tiles_of

_REMEDY = "call it on slices of the array, or use a function that runs blockwise"


def substitute(value: Any, replace: Callable[[CompressedArray], Any]) -> Any:
    """Return `value` with each compressed array in it replaced, at any depth of containers."""
    if isinstance(value, CompressedArray):
        return replace(value)
    if isinstance(value, FlatIterator):
        return substitute(value.base.ravel(), replace)
    if type(value) in (list, tuple):
        return type(value)([substitute(part, replace) for part in value])
    if type(value) is dict:
        return {key: substitute(part, replace) for key, part in value.items()}
    return value


def run_dense(
    function: Callable[..., Any], name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Call `function` on dense copies, and write back whatever it changes in them.

    A result that is a view of a copy is read-only, since writes to it could not reach the array.
    """
    arrays: dict[int, CompressedArray] = {}
    substitute([list(args), dict(kwargs)], lambda array: arrays.setdefault(id(array), array))
    nbytes = sum(array.nbytes for array in arrays.values())
    check_fits(nbytes, f"{name} has no blockwise version here, and its dense copy", _REMEDY)
    if nbytes > (budget := current_options().memory):
        warn(
            f"{name} runs on a dense copy of {format_size(nbytes)}, over the memory budget of "
            f"{format_size(budget)}; {_REMEDY}",
            PerformanceWarning,
        )
    copies: dict[int, tuple[CompressedArray, Array]] = {}

    def copy_of(array: CompressedArray) -> Array:
        if id(array) not in copies:
            copies[id(array)] = array, dense_like(array)
        return copies[id(array)][1]

    dense_args, dense_kwargs = substitute([list(args), dict(kwargs)], copy_of)
    result = function(*dense_args, **dense_kwargs)
    # Compare all before writing any: two of them may be views of one array.
    changes = [(array, dense, _changes(array, dense)) for array, dense in copies.values()]
    for array, dense, changed in changes:
        if changed is not None:
            array[changed] = dense[changed]
    return _restore(result, list(copies.values()))


def dense_like(array: CompressedArray) -> Array:
    """Return a copy in the array's memory order, which some functions go by."""
    dense = array._dense()
    dense.flags.writeable = array.flags.writeable
    return dense


def _changes(array: Any, dense: Array) -> Any:
    """Return a mask of the elements of `dense` that differ from the array's, or None."""
    if not array.flags.writeable or not dense.size or not dense.itemsize:
        return None
    source, changed = array._source(), []

    def compare(region: Any) -> None:
        before, after = fetch(source, region), dense[(*region, ...)]
        if before.tobytes() != after.tobytes():
            changed.append((region, as_bits(before) != as_bits(after)))

    if dense.nbytes <= tile_bytes():
        compare(whole(dense.shape))
    else:
        map_tiles(compare, tiles_of(source), source)
    if not changed:
        return None
    mask = np.zeros(dense.shape, bool)
    for region, differs in changed:
        mask[region] = differs
    return mask


def _restore(result: Any, copies: Sequence[tuple[CompressedArray, Array]]) -> Any:
    if isinstance(result, np.ndarray):
        for array, dense in copies:
            if result is dense:
                return array
            if np.may_share_memory(result, dense):
                result.flags.writeable = False
    elif type(result) in (list, tuple):
        return type(result)([_restore(part, copies) for part in result])
    return result
