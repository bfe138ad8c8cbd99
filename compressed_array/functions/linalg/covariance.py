"""The sums behind `cov`, for many observations of a few variables."""

from typing import Any

import numpy as np

from ..._options import current_options
from ...codecs.base import Array
from ...kernels.linalg.covariance import scatter
from .matrices import operand, working_dtype
from .tall import is_oblong, is_wide, planned

_SQUARES_HELD = 16


def scatter_of(variables: Any, dtype: np.dtype[Any]) -> Array | None:
    """Return the summed products of the rows' deviations, if a few such matrices fit the budget."""
    nbytes = len(variables) ** 2 * working_dtype(dtype).itemsize
    suits = dtype.char in "fdFD" and np.can_cast(variables.dtype, dtype) and is_oblong(variables)
    if not suits or not is_wide(variables) or _SQUARES_HELD * nbytes > current_options().memory:
        return None
    column_major = abs(variables.strides[1]) < abs(variables.strides[0])
    with planned(matrix := operand(variables.T), dtype) as (plan, space):
        return scatter(matrix, plan.rows, column_major, space).astype(dtype, copy=False)
