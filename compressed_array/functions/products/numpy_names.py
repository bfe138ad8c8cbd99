"""`dot` and its relatives, as sums of products over labelled axes."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ...array.array import CompressedArray
from ...array.creation import fromfunction
from ...codecs.base import Array
from ...kernels.matmul.blas import has_blas
from ...kernels.matmul.loops import Nest
from ...plan.sources import unmasked
from ..table import implements
from .contracting import Product, sum_of_products
from .matmul import matrix_product, multiply
from .operands import Operand
from .shortcuts import as_result, folded

Labels = Sequence[Hashable]

_WORTH_BLAS = 2**14


def as_array(values: Any) -> Any:
    return values if isinstance(values, CompressedArray) else unmasked(values)


def probe(array: Any) -> Array:
    """Return one element of an array's rank and dtype, on which NumPy checks the arguments."""
    return np.ones((1,) * array.ndim, array.dtype)


def are_numbers(*arrays: Any) -> bool:
    return all(array.dtype.kind in "biufc" for array in arrays)


def label_lengths(arrays: Sequence[Any], labels: Sequence[Labels]) -> dict[Hashable, int]:
    """Return the length of each label; as in `einsum`, an axis of length 1 broadcasts."""
    lengths: dict[Hashable, int] = {}
    for array, names in zip(arrays, labels, strict=True):
        own: dict[Hashable, int] = {}
        for name, n in zip(names, array.shape, strict=True):
            if own.setdefault(name, n) != n or (n != 1 and lengths.get(name, 1) not in (1, n)):
                shapes = " and ".join(str(array.shape) for array in arrays)
                raise ValueError(f"operands of shapes {shapes} don't match along a shared axis")
            lengths[name] = lengths.get(name, 1) if n == 1 else n
    return lengths


def _combine(nest: Nest, conjugate: bool) -> Callable[..., Any]:
    axes = [[loop for loop in loops if loop is not None] for loops in nest.operands]
    keys = [
        (*(0 if loop is None else slice(None) for loop in loops), ...) for loops in nest.operands
    ]
    present = {loop for loops in axes for loop in loops}
    kept = [loop for loop in nest.result if loop in present]
    spread = (*(slice(None) if loop in present else None for loop in nest.result), ...)
    # BLAS gains nothing where no value is used twice.
    reuses = len(axes) == 2 and set(axes[0]) != set(axes[1]) and bool(nest.summed)

    def combine(*tiles: Array) -> Any:
        parts = [tile[key] for tile, key in zip(tiles, keys, strict=True)]
        if not kept and len(axes) == 2 and axes[0] == axes[1] and len(present) == len(axes[0]):
            return np.vdot(*parts) if conjugate else np.dot(parts[0].ravel(), parts[1].ravel())
        if conjugate and parts[0].dtype.kind == "c":
            parts[0] = parts[0].conj()
        blas = reuses and has_blas(parts[0].dtype) and parts[0].size + parts[1].size > _WORTH_BLAS
        pairs: list[Any] = [item for pair in zip(parts, axes, strict=True) for item in pair]
        return np.asarray(np.einsum(*pairs, kept, optimize=blas))[spread]

    return combine


def _as_matrices(arrays: Sequence[Any], labels: Sequence[Labels], output: Labels) -> Any:
    """Return the two matrices whose plain product this is, or None."""
    if [len(set(names)) for names in (*labels, output)] != [2, 2, 2]:
        return None
    shared = set(labels[0]) & set(labels[1])
    if len(shared) != 1 or shared & set(output) or any(array.ndim != 2 for array in arrays):
        return None
    left, right = (0, 1) if output[0] in labels[0] else (1, 0)
    a = arrays[left] if labels[left][0] == output[0] else arrays[left].T
    b = arrays[right] if labels[right][1] == output[1] else arrays[right].T
    return (a, b) if a.shape[1] == b.shape[0] else None


def _multiplied(arrays: Sequence[Any], labels: Sequence[Labels], output: Labels, dtype: Any) -> Any:
    """Return two arrays' product as a deferred result, if nothing is summed; or else None."""
    is_plain = all(len(set(names)) == len(names) and set(names) <= set(output) for names in labels)
    is_ours = any(isinstance(array, CompressedArray) for array in arrays)
    if len(arrays) != 2 or not (is_plain and is_ours and output):
        return None
    factors = [
        array.transpose([names.index(name) for name in output if name in names])[
            (*[slice(None) if name in names else None for name in output], ...)
        ]
        for array, names in zip(arrays, labels, strict=True)
    ]
    is_usual = np.result_type(*[array.dtype for array in arrays]) == dtype
    casts: Any = {} if is_usual else {"dtype": dtype, "casting": "unsafe"}  # these aren't fused
    with np.errstate(all="ignore"):
        product = np.multiply(*factors, **casts)
        # A sum starts from zero, and so is never -0.
        return product + dtype.type(0) if dtype.kind in "fc" else product


def is_compressed(labels: Sequence[Labels], output: Labels) -> bool:
    """Return whether nothing is summed, or no one array has all the axes of the result."""
    is_summed = any(set(names) - set(output) for names in labels)
    return not is_summed or all(set(output) - set(names) for names in labels)


def sum_over_labels(
    arrays: Sequence[Any],
    labels: Sequence[Labels],
    output: Labels,
    dtype: np.dtype[Any],
    out: Any = None,
    *,
    conjugate: bool = False,
    compressed: bool | None = None,
) -> Any:
    """Return what `einsum` would; with `conjugate`, of the first array's conjugate."""
    lengths = label_lengths(arrays, labels)
    if out is not None:
        shape = tuple([lengths[name] for name in output])
        if out.ndim != len(shape) or np.broadcast_shapes(shape, out.shape) != out.shape:
            raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
        lengths.update(zip(output, out.shape, strict=True))
    if compressed is None and not conjugate and (matrices := _as_matrices(arrays, labels, output)):
        product = matrix_product(*matrices, dtype=dtype, casting="unsafe")
        if out is None or out.shape == product.nest.result_shape:
            return multiply(Product(product.nest, product.operands, dtype, out))
    is_new = out is None and compressed is not False and not conjugate
    if is_new and (result := _multiplied(arrays, labels, output, dtype)) is not None:
        return result
    loops = {name: loop for loop, name in enumerate(dict.fromkeys([*output, *lengths]))}
    nest = Nest(
        tuple([lengths[name] for name in loops]),
        tuple(
            tuple(
                [loops[k] if n == lengths[k] else None for k, n in zip(names, x.shape, strict=True)]
            )
            for x, names in zip(arrays, labels, strict=True)
        ),
        tuple(range(len(output))),
    )
    compressed = is_compressed(labels, output) if compressed is None else compressed
    product = Product(nest, [Operand(array) for array in arrays], dtype, out)
    if out is None and not compressed and (values := folded(product, conjugate)) is not None:
        return as_result(product, values, False)
    return sum_of_products(product, _combine(nest, conjugate), compressed)


def _contract(a: Any, b: Any, a_axes: Sequence[int], b_axes: Sequence[int], out: Any = None) -> Any:
    """Sum over pairs of axes, given as non-negative numbers, and keep the others in order."""
    if [a.shape[axis] for axis in a_axes] != [b.shape[axis] for axis in b_axes]:
        raise ValueError(
            f"shapes {a.shape} and {b.shape} not aligned along axes {a_axes} and {b_axes}"
        )
    if not are_numbers(a, b):
        return NotImplemented
    dtype = np.result_type(a.dtype, b.dtype).newbyteorder("=")
    left = list(range(a.ndim))
    right = [a_axes[b_axes.index(k)] if k in b_axes else a.ndim + k for k in range(b.ndim)]
    output = [name for name in left + right if name not in a_axes]
    if out is not None:
        shape = tuple([(a.shape + b.shape)[name] for name in output])
        if not isinstance(out, np.ndarray | CompressedArray):
            raise TypeError("'out' must be an array")
        if (out.dtype, out.shape) != (dtype, shape) or not out.flags.c_contiguous:
            raise ValueError(
                f"output array is not acceptable: it must be a C-array of {dtype} {shape}"
            )
    return sum_over_labels([a, b], [left, right], output, dtype, out)


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if (
        out is None
        and {a.ndim, b.ndim} in ({1}, {1, 2})
        and a.shape[-1] == b.shape[0]
        and are_numbers(a, b)
    ):
        return np.matmul(a, b)
    summed = ([a.ndim - 1], [max(0, b.ndim - 2)]) if a.ndim and b.ndim else ([], [])
    result = _contract(a, b, *summed, out)
    return result[()] if result is out and not out.shape else result


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = as_array(a), as_array(b)
    summed = ([a.ndim - 1], [b.ndim - 1]) if a.ndim and b.ndim else ([], [])
    return _contract(a, b, *summed)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_array(a), as_array(b)
    np.tensordot(probe(a), probe(b), axes)
    given = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    a_axes, b_axes = (
        [operator.index(axis) % x.ndim for axis in (part if np.iterable(part) else [part])]
        for x, part in zip((a, b), given, strict=True)
    )
    result = _contract(a, b, a_axes, b_axes)
    return np.asarray(result) if isinstance(result, np.generic) else result


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    a, b = as_array(a), as_array(b)
    if not are_numbers(a, b):
        return NotImplemented
    if a.shape != b.shape:
        # Blocks are best read in their own shape.
        a, b = (
            (a, b.reshape(a.shape)) if isinstance(a, CompressedArray) else (a.reshape(b.shape), b)
        )
    dtype = np.vdot(probe(a), probe(b)).dtype
    return sum_over_labels([a, b], [range(a.ndim)] * 2, [], dtype, conjugate=True)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(as_array(a).reshape(-1, 1), as_array(b).reshape(1, -1), out=out)


@implements(np.linalg.outer)
def _outer_of_vectors(x1: Any, x2: Any, /) -> Any:
    np.linalg.outer(probe(as_array(x1)), probe(as_array(x2)))
    return outer(x1, x2)


@implements(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    a = as_array(a)
    if not are_numbers(a) or out is not None:
        return np.add.reduce(a.diagonal(offset, axis1, axis2), -1, dtype, out)
    dtype = np.asarray(np.trace(probe(a), offset, axis1, axis2, dtype)).dtype
    if dtype.kind not in "biufc":
        return NotImplemented
    corner = np.moveaxis(a, (axis1, axis2), (-2, -1))[..., max(0, -offset) :, max(0, offset) :]
    side, stack = min(corner.shape[-2:]), range(a.ndim - 2)
    return sum_over_labels([corner[..., :side, :side]], [[*stack, "i", "i"]], stack, dtype)


@implements(np.linalg.trace)
def _trace_of_stack(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any], *, out: Any = None) -> Any:
    chain = [as_array(array) for array in arrays]
    np.linalg.multi_dot([probe(array) for array in chain])
    if len(chain) == 2:
        return np.dot(chain[0], chain[1], out=out)
    sides = [chain[0].shape[0] if chain[0].ndim == 2 else 1, *(x.shape[0] for x in chain[1:])]
    sides.append(chain[-1].shape[1] if chain[-1].ndim == 2 else 1)

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """Return the multiplications that `chain[start:stop]` needs, and where to split it."""
        choices = [
            (
                cheapest(start, k)[0]
                + cheapest(k, stop)[0]
                + sides[start] * sides[k] * sides[stop],
                k,
            )
            for k in range(start + 1, stop)
        ]
        return min(choices, default=(0, start))

    def product(start: int, stop: int, target: Any = None) -> Any:
        if stop - start == 1:
            return chain[start]
        middle = cheapest(start, stop)[1]
        return np.dot(product(start, middle), product(middle, stop), out=target)

    if out is not None and 1 in (chain[0].ndim, chain[-1].ndim):
        return NotImplemented  # NumPy wants a matrix there, and returns a view of it
    return product(0, len(chain), out)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    if (n := operator.index(n)) < 0:
        a, n = np.linalg.inv(a), -n
    if n == 0:
        identity = fromfunction(lambda *place: place[-2] == place[-1], a.shape, int)
        return identity.astype(a.dtype)
    result, square = None, a
    while n:
        if n % 2:
            result = square if result is None else result @ square
        if n := n // 2:
            square = square @ square
    return result
