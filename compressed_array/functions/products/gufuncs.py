"""The gufuncs `matmul`, `vecdot`, `matvec` and `vecmat`."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...array.foreign import entering, library_of
from ...kernels.matmul.loops import stack_shape
from ..table import GUFUNCS, implements
from .matmul import matrix_product, multiply
from .numpy_names import are_numbers, as_array, probe, sum_over_labels
from .operands import check_out

_SIGNATURES = {"vecdot": ("k", "k", ""), "matvec": ("ik", "k", "i"), "vecmat": ("k", "kj", "j")}


def _core_last(array: Any, axes: Sequence[int]) -> Any:
    return np.moveaxis(array, axes, range(-len(axes), 0))


def _core_axes(ranks: Sequence[int], keywords: dict[str, Any]) -> list[list[int]]:
    """Return where each operand and the result have their `ranks` core axes."""
    if "axis" in keywords:
        return [[keywords["axis"]] * rank for rank in ranks]
    given = [*keywords.get("axes", ()), None, None, None]
    return [
        list(range(-rank, 0)) if axes is None else list(map(operator.index, np.ravel(axes)))
        for rank, axes in zip(ranks, given, strict=False)
    ]


def _vector_product(name: str, a: Any, b: Any, dtype: np.dtype[Any], out: Any) -> Any:
    left, right, kept = _SIGNATURES[name]
    if a.shape[-1] != b.shape[-len(right)]:
        raise ValueError(
            f"{name}: shapes {a.shape} and {b.shape} have a mismatch in their core dimension"
        )
    stacks = a.shape[: -len(left)], b.shape[: -len(right)]
    sides = dict(zip(left + right, a.shape[-len(left) :] + b.shape[-len(right) :], strict=True))
    core = tuple([sides[label] for label in kept])
    rank = len(stack_shape(name, stacks, core, None if out is None else out.shape))
    if rank > len(stacks[0]):
        a = a[(None,) * (rank - len(stacks[0]))]
    labels = [[*range(-rank, 0), *left], [*range(-len(stacks[1]), 0), *right]]
    output = [*range(-rank, 0), *kept]
    return sum_over_labels(
        [a, b], labels, output, dtype, out, conjugate=name != "matvec", compressed=False
    )


def _call(ufunc: np.ufunc, a: Any, b: Any, out: Any = (None,), **keywords: Any) -> Any:
    a, b, [given] = as_array(a), as_array(b), out
    if given is not None:
        with entering(library_of(given)):
            check_out(given)
        ufunc(probe(a), probe(b), out=probe(given), **keywords)
    dtype = np.asarray(ufunc(probe(a), probe(b), **keywords)).dtype
    if not are_numbers(a, b) or dtype.hasobject:
        return NotImplemented
    if ufunc is np.matmul and "axes" not in keywords:
        return multiply(matrix_product(a, b, given, dtype=dtype, casting="unsafe"))
    if ufunc is np.matmul:
        ranks = [min(a.ndim, 2), min(b.ndim, 2), (a.ndim > 1) + (b.ndim > 1)]
    else:
        ranks = [len(labels) for labels in _SIGNATURES[ufunc.__name__]]
    keeps = bool(keywords.get("keepdims"))
    a_axes, b_axes, out_axes = _core_axes([*ranks[:2], ranks[2] + keeps], keywords)
    a, b = _core_last(a, a_axes), _core_last(b, b_axes)
    target = None if given is None else _core_last(given, out_axes)
    if target is not None and keeps:
        target = target.squeeze(-1)
    if ufunc is np.matmul:
        result = multiply(matrix_product(a, b, target, dtype=dtype, casting="unsafe"))
    else:
        result = _vector_product(ufunc.__name__, a, b, dtype, target)
    if given is not None:
        return given
    result = result[..., None] if keeps else result
    return np.moveaxis(result, range(-len(out_axes), 0), out_axes) if out_axes else result


for _name in ("matmul", *_SIGNATURES):
    if (_ufunc := getattr(np, _name, None)) is not None:  # matvec and vecmat came in NumPy 2.2
        GUFUNCS[_ufunc] = functools.partial(_call, _ufunc)


@implements(np.linalg.matmul)
def _matmul(x1: Any, x2: Any, /) -> Any:
    return np.matmul(x1, x2)


@implements(np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    return np.vecdot(x1, x2, axis=axis)  # type: ignore[call-overload]  # NumPy's stub lacks axis
