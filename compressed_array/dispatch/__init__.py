"""NumPy's ufuncs and functions on compressed arrays, registered family by family at import."""

from ..core.hooks import HOOKS
from . import (  # noqa: F401
    creation,
    cumulative,
    differences,
    histograms,
    joins,
    linalg_einsum,
    linalg_gufuncs,
    linalg_norms,
    linalg_products,
    metadata,
    moments,
    mutators,
    output,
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
from .protocols import array_function, array_ufunc

HOOKS["__array_ufunc__"] = array_ufunc
HOOKS["__array_function__"] = array_function
