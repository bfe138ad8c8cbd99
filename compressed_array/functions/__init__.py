"""NumPy's ufuncs and functions on compressed arrays, registered family by family at import."""

from ..array.hooks import HOOKS
from . import (  # noqa: F401
    creation,
    cumulative,
    differences,
    direct,
    histograms,
    joins,
    metadata,
    moments,
    mutators,
    norms,
    output,
    overlap,
    padding,
    pointwise,
    quantiles,
    rearranging,
    reductions,
    selection,
    sets,
    sorting,
    transforms,
    ufuncs,
    unbuffered,
    views,
)
from .linalg import fitting, square, tall  # noqa: F401
from .products import einsum, gufuncs, numpy_names  # noqa: F401
from .protocols import array_function, array_ufunc

HOOKS["__array_ufunc__"] = array_ufunc
HOOKS["__array_function__"] = array_function
