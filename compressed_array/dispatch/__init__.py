"""NumPy's ufuncs and functions on compressed arrays, registered family by family at import."""

from ..core.hooks import HOOKS
from . import (  # noqa: F401
    creation,
    differences,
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
    rearranging,
    reductions,
    selection,
    ufuncs,
    views,
)
from .protocols import array_function, array_ufunc

HOOKS["__array_ufunc__"] = array_ufunc
HOOKS["__array_function__"] = array_function
