"""The native loop that takes a piece of a block through several steps, a cache tile at a time."""

import functools

import numba
import numpy as np

from .frames import (
    BOX,
    GHOSTS,
    HEADER,
    ITEM_BYTES,
    RADIUS_Y,
    RADIUS_Z,
    ROLE,
    ROLES,
    ROW_BYTES,
    SLOT,
)
from .native import Table, at, call, compiled
from .points import ACTION, ADD_INTEGER, ORDER, POINT, POINT_ROLE, READ, SAMPLE, X, Y

_MOST_HINTS, _MOST_PARTS = 1024, 4

DONE, FIRST_PLANE, PLANES, ROWS, FRAMES, FRAME_BYTES, TURNS, PHASES, VECTOR_BYTES = range(9)
POINTS, POINT_COUNT, SAMPLES, SAMPLE_COUNT, HEIGHT, WIDTH = range(9, 15)
"""What `advance_piece` is told: the steps done in this pass, the plane that its wedges count from,
and the tables with their sizes.
"""


@numba.njit  # type: ignore[untyped-decorator]
def _list_hints(hints: Table, now: Table, then: Table, context: Table, address: int) -> None:
    """List the rows that the box `then` reads and the box `now` hasn't brought into the cache.

    Each is cut into as many parts as spread the list over all the rows of `now`.
    """
    frame, count = at(address, np.int64), 0
    planes, rows = at(context[PLANES], np.int64), at(context[ROWS], np.int64)
    for role in range(HEADER, HEADER + ROLE * frame[ROLES], ROLE):
        rz, ry = frame[role + RADIUS_Z], frame[role + RADIUS_Y]
        if rz < 0:
            continue
        for z in range(then[0, 0] - rz, then[0, 1] + rz):
            plane = planes[z * frame[ROLES] + frame[role + SLOT]]
            plane += then[2, 0] * frame[role + ITEM_BYTES]
            written = now[0, 0] <= z < now[0, 1]
            reach = ry if then[0, 0] <= z < then[0, 1] else 0
            for y in range(then[1, 0] - reach, then[1, 1] + reach):
                cached = written and now[1, 0] <= y < now[1, 1]
                if not cached and plane > 0 and rows[y] >= 0 and count < _MOST_HINTS:
                    hints[2 + count] = plane + rows[y] * frame[role + ROW_BYTES]
                    count += 1
    computed = (now[0, 1] - now[0, 0]) * (now[1, 1] - now[1, 0])
    parts = max(min(computed // max(count, 1), _MOST_PARTS), 1)
    hints[0], hints[1] = count * parts, -(-context[VECTOR_BYTES] // parts)
    part_bytes = (then[2, 1] - then[2, 0]) * frame[HEADER + ITEM_BYTES] // parts
    for k in range(count - 1, -1, -1):
        row = hints[2 + k]
        for part in range(parts):
            hints[2 + k * parts + part] = row + part * part_bytes


@numba.njit  # type: ignore[untyped-decorator]
def _use_point(action: int, row: int, x: int, size: int, sample: int, ghosts: int) -> None:
    cell = at(row + x * size, np.uint8)
    if action == READ:
        for byte in range(size):
            at(sample, np.uint8)[byte] = cell[byte]
        return
    if action == ADD_INTEGER:
        carried = 0
        for byte in range(size):
            carried = (carried >> 8) + cell[byte] + at(sample, np.uint8)[byte]
            cell[byte] = carried & 255
    elif size == 4:
        at(row, np.float32)[x] += at(sample, np.float64)[0]
    else:
        at(row, np.float64)[x] += at(sample, np.float64)[0]
    pairs = at(ghosts, np.int64)
    for ghost in range(1, 1 + 2 * pairs[0], 2):
        for byte in range(size * (pairs[ghost + 1] == x)):
            at(row + pairs[ghost] * size, np.uint8)[byte] = cell[byte]


@numba.njit  # type: ignore[untyped-decorator]
def _visit_points(
    context: Table, address: int, step: int, z: int, y0: int, y1: int, x0: int, x1: int
) -> None:
    """Add the sources and read the probes in one plane of a box, which has finished a step."""
    frame, points = at(address, np.int64), at(context[POINTS], np.int64)
    first = (z * context[HEIGHT] + y0) * context[WIDTH] + x0
    stop = (z * context[HEIGHT] + y1 - 1) * context[WIDTH] + x1
    low, high = 0, context[POINT_COUNT]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if points[middle * POINT + ORDER] < first else (low, middle)
    for point in range(low * POINT, context[POINT_COUNT] * POINT, POINT):
        if points[point + ORDER] >= stop:
            break
        if x0 <= points[point + X] < x1:
            role = HEADER + ROLE * points[point + POINT_ROLE]
            row = at(context[PLANES], np.int64)[z * frame[ROLES] + frame[role + SLOT]]
            row += points[point + Y] * frame[role + ROW_BYTES]
            sample = context[SAMPLES] + 8 * (step * context[SAMPLE_COUNT] + points[point + SAMPLE])
            size = frame[role + ITEM_BYTES]
            _use_point(points[point + ACTION], row, points[point + X], size, sample, frame[GHOSTS])


@functools.partial(compiled, signature="void(i8[::1], i8[:, :, ::1], i8[:, ::1], i8)")
def advance_piece(context: Table, wedges: Table, tiling: Table, steps: int) -> None:
    """Compute, at each step, the cells inside all the `wedges` of each axis.

    `tiling` has each axis's tile size, lean, alignment and length. Tiles lean back at each step, so
    all that one needs has been computed, and nothing that another needs is overwritten. What a tile
    leans into is prefetched during the step before.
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
            if axis == 0:
                low, high = low + context[FIRST_PLANE], high + context[FIRST_PLANE]
            bounds[step, axis, 0], bounds[step, axis, 1] = low, high
            if low < high:
                start, stop = min(start, low + step * lean), max(stop, high + step * lean)
                widest = max(widest, high - low)
        if widest <= size:
            start, stop, size, lean = -(2**60), 0, 2**61, 0
        cover[axis, 0], cover[axis, 1] = start - start % alignment, stop
        cover[axis, 2], cover[axis, 3] = size, lean

    frames = np.empty(steps + 1, np.int64)
    for step in range(steps + 1):
        turn = (context[DONE] + step) % context[TURNS]
        frames[step] = context[FRAMES] + turn * context[FRAME_BYTES]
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
                        _list_hints(hints, now, then, context, frames[step + 1])
                    frame = frames[step]
                    tables = (context[PLANES], context[ROWS], frame, np.int64(hints.ctypes.data))
                    for part in range(wrapped + 1):
                        i, j, k = part & 1, part >> 1 & 1, part >> 2
                        z0, z1, y0, y1 = box[0, i, 0], box[0, i, 1], box[1, j, 0], box[1, j, 1]
                        x0, x1 = box[2, k, 0], box[2, k, 1]
                        if z0 >= z1 or y0 >= y1 or x0 >= x1:
                            continue
                        call(at(frame, np.int64)[BOX], (*tables, z0, z1, y0, y1, x0, x1))
                        if context[POINT_COUNT]:
                            whole, phase = divmod(context[DONE] + step, context[PHASES])
                            for plane in range(z0, z1 * (phase == context[PHASES] - 1)):
                                after = frames[step + 1]
                                _visit_points(context, after, whole, plane, y0, y1, x0, x1)
