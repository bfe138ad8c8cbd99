"""The functions that native code hands to NumPy when their operands are small or resident.

Each must give the kind of result that its blockwise version does.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._options import current_options
from .._threads import blas_keeps_to
from ..array.array import CompressedArray
from ..array.buffer import Buffer
from ..array.limits import DIRECT, Direct, fused_bytes, whole_bytes
from ..engine.regions import Shape
from .products.einsum import parse
from .products.numpy_names import is_compressed

_ELEMENTWISE = Direct.WRAPS | Direct.FUSES
_PRODUCT = Direct.WRAPS | Direct.MULTIPLIES
_USUAL_WIDTH = 8
_MOST_TERMS = 2**21
"""Of a sum of products. With more, BLAS makes up for the planning."""

_FUNCTIONS: dict[Direct, str] = {
    Direct.FOLDS: "sum prod min max amin amax mean all any count_nonzero",
    Direct.FUSES: "std var ptp nansum nanmin nanmax nanmean nanstd nanvar nanprod allclose "
    "array_equal average trapezoid vecdot cross lexsort unwrap polyfit linalg.solve linalg.inv "
    "linalg.cholesky linalg.det linalg.slogdet linalg.eigh linalg.eigvalsh linalg.qr "
    "linalg.svd linalg.lstsq linalg.pinv",
    Direct.TRUSTED: "argmin argmax",
    Direct.AS_IT_IS: "nanargmin nanargmax median percentile quantile nanmedian trace "
    "nanpercentile nanquantile vdot histogram histogram2d bincount nonzero flatnonzero argwhere "
    "unique digitize searchsorted isin linalg.norm",
    _ELEMENTWISE: "round around roll diff ediff1d gradient concatenate stack hstack vstack "
    "column_stack dstack append pad tril triu nan_to_num angle sinc fft.fftshift fft.ifftshift "
    "convolve correlate",
    _ELEMENTWISE | Direct.OF_FIRST: "interp delete",
    _ELEMENTWISE | Direct.BROADCASTS: "clip isclose",
    _ELEMENTWISE | Direct.BROADCASTS | Direct.CHOOSES: "where",
    Direct.WRAPS: "cumsum cumprod nancumsum cumulative_sum sort argsort partition argpartition "
    "take take_along_axis compress extract fft.fft fft.ifft fft.rfft fft.irfft fft.fft2 "
    "fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn",
    _PRODUCT: "dot inner",
    _PRODUCT | Direct.ROUNDS: "matmul",
    _ELEMENTWISE | Direct.OUTER: "outer",
    Direct.UPDATES | Direct.FUSES: "place put put_along_axis fill_diagonal",
    Direct.UPDATES | Direct.FUSES | Direct.COPIES: "copyto putmask",
    Direct.VIEWS: "reshape ravel transpose swapaxes moveaxis squeeze expand_dims flip "
    "fliplr flipud rot90",
}


def _numpys(function: Any) -> Callable[..., Any]:
    return getattr(function, "_implementation", function)  # type: ignore[no-any-return]


for _flags, _names in _FUNCTIONS.items():
    for _name in _names.split():
        _function = operator.attrgetter(_name)(np)
        DIRECT[_function] = _numpys(_function), int(_flags)


def _growing(function: Any, size: Callable[..., Any], flags: Direct = _ELEMENTWISE) -> None:
    """Register a function whose result may be far larger than its operands: `size` elements."""
    implementation = _numpys(function)

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            is_small = size(*args, **kwargs) * _USUAL_WIDTH <= fused_bytes()
        except (TypeError, AttributeError, IndexError):
            is_small = False
        return implementation(*args, **kwargs) if is_small else NotImplemented

    DIRECT[function] = call, int(flags)


_growing(np.repeat, lambda a, repeats, axis=None: a.size * int(np.max(repeats)))
_growing(np.tile, lambda A, reps: A.size * math.prod(np.ravel(reps).tolist()))
_growing(np.diag, lambda v, k=0: (len(v) + abs(k)) ** 2 if v.ndim == 1 else math.inf)
_growing(np.meshgrid, lambda *xi, indexing="xy": math.prod([x.size for x in xi]))
_growing(np.polyval, lambda p, x: x.size if np.ndim(p) == 1 else math.inf)
_growing(np.select, lambda marks, values, default=0: np.broadcast(*marks, *values, default).size)

_growing(np.full_like, lambda a, fill_value, dtype=None: a.size, _ELEMENTWISE | Direct.MIMICS)
for _function in np.zeros_like, np.ones_like:
    _growing(_function, lambda a, dtype=None: a.size, _ELEMENTWISE | Direct.MIMICS)
DIRECT[np.empty_like] = DIRECT[np.zeros_like]


def _of_kind(values: Any, compressed: bool) -> Any:
    is_wrapped = compressed and values.ndim
    return CompressedArray._from_buffer(Buffer.resident(values)) if is_wrapped else values


@functools.lru_cache(256)
def _einsum_plan(subscripts: str, *shapes: Shape) -> tuple[int, int, bool]:
    """Return the number of terms and of results, and whether those are a compressed array."""
    labels, output = parse(subscripts, [len(shape) for shape in shapes])
    lengths: dict[Any, int] = {}
    for names, shape in zip(labels, shapes, strict=True):
        lengths |= {k: max(n, lengths.get(k, 0)) for k, n in zip(names, shape, strict=True)}
    size = math.prod([lengths.get(name, 1) for name in output])
    return math.prod(lengths.values()), size, is_compressed(labels, output)


def _einsum(subscripts: Any, *operands: Any, **keywords: Any) -> Any:
    if type(subscripts) is not str or len(operands) < 2 or "out" in keywords:
        return NotImplemented
    terms, size, compressed = _einsum_plan(subscripts, *map(np.shape, operands))
    if terms > _MOST_TERMS or size * _USUAL_WIDTH > fused_bytes():
        return NotImplemented
    return _of_kind(np.einsum(subscripts, *operands, **keywords), compressed)


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    summed = np.ravel(next(iter(axes))).tolist() if np.iterable(axes) else list(range(-axes, 0))
    inner = math.prod([a.shape[axis] for axis in summed if -a.ndim <= axis < a.ndim])
    largest = whole_bytes() if blas_keeps_to(current_options().threads) else fused_bytes()
    if (
        not summed
        or max(a.nbytes, b.nbytes, a.size * b.size * _USUAL_WIDTH // max(inner, 1) ** 2) > largest
    ):
        return NotImplemented
    return _of_kind(np.tensordot(a, b, axes), min(a.ndim, b.ndim) > len(summed))


DIRECT[np.einsum] = _einsum, int(Direct.FUSES)
DIRECT[np.tensordot] = _tensordot, int(Direct.AS_IT_IS)
