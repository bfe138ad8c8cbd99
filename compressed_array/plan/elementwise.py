"""Deferred elementwise operations, fused and run tile by tile."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..codecs.base import Array, Codec
from ..engine.regions import Region, Shape, shape_of
from ..engine.scratch import Scratch
from ..engine.source import Source
from .arithmetic import Chain, is_arithmetic
from .halos import share_reads
from .sources import Dense, Derived, fetch, project
from .tiles import common_unit

Kernel = Callable[..., object]
"""Called as a ufunc is: with tiles and scalars that broadcast together, and `out=`."""


def returning(function: Callable[..., Any]) -> Kernel:
    """Return the kernel for a function that has no `out`."""

    def kernel(*arguments: Any, out: Array) -> None:
        out[...] = function(*arguments)

    return kernel


def copy_kernel(values: Array, out: Array) -> None:
    out[...] = values


@dataclasses.dataclass(frozen=True)
class Rounder:
    """The kernel that gives values as a codec would store them."""

    codec: Codec

    def __call__(self, values: Array, out: Array) -> None:
        out[...] = values
        self.codec.round(out)


class Cell(Source):
    """Fixed values, whose expression is replaced by blocks once it has been stored."""

    def __init__(self, source: Source) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        self.uses = 0
        self.replace(source)

    def replace(self, source: Source) -> None:
        self.source = source
        self.block_shape, self.phase = source.block_shape, source.phase
        self.cost, self.held, self.on_flash = source.cost, source.held, source.on_flash

    @property
    def width(self) -> int:
        return self.source.width

    def read(self, region: Region, out: Array) -> None:
        self.source.read(region, out)

    def prefetch(self, region: Region) -> None:
        self.source.prefetch(region)


class Elementwise(Derived):
    """A kernel applied to sources and scalars, under the floating-point error modes of its call."""

    def __init__(
        self, kernel: Kernel, operands: Sequence[Any], shape: Shape, dtype: np.dtype[Any]
    ) -> None:
        sources = [operand for operand in operands if isinstance(operand, Source)]
        super().__init__(shape, dtype, sources)
        self.kernel, self.operands, self.errors = kernel, operands, np.geterr()
        if sources:
            sides, phase = common_unit(sorted(sources, key=lambda source: source.shape != shape))
            added = len(shape) - len(sides)
            self.block_shape, self.phase = (1,) * added + sides, (0,) * added + phase

    @functools.cached_property
    def _program(self) -> "_Program":
        return _Program(self)

    def read(self, region: Region, out: Array) -> None:
        self._program.run(region, out)

    def prefetch(self, region: Region) -> None:
        for source, _, _ in self._program.reads:
            if source.on_flash and source.shape == self.shape:
                source.prefetch(region)


def cast(source: Source, dtype: np.dtype[Any]) -> Source:
    """Return `source` converted as an assignment converts."""
    if source.dtype == dtype:
        return source
    if source.dtype.kind == "c" and dtype.kind in "iuf":
        np.empty(0, source.dtype).astype(dtype)  # warns now, and once
        return Elementwise(returning(np.real), [source], source.shape, dtype)
    return Elementwise(copy_kernel, [source], source.shape, dtype)


class _Step(NamedTuple):
    kernel: Kernel
    arguments: list[int]
    result: int
    dtype: np.dtype[Any]
    errors: Any  # None where they are the program's own


class _Program:
    """An expression as a list of steps over numbered values, each distinct part computed once."""

    def __init__(self, root: Elementwise) -> None:
        self._shape, self._errors = root.shape, root.errors
        self._initial: list[Any] = []
        self._steps: list[_Step] = []
        leaves: dict[int, Source] = {}
        self._add(root, leaves, {})
        self.reads = share_reads(leaves, root.shape)
        last_use = {
            n: position for position, step in enumerate(self._steps) for n in step.arguments
        }
        # Once dead, a value's buffer takes a later result, unless other values share it.
        owned = {step.result for step in self._steps} | {
            members[0][0]
            for source, margin, members in self.reads
            if margin is None and source.shape == root.shape and type(source) is not Dense
        }
        self._freed = [
            [n for n in set(step.arguments) if n in owned and last_use[n] == position]
            for position, step in enumerate(self._steps)
        ]

    def _add(self, operand: Any, leaves: dict[int, Source], seen: dict[int, Any]) -> int:
        operand = unwrapped(operand)
        if id(operand) in seen:
            return int(seen[id(operand)][0])
        fused = type(operand) is Elementwise and operand.shape == self._shape
        kernel, parts = as_chain(operand) if fused else (copy_kernel, [])
        arguments = [self._add(part, leaves, seen) for part in parts]
        number = len(self._initial)
        self._initial.append(None if isinstance(operand, Source) else operand)
        seen[id(operand)] = number, operand
        if fused:
            errors = None if operand.errors == self._errors else operand.errors
            self._steps.append(_Step(kernel, arguments, number, operand.dtype, errors))
        elif isinstance(operand, Source):
            leaves[number] = operand
        return number

    def run(self, region: Region, out: Array) -> None:
        values, shape = self._initial.copy(), out.shape
        with Scratch() as scratch:
            for source, margin, members in self.reads:
                if margin is None:
                    own = region if source.shape == self._shape else project(region, source.shape)
                    values[members[0][0]] = fetch(source, own, scratch)
                else:
                    _read_with_halo(source, margin, members, region, scratch, values)
            # NumPy's vector loops, whose last bit can differ from its scalar ones, need this.
            direct = out.flags.c_contiguous or out.strides[-1] == out.itemsize
            spare: list[Array] = []
            last = self._steps[-1]
            with np.errstate(**self._errors):
                for step, freed in zip(self._steps, self._freed, strict=True):
                    kernel, arguments, number, dtype, errors = step
                    dying = [values[n] for n in freed]
                    if type(kernel) is np.ufunc:  # which may work in place
                        spare, dying = spare + dying, []
                    if step is last and direct:
                        result = out
                    elif (reused := _take(spare, dtype)) is not None:
                        result = reused
                    else:
                        result = scratch.empty(shape, dtype)
                    if errors is None:
                        kernel(*[values[n] for n in arguments], out=result)
                    else:
                        with np.errstate(**errors):
                            kernel(*[values[n] for n in arguments], out=result)
                    values[number] = result
                    spare += dying
            if not direct:
                out[...] = values[last.result]


def unwrapped(operand: Any) -> Any:
    return operand.source if type(operand) is Cell else operand


def as_chain(root: Elementwise, shortest: int = 2) -> tuple[Kernel, Sequence[Any]]:
    """Return a kernel and its operands: one for all the arithmetic that ends in `root`, if any."""
    arrays: dict[int, Any] = {}
    constants: dict[int, Any] = {}
    links: dict[int, tuple[Any, list[Any]]] = {}

    def visit(node: Any) -> None:
        if id(node) in links:
            return
        if (
            type(node) is Elementwise
            and (node.shape, node.errors) == (root.shape, root.errors)
            and is_arithmetic(node.kernel, node.operands, node.dtype)
        ):
            parts = list(map(unwrapped, node.operands))
            for part in parts:
                visit(part)
            links[id(node)] = node.kernel, parts
        else:
            (arrays if isinstance(node, Source) else constants)[id(node)] = node

    visit(root)
    if len(links) >= shortest:
        numbers = {key: n for n, key in enumerate([*arrays, *constants, *links])}
        numbered = [(f, [numbers[id(part)] for part in parts]) for f, parts in links.values()]
        chain = Chain(numbered, len(arrays), list(constants.values()), root.dtype, root.errors)
        if chain.fits:
            return chain, list(arrays.values())
    return root.kernel, root.operands


def _take(spare: list[Array], dtype: np.dtype[Any]) -> Array | None:
    for position in range(len(spare) - 1, -1, -1):
        if spare[position].dtype == dtype:
            return spare.pop(position)
    return None


def _read_with_halo(
    source: Source,
    margin: Shape,
    members: Sequence[tuple[int, Shape]],
    region: Region,
    scratch: Scratch,
    values: list[Any],
) -> None:
    if any(part.step for part in region):
        for number, shifts in members:
            moved = zip(region, shifts, strict=True)
            own = tuple([slice(p.start + shift, p.stop + shift, p.step) for p, shift in moved])
            values[number] = fetch(source, own, scratch)
        return
    wider = [slice(p.start, p.stop + extra) for p, extra in zip(region, margin, strict=True)]
    tile, shape = fetch(source, tuple(wider), scratch), shape_of(region)
    for number, shifts in members:
        values[number] = tile[tuple([slice(s, s + n) for s, n in zip(shifts, shape, strict=True)])]
