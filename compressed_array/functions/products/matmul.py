"""`matmul` and `tune_matmul`."""

import contextlib
import dataclasses
import math
from typing import Any, Literal

import numpy as np

from ..._options import current_options, options
from ..._threads import thread_count
from ...array.array import CompressedArray, wrap
from ...array.foreign import entering, library_of
from ...array.hooks import HOOKS
from ...array.inputs import is_dask_array
from ...array.lending import apart_from
from ...array.limits import fused_bytes
from ...array.results import option_codec
from ...array.rounding import traced
from ...array.statements import Scope
from ...kernels.linalg.workspace import FileMatrix
from ...kernels.matmul import product as kernel
from ...kernels.matmul.blas import has_blas
from ...kernels.matmul.loops import Axes, Shape, matmul_nest
from ...kernels.matmul.tiles import accumulator_dtype
from ...outofcore.sizes import format_size, parse_size
from ...outofcore.tune.hardware import HardwareLike, resolve_hardware
from ...outofcore.tune.matmul import MatmulPlan, plan_matmul, pool_threads, storage_blocks
from ...outofcore.tune.tiling import Problem
from ...plan.layout import as_shape
from . import shortcuts
from .contracting import Product, layout_of, team
from .matvec import of_streams
from .operands import Filed, Operand, check_out
from .rowwise import multiply_rowwise

Schedule = Literal["tiled", "rowwise"]
Size = int | str | None

_BRIEF_PRODUCTS = 2**33  # for each thread
_TALL = 64
_MOST_AXES = 64


def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    *,
    memory: Size = None,
    plan: MatmulPlan | None = None,
    schedule: Schedule = "tiled",
) -> Any:
    """Return the matrix product, by the rules of `numpy.matmul`, in bounded memory.

    This is what ``a @ b`` calls.

    Parameters
    ----------
    a, b : array_like
        Compressed arrays, ndarrays, memmaps, zarr or h5py arrays, or Dask arrays.
    out : array, optional
        Where to write the result, with its own codec. It may be one of the operands.
    memory : int or str, optional
        The ceiling for decoded data and scratch; by default, the ``memory`` option. One that is
        too small raises a ValueError with the smallest that would do.
    plan : MatmulPlan, optional
        Tiles from `tune_matmul`. By default they are tuned to the arrays' blocks.
    schedule : {"tiled", "rowwise"}, optional
        ``"rowwise"`` computes one element at a time through the arrays' caches, as Platt and
        Calhoun do. It is very slow, and serves to study compressor counts.

    Returns
    -------
    array
        `out`, if given. A product of matrices is a `CompressedArray` if either is one, and is
        exact unless the ``tolerance`` option is set. A product with a vector is an ndarray.

    Examples
    --------
    >>> a = ca.CompressedArray([[1.0, 2.0], [3.0, 4.0]], tolerance=1e-3)
    >>> ca.matmul(a, a, memory="64MiB").tolist()
    [[7.0, 10.0], [15.0, 22.0]]
    >>> a @ [1, -1]
    array([-1., -1.])
    """
    check_settings(memory, plan, schedule)
    with budget(memory), Scope(a, b, is_direct=schedule == "rowwise"):
        if is_dask_array(a) or is_dask_array(b):
            if out is not None or plan is not None or schedule != "tiled":
                raise ValueError("a product of Dask arrays takes no out, plan or schedule")
            return HOOKS["dask_matmul"](a, b)
        product = matrix_product(a, b, out)
        if schedule == "rowwise":
            return multiply_rowwise(product)
        is_planned = memory is not None or plan is not None
        result = multiply(product, choose_plan(product, memory, plan) if is_planned else None)
    return result if isinstance(out, CompressedArray) else traced(result, a, b)


def check_settings(memory: Size, plan: Any, schedule: Any) -> None:
    if schedule not in ("tiled", "rowwise"):
        raise ValueError(f"schedule must be 'tiled' or 'rowwise', not {schedule!r}")
    if schedule == "rowwise" and (memory is not None or plan is not None):
        raise ValueError("schedule='rowwise' takes no memory or plan: each cache_bytes sets it")
    if plan is None:
        return
    if not isinstance(plan, MatmulPlan):
        raise TypeError(f"plan must be a MatmulPlan, as tune_matmul returns, not {plan!r:.80}")
    if min(*plan.block_shape, plan.time_block, plan.threads) < 1:
        raise ValueError(f"a plan's sides and threads must be at least 1: {plan!r}")
    if memory is not None and plan.memory_bytes > parse_size(memory, "memory"):
        raise ValueError(f"the plan needs {format_size(plan.memory_bytes)}, over memory={memory!r}")


def budget(memory: Size) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if memory is None else options(memory=memory)


def matrix_product(a: Any, b: Any, out: Any = None, **keywords: Any) -> Product:
    """Return a product that is ready to run, or raise NumPy's error. `keywords` are a ufunc's."""
    left, right = Operand(apart_from(a, out)), Operand(apart_from(b, out))
    out_shape = out_dtype = None
    if out is not None:
        with entering(library_of(out)):
            check_out(out)
            out_shape, out_dtype = tuple(out.shape), out.dtype
    dtype = kernel.product_dtype(left.dtype, right.dtype, out_dtype, **keywords)
    return Product(matmul_nest(left.shape, right.shape, out_shape), (left, right), dtype, out)


def choose_plan(
    product: Product, memory: Size = None, plan: MatmulPlan | None = None
) -> MatmulPlan:
    """Return the plan as it will run. Only a budget given in the call itself can be refused."""
    if plan is None:
        return product.plan(plan_matmul) if memory is None else plan_matmul(product.problem())
    tile = kernel.fitted_tile(product.nest, (*plan.block_shape, plan.time_block), product.out_unit)
    threads = min(plan.threads, thread_count())
    return dataclasses.replace(plan, block_shape=tile[:-1], time_block=tile[-1], threads=threads)


def is_matrix_product(product: Product) -> bool:
    """Return whether a new result is compressed."""
    matrices = all(len(operand.shape) > 1 for operand in product.operands)
    return matrices and any(operand.is_compressed for operand in product.operands)


def _is_brief(product: Product, plan: MatmulPlan) -> bool:
    """Return whether BLAS's own threads had better multiply, while ours only run the codecs.

    After any threaded call, OpenBLAS's threads spin for a tenth of a second. They would take
    half the cores from ours for much of a brief product.
    """
    in_blas = kernel.uses_panels(product.nest, plan.method) and has_blas(product.dtype)
    return in_blas and math.prod(product.nest.lengths) <= _BRIEF_PRODUCTS * plan.threads


def _without_plan(product: Product) -> Any:
    """Return what `multiply` does, or None if the product needs the tiled kernel."""
    if not any(operand.is_compressed for operand in product.operands):
        return None
    out, shape, is_matrix = product.out, product.nest.result_shape, is_matrix_product(product)
    if out is not None:
        if len(shape) > 1 or type(out) is not np.ndarray or out.nbytes > fused_bytes():
            return None
        if (values := _without_plan(dataclasses.replace(product, out=None))) is None:
            return None
        out[...] = values
        return out
    others: list[Any] = [shortcuts.symmetric] if is_matrix else [of_streams, shortcuts.folded]
    for shortcut in shortcuts.of_residents, *others:
        if (values := shortcut(product)) is not None:
            return shortcuts.as_result(product, values, is_matrix)
    if not (is_matrix and _is_for_file(shape, product.dtype)):
        return None
    matrix = FileMatrix((shape[0], shape[1]), product.dtype, shape[1])
    multiply(dataclasses.replace(product, out=matrix))
    return wrap(Filed(matrix))._made_of(*[operand.values for operand in product.operands])


def _is_for_file(shape: Shape, dtype: np.dtype[Any]) -> bool:
    """Return whether a result is a tall basis, too large for the budget: it wouldn't shrink."""
    is_large = math.prod(shape) * dtype.itemsize > current_options().memory // 4
    is_tall = len(shape) == 2 and shape[0] >= _TALL * shape[1]
    return is_large and is_tall and has_blas(dtype) and current_options().tolerance is None


def multiply(product: Product, plan: MatmulPlan | None = None) -> Any:
    """Run the tiled kernel, and return what `matmul` does."""
    if plan is None and (result := _without_plan(product)) is not None:
        return result
    given, plan = product.out, plan or choose_plan(product)
    tile = (*plan.block_shape, plan.time_block)
    operands, out = product.arrays(tile, is_matrix_product(product), option_codec(product.dtype))
    pool = pool_threads(plan.threads, plan.read_ahead, product.on_flash)
    multiplying = 1 if _is_brief(product, plan) else plan.threads
    with team(multiplying, pool) as parallel_map:
        kernel.matmul(
            operands[0],
            operands[1],
            out,
            tile=tile,
            method=plan.method,
            dtype=product.dtype,
            read_ahead=plan.read_ahead,
            held_bytes=plan.held_bytes,
            threads=plan.threads,
            multiplying=multiplying,
            parallel_map=parallel_map,
        )
    return product.out if given is not None or product.nest.result else product.out[()]


def _is_operand(given: Any) -> bool:
    """Tell an array from a shape, which may be a short ndarray of integers."""
    if isinstance(given, np.ndarray | np.generic) and given.dtype.kind in "iu":
        return given.ndim > 1 or given.size > _MOST_AXES
    return hasattr(given, "shape") and hasattr(given, "dtype")


def tune_matmul(
    a_shape: Any,
    b_shape: Any,
    *,
    dtype: Any = None,
    memory: Size = None,
    hardware: HardwareLike = None,
) -> MatmulPlan:
    """Return the tiles for a product of arrays on flash, from a model and without running it.

    Parameters
    ----------
    a_shape, b_shape : tuple of int, or array
        The shapes of the operands, or the operands themselves.
    dtype : data-type, optional
        The dtype of the product: by default that of the operands given, or float64.
    memory : int or str, optional
        The budget: by default the ``memory`` option, or a quarter of the memory of `hardware`.
        One that is too small raises a ValueError with the smallest that would do.
    hardware : Hardware, dict or path, optional
        Another machine's figures, or its ``lstopo`` XML file.

    Returns
    -------
    MatmulPlan
        Its figures hold for matrices stored in blocks of its ``storage_block_shape``.

    Examples
    --------
    >>> machine = {"cores": 2, "memory": "16GiB"}
    >>> plan = ca.tune_matmul((8192, 8192), (8192, 8192), memory="256MiB", hardware=machine)
    >>> plan.block_shape, plan.time_block, plan.storage_block_shape
    ((4096, 4096), 256, (128, 256))
    """
    arrays = [given for given in (a_shape, b_shape) if _is_operand(given)]
    shapes = [
        as_shape(given.shape if _is_operand(given) else given) for given in (a_shape, b_shape)
    ]
    if min((*shapes[0], *shapes[1]), default=0) < 0:
        raise ValueError(f"shapes can't have negative sides: {a_shape} and {b_shape}")
    if dtype is None:
        dtype = np.result_type(*[array.dtype for array in arrays] or ["f8"])
    nest, machine = matmul_nest(*shapes), resolve_hardware(hardware)
    itemsize = accumulator_dtype(kernel.product_dtype(np.dtype(dtype), np.dtype(dtype))).itemsize
    ceiling = current_options().memory if hardware is None else machine.memory // 4
    if memory is not None:
        ceiling = parse_size(memory, "memory")
    lengths = tuple([max(1, length) for length in nest.lengths])
    sides = storage_blocks(ceiling, itemsize)

    def blocks(axes: Axes) -> Shape:
        wanted = ((1,) * len(axes) + sides)[len(sides) :]
        return tuple(
            [1 if at is None else min(n, lengths[at]) for n, at in zip(wanted, axes, strict=True)]
        )

    plan = plan_matmul(
        Problem(
            lengths=lengths,
            operands=tuple([layout_of(axes, blocks(axes)) for axes in nest.operands]),
            result=layout_of(nest.result, blocks(nest.result)),
            itemsize=itemsize,
            memory=ceiling,
            threads=current_options().threads if hardware is None else machine.cores,
            cache=machine.l2,
            on_flash=True,
        )
    )
    rank = max(2, *map(len, shapes))
    return dataclasses.replace(plan, storage_block_shape=(1,) * (rank - 2) + sides)
