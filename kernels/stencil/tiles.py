"""The native loop that takes a piece of a block through several steps, a cache tile at a time."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

Table = NDArray[np.int64]


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * len(arguments))
        unpacked = [builder.extract_value(values[1], k) for k in range(len(arguments))]
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return numba.void(address, arguments), generate


@numba.njit("void(i8[::1], i8[:, :, ::1], i8[:, ::1], i8)", nogil=True)  # type: ignore[untyped-decorator]
def advance_piece(addresses: Table, wedges: Table, tiling: Table, steps: int) -> None:
    """Compute, at each step, the cells inside all the `wedges` of each axis.

    `addresses` has the compiled box, the plane tables of even and odd steps, the row table and
    the frame. `tiling` has each axis's tile size, lean, alignment and length. Tiles lean back at
    each step, so all that one needs has been computed, and two buffers are enough.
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

    tile = np.empty(3, np.int64)
    box = np.empty((3, 2, 2), np.int64)
    for z in range(cover[0, 0], cover[0, 1], cover[0, 2]):
        for y in range(cover[1, 0], cover[1, 1], cover[1, 2]):
            for x in range(cover[2, 0], cover[2, 1], cover[2, 2]):
                tile[0], tile[1], tile[2] = z, y, x
                for step in range(steps):
                    wrapped = 0
                    for axis in range(3):
                        start = tile[axis] - step * cover[axis, 3]
                        low = max(start, bounds[step, axis, 0])
                        high = min(start + cover[axis, 2], bounds[step, axis, 1])
                        # Cells before 0 are those at the far end of an axis that wraps.
                        length = tiling[axis, 3]
                        box[axis, 0, 0], box[axis, 0, 1] = max(low, 0), high
                        box[axis, 1, 0], box[axis, 1, 1] = low + length, min(high, 0) + length
                        wrapped |= (low < 0) << axis
                    for part in range(wrapped + 1):
                        i, j, k = part & 1, part >> 1 & 1, part >> 2
                        z0, z1, y0, y1 = box[0, i, 0], box[0, i, 1], box[1, j, 0], box[1, j, 1]
                        x0, x1 = box[2, k, 0], box[2, k, 1]
                        if z0 < z1 and y0 < y1 and x0 < x1:
                            planes, rows, frame = (
                                addresses[1 + step % 2],
                                addresses[3],
                                addresses[4],
                            )
                            _call(addresses[0], (planes, rows, frame, z0, z1, y0, y1, x0, x1))
