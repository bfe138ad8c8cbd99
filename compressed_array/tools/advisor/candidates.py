"""The codecs and layouts worth trying, and what one access reads."""

import contextlib
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from ..._extras import numcodecs
from ...codecs import SZ, ZFP, Lossless, Multilevel, Quantize
from ...engine.grid import make_grid

Access = Literal["rows", "columns", "matmul", "stencil", "random"]
Shape = tuple[int, ...]

KIB = 1024


class Layout(NamedTuple):
    """A block shape in the array's own axes, and the storage order."""

    block_shape: Shape
    transposed: bool = False


def candidate_codecs(dtype: np.dtype[Any], tolerance: float | None) -> list[Any]:
    """Return the codecs that keep `tolerance`, as users pass them, the quickest first."""
    if tolerance is None or dtype.kind not in "fc":
        exact = [Lossless(), numcodecs().Zstd(level=3)]
        return [*exact, ZFP()] if dtype.kind in "fc" else exact
    codecs = [Quantize(tolerance), Multilevel(tolerance), ZFP(tolerance=tolerance), Lossless()]
    with contextlib.suppress(ImportError):
        codecs.append(SZ(tolerance=tolerance))
    return codecs


def candidate_layouts(shape: Shape, itemsize: int, access: Access, memory: int) -> list[Layout]:
    """Return distinct layouts that suit `access`, whose blocks fit in `memory`."""

    def block(shape: Shape, nbytes: int, line_bytes: int = 0) -> Shape:
        elements = max(min(nbytes, memory) // itemsize, 1)
        return _grow(shape, elements, max(min(line_bytes // itemsize, elements), 1))

    def bands(shape: Shape) -> list[Shape]:
        one_line = min(shape[-1] * itemsize, 256 * KIB)
        sizes = [(one_line, one_line), (32 * KIB, 4 * KIB), (256 * KIB, 8 * KIB)]
        return [block(shape, *size) for size in sizes]

    default = tuple(make_grid(shape, itemsize).block_shape)
    if math.prod(default) * itemsize > memory:
        default = block(shape, memory)
    layouts = [Layout(default)]
    if access == "rows":
        layouts += map(Layout, bands(shape))
    elif access == "columns":
        tall = [band[::-1] for band in bands(shape[::-1])]
        layouts += [*(Layout(band, len(shape) > 1) for band in tall), Layout(tall[1])]
    elif access == "matmul":
        tiles = [(1,) * (len(shape) - 2) + block(shape[-2:], n * KIB) for n in (128, 512)]
        layouts += [*map(Layout, tiles), Layout(tiles[0], True)]
    else:
        sizes = (64, 1024) if access == "stencil" else (4, 32)
        layouts += [Layout(block(shape, size * KIB)) for size in sizes]
    return list(dict.fromkeys(layouts))


def access_window(shape: Shape, access: Access) -> Shape:
    """Return the shape of what one access reads."""
    ones = (1,) * len(shape)
    if access == "rows":
        return (*ones[1:], shape[-1])
    if access == "columns":
        return (shape[0], *ones[1:])
    if access == "matmul":
        return (*ones[2:], *(min(n, 1024) for n in shape[-2:]))
    return _grow(shape, 2**21, 1) if access == "stencil" else ones


def _grow(shape: Shape, elements: int, line: int) -> Shape:
    """Start from `line` elements along the last axis, and double the shortest side that can."""
    sides = [*(1 for _ in shape[1:]), min(line, shape[-1])]
    while True:
        room = [
            axis
            for axis in reversed(range(len(shape)))
            if sides[axis] < shape[axis]
            and math.prod(sides) // sides[axis] * min(2 * sides[axis], shape[axis]) <= elements
        ]
        if not room:
            return tuple(sides)
        axis = min(room, key=sides.__getitem__)
        sides[axis] = min(2 * sides[axis], shape[axis])
