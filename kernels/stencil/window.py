"""The planes of one column of blocks that are in DRAM, and the tables by which code finds them.

Fields and coefficients lie in slabs, which are read and written whole. Spares lie in rings of just
the planes that are under way. A slab leaves as soon as it has its results; what the last step still
reads of it is kept in a ring too. Boundaries along z and y are entries in the tables; along x they
are ghost cells.
"""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .buffers import Array, allocate, distinct, pitch
from .codegen import compile_box, vector_lanes
from .faces import Face, NewFace
from .frames import make_frames
from .native import address_of
from .points import Samples
from .schedule import FAR, Axis, Stage, overlap
from .system import System
from .team import Task, Team

Cells = Sequence[range]
_NO_PLANE = -(2**61)
_LONG_RUN = 2**35  # operations
_WORTH_A_THREAD = 2**18  # cells to copy


class Buffers(NamedTuple):
    """An array for each of some slots, and where each of its planes starts."""

    arrays: list[Array]
    addresses: NDArray[np.int64]


class Slab:
    """One block's buffers, a slot each. They start `radius` ghost cells before the held cells."""

    def __init__(self, stages: tuple[Stage, ...], buffers: Buffers) -> None:
        self.stages, self.buffers = stages, buffers
        self.held = [stages[0].read, stages[1].held, stages[2].held]


class Window:
    """Takes in slabs as they are read, and gives them up with their results."""

    def __init__(
        self,
        system: System,
        cval: float,
        passes: Sequence[Sequence[Axis]],
        advance: int,
        updates: int,
        team: Team,
        new_face: NewFace,
    ) -> None:
        self.system, self._cval, self._team = system, np.array(cval), team
        self._advance, self._new_face = advance, new_face
        self.axes: Sequence[Axis] = ()
        self._ghosts = passes[0][2].radius
        self._shape = [
            max(len(stage.held if k else stage.read) for axes in passes for stage in axes[k].stages)
            for k in range(3)
        ]
        z, y, _ = passes[0]
        # Compiling for one pitch takes half a second, and needs rows that lie where they seem to.
        regular = y.boundary == "fixed" and z.boundary != "constant"
        pays = regular and y.radius > 1 and updates * system.cost >= _LONG_RUN
        row_pitch = pitch(self._shape[2] + 2 * self._ghosts, system.lanes) * pays
        self._boxes = [compile_box(phase.program, row_pitch) for phase in system.phases]
        depth = max(_planes_under_way(axes[0], advance) for axes in passes)
        rings, self._ring_addresses = self._allocate(system.spares, depth)
        self._rings = dict(zip(system.spares, rings, strict=True))
        streams = z.skewed and len(z.stages) > 1
        self._kept = {
            role: self._allocate([role], z.radius) for role in system.far_roles if streams
        }
        self._slab_addresses: NDArray[np.int64]  # of each plane from `_first_needed` on
        self._live: collections.deque[Slab] = collections.deque()
        self._faces: dict[int, Face] = {}
        self._patches: dict[int, list[tuple[int, Cells, Array]]] = collections.defaultdict(list)
        self._ghost_table = np.zeros(1 + 4 * self._ghosts, np.int64)
        self._constants = [np.frombuffer(p.constants, np.int64).copy() for p in system.phases]
        self._outside: list[Array] = []
        self._frames: NDArray[np.int64] | None = None

    def _allocate(self, slots: Sequence[int], planes: int) -> Buffers:
        system, shape = self.system, (planes, self._shape[1], self._shape[2])
        arrays = [allocate(system.slots[slot], shape, self._ghosts, system.lanes) for slot in slots]
        for array in arrays:
            self._team.place(array)
        pitches = np.array([array.strides[0] for array in arrays], np.int64)
        starts = np.array([self._start(array) for array in arrays], np.int64)
        return Buffers(arrays, np.arange(planes)[:, None] * pitches + starts)

    def new_buffers(self) -> Buffers:
        """Return the buffers for one more slab."""
        return self._allocate(range(self.system.spares.start), self._shape[0])

    def begin(self, axes: Sequence[Axis], samples: Samples) -> None:
        """Start a pass."""
        if axes is not self.axes:
            self._faces.clear()
        self.axes, self._samples = axes, samples
        self._leaning = next((k for k in (1, 2) if axes[k].skewed and len(axes[k].stages) > 1), 0)
        ends = self.system.turns[axes[0].steps % len(self.system.turns)]
        # A result that ends in a ring moves to the slab's buffer that a spare ends in.
        self._homes = dict(enumerate(ends))
        for ring in self.system.rings:
            roles, spares = (ring.lead, *ring.others), self.system.spares
            vacant = [ends[role] for role in roles if role in spares and ends[role] not in spares]
            astray = [role for role in roles if role not in spares and ends[role] in spares]
            self._homes.update(zip(astray, vacant, strict=True))
        self._astray = [(ends[r], self._homes[r]) for r in self._homes if self._homes[r] != ends[r]]
        last = self.system.turns[(axes[0].steps - 1) % len(self.system.turns)]
        self._still_read = [
            (last[r], self._kept[r]) for r in self._kept if last[r] not in self._rings
        ]

    def view(self, slab: Slab, slot: int, cells: Cells) -> Array:
        """Return the part of one of `slab`'s buffers that holds `cells`."""
        z, y, x = slab.held
        return _part(slab.buffers.arrays[slot], cells, (z.start, y.start, x.start - self._ghosts))

    def _runs(self, slot: int, cells: Cells) -> Iterator[tuple[Cells, Array]]:
        """Yield `cells` of any slot, in runs of planes that lie together."""
        planes, (_, y, x) = cells[0], self.held
        if slot in self._rings:
            depth = len(self._rings[slot])
            for turn in range(planes.start // depth * depth, planes.stop, depth):
                run = [overlap(planes, range(turn, turn + depth)), *cells[1:]]
                yield run, _part(self._rings[slot], run, (turn, y.start, x.start - self._ghosts))
        for slab in () if slot in self._rings else self._live:
            if (held := slab.held[0]).start < planes.stop and planes.start < held.stop:
                run = [overlap(planes, held), *cells[1:]]
                yield run, self.view(slab, slot, run)

    def _copy(self, source: int, target: int, cells: Cells) -> None:
        for run, values in self._runs(source, cells):
            for part, view in self._runs(target, run):
                view[...] = _part(values, part, [side.start for side in run])

    def admit(self, slab: Slab) -> None:
        """Take in a slab that has been read."""
        # A rule that doesn't reach along the first axis leaves no slab live within a column.
        if not (self._live or (self.axes[0].skewed and slab.stages[0].number)):
            self._enter_column(slab)
        self._live.append(slab)
        arrived = slab.buffers.addresses[: len(slab.held[0])]
        self._slab_addresses = np.concatenate([self._slab_addresses, arrived])

    def _enter_column(self, slab: Slab) -> None:
        z, y, x = self.axes
        streamed = range(z.stages[0].read.start, z.stages[-1].read.stop)
        self.held = [streamed if z.skewed else slab.held[0], *slab.held[1:]]
        self._column, self._open = slab.stages, range(self.held[0].start, self.held[0].start)
        self._slab_addresses = np.empty((0, self.system.spares.start), np.int64)
        self._first_needed = self.held[0].start
        self._points = self._samples.table(self.axes, self.held)
        self._rows = _places(y, self.held[1])
        self._ghost_cells: list[tuple[int, int | None]] = []
        if x.boundary != "fixed" and not x.unrolled:
            held = self.held[2]
            before = range(-x.radius * (held.start == 0), 0)
            after = range(x.length, x.length + x.radius * (held.stop == x.length))
            cells = np.array([*before, *after], np.int64)
            for cell, source in zip(cells.tolist(), x.sources(cells).tolist(), strict=True):
                if source == -FAR or source in held:
                    found = None if source == -FAR else source - held.start
                    self._ghost_cells.append((cell - held.start, found))
        pairs = [n for at, of in self._ghost_cells if of is not None for n in (at, of)]
        self._ghost_table[: 1 + len(pairs)] = len(pairs) // 2, *pairs
        if self._frames is None:
            self._frames = self._make_frames([*slab.buffers.arrays, *self._rings.values()])
        system, frames, samples = self.system, self._frames, self._samples.values
        self._tables = [
            address_of(self._rows[y.radius :]),
            *(address_of(frames), frames.strides[0], len(frames), len(system.phases)),
            vector_lanes(system.lanes) * system.slots[0].dtype.itemsize,
            *(address_of(self._points), len(self._points), address_of(samples), samples.shape[1]),
            *(len(self.held[1]), len(self.held[2])),
        ]

    def _make_frames(self, buffers: Sequence[Array]) -> NDArray[np.int64]:
        system, outside = self.system, [0] * len(buffers)
        if "constant" in (self.axes[0].boundary, self.axes[1].boundary):
            for role, slot in enumerate(system.slots[: system.spares.start]):
                row = allocate(slot, (1, 1, self._shape[2]), self._ghosts, system.lanes)
                row[...] = self._cval.astype(row.dtype) if self._is_real(role) else 0
                self._outside.append(row)
                outside[role] = self._start(row)
        headers = [
            [box.address, address_of(values), address_of(self._ghost_table)]
            for box, values in zip(self._boxes, self._constants, strict=True)
        ]
        return make_frames(system, headers, [buffer.strides[1] for buffer in buffers], outside)

    def _is_real(self, role: int) -> bool:
        lead = next((ring.lead for ring in self.system.rings if role in ring.others), role)
        return any(parts.start == lead for parts in self.system.parts)

    def _start(self, buffer: Array) -> int:
        return address_of(buffer) + self._ghosts * buffer.strides[2]

    def open(self, planes: range) -> None:
        """Make the next planes of the last slab ready for their first step."""
        self._open = range(self._open.start, planes.stop)
        _, y, x = self.held
        whole = [planes, y, range(x.start - self._ghosts, x.stop + self._ghosts)]
        read = whole
        if (k := self._leaning) and (stage := self._column[k]).number:
            behind = _replaced([planes, y, x], k, range(stage.held.start, stage.read.start))
            read = _replaced(whole, k, range(stage.read.start, whole[k].stop))
            self._exchange(behind, handing_on=False)
        for slot, (dtype, spans) in enumerate(self.system.slots if self._ghost_cells else ()):
            cval = self._cval.astype(dtype) if self._is_real(slot) else 0
            for _, view in self._runs(slot, whole) if spans[2] else ():
                rows = distinct(view)
                for place, source in self._ghost_cells:
                    value = cval if source is None else rows[..., source + self._ghosts]
                    rows[..., place + self._ghosts] = value
        if self.system.rings:
            self._spread_fixed_layers(read)

    def _spread_fixed_layers(self, cells: Cells) -> None:
        """Give all slots of a ring its lead's outer layers, and set aside the other fields' own."""
        layers = [
            _replaced(cells, k, common)
            for k, axis in enumerate(self.axes)
            if axis.boundary == "fixed"
            for low in (0, axis.length - axis.radius)
            if (common := overlap(range(low, low + axis.radius), cells[k]))
        ]
        slab = self._live[-1]
        for lead, others in self.system.rings:
            self._patches[slab.stages[0].number] += [
                (role, layer, self.view(slab, role, layer).copy())
                for role in others
                if role in self.system.field_roles
                for layer in layers
            ]
            for layer in layers:
                values, origin = self.view(slab, lead, layer), [side.start for side in layer]
                for role in others:
                    for run, view in self._runs(role, layer):
                        view[...] = _part(values, run, origin)

    def _exchange(self, cells: Cells, handing_on: bool) -> None:
        """Copy `cells` of each whole slot to the faces that columns hand on, or from them."""
        k, first = self._leaning, self.held[0].start
        if not self._faces:
            shape = [len(self.held[0]), *self._shape[1:]]
            shape[k] = max(stage.read.start - stage.held.start for stage in self.axes[k].stages)
            for slot, (dtype, spans) in enumerate(self.system.slots):
                if all(spans):
                    self._faces[slot] = self._new_face(shape, dtype, self._advance)

        def copy(slot: int, face: Face) -> None:
            for start in cells[0][:: self._advance]:
                stop = min(start + self._advance, cells[0].stop)
                lend = face.writing if handing_on else face.reading
                with lend(range(start - first, stop - first)) as values:
                    for run, view in self._runs(slot, [range(start, stop), *cells[1:]]):
                        part = _part(values, run, (start, cells[1].start, cells[2].start))
                        np.copyto(*(part, view) if handing_on else (view, part))

        self._team.run([Task(functools.partial(copy, *pair), 0) for pair in self._faces.items()])

    def context(self) -> list[int]:
        """Return what `advance_piece` is told after the steps done, valid until the next call."""
        z, first = self.axes[0], self._first_needed
        places = _places(z, range(first, self._open.stop))
        in_rings = self._ring_addresses[(places + first) % len(self._ring_addresses)]
        self._planes = np.concatenate([self._slab_addresses[places], in_rings], 1)
        self._planes[places < 0] = _NO_PLANE
        skipped = z.radius - (first - self.held[0].start)
        return [address_of(self._planes) + skipped * self._planes.strides[0], *self._tables]

    def retire(self) -> list[tuple[Slab, list[int]]]:
        """Close the planes that have had their last step.

        Return the slabs that this finishes, each with the slot of each part of the fields.
        """
        z, (_, y, x), stop = self.axes[0], self._column, self._open.stop
        final = stop if stop == self.held[0].stop else stop - z.reach
        closed = range(self._open.start, max(final, self._open.start))
        self._open = range(closed.stop, stop)
        if self._open:
            self._keep(closed[-z.radius :])
        needless = max(closed.stop - z.radius - self._first_needed, 0)
        self._slab_addresses = self._slab_addresses[needless:]
        self._first_needed += needless
        following = None
        if (k := self._leaning) and self._column[k] is not self.axes[k].stages[-1]:
            following = self.axes[k].stages[self._column[k].number + 1]
            handed = range(following.held.start, following.read.start)
            self._exchange(_replaced([closed, y.held, x.held], k, handed), handing_on=True)
        self._bring_home(closed, y.written, x.written)
        finished = []
        while self._live and self._live[0].held[0].stop <= closed.stop:
            slab = self._live.popleft()
            for role, cells, values in self._patches.pop(slab.stages[0].number, ()):
                common = list(map(overlap, cells, slab.held))
                if all(common):
                    origin = [side.start for side in cells]
                    self.view(slab, self._homes[role], common)[...] = _part(values, common, origin)
                if following and cells[k].stop > following.held.start:
                    self._patches[slab.stages[0].number].append((role, cells, values))
            finished.append((slab, [self._homes[role] for role in self.system.field_roles]))
        return finished

    def _bring_home(self, planes: range, y: range, x: range) -> None:
        """Move the results that have ended in a ring to their slabs."""
        threads = min(self._team.threads, len(planes) * len(y) * len(x) // _WORTH_A_THREAD + 1)
        share = max(-(-len(planes) // threads), 1)
        copies = [
            functools.partial(self._copy, ring, home, [planes[k : k + share], y, x])
            for ring, home in self._astray
            for k in range(0, len(planes), share)
        ]
        if copies:
            self._team.run([Task(copy, 0) for copy in copies])

    def _keep(self, planes: range) -> None:
        """Copy out of the slabs what the next planes' last step reads of these."""
        _, y, x = self.held
        whole = [planes, y, range(x.start - self._ghosts, x.stop + self._ghosts)]
        for slot, ((ring,), addresses) in self._still_read:
            for (run, *_), values in self._runs(slot, whole):
                for plane, cells in zip(run, values, strict=True):
                    ring[(place := plane % len(ring)), : len(y), : len(whole[2])] = cells
                    self._slab_addresses[plane - self._first_needed, slot] = addresses[place, 0]


def _planes_under_way(z: Axis, advance: int) -> int:
    if not z.skewed or len(z.stages) == 1:
        return max(len(stage.read) for stage in z.stages)
    return min(z.reach + z.radius + advance, z.stages[-1].read.stop - z.stages[0].read.start)


def _places(axis: Axis, held: range) -> NDArray[np.int64]:
    """Return where in `held` each cell within a radius of it is found; -1 stands for `cval`."""
    sources = axis.sources(np.arange(held.start - axis.radius, held.stop + axis.radius))
    places = np.minimum(np.maximum(sources - held.start, 0), len(held) - 1)
    return np.where(sources == -FAR, -1, places)


def _part(buffer: Array, cells: Cells, origin: Sequence[int]) -> Array:
    (z, y, x), (z0, y0, x0) = cells, origin
    z0, y0, x0 = z.start - z0, y.start - y0, x.start - x0
    return buffer[z0 : z0 + len(z), y0 : y0 + len(y), x0 : x0 + len(x)]


def _replaced(cells: Cells, axis: int, part: range) -> list[range]:
    return [part if k == axis else side for k, side in enumerate(cells)]
