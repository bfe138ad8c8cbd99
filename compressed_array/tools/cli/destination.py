"""The options that say where and how a command stores its result."""

import argparse
import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...array.storage_options import StorageOptions, warn_if_exact
from ...codecs import SZ, ZFP, Lossless, Multilevel, Quantize, Raw
from ...interop.formats import FORMATS, export, format_for
from ...interop.formats.writing import check_replaceable
from .inputs import parse_shape

NAMING_FORMATS = ("hdf5", "netcdf")
"""The output formats whose array has a name."""

_STORAGE_FLAGS = ("tolerance", "codec", "block_shape", "transposed")


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the output's path, and the options that the other functions here read."""
    add = parser.add_argument
    add("output", help="its suffix picks the format: .npy, .raw, .zarr, .h5, .nc, or else ours")
    add("--to", type=str.lower, choices=FORMATS, help="the format, whatever the suffix")
    add("--overwrite", action="store_true", help="replace an existing output")
    add("--tolerance", type=float, help="the largest error in a stored float")
    codecs = ("raw", "lossless", "quantize", "multilevel", "zfp", "sz")
    add("--codec", type=str.lower, choices=codecs, help="default: raw; with a tolerance, quantize")
    add("--block-shape", type=parse_shape, help="such as 16,32,64")
    add("--transposed", action="store_true", default=None, help="store with the axes reversed")
    add("--order", type=str.upper, choices=("C", "F"), help="of raw input, or .npy or raw output")
    add(
        "--byte-order",
        type=str.lower,
        choices=("little", "big"),
        help="of .npy, raw or HDF5 output",
    )
    add("--memory", help="the memory budget, such as 256MiB")
    add("--threads", type=int)


def output_format(arguments: argparse.Namespace, raw_input: bool = False) -> str:
    """Return the output's format, having refused the options that it would ignore."""
    kind = arguments.to or format_for(arguments.output)
    applies = dict.fromkeys(_STORAGE_FLAGS, kind == "ca")
    applies["order"] = raw_input or kind in ("npy", "raw")
    applies["byte_order"] = kind in ("npy", "raw", "hdf5")
    for name, useful in applies.items():
        if not useful and getattr(arguments, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} doesn't apply to output in {kind} format")
    if arguments.overwrite:
        check_replaceable(arguments.output, _name(arguments) if kind in NAMING_FORMATS else None)
    return str(kind)


def _name(arguments: argparse.Namespace) -> str:
    return str(arguments.variable or "data")


@contextlib.contextmanager
def any_name() -> Iterator[None]:
    """Let a file of ours have the name that `output_format` has let pass."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* gets compressed-array's own format")
        yield


def storage_options(arguments: argparse.Namespace, dtype: np.dtype[Any]) -> StorageOptions:
    """Return the storage options given for values of `dtype`."""
    storage: StorageOptions = {}
    if arguments.codec or arguments.tolerance is not None:
        storage["codec"] = _codec(arguments.codec or "quantize", arguments.tolerance)
    if arguments.tolerance is not None:
        warn_if_exact(dtype, "--tolerance")
    if arguments.block_shape:
        storage["block_shape"] = arguments.block_shape
    if arguments.transposed:
        storage["transposed"] = True
    return storage


def _codec(name: str, tolerance: float | None) -> Any:
    if exact := {"raw": Raw, "lossless": Lossless}.get(name):
        if tolerance is not None:
            raise ValueError(f"--codec {name} is exact, so it takes no --tolerance")
        return exact()
    if tolerance is None:
        raise ValueError(f"--codec {name} needs a --tolerance")
    bounded = {"quantize": Quantize, "multilevel": Multilevel, "zfp": ZFP, "sz": SZ}
    return bounded[name](tolerance=tolerance)


def write_other(array: Any, kind: str, arguments: argparse.Namespace) -> None:
    """Write `array` to the output, in a format other than ours."""
    export(
        array,
        arguments.output,
        kind,
        variable=_name(arguments),
        order=arguments.order or "C",
        byte_order=arguments.byte_order,
        overwrite=arguments.overwrite,
    )
