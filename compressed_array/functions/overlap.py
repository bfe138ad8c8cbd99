"""`map_overlap`, and NumPy's convolutions, which work the same way."""

import contextlib
import copy
import functools
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .._options import current_options
from .._threads import blas_threads, parallel_map
from ..array.array import CompressedArray
from ..array.lending import apart_from
from ..array.rounding import Lineage, traced
from ..array.statements import writing
from ..codecs.base import Array
from ..engine.regions import Region, part_of, shape_of
from ..engine.source import Source
from ..kernels.matmul.loops import inside
from ..plan.execute import copy_into
from ..plan.halos import PAD_MODES, Halo, Margins
from ..plan.sources import Dense, broadcast, fetch, unmasked
from ..plan.tiles import Tiles, map_tiles, tile_bytes
from ..plan.view import sliced
from .building import any_array, check_output
from .computing import Output, computes, ones_for, source_of

_BOUNDARIES = {name: name for name in PAD_MODES} | {
    "periodic": "periodic",
    "wrap": "periodic",
    "constant": 0,
    "none": None,  # as in Dask
}
_TEMPORARIES = 3  # of the function, its result among them
_NARROWEST_TEMPORARY = 4
_KERNEL_SHARE = 1 / 32


def map_overlap(
    function: Callable[..., Any],
    *arrays: Any,
    halo: Any = 0,
    boundary: Any = None,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Run a function of ndarrays tile by tile, on all threads and inside the memory budget.

    Parameters
    ----------
    function : callable
        Takes a tile of each array, with its halo, and returns an array of that shape. It may
        change its arguments, which are copies, and must return one dtype for all. Several threads
        call it at once.
    *arrays : array_like
        Compressed arrays in RAM or on flash, or any others. They broadcast together.
    halo : int, sequence or dict, optional
        How far the function reaches from an element. A sequence has an item for each axis, and a
        dict for some; an item is a number, or a pair for before and after.
    boundary : str, number, sequence or dict, optional
        What the halo holds beyond the edges: "reflect", "mirror", "nearest", "periodic" (or
        "wrap") and "constant" (zeros) as in ``scipy.ndimage``, or a number. By default there is no
        halo there, so the function's own edge rule applies.
    dtype : data-type, optional
        What the results are cast to. By default, what the function returns.
    out : array, optional
        Where to write, which may be one of `arrays`. After an error it is as it was.

    Returns
    -------
    CompressedArray, or `out`

    Examples
    --------
    >>> a = ca.CompressedArray([0.0, 1, 4, 9, 16])
    >>> ca.map_overlap(np.gradient, a, halo=1).tolist()
    [1.0, 2.0, 4.0, 6.0, 7.0]
    """
    if not callable(function) or not arrays:
        raise TypeError("map_overlap takes a function, and then at least one array")
    arrays = tuple([apart_from(array, out) for array in arrays])
    sources = [
        source_of(array, out if isinstance(out, CompressedArray) else None) for array in arrays
    ]
    shape = np.broadcast_shapes(*[source.shape for source in sources])
    sources = [broadcast(source, shape) for source in sources]
    if out is not None:
        check_output(out, shape)
    boundaries = [_boundary(kind) for kind in _by_axis("boundary", boundary, len(shape), None)]
    results = _Results(function, sources, Halo(shape, _margins(halo, len(shape)), boundaries))
    results.choose_dtype(dtype, out)
    lineage = Lineage.of(*arrays)._replace(is_foreign=True)
    if isinstance(out, CompressedArray):
        with writing(out, results, lineage, is_always_undone=True) as target:
            results.write_to(target)
        return out
    output = Output("map_overlap", shape, results.dtype, None, compressed=True)
    results.write_to(output.target)
    result = output.result
    if out is None:
        return traced(result, *arrays)
    # An ndarray can't be undone, and may be an input, so it is written last.
    copy_into(Dense(out), source_of(result))
    return traced(out, *arrays)


def _by_axis(name: str, given: Any, rank: int, default: Any) -> list[Any]:
    if isinstance(given, Mapping):
        named = {normalize_axis_index(axis, rank, name): item for axis, item in given.items()}
        return [named.get(axis, default) for axis in range(rank)]
    if not isinstance(given, list | tuple) and not np.ndim(given):
        return [given] * rank
    if len(given) != rank:
        raise ValueError(f"{name} has {len(given)} items, but the arrays have {rank} axes")
    return list(given)


def _margins(halo: Any, rank: int) -> Margins:
    margins = []
    for item in _by_axis("halo", halo, rank, 0):
        try:
            before, after = map(operator.index, item if np.ndim(item) else (item, item))
        except (TypeError, ValueError):
            raise TypeError(f"a halo is an integer or a pair of them, not {item!r}") from None
        if min(before, after) < 0:
            raise ValueError(f"a halo can't be negative, as {item!r} is")
        margins.append((before, after))
    return margins


def _boundary(kind: Any) -> Any:
    if kind is None or isinstance(kind, numbers.Number | np.bool_):
        return kind
    if not isinstance(kind, str) or kind not in _BOUNDARIES:
        names = ", ".join(map(repr, _BOUNDARIES))
        raise ValueError(f"boundary must be None, a number or one of {names}, not {kind!r}")
    return _BOUNDARIES[kind]


def _infers_dtype(function: Any) -> bool:
    return isinstance(function, np.vectorize) and function.otypes is None


class _Results(Source):
    """What the user's function makes of each tile."""

    may_fail = True

    def __init__(self, function: Callable[..., Any], sources: Sequence[Source], halo: Halo) -> None:
        self._function, self._sources, self._halo = function, sources, halo
        self.shape = halo.shape
        self.block_shape, self.phase = sources[0].block_shape, sources[0].phase

    def choose_dtype(self, dtype: Any, out: Any) -> None:
        """Try the function on a corner, for the dtype of its results and the memory they need."""
        self._corner = self._halo.corner(self._sources)
        self._trial = self._computed(self._corner)
        if _infers_dtype(self._function) and self._trial.dtype.kind in "biufcO":
            # It goes by its first element, which must be the array's and not each tile's.
            pinned: Any = copy.copy(self._function)
            pinned.otypes, self._function = [self._trial.dtype], pinned
        self._asked = None if dtype is None else np.dtype(dtype)
        self.dtype = self._trial.dtype if self._asked is None else self._asked
        self._casting: Any = "safe" if out is None else "same_kind"
        if out is not None:
            self._check_cast(self.dtype, out.dtype)
            self.dtype = out.dtype

    def _check_cast(self, returned: np.dtype[Any], wanted: np.dtype[Any]) -> None:
        if not np.can_cast(returned, wanted, self._casting):
            raise TypeError(
                f"the function returned {returned} for a tile, but the result is {wanted}; "
                "pass dtype= to say what every tile is cast to"
            )

    def _computed(self, region: Region) -> Array:
        around = self._halo.around(region)
        values = unmasked(self._function(*[self._halo.read(s, region) for s in self._sources]))
        if values.shape != shape_of(around):
            raise ValueError(
                f"the function returned shape {values.shape} for a tile of shape "
                f"{shape_of(around)}; it must return the shape that it is given, halo included"
            )
        return part_of(values, inside(region, around))

    def _tile(self, region: Region) -> Array:
        values = self._trial if region == self._corner else self._computed(region)
        first = self._trial.dtype
        differ_in_length = values.dtype.kind == first.kind and first.kind in "SU"
        if not (differ_in_length or np.can_cast(values.dtype, first, "equiv")):
            raise TypeError(
                f"the function returned {first} for one tile and {values.dtype} for another, so "
                "its values may depend on where the tiles are cut; have it return one dtype, as "
                "np.vectorize does when it is given otypes="
            )
        if self._asked is None:
            self._check_cast(values.dtype, self.dtype)
        else:
            values = values.astype(self._asked, copy=False)
        return values.astype(self.dtype, copy=False)

    def read(self, region: Region, out: Array) -> None:
        out[...] = self._tile(region)

    def write_to(self, target: Source) -> None:
        if 0 in self.shape:
            return
        widths = [source.width for source in self._sources]
        widest = max(*widths, self._trial.itemsize, self.width, _NARROWEST_TEMPORARY)
        tiles, threads = self._halo.tiles(
            [target, *self._sources], sum(widths) + _TEMPORARIES * widest
        )
        with blas_threads(1) if min(threads, len(tiles)) > 1 else contextlib.nullcontext():
            parallel_map(lambda region: target.write(region, self._tile(region)), tiles, threads)


def _sliding(function: Any, a: Any, v: Any, mode: Any = None) -> Any:
    """Give NumPy the shorter array, and a window of the longer at a time."""
    a, v = any_array(a), any_array(v)
    is_swapped = v.size > a.size
    long, short = (v, a) if is_swapped else (a, v)
    is_kernel = short.size < long.size and short.nbytes <= current_options().memory * _KERNEL_SHARE
    if long.ndim != 1 or not is_kernel or long.dtype.hasobject or short.dtype.hasobject:
        return NotImplemented
    if mode is None:
        mode = "full" if function is np.convolve else "valid"
    function(ones_for(a), ones_for(v), mode)
    # The lengths of a trial tell the mode, however it was spelled.
    lost = 5 - len(function(np.ones(3), np.ones(3), mode))
    source, kernel = source_of(long), np.array(short)
    length, reach = long.size, kernel.size - 1
    first = {0: 0, 2: reach // 2, 4: reach}[lost]
    count = {0: length + reach, 2: length, 4: length - reach}[lost]
    order = -1 if is_swapped and function is np.correlate else 1

    def slide(window: Array, extent: str) -> Array:
        pair = (kernel, window) if is_swapped else (window, kernel)
        return function(*pair, extent)[::order]  # type: ignore[no-any-return]

    dtype = function(ones_for(a), ones_for(v)).dtype
    output = Output(function.__name__, (count,), dtype, None, compressed=True)
    target = sliced(output.target, [slice(None, None, order)])

    def write(region: Region) -> None:
        start, stop = region[0].start + first, region[0].stop + first  # in the full result
        # NumPy would exchange the two, were the window no longer than the kernel.
        low = max(0, min(start - reach, length - reach - 2))
        high = min(length, max(stop, low + reach + 2))
        window = fetch(source, (slice(low, high),))
        if start >= reach and stop <= length:
            values = slide(window, "valid")[start - low - reach :]
        else:
            values = slide(window, "full")[start - low :]
        target.write(region, values[: stop - start])

    unit = target.block_shape[0]
    side = unit * max(1, max(tile_bytes() // max(dtype.itemsize, source.width), reach) // unit)
    with blas_threads(1):
        map_tiles(write, Tiles((count,), (side,), target.phase), source)
    return output.result


for _function in (np.convolve, np.correlate):
    computes(_function, compressed=True)(functools.partial(_sliding, _function))
