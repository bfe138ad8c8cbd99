"""Sums of products of any arrays: posing them to the tuner, and running the kernels."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from ..._options import current_options
from ..._threads import blas_threads, parallel_map, thread_count
from ...array.array import CompressedArray
from ...array.foreign import Written, chunks_of, entering, library_of
from ...codecs import Codec
from ...engine.regions import Shape
from ...kernels.matmul.contraction import Combine, contract
from ...kernels.matmul.loops import Axes, Nest
from ...kernels.matmul.tiles import accumulator_dtype, may_overlap, set_aside
from ...kernels.protocol import ParallelMap, Sliceable
from ...outofcore.tune.hardware import resolve_hardware
from ...outofcore.tune.stream import tune_stream
from ...outofcore.tune.tiling import BudgetTooSmall, Layout, Problem
from ...plan.targets import guarded
from .operands import Operand, check_out, new_compressed, new_dense, sliceable, unit_of

Plan = TypeVar("Plan")


def layout_of(axes: Axes, blocks: Shape | None) -> Layout:
    pairs = zip(axes, blocks or (1,) * len(axes), strict=True)
    along = [(loop, block) for loop, block in pairs if loop is not None]
    return Layout(tuple([loop for loop, _ in along]), tuple([block for _, block in along]))


@functools.cache
def _cache_bytes() -> int:
    return resolve_hardware(None).l2


@dataclasses.dataclass
class Product:
    """A sum of products in `dtype`, bound for `out` or else for a new array."""

    nest: Nest
    operands: Sequence[Operand]
    dtype: np.dtype[Any]
    out: Any = None

    def __post_init__(self) -> None:
        sources = [operand.source for operand in self.operands]
        self.out_unit = None
        if self.out is not None:
            with entering(library_of(self.out)):
                check_out(self.out)
                self.out_unit = chunks_of(self.out)
        if isinstance(self.out, CompressedArray):
            sources.append(self.out._target())
            self.out_unit = unit_of(sources[-1])
        self.on_flash = any(source.on_flash for source in sources)

    def problem(self) -> Problem:
        """Return what the tuner needs to know, under the options in force."""
        pairs = zip(self.nest.operands, self.operands, strict=True)
        dtypes = [accumulator_dtype(self.dtype), *(operand.dtype for operand in self.operands)]
        return Problem(
            lengths=tuple([max(1, length) for length in self.nest.lengths]),
            operands=tuple([layout_of(axes, operand.unit) for axes, operand in pairs]),
            result=layout_of(self.nest.result, self.out_unit),
            itemsize=max(dtype.itemsize for dtype in dtypes),
            memory=current_options().memory,
            threads=thread_count(),
            cache=_cache_bytes(),
            on_flash=self.on_flash,
        )

    def plan(self, tuner: Callable[[Problem], Plan]) -> Plan:
        """Return the tuner's plan; its smallest, where the budget is less than a few blocks."""
        problem = self.problem()
        try:
            return tuner(problem)
        except BudgetTooSmall as refusal:
            return tuner(dataclasses.replace(problem, memory=refusal.smallest))

    def arrays(
        self, tile: Shape, compressed: bool, codec: Codec | None = None
    ) -> tuple[list[Sliceable], Sliceable]:
        """Make `out` if there is none, and return the operands and it as the kernels take them."""
        nest = self.nest
        in_one_tile = nest.count(range(len(tile)), tile) == 1
        operands = [operand.for_kernel(in_one_tile, self.out) for operand in self.operands]
        if self.out is None and compressed and not self.dtype.hasobject:
            sides = tuple([tile[loop] for loop in nest.result])
            self.out = new_compressed(nest.result_shape, self.dtype, sides, codec)
            return operands, sliceable(guarded(self.out._buffer.stored()), self.out.block_shape)
        if self.out is None:
            self.out = new_dense(nest.result_shape, self.dtype)
        elif isinstance(self.out, CompressedArray):
            return operands, sliceable(self.out._target(), self.out_unit or ())
        elif not isinstance(self.out, np.ndarray):
            # Once it is wrapped, the kernel can't tell that another library's array is `out` too.
            for number, operand in enumerate(self.operands):
                if may_overlap(operand.values, self.out):
                    operands[number] = set_aside(operands[number], math.prod(sorted(tile)[-2:]))
            return operands, Written(self.out)
        return operands, self.out


@contextlib.contextmanager
def team(multiplying: int, pool: int) -> Iterator[ParallelMap]:
    """Yield a map over `pool` threads; BLAS gets only the threads that those leave idle."""
    with blas_threads(max(1, thread_count() // multiplying)):
        yield functools.partial(parallel_map, threads=pool)


def sum_of_products(product: Product, combine: Combine, compressed: bool) -> Any:
    """Stream a product, and return `out`, a new array, or a scalar for a new one of no axes."""
    given, plan = product.out, product.plan(tune_stream)
    operands, out = product.arrays(plan.tile, compressed and bool(product.nest.result))
    for number, operand in enumerate(product.operands):
        if operand.values is product.operands[0].values:
            operands[number] = operands[0]
    with team(plan.threads, plan.threads) as mapper:
        contract(
            product.nest,
            operands,
            out,
            combine,
            product.dtype,
            tile=plan.tile,
            held_bytes=plan.held_bytes,
            threads=plan.threads,
            parallel_map=mapper,
        )
    return product.out if given is not None or product.nest.result else product.out[()]
