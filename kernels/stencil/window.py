"""The part of the field that is in DRAM: slabs of planes, each with a buffer for odd steps."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .codegen import compile_box
from .rule import Rule
from .schedule import FAR, LINE_BYTES, Axis, Stage, round_up

Array = NDArray[Any]
_NO_PLANE, _NO_ROW = -(2**61), -(2**57)
_STAGGER = 331  # cache lines: odd, and far from 0 and from half of the sets of an L1 or L2


@dataclasses.dataclass
class Slab:
    """One block's planes. Its buffers start `radius` ghost cells before the held part of a row."""

    stages: tuple[Stage, ...]
    fields: list[Array]  # the field at even steps, then the coefficients
    odd: Array = dataclasses.field(init=False)
    planes: NDArray[np.int64] = dataclasses.field(init=False)


class Window:
    """Reusable buffers, the slabs being computed, and the tables by which native code finds them.

    Boundaries along z and y are entries in those tables. Along x they are ghost cells.
    """

    def __init__(
        self,
        rule: Rule,
        cval: float,
        passes: Sequence[Sequence[Axis]],
        place: Callable[[Array], None],
    ) -> None:
        self.axes = passes[0]
        self.dtypes, self.cval, self._place = rule.program.dtypes, cval, place
        self.cost = len(rule.program.instructions)
        self.lanes = LINE_BYTES // self.dtypes[0].itemsize
        self.ghosts = self.axes[2].radius
        self._shape = [
            max(len(stage.held if k else stage.read) for axes in passes for stage in axes[k].stages)
            for k in range(3)
        ]
        self._row_pitch = self._pitch(self._shape[2] + 2 * self.ghosts)
        self._plane_pitch = self._pitch(self._row_pitch * self._shape[1])
        self._free: dict[np.dtype[Any], list[Array]] = collections.defaultdict(list)
        self._faces: dict[int, list[Array]] = {}
        self.live: collections.deque[Slab] = collections.deque()
        self._box = compile_box(rule.program)
        self._constants = np.frombuffer(rule.constants, np.int64).copy()
        self._outside = []
        if "constant" in (self.axes[0].boundary, self.axes[1].boundary):
            self._outside = [self._allocate(dtype, 1, 1) for dtype in self.dtypes]
            for row in self._outside:
                row[...] = np.array(cval).astype(row.dtype)

    def _pitch(self, elements: int) -> int:
        """Pad by a sixteenth at most, so that neighbouring rows or planes use other cache sets."""
        lines = -(-elements // self.lanes)
        sets = 1024 if lines >= 16384 else 64 if lines >= 1024 else 2
        return (lines + (_STAGGER - lines) % sets) * self.lanes

    def _allocate(self, dtype: np.dtype[Any], planes: int, rows: int) -> Array:
        # Whole lines are loaded, so there is a margin before the first row and after the last.
        margin = round_up(self.ghosts, self.lanes)
        size = (planes - 1) * self._plane_pitch + rows * self._row_pitch + 2 * margin
        memory = np.zeros(size * dtype.itemsize + LINE_BYTES, np.uint8)
        start = -_address(memory) % LINE_BYTES + (margin - self.ghosts) * dtype.itemsize
        strides = [pitch * dtype.itemsize for pitch in (self._plane_pitch, self._row_pitch, 1)]
        shape = (planes, rows, self._shape[2] + 2 * self.ghosts)
        return np.ndarray(shape, dtype, memory, start, strides)

    def take(self, dtype: np.dtype[Any]) -> Array:
        if not self._free[dtype]:
            self.give_back(self._allocate(dtype, self._shape[0], self._shape[1]))
            self._place(self._free[dtype][-1])
        return self._free[dtype].pop()

    def give_back(self, *buffers: Array) -> None:
        for buffer in buffers:
            self._free[buffer.dtype].append(buffer)

    def view(self, slab: Slab, buffer: Array, cells: Sequence[range]) -> Array:
        """Return the part of one of `slab`'s buffers that holds `cells`."""
        z, y, x = slab.stages
        origin = (z.read.start, y.held.start, x.held.start - self.ghosts)
        return buffer[
            tuple(slice(c.start - o, c.stop - o) for c, o in zip(cells, origin, strict=True))
        ]

    def admit(self, slab: Slab) -> None:
        """Make a slab that has been read ready for its first step."""
        z, y, x = slab.stages
        slab.odd = self.take(self.dtypes[0])
        buffers = [slab.odd, *slab.fields]
        held = [z.read, y.held, x.held]
        if not self.live:
            self._enter_column(y, x)
        if (k := self._leaning_axis()) and slab.stages[k].number:
            behind = range(held[k].start, slab.stages[k].read.start)
            for buffer, face in zip(buffers, self._faces.pop(z.number), strict=True):
                self.view(slab, buffer, _replaced(held, k, behind))[...] = face
        for buffer in buffers:
            rows = buffer[: len(z.read), : len(y.held)]
            for place, source in self._ghost_cells:
                value = np.array(self.cval) if source is None else rows[..., source + self.ghosts]
                rows[..., place + self.ghosts] = value.astype(rows.dtype)
        for k, axis in enumerate(self.axes):
            if axis.boundary == "fixed":
                for low, high in ((0, axis.radius), (axis.length - axis.radius, axis.length)):
                    if layers := range(max(low, held[k].start), min(high, held[k].stop)):
                        with_ghosts = range(x.held.start - self.ghosts, x.held.stop + self.ghosts)
                        cells = _replaced([z.read, y.held, with_ghosts], k, layers)
                        even = self.view(slab, slab.fields[0], cells)
                        self.view(slab, slab.odd, cells)[...] = even
        starts = [_address(b) + self.ghosts * b.itemsize for b in buffers]
        pitches = [buffer.strides[0] for buffer in buffers]
        slab.planes = np.arange(len(z.read))[:, None] * pitches + starts
        self.live.append(slab)

    def _leaning_axis(self) -> int:
        """Return the axis across the stream whose stages hand faces on, or 0."""
        return next((k for k in (1, 2) if self.axes[k].skewed and len(self.axes[k].stages) > 1), 0)

    def _enter_column(self, y: Stage, x: Stage) -> None:
        rows = self._places(self.axes[1], y.held)
        self._rows = np.where(rows < 0, _NO_ROW, rows * self._row_pitch)
        axis = self.axes[2]
        self._ghost_cells: list[tuple[int, int | None]] = []
        if axis.boundary != "fixed" and not axis.unrolled:
            before = range(-axis.radius * (x.held.start == 0), 0)
            after = range(axis.length, axis.length + axis.radius * (x.held.stop == axis.length))
            cells = np.array([*before, *after], np.int64)
            for cell, source in zip(cells.tolist(), axis.sources(cells).tolist(), strict=True):
                if source == -FAR:
                    self._ghost_cells.append((cell - x.held.start, None))
                elif source in x.held:
                    self._ghost_cells.append((cell - x.held.start, source - x.held.start))
        pairs = [pair for pair in self._ghost_cells if pair[1] is not None]
        outside = [_address(row) + self.ghosts * row.itemsize for row in self._outside]
        header = [_address(self._constants), *(outside or [0] * len(self.dtypes)), len(pairs)]
        self._frame = np.array(header + [cell for pair in pairs for cell in pair], np.int64)

    @staticmethod
    def _places(axis: Axis, held: range) -> NDArray[np.int64]:
        """Return where in `held` each cell within a radius of it is found; -1 stands for `cval`."""
        sources = axis.sources(np.arange(held.start - axis.radius, held.stop + axis.radius))
        places = np.minimum(np.maximum(sources - held.start, 0), len(held) - 1)
        return np.where(sources == -FAR, -1, places)

    @property
    def origin(self) -> tuple[int, int, int]:
        """The cell from which the tables count."""
        z, y, x = self.live[0].stages
        return z.read.start, y.held.start, x.held.start

    def addresses(self) -> list[int]:
        """Return the addresses that `advance_piece` takes; they hold until the next call."""
        z, y, _ = self.axes
        places = self._places(z, range(self.origin[0], self.live[-1].stages[0].read.stop))
        planes = np.concatenate([slab.planes for slab in self.live])[places]
        planes[places < 0] = _NO_PLANE
        coefficients = range(2, planes.shape[1])
        self._planes = [planes.take([1 - odd, *coefficients, odd], axis=1) for odd in (0, 1)]
        tables = [_address(table[z.radius :]) for table in self._planes]
        return [self._box.address, *tables, _address(self._rows[y.radius :]), _address(self._frame)]

    def retire(self) -> list[tuple[Slab, Array]]:
        """Remove the slabs that no later block needs; return each with the buffer of its result."""
        z, front = self.axes[0], self.live[-1].stages[0]
        streaming = z.skewed and front is not z.stages[-1]
        needed = front.read.stop - z.reach - z.radius if streaming else FAR
        retired = []
        while self.live and self.live[0].stages[0].read.stop <= needed:
            slab = self.live.popleft()
            buffers = [slab.odd, *slab.fields]
            if (k := self._leaning_axis()) and slab.stages[k] is not self.axes[k].stages[-1]:
                following = self.axes[k].stages[slab.stages[k].number + 1]
                held = [slab.stages[0].read, slab.stages[1].held, slab.stages[2].held]
                face = _replaced(held, k, range(following.held.start, following.read.start))
                self._faces[slab.stages[0].number] = [
                    self.view(slab, buffer, face).copy() for buffer in buffers
                ]
            retired.append((slab, buffers.pop(1 - z.steps % 2)))
            self.give_back(*buffers)
        return retired


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _replaced(cells: Sequence[range], axis: int, part: range) -> list[range]:
    return [part if k == axis else side for k, side in enumerate(cells)]
