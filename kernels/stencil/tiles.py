"""The native loop that takes a piece of a block through several steps, a cache tile at a time."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from .schedule import LINE_BYTES

Table = NDArray[np.int64]
_INDEX = ir.IntType(64)
_MOST_HINTS, _MOST_PARTS = 1024, 4


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_INDEX] * len(arguments))
        unpacked = [builder.extract_value(values[1], k) for k in range(len(arguments))]
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return numba.void(address, arguments), generate


@intrinsic  # type: ignore[untyped-decorator]
def _entry(_: Any, table: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start = builder.inttoptr(values[0], _INDEX.as_pointer())
        return builder.load(builder.gep(start, [values[1]]))

    return numba.int64(table, index), generate


@numba.njit  # type: ignore[untyped-decorator]
def _list_hints(
    hints: Table, now: Table, then: Table, planes: int, rows: int, tiling: Table, itemsizes: Table
) -> None:
    """List the rows that the box `then` reads and the box `now` hasn't brought into the cache.

    Each is cut into as many parts as spread the list over all the rows of `now`.
    """
    fields, count = len(itemsizes), 0
    for field in range(fields):
        # Coefficients are mostly read at the centre.
        rz, ry = tiling[0, 4] * (field == 0), tiling[1, 4] * (field == 0)
        for z in range(then[0, 0] - rz, then[0, 1] + rz):
            plane = _entry(planes, z * (fields + 1) + field) + then[2, 0] * itemsizes[field]
            written = now[0, 0] <= z < now[0, 1]
            for y in range(then[1, 0] - ry, then[1, 1] + ry):
                if written and now[1, 0] <= y < now[1, 1]:
                    continue
                address = plane + _entry(rows, y) * itemsizes[field]
                if address > 0 and count < _MOST_HINTS:
                    hints[2 + count] = address
                    count += 1
    computed = (now[0, 1] - now[0, 0]) * (now[1, 1] - now[1, 0])
    parts = max(min(computed // max(count, 1), _MOST_PARTS), 1)
    hints[0], hints[1] = count * parts, -(-LINE_BYTES // parts)
    part_bytes = (then[2, 1] - then[2, 0]) * itemsizes[0] // parts
    for k in range(count - 1, -1, -1):
        address = hints[2 + k]
        for part in range(parts):
            hints[2 + k * parts + part] = address + part * part_bytes


def compiled(function: Callable[..., None], signature: str) -> Any:
    """Compile a function, which takes seconds, or load it from Numba's cache."""
    try:
        native = numba.njit(nogil=True, cache=True)(function)
        try:
            native.compile(signature)
        except Exception:  # unpickling a damaged cache can raise anything
            native.recompile()  # which empties it
            native.compile(signature)
    except (RuntimeError, OSError):  # there is nowhere to write the cache
        return numba.njit(signature, nogil=True)(function)
    native.disable_compile()
    return native


@functools.partial(compiled, signature="void(i8[::1], i8[:, :, ::1], i8[:, ::1], i8)")
def advance_piece(addresses: Table, wedges: Table, tiling: Table, steps: int) -> None:
    """Compute, at each step, the cells inside all the `wedges` of each axis.

    `addresses` has the compiled box, the plane tables of even and odd steps, the row table, the
    frame, and then each field's item size. `tiling` has each axis's tile size, lean, alignment,
    length and radius. Tiles lean back at each step, so all that one needs has been computed, and
    two buffers are enough. What a tile leans into is prefetched during the step before.
    """
    bounds = np.empty((steps, 3, 2), np.int64)
    cover = np.empty((3, 4), np.int64)  # start, stop, size and lean of the tiles
    for axis in range(3):
        size, lean, alignment = tiling[axis, 0], tiling[axis, 1], tiling[axis, 2]
        start, stop, widest = 2**60, -(2**60), 0
        for step in range(steps):
            low, high = -(2**60), 2**60
            for k in range(wedges.shape[1]):
                low = max(low, wedges[axis, k, 0] + step * wedges[axis, k, 1])
                high = min(high, wedges[axis, k, 2] + step * wedges[axis, k, 3])
            bounds[step, axis, 0], bounds[step, axis, 1] = low, high
            if low < high:
                start, stop = min(start, low + step * lean), max(stop, high + step * lean)
                widest = max(widest, high - low)
        if widest <= size:
            start, stop, size, lean = -(2**60), 0, 2**61, 0
        cover[axis, 0], cover[axis, 1] = start - start % alignment, stop
        cover[axis, 2], cover[axis, 3] = size, lean

    rows, frame, itemsizes = addresses[3], addresses[4], addresses[5:]
    tile = np.empty(3, np.int64)
    now, then = np.empty((3, 2), np.int64), np.empty((3, 2), np.int64)
    box = np.empty((3, 2, 2), np.int64)
    hints = np.zeros(2 + _MOST_HINTS * _MOST_PARTS + 1, np.int64)
    # Blocks are thin along z, so in this order a tile's neighbours are still in the last cache.
    for y in range(cover[1, 0], cover[1, 1], cover[1, 2]):
        for z in range(cover[0, 0], cover[0, 1], cover[0, 2]):
            for x in range(cover[2, 0], cover[2, 1], cover[2, 2]):
                tile[0], tile[1], tile[2] = z, y, x
                for step in range(steps):
                    wrapped, goes_on, following = 0, step + 1 < steps, min(step + 1, steps - 1)
                    for axis in range(3):
                        start = tile[axis] - step * cover[axis, 3]
                        low = max(start, bounds[step, axis, 0])
                        high = min(start + cover[axis, 2], bounds[step, axis, 1])
                        now[axis, 0], now[axis, 1] = low, high
                        # Cells before 0 are those at the far end of an axis that wraps.
                        length = tiling[axis, 3]
                        box[axis, 0, 0], box[axis, 0, 1] = max(low, 0), high
                        box[axis, 1, 0], box[axis, 1, 1] = low + length, min(high, 0) + length
                        wrapped |= (low < 0) << axis
                        start -= cover[axis, 3]
                        then[axis, 0] = max(start, bounds[following, axis, 0], 0)
                        then[axis, 1] = min(start + cover[axis, 2], bounds[following, axis, 1])
                        goes_on &= low < high and then[axis, 0] < then[axis, 1]
                    hints[0] = 0
                    if goes_on:
                        planes = addresses[2 - step % 2]
                        _list_hints(hints, now, then, planes, rows, tiling, itemsizes)
                    tables = (addresses[1 + step % 2], rows, frame, np.int64(hints.ctypes.data))
                    for part in range(wrapped + 1):
                        i, j, k = part & 1, part >> 1 & 1, part >> 2
                        z0, z1, y0, y1 = box[0, i, 0], box[0, i, 1], box[1, j, 0], box[1, j, 1]
                        x0, x1 = box[2, k, 0], box[2, k, 1]
                        if z0 < z1 and y0 < y1 and x0 < x1:
                            _call(addresses[0], (*tables, z0, z1, y0, y1, x0, x1))
