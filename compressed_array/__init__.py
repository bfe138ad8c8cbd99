"""Arrays that stay compressed in RAM, or live on flash, behind NumPy's interface."""

from . import dispatch as _dispatch  # noqa: F401
from ._options import options, set_options
from ._warnings import PerformanceWarning
from .advisor import advise
from .codecs import SZ, ZFP, Lossless, Quantize, Raw
from .core.array import CompressedArray
from .core.creation import asarray, empty, fromfunction, full, ones, zeros
from .core.flash import MappedFlashArray, load, save
from .core.stencil import stencil
from .core.stencil_tuning import tune_stencil
from .outofcore.errors import FileFormatError
from .outofcore.hardware import Hardware
from .outofcore.stencil_plan import StencilPlan

__all__ = [
    "SZ",
    "ZFP",
    "CompressedArray",
    "FileFormatError",
    "Hardware",
    "Lossless",
    "MappedFlashArray",
    "PerformanceWarning",
    "Quantize",
    "Raw",
    "StencilPlan",
    "advise",
    "asarray",
    "empty",
    "fromfunction",
    "full",
    "load",
    "ones",
    "options",
    "save",
    "set_options",
    "stencil",
    "tune_stencil",
    "zeros",
]
