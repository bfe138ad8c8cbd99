"""What a stencil costs with given blocks: traffic, memory and time, for many candidates at once.

These are the closed forms of what `kernels.stencil` does; tests hold the two together.
"""

import collections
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
_LINE_BYTES, _MOST_LANES = 64, 16
_PIECE_BYTES, _PIECE_SHARE, _MOST_SCRATCH = 2**22, 32, 1 / 12
_WINDOW_SHARE, _WINDOW_LIMITS = 64, (2**17, 2**25)  # as in `Traffic`
_FILE_WINDOWS = 5  # read ahead, written behind, the table, and buffers kept for reuse
_SECTOR = 4096
_STAGGER = 331  # as in the kernel's `buffers`
_STAGE_BYTES, _FREE_STAGES, _MOST_BOOKKEEPING = 700, 256, 2**18  # Python's objects
_POINT_BYTES = 256  # in the kernel's tables, while they are sorted

# Nominal seconds. Only their ratios matter, and those vary little between machines.
_DEVICE_BYTE = 0.1e-9  # the part of a device's time that computing doesn't hide
_BUSY_DEVICE_BYTE = 0.4e-9  # all of it
_MOVED_BYTE, _PIECE = 0.15e-9, 1e-4  # on one core, to copy or code a byte; to start on a piece
_HANDED_BYTE, _SPILLED_BYTE = 0.09e-9, 0.03e-9  # of a face: out and in on two cores; to a file
_FRESH_BYTE = 0.2e-9
_OPERATION_BYTE = 0.0025e-9  # on one core, for each byte of an element, with its inputs in cache
_REFILL_BYTE = 0.02e-9  # to bring a cell from DRAM to one core's cache
_DEEPEST = 24  # planes; a thicker slab no longer keeps its faces in the last cache
_ROW = 60  # the updates that it costs to start a row
_BLOCK, _PASS = 3e-4, 5e-4

_LEAST_ADVANCE, _THICKEST_ADVANCE = 2**18, 16  # cells; planes for each cell of radius


@dataclasses.dataclass(frozen=True)
class StencilProblem:
    """All that the choice of blocks depends on. Sizes in bytes are those of one cell."""

    shape: Shape
    steps: int
    radius: Shape  # of each phase
    periodic: tuple[bool, ...]
    storage: Shape  # the storage block; ones for an array that has none
    hardware: Hardware
    threads: int
    itemsize: int  # of the widest real part of a field
    field_bytes: int
    spare_bytes: int  # of the buffers for results that can't overwrite old values
    far_bytes: int  # of what a step's last phase reads in other planes
    halo_bytes: int  # of the fields that no snapshot keeps the old values of
    operations: int  # the loads and arithmetic of one cell's step
    phases: int = 1  # the sweeps of a step
    slots: int = 2  # the buffers of a cell
    coefficient_bytes: int = 0
    profiles: tuple[tuple[int, tuple[bool, ...]], ...] = ()  # item sizes, and the axes spanned
    layer_bytes: int = 0  # of the fields whose fixed layers are set aside
    samples: int = 0  # the values that sources and probes take in a step
    every: int = 0  # passes end at each multiple of this
    done: int = 0  # the steps before these
    waits: bool = False  # whether threads would idle while a slab is read or written
    compact: bool = False  # whether the arrays are compressed in RAM, or lossy on a device
    scratch_pieces: int = 0  # the copies that the storage holds of what is being moved
    files: int = 0  # which divide one share of the budget among their buffers
    spill_room: int = 0  # for faces, in files beside a field's

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.field_bytes

    @property
    def cell_bytes(self) -> int:
        return self.field_bytes + self.spare_bytes + self.coefficient_bytes

    @property
    def lanes(self) -> int:
        return min(_LINE_BYTES // self.itemsize, _MOST_LANES)

    def passes(self, time_block: int) -> dict[int, int]:
        """Return how many passes there are of each length, the longest first."""
        first = min(-self.done % self.every, self.steps) if self.every else self.steps
        whole, last = divmod(self.steps - first, self.every or 1)
        counts: collections.Counter[int] = collections.Counter()
        for stretch, count in ((first, 1), (self.every, whole), (last, 1)):
            counts[time_block] += count * (stretch // time_block)
            counts[stretch % time_block] += count
        return {steps: n for steps, n in sorted(counts.items(), reverse=True) if steps and n}


class Prediction(NamedTuple):
    """Figures for each combination of the sides that were given."""

    io_bytes: Figures
    memory_bytes: Figures
    updates: Figures
    seconds: Figures
    advance: Figures  # the planes that go through their steps together
    slabs: Figures  # held at once
    spills: Figures  # whether the faces wait in a file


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
        lag = max(reach + radius, _ceil(reach, unit) * unit) + wraps * unit
        short = (wraps & (n % side > 0)) * ((reach + radius) // n + 1)
        return _Axis(
            stages=stages,
            read=n + wraps * twice,
            computed=n + wraps * (reach - radius),
            side=side,
            held=np.minimum(side + lag, n + wraps * 2 * reach),
            slabs=np.minimum(stages, _ceil(reach, side) + 1 + short),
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
        figures = _axis(*fact, k < SKEWED_AXES[algorithm], steps * problem.phases, sides[k])
        along = (-1,) + (1,) * (ndim - 1 - k)
        axes.append(_Axis(*(figure.astype(float).reshape(along) for figure in figures)))
    return axes


def predict(
    problem: StencilProblem, algorithm: str, time_block: int, sides: Sequence[Shape]
) -> Prediction:
    """Predict a run for each combination of `sides`, which are whole storage blocks."""
    passes = problem.passes(time_block)
    time_block = max(passes)
    longest = _axes(problem, algorithm, time_block, sides)
    advance, slabs = _streaming(problem, longest, algorithm)
    memory, spills = _memory(problem, longest, algorithm, time_block, advance, slabs)
    io_bytes: Any = 0
    updates: Any = 0
    seconds = memory * _FRESH_BYTE
    piece = np.maximum(piece_bytes(problem, memory), math.prod(problem.storage) * problem.itemsize)
    byte = _byte_seconds(problem, piece)
    for steps, count in passes.items():
        axes = longest if steps == time_block else _axes(problem, algorithm, steps, sides)
        read = math.prod(axis.read for axis in axes)
        traffic = read * (problem.field_bytes + problem.coefficient_bytes) + problem.nbytes
        computed = steps * math.prod(axis.computed for axis in axes)
        # A cell comes from DRAM once for as many steps as it stays in a slab.
        refills: Any = 1 / steps
        radius = [r * problem.phases for r in problem.radius]
        if len(axes) == 2:
            refills += radius[0] / advance
        elif len(axes) == 3:
            depth = np.minimum(advance, _DEEPEST * max(problem.radius[0], 1))
            refills += radius[0] / depth + radius[1] / axes[1].side
        faces = sum(a.face * (a.stages - 1) / a.computed for a in axes[len(axes) > 1 :])
        rows = _ROW * axes[-1].stages / axes[-1].computed
        update = _update_seconds(problem) * (1 + rows) + _refill_seconds(problem) * refills
        # A face is copied by a thread for each of its few buffers.
        update = (
            update + _HANDED_BYTE * max(2 / problem.threads, 1) * problem.cell_bytes * faces / steps
        )
        advances = math.prod(axis.stages for axis in axes) * np.ceil(axes[0].side / advance)
        if len(axes) == 3 and problem.threads > 1:
            # Threads meet whenever their shares of the rows have shrunk away.
            meetings = np.ceil(2 * steps * radius[1] * problem.threads / axes[1].side)
            advances = advances * np.maximum(meetings, 1)
        busy = traffic * byte + computed * update + _BLOCK * advances + _PASS
        spilled = _spilled_bytes(problem, axes) * spills if spills.any() else 0
        on_device = spilled + traffic * (problem.files > 0 and not problem.compact)
        # Computing hides the device only in part when they take about as long.
        busy = (
            (busy + spilled * _SPILLED_BYTE) ** 4 + (on_device * _BUSY_DEVICE_BYTE) ** 4
        ) ** 0.25
        seconds, traffic = seconds + count * busy, traffic + spilled
        io_bytes, updates = io_bytes + count * traffic, updates + count * computed
    return Prediction(io_bytes, memory, updates, seconds, advance, slabs, spills)


def _face_bytes(problem: StencilProblem, axes: Sequence[_Axis]) -> Any:
    """Return what one plane of the faces along y takes in files, in about whole sectors."""
    sector = _SECTOR * problem.cell_bytes / problem.itemsize
    return _ceil(axes[1].face * axes[2].held * problem.cell_bytes, sector) * sector


def _spilled_bytes(problem: StencilProblem, axes: Sequence[_Axis]) -> Any:
    z, y, x = axes
    return 2 * z.read * (y.stages - 1) * x.stages * _face_bytes(problem, axes)


def _byte_seconds(problem: StencilProblem, piece: Any = math.inf) -> Any:
    # A device's bytes are also checked, and copied once more.
    moving = _MOVED_BYTE * (1 + problem.waits) / problem.threads
    return moving + _DEVICE_BYTE * (not problem.compact) + _PIECE / piece


def _update_seconds(problem: StencilProblem) -> float:
    return _OPERATION_BYTE * problem.operations * problem.itemsize / problem.threads


def _refill_seconds(problem: StencilProblem) -> float:
    return _REFILL_BYTE * problem.cell_bytes / problem.threads


def _streaming(
    problem: StencilProblem, axes: Sequence[_Axis], algorithm: str
) -> tuple[Figures, Figures]:
    """Return the planes of each advance, and the slabs to hold.

    A slab that is thick only because storage blocks are goes through its steps in thinner parts.
    That takes fewer spare planes, which makes room for one more slab to be on its way, if the
    storage would make threads wait.
    """
    z, blocks = axes[0], math.prod(axis.stages for axis in axes)
    if len(axes) == 1 or not SKEWED_AXES[algorithm]:
        return z.side, np.minimum(1 + problem.waits, blocks)
    radius, cut = problem.radius[0], z.stages > 1
    most = np.maximum(np.ceil(z.side / (_THICKEST_ADVANCE * max(radius, 1))), 1 + problem.waits)
    cells = z.side * math.prod(axis.held for axis in axes[1:])
    parts = np.clip(cells // _LEAST_ADVANCE, 1, most)
    advance = np.ceil(z.side / np.where(cut & (z.side == problem.storage[0]), parts, 1))
    return advance, np.minimum(z.slabs + problem.waits, blocks)


def _memory(
    problem: StencilProblem,
    axes: Sequence[_Axis],
    algorithm: str,
    steps: int,
    advance: Figures,
    slabs: Figures,
) -> tuple[Figures, Figures]:
    """Return the peak, and whether the faces are so much of it that they go to a file."""
    lanes, ghosts = problem.lanes, problem.radius[-1]
    one: Any = np.ones(())
    stream, across = (axes[0], axes[1:]) if len(axes) > 1 else (_Axis(*[one] * 8), axes)
    planes = under_way = stream.side if SKEWED_AXES[algorithm] else stream.held
    if len(axes) > 1 and SKEWED_AXES[algorithm]:
        lag = (steps * problem.phases + 1) * problem.radius[0]
        under_way = np.minimum(lag + advance, stream.stages * planes)
    rows = across[0].held if len(across) > 1 else one

    def pitch(cells: Any) -> Any:
        lines = np.ceil(cells / lanes)
        sets = np.where(lines >= 16384, 1024, np.where(lines >= 1024, 64, 2))
        return (lines + (_STAGGER - lines) % sets) * lanes

    row = pitch(axes[-1].held + 2 * ghosts)
    plane, margins = pitch(row * rows), 2 * _ceil(ghosts, lanes) * lanes + _LINE_BYTES
    slab = (planes * plane + margins) * (problem.field_bytes + problem.coefficient_bytes)
    for itemsize, (z, y, x) in problem.profiles:
        cells = pitch(rows * (row if x else 1)) if y else row if x else 1
        slab = slab + (cells * (planes if z else 1) + margins) * itemsize
    memory = slabs * slab + (under_way * plane + margins) * problem.spare_bytes
    if len(axes) > 1 and SKEWED_AXES[algorithm]:
        still_read = (problem.radius[0] * plane + margins) * problem.far_bytes
        memory = memory + still_read * (stream.stages > 1)
    if len(axes) > 1:
        memory = memory + (row + margins) * problem.cell_bytes  # rows of cval
        memory = memory + under_way * 40 * problem.slots + rows * 32  # tables
    memory = memory + problem.samples * (8 * steps + _POINT_BYTES)

    spills: Any = np.False_
    # A pass takes the last axis slowest: what is handed on spans the earlier ones whole.
    for k, axis in enumerate(axes):
        later = math.prod(a.held + a.halo for a in axes[k + 1 :])
        if k or len(axes) == 1:
            streamed = stream.stages * planes
            faces = axis.face * streamed * later * problem.cell_bytes
            if problem.spill_room and (k, len(axes)) == (1, 3):
                in_transit = 2 * advance * _face_bytes(problem, axes)
                spills = (faces > in_transit + memory / 4) & (faces <= problem.spill_room)
                faces = np.where(spills, in_transit, faces)
            memory = memory + faces
        later = math.prod(a.side + a.halo for a in axes[k + 1 :])
        memory = memory + axis.halo * math.prod(problem.shape[:k]) * later * problem.halo_bytes
        # Fixed layers wait beside their slab, and beside the faces.
        layers = 2 * problem.radius[k] * problem.layer_bytes * (not problem.periodic[k])
        kept = np.where(across[0].face > 0, stream.stages, slabs) * planes
        sides = [kept, *(a.held + 2 * ghosts for a in across)][-len(axes) :]
        memory = memory + layers * math.prod(sides[:k] + sides[k + 1 :])

    stages = np.maximum(sum(axis.stages for axis in axes) - _FREE_STAGES, 0)
    memory = memory + np.minimum(memory / 8, _MOST_BOOKKEEPING) + 2 * _STAGE_BYTES * stages
    # Pieces and windows are shares of a total that includes them.
    total = memory / (
        1 - bool(problem.files) * _FILE_WINDOWS / _WINDOW_SHARE - _scratch_share(problem)
    )
    window = np.clip(storage_budget(problem, total) / _WINDOW_SHARE, *_WINDOW_LIMITS)
    piece = np.maximum(piece_bytes(problem, total), math.prod(problem.storage) * problem.itemsize)
    buffers = problem.files * _FILE_WINDOWS * window + problem.scratch_pieces * piece
    return np.asarray(np.ceil(memory + buffers)), np.asarray(spills)


def storage_budget(problem: StencilProblem, memory: Any) -> Any:
    """Return the budget by which each array's storage is to size its own buffers."""
    return memory // max(problem.files, 1)


def _scratch_share(problem: StencilProblem) -> float:
    return min(problem.scratch_pieces / _PIECE_SHARE, _MOST_SCRATCH)


def piece_bytes(problem: StencilProblem, memory: Any) -> Any:
    """Return the most that one call moves, unless a storage block is larger."""
    if not problem.scratch_pieces:
        return _PIECE_BYTES // 4
    return np.minimum(memory * _scratch_share(problem) // problem.scratch_pieces, _PIECE_BYTES)


def least_seconds(problem: StencilProblem, time_block: int) -> float:
    """Return a time that no plan beats with passes of `time_block` steps or fewer."""
    cells = math.prod(problem.shape)
    moved = (2 * problem.field_bytes + problem.coefficient_bytes) * _byte_seconds(problem)
    each_pass = cells * (moved + _refill_seconds(problem)) + _BLOCK + _PASS
    updating = problem.steps * cells * _update_seconds(problem)
    return float(updating + _ceil(problem.steps, time_block) * each_pass)
