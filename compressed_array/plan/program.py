"""From a graph of sources to a program that the engine runs on any box of its shape."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..codecs.base import Array
from ..engine._engine import Program, report_errors
from ..engine.lock import then_release
from ..engine.program import STRIP_BYTES, Op, Part, Step, argument
from ..engine.regions import Region, Shape, shape_of, whole
from ..engine.scratch import Scratch
from ..engine.source import Source
from .batches import batches_of, ring_bytes, shared_axes, tiles_for_parts
from .errors import under_modes
from .graph import Cell, Reading
from .loops import Lowered
from .parts import Seen, parts_of
from .sources import Derived, fetch, project
from .tiles import Tiles, for_all_tiles
from .view import sliced

_IN_PLACE = Op.LOOP, Op.ROUND


class Given(Source):
    """An array that each run of a program is given: the one of this number."""

    def __init__(self, number: int, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.number, self.shape, self.dtype = number, shape, dtype
        self.block_shape, self.phase = (1,) * len(shape), (0,) * len(shape)


class Steps:
    """The steps of a program in the making. Each distinct value is computed once."""

    def __init__(self, shape: Shape, given: int) -> None:
        self.shape, self._given = shape or (1,), given
        self.steps: list[Step] = []
        self.reports: dict[int, tuple[str, Any]] = {}
        """For a step's floating-point errors: its name, and its modes if not the present ones."""
        self.cells: dict[Cell, Source] = {}
        self.parts: list[Part] = []
        self.foreign: list[Source] = []
        """What Python must read, to give each run after its own arrays."""
        self._numbers: dict[Any, tuple[int, Any]] = {}

    def add(self, op: Op, operands: Sequence[int], dtype: np.dtype[Any], details: Any) -> int:
        self.steps.append(Step(op, tuple(operands), dtype, details))
        return len(self.steps) - 1

    def value(self, source: Source) -> int:
        """Return the number of the step that gives a source of the program's shape."""
        return self._value(Seen.whole(source))

    def _value(self, seen: Seen) -> int:
        seen = seen.beneath_views(self.cells, self.shape)
        key = id(seen.source), seen.start, seen.axes
        if key not in self._numbers:
            self._numbers[key] = self._computed(seen), seen.source
        return self._numbers[key][0]

    def _computed(self, seen: Seen) -> int:
        node: Any = seen.source
        lowered: Lowered | None = getattr(node, "lowered", None)
        # What a broadcast repeats is computed once for each run, by itself.
        repeats = any(n > 1 and not axis for n, axis in zip(self.shape, seen.axes, strict=True))
        if lowered is None or repeats:
            return self._load(seen)
        operands = [
            self.converted(self._value(seen.broadcast_from(operand)), dtype, node.errors)
            if isinstance(operand, Source)
            else self._scalar(operand, dtype, lowered.op)
            for operand, dtype in zip(node.operands, lowered.inputs, strict=True)
        ]
        if lowered.op is None:
            return operands[0]
        number = self.add(lowered.op, operands, lowered.output, lowered.details)
        self.reports[number] = getattr(node.kernel, "__name__", ""), node.errors
        return self.converted(number, node.dtype, node.errors)

    def _load(self, seen: Seen) -> int:
        source = seen.source
        if type(source) is Given:
            return self.add(Op.LOAD, (), source.dtype, argument(source.number, self.shape))
        if parts := parts_of(seen, (0,) * len(self.shape), self.shape, self.cells):
            self.parts += parts
        else:
            parts = argument(self._given + len(self.foreign), self.shape)
            self.foreign.append(seen.as_source(self.shape))
        return self.add(Op.LOAD, (), source.dtype, parts)

    def _scalar(self, value: Any, dtype: np.dtype[Any], op: Op | None) -> int:
        with np.errstate(all="ignore"):  # the call has warned already
            array = np.asarray(value, dtype) if op is Op.LOOP else np.asarray(value).astype(dtype)
        return self.add(Op.SCALAR, (), dtype, array)

    def converted(self, number: int, dtype: np.dtype[Any], errors: Any = None) -> int:
        own = self.steps[number].dtype
        if own == dtype:
            return number
        if (key := (number, dtype)) not in self._numbers:
            self._numbers[key] = self.add(Op.CAST, [number], dtype, own), None
            self.reports[len(self.steps) - 1] = "cast", errors
        return self._numbers[key][0]

    def with_strips(self) -> tuple[Any, ...]:
        """Return the steps, each with a strip that holds nothing still needed."""
        steps = self.steps if len(self.steps) == 2 else [*map(_as_scalar, self.steps)]
        last_use = {n: position for position, step in enumerate(steps) for n in step.operands}
        strips: list[int] = []
        free: list[int] = []
        count = 0
        for position, (op, operands, dtype, _, _) in enumerate(steps):
            later: list[int] = []
            for n in dict.fromkeys(operands):
                # A scalar's strip is filled once, for good.
                if last_use[n] == position and steps[n].op is not Op.SCALAR:
                    is_reusable = op in _IN_PLACE and steps[n].dtype.itemsize == dtype.itemsize
                    (free if is_reusable else later).append(strips[n])
            if free and op is not Op.SCALAR:
                strips.append(free.pop())
            else:
                strips.append(count)
                count += 1
            free += later
        return tuple([(*step[:4], strip) for step, strip in zip(steps, strips, strict=True)])


def _as_scalar(step: Step) -> Step:
    """Return a load of one repeated value as a scalar, and any other step as it is."""
    if step.op is not Op.LOAD or len(step.details) > 1:
        return step
    array, start, axes = step.details[0][:3]
    if type(array) is not np.ndarray or any(axis and array.strides[axis[0]] for axis in axes):
        return step
    return Step(Op.SCALAR, (), step.dtype, array[(*start, ...)].copy())


class Sweep:
    """A program over the shape and blocks of `like`, whose steps `build` adds.

    It is built again if one of its arrays moves. Each run is given `given` arrays of its own.
    """

    caching = True
    """Whether blocks that a run uses only part of go through their arrays' caches."""

    def __init__(self, like: Source, build: Callable[[Steps], object], given: int = 0) -> None:
        self.like, self._build, self._given = like, build, given
        self._built: tuple[Steps, Program] | None = None

    @property
    def steps(self) -> Steps:
        return (self._built or self._compile())[0]

    def batches(self, along: Sequence[int]) -> Tiles:
        parts = self.steps.parts
        return batches_of(self._tiles, self._shared, parts, self.like.width, along)

    def _compile(self) -> tuple[Steps, Program]:
        self._build(steps := Steps(self.like.shape, self._given))
        self._tiles = tiles = tiles_for_parts(self.like, steps.parts)
        self._shared = shared_axes(steps.parts, tiles)
        shared = sum([1 << axis for axis in self._shared])
        program = Program(steps.with_strips(), tiles.sides, tiles.phase, STRIP_BYTES, shared)
        self._built = steps, program
        return steps, program

    def run(self, region: Region, *arrays: Array) -> None:
        """Run on a box without steps. Warn, or raise, as NumPy would of what the loops met."""
        region = region or (slice(0, 1),)
        while True:
            steps, program = self._built or self._compile()
            with Scratch() as scratch:
                read = [fetch(f, project(region, f.shape), scratch) for f in steps.foreign]
                with Reading(steps.cells) as is_current:
                    if is_current:
                        given = *arrays, *read
                        met = then_release(program.run, region, given, ring_bytes(), self.caching)
                        break
            self._built = None
        for number, flags in met.items():
            name, modes = steps.reports[number]
            with under_modes(modes or {}):
                report_errors(name, flags)


class Computed(Derived):
    """A source whose regions the engine computes."""

    def read(self, region: Region, out: Array) -> None:
        if any(part.step for part in region):
            _reading(sliced(self, region)).run(whole(shape_of(region)), out)
        else:
            for_all_tiles(self, _reading).run(region, out if region else out[None])


def _reading(source: Source) -> Sweep:
    """Return the sweep that puts a region of the source in the array that it is given."""

    def build(steps: Steps) -> None:
        details = argument(0, steps.shape), None, None, False
        steps.add(Op.STORE, [steps.value(source)], source.dtype, details)

    return Sweep(source, build, given=1)


class Recomputed(Source):
    """Boxes without steps, from one program, which leaves the caches as they are."""

    def __init__(self, source: Source) -> None:
        self.shape, self.dtype, self.on_flash = source.shape, source.dtype, source.on_flash
        self.block_shape, self.phase = source.block_shape, source.phase
        self._source, self._sweep = source, _reading(source)
        self._sweep.caching = False

    def read(self, region: Region, out: Array) -> None:
        self._sweep.run(region, out if region else out[None])

    def prefetch(self, region: Region) -> None:
        self._source.prefetch(region)


def read_boxes(source: Source, regions: Iterable[Region]) -> list[Array]:
    """Return boxes without steps in new ndarrays, and leave the caches as they are."""
    values, boxes = Recomputed(source), []
    for region in regions:
        boxes.append(out := np.empty(shape_of(region), source.dtype))
        values.read(region, out)
    return boxes


def read_uncached(source: Source, region: Region) -> Array:
    return read_boxes(source, [region])[0]
