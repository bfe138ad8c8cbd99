"""Arrays that stay compressed in RAM, or live on flash, behind NumPy's interface."""

from . import dispatch as _dispatch  # noqa: F401
from ._options import options, set_options
from ._warnings import PerformanceWarning
from .advisor import advise
from .codecs import SZ, ZFP, Lossless, Quantize, Raw
from .core.array import CompressedArray
from .core.creation import asarray, empty, fromfunction, full, ones, zeros
from .core.flash import MappedFlashArray, load, save
from .core.matmul import matmul, tune_matmul
from .core.matmul_costs import predict_matmul, profile_matmul
from .core.stencil import stencil
from .core.stencil_tuning import tune_stencil
from .interop import dask_registry as _dask_registry  # noqa: F401
from .interop import notebook as _notebook  # noqa: F401
from .interop import plot as _plot  # noqa: F401
from .interop import progress as _progress  # noqa: F401
from .interop.dask import compress_chunks, to_dask
from .outofcore.errors import FileFormatError
from .outofcore.hardware import Hardware
from .outofcore.stencil_plan import StencilPlan
from .outofcore.tune_matmul import MatmulPlan

__all__ = [
    "SZ",
    "ZFP",
    "CompressedArray",
    "FileFormatError",
    "Hardware",
    "Lossless",
    "MappedFlashArray",
    "MatmulPlan",
    "PerformanceWarning",
    "Quantize",
    "Raw",
    "StencilPlan",
    "advise",
    "asarray",
    "compress_chunks",
    "empty",
    "fromfunction",
    "full",
    "load",
    "matmul",
    "ones",
    "options",
    "predict_matmul",
    "profile_matmul",
    "save",
    "set_options",
    "stencil",
    "to_dask",
    "tune_matmul",
    "tune_stencil",
    "zeros",
]
