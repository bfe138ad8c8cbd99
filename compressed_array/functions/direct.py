"""The functions that native code hands to NumPy when their operands are small or resident.

Each must give the kind of result that its blockwise version does.
"""

import operator
from typing import Any

import numpy as np

from ..array.limits import DIRECT, Direct

_ELEMENTWISE = Direct.WRAPS | Direct.FUSES
_PRODUCT = Direct.WRAPS | Direct.MULTIPLIES

_FUNCTIONS: dict[Direct, str] = {
    Direct.FUSES: "sum prod min max amin amax mean std var all any ptp count_nonzero nansum nanmin "
    "nanmax nanmean nanstd nanvar allclose array_equal",
    Direct.AS_IT_IS: "argmin argmax nanargmin nanargmax median percentile quantile nanmedian trace "
    "vdot histogram bincount nonzero flatnonzero linalg.norm",
    _ELEMENTWISE: "round around roll diff concatenate stack hstack vstack column_stack "
    "dstack append pad tril triu nan_to_num angle sinc fft.fftshift fft.ifftshift",
    _ELEMENTWISE | Direct.BROADCASTS: "where clip isclose",
    Direct.WRAPS: "cumsum cumprod sort argsort partition argpartition take take_along_axis "
    "fft.fft fft.ifft fft.rfft fft.irfft fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn "
    "fft.ifftn fft.rfftn fft.irfftn",
    _PRODUCT: "dot",
    _PRODUCT | Direct.ROUNDS: "matmul",
    _ELEMENTWISE | Direct.OUTER: "outer",
}

for _flags, _names in _FUNCTIONS.items():
    for _name in _names.split():
        _function: Any = operator.attrgetter(_name)(np)
        DIRECT[_function] = getattr(_function, "_implementation", _function), int(_flags)
