"""Arrays that stay compressed in RAM, or live on flash, behind NumPy's interface."""

from . import functions as _dispatch  # noqa: F401
from ._options import options, set_options
from ._warnings import PerformanceWarning
from .array.array import CompressedArray
from .array.creation import asarray, empty, fromfunction, full, ones, zeros
from .array.flash import MappedFlashArray, load
from .codecs import SZ, ZFP, Lossless, Multilevel, Quantize, Raw
from .functions.overlap import map_overlap
from .functions.products.costs import predict_matmul, profile_matmul
from .functions.products.matmul import matmul, tune_matmul
from .functions.stencil.running import stencil
from .functions.stencil.tuning import tune_stencil
from .interop import xarray as _xarray_accessor  # noqa: F401
from .interop.dask import registry as _dask_registry  # noqa: F401
from .interop.dask.arrays import compress_chunks, to_dask
from .interop.display import notebook as _notebook  # noqa: F401
from .interop.display import plot as _plot  # noqa: F401
from .interop.display import progress as _progress  # noqa: F401
from .interop.saving import save
from .outofcore.file.errors import FileFormatError
from .outofcore.tune.hardware import Hardware
from .outofcore.tune.matmul import MatmulPlan
from .outofcore.tune.stencil_plan import StencilPlan
from .tools.advisor import advise

__all__ = [
    "SZ",
    "ZFP",
    "CompressedArray",
    "FileFormatError",
    "Hardware",
    "Lossless",
    "MappedFlashArray",
    "MatmulPlan",
    "Multilevel",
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
    "map_overlap",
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
