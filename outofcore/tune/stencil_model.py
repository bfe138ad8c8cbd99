"""What a stencil costs with given blocks: traffic, memory and time, for many candidates at once.

These are the closed forms of what `kernels.stencil` does; tests hold the two together.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .hardware import Hardware

Shape = tuple[int, ...]
Figures = NDArray[Any]

# How many of the array's axes, from the first, each algorithm skews. The others overlap.
SKEWED_AXES = {"wavefront": 1, "skewed": 2, "overlapped": 0}
LINE_BYTES = 64
_PIECE_BYTES, _PIECE_SHARE = 2**20, 128
_WINDOW_SHARE, _WINDOW_LIMITS = 64, (2**17, 2**25)  # as in `Traffic`
_STAGGER = 331  # as in the kernel's `Window`
_STAGE_BYTES, _FREE_STAGES, _MOST_BOOKKEEPING = 700, 256, 2**18  # Python's objects

# Nominal seconds. Only their ratios matter, and those vary little between machines.
_FLASH_BYTE, _FRESH_BYTE = 0.5e-9, 0.25e-9
_UPDATE_BYTE = 0.05e-9  # on one core, for each byte of an element, with its neighbours in cache
_REFILL = 2.0  # the updates that it costs to bring a cell from DRAM to the cache
_DEEPEST = 24  # planes; a thicker slab no longer keeps its faces in the last cache
_ROW = 20  # the updates that it costs to start a row
_BLOCK, _PASS = 2e-4, 5e-4


@dataclasses.dataclass(frozen=True)
class StencilProblem:
    """All that the choice of blocks depends on."""

    shape: Shape
    steps: int
    itemsize: int
    radius: Shape
    periodic: tuple[bool, ...]
    storage: Shape  # the storage block; ones for an array that has none
    hardware: Hardware
    threads: int
    coefficient_bytes: int = 0  # of one cell, over all the coefficient fields
    saves_halos: bool = True  # False if a snapshot keeps the old values
    scratch_pieces: int = 0  # the copies that the storage holds of what is being moved
    io_windows: int = 0  # of a file's buffers, each a share of the budget

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize


class Prediction(NamedTuple):
    """Figures for each combination of the sides that were given."""

    io_bytes: Figures
    memory_bytes: Figures
    updates: Figures
    seconds: Figures


class _Axis(NamedTuple):
    """One axis in one pass. Each figure is in cells, and has an entry for each candidate side."""

    stages: Figures
    read: Figures  # by all stages, in whole storage blocks
    computed: Figures  # by all stages, at an average step
    side: Figures
    held: Figures  # by one stage
    slabs: Figures  # stages held at once, if the axis is streamed
    face: Figures  # handed on by a skewed stage
    halo: Figures  # of results held back until their old values have been read


def _ceil(a: Any, b: Any) -> Any:
    return -(-a // b)


@functools.lru_cache(256)
def _axis(
    n: int, radius: int, periodic: bool, unit: int, skewed: bool, steps: int, sides: Shape
) -> _Axis:
    side = np.minimum(np.array(sides, np.int64), n)
    count, cut, reach = _ceil(n, side), side < n, steps * radius
    wraps, halo = cut & periodic, _ceil(reach, unit) * unit

    def beyond(cell: Any) -> Any:
        """Return the end of the storage block in which a read up to `cell` stops."""
        if not periodic:
            cell = np.minimum(cell, n)
        return cell // n * n + np.minimum(_ceil(cell % n, unit) * unit, n)

    def before(cell: Any) -> Any:
        return cell // n * n + cell % n // unit * unit if periodic else cell.clip(0) // unit * unit

    if skewed:
        turns, rest = divmod(reach, n)
        ends = 2 * turns * count + _ceil(rest, side) + (count - (n - rest) // side) * (rest > 0)
        stages = count + wraps * ends
        twice = beyond(n + reach) - n - before(-reach) if periodic else 0
        lag = _ceil(reach + radius, unit) * unit + wraps * unit
        short = (wraps & (n % side > 0)) * ((reach + radius) // n + 1)
        return _Axis(
            stages=stages,
            read=n + wraps * twice,
            computed=n + wraps * (reach - radius),
            side=side,
            held=np.minimum(side + lag, n + wraps * 2 * reach),
            slabs=np.minimum(stages, _ceil(reach + radius, side) + 1 + short),
            face=cut * np.minimum(lag, n + wraps * 2 * reach),
            halo=wraps * min(halo, n),
        )
    # Blocks far from the ends read a whole halo on each side; the others are counted one by one.
    near = np.arange(min(count.max(), reach // side.min() + 2))[:, None]
    start, stop = near * side, np.minimum((count - near) * side, n)
    halos = start - before(start - reach) + beyond(stop + reach) - stop - 2 * halo
    read = n + cut * (2 * halo * count + (halos * (near < count)).sum(axis=0))
    widened = side + reach * np.where(wraps, 2, np.minimum(count - 1, 2))
    held = np.where(wraps, widened, np.minimum(widened, n))
    return _Axis(
        stages=count,
        read=read,
        computed=np.minimum(n + (count - 1 + wraps) * (reach - radius), count * held),
        side=side,
        held=held,
        slabs=np.ones_like(side),
        face=np.zeros_like(side),
        halo=cut * np.minimum(halo * (1 + wraps), n),
    )


def _axes(
    problem: StencilProblem, algorithm: str, steps: int, sides: Sequence[Shape]
) -> list[_Axis]:
    """Return the axes, each with its candidates along its own dimension."""
    axes, ndim = [], len(problem.shape)
    facts = zip(problem.shape, problem.radius, problem.periodic, problem.storage, strict=True)
    for k, fact in enumerate(facts):
        figures = _axis(*fact, k < SKEWED_AXES[algorithm], steps, sides[k])
        along = (-1,) + (1,) * (ndim - 1 - k)
        axes.append(_Axis(*(figure.astype(float).reshape(along) for figure in figures)))
    return axes


def predict(
    problem: StencilProblem, algorithm: str, time_block: int, sides: Sequence[Shape]
) -> Prediction:
    """Predict a run for each combination of `sides`, which are whole storage blocks."""
    time_block = min(time_block, problem.steps)
    longest = _axes(problem, algorithm, time_block, sides)
    memory = _memory(problem, longest, algorithm)
    io_bytes: Any = 0
    updates: Any = 0
    seconds = memory * _FRESH_BYTE
    whole, rest = divmod(problem.steps, time_block)
    for passes, steps in [(whole, time_block), (1, rest)][: 1 + bool(rest)]:
        axes = longest if steps == time_block else _axes(problem, algorithm, steps, sides)
        read = math.prod(axis.read for axis in axes)
        traffic = read * (problem.itemsize + problem.coefficient_bytes) + problem.nbytes
        computed = steps * math.prod(axis.computed for axis in axes)
        # A cell comes from DRAM once for as many steps as it stays in a slab.
        refills: Any = 1 / steps
        if len(axes) == 2:
            refills += problem.radius[0] / axes[0].side
        elif len(axes) == 3:
            depth = np.minimum(axes[0].side, _DEEPEST * max(problem.radius[0], 1))
            refills += problem.radius[0] / depth + problem.radius[1] / axes[1].side
        # A face is copied out and in again, in both buffers, by one thread.
        faces = sum(a.face * (a.stages - 1) / a.computed for a in axes[len(axes) > 1 :])
        refills = refills + 4 * problem.threads * faces / steps
        rows = _ROW * axes[-1].stages / axes[-1].computed
        update = _UPDATE_BYTE * problem.itemsize / problem.threads * (1 + _REFILL * refills + rows)
        overhead = _BLOCK * math.prod(axis.stages for axis in axes) + _PASS
        seconds = seconds + passes * (traffic * _FLASH_BYTE + computed * update + overhead)
        io_bytes, updates = io_bytes + passes * traffic, updates + passes * computed
    return Prediction(io_bytes, memory, updates, seconds)


def _memory(problem: StencilProblem, axes: Sequence[_Axis], algorithm: str) -> Figures:
    itemsize, others = problem.itemsize, problem.coefficient_bytes
    lanes, ghosts = LINE_BYTES // itemsize, problem.radius[-1]
    one: Any = np.ones(())
    stream, across = (axes[0], axes[1:]) if len(axes) > 1 else (_Axis(*[one] * 8), axes)
    planes = stream.side if SKEWED_AXES[algorithm] else stream.held
    rows = across[0].held if len(across) > 1 else one

    def pitch(cells: Any) -> Any:
        lines = np.ceil(cells / lanes)
        sets = np.where(lines >= 16384, 1024, np.where(lines >= 1024, 64, 2))
        return (lines + (_STAGGER - lines) % sets) * lanes

    row = pitch(axes[-1].held + 2 * ghosts)
    margins = 2 * _ceil(ghosts, lanes) * lanes + LINE_BYTES
    slab = planes * pitch(row * rows) + margins
    # While a block is computed, one more slab is being read and one written.
    moving = math.prod(axis.stages for axis in axes) > 1
    memory = slab * (stream.slabs + moving) * (2 * itemsize + others)
    if len(axes) > 1:
        memory = memory + (row + margins) * (itemsize + others)  # rows of cval
        memory = memory + stream.slabs * planes * 40 * (2 + _ceil(others, 4)) + rows * 32  # tables

    # A pass takes the last axis slowest: what is handed on spans the earlier ones whole.
    for k, axis in enumerate(axes):
        later = math.prod(a.held + a.halo for a in axes[k + 1 :])
        if k or len(axes) == 1:
            streamed = stream.stages * planes
            memory = memory + axis.face * streamed * later * (2 * itemsize + others)
        if problem.saves_halos:
            later = math.prod(a.side + a.halo for a in axes[k + 1 :])
            memory = memory + axis.halo * math.prod(problem.shape[:k]) * later * itemsize

    stages = np.maximum(sum(axis.stages for axis in axes) - _FREE_STAGES, 0)
    memory = memory + np.minimum(memory / 8, _MOST_BOOKKEEPING) + 2 * _STAGE_BYTES * stages
    # Pieces and windows are shares of a total that includes them.
    total = memory / max(
        1 - problem.io_windows / _WINDOW_SHARE - problem.scratch_pieces / _PIECE_SHARE, 0.01
    )
    window = np.clip(total / _WINDOW_SHARE, *_WINDOW_LIMITS)
    piece = np.maximum(piece_bytes(problem, total), math.prod(problem.storage) * itemsize)
    return np.asarray(
        np.ceil(memory + problem.io_windows * window + problem.scratch_pieces * piece)
    )


def piece_bytes(problem: StencilProblem, memory: Any) -> Any:
    """Return the most that one call moves, unless a storage block is larger."""
    return np.minimum(memory // _PIECE_SHARE if problem.scratch_pieces else math.inf, _PIECE_BYTES)


def least_seconds(problem: StencilProblem, time_block: int) -> float:
    """Return a time that no plan beats with passes of `time_block` steps or fewer."""
    update = _UPDATE_BYTE * problem.nbytes / problem.threads
    each_pass = 2 * problem.nbytes * _FLASH_BYTE + _REFILL * update + _BLOCK + _PASS
    return float(problem.steps * update + _ceil(problem.steps, time_block) * each_pass)
