"""Data type functions, and inspection."""

from typing import Any, NamedTuple

import numpy as np

from ..array.array import CompressedArray
from ..engine.grid import MAX_RANK
from ._array import check_device
from ._lifting import as_numpy, lift, standard


class FloatLimits(NamedTuple):
    """What `finfo` returns. NumPy's own holds NumPy scalars, and the standard wants Python's."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: np.dtype[Any]


def _dtype_of(value: Any) -> Any:
    return value.dtype if isinstance(value, CompressedArray) else value


@standard("x, xp.float32")
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    """Return the values cast to `dtype`."""
    check_device(device)
    return x.astype(dtype, copy=copy)


@standard("xp.float32")
def finfo(type: Any, /) -> FloatLimits:
    """Return the limits of a floating-point type."""
    limits = np.finfo(_dtype_of(type))
    numbers = limits.eps, limits.max, limits.min, limits.smallest_normal
    eps, largest, least, normal = map(float, numbers)
    return FloatLimits(limits.bits, eps, largest, least, normal, limits.dtype)


@standard("xp.int8")
def iinfo(type: Any, /) -> Any:
    """Return the limits of an integer type."""
    return np.iinfo(_dtype_of(type))


can_cast = as_numpy("can_cast", "x, xp.float32")
isdtype = as_numpy("isdtype", "xp.int8, 'integral'")
result_type = as_numpy("result_type", "x, xp.complex64")


class Inspection:
    """What `__array_namespace_info__` returns: NumPy's answers, but for the limit on axes."""

    _numpy: Any = np.__array_namespace_info__()
    default_device = _numpy.default_device
    default_dtypes, dtypes = _numpy.default_dtypes, _numpy.dtypes

    def devices(self) -> tuple[str, ...]:
        return tuple(self._numpy.devices())

    def capabilities(self) -> dict[str, Any]:
        return {**self._numpy.capabilities(), "max dimensions": MAX_RANK}


__array_namespace_info__ = lift(
    "__array_namespace_info__",
    lambda: Inspection(),
    "",
    "Return the namespace's capabilities, devices and dtypes.",
)
