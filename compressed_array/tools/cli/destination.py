"""The options that say where and how a command stores its result."""

import argparse
import contextlib
import inspect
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


class _Tolerances(argparse.Action):
    """Puts a bare number in `tolerance`, and the rest in `tolerances`: None names all variables."""

    def __call__(self, parser: Any, found: Any, text: Any, option: str | None = None) -> None:
        for part in str(text).split(","):
            if part.strip().lower() == "auto":
                found.tolerances = found.tolerances | {None: None}
                continue
            name, _, bound = (word.strip() for word in part.rpartition("="))
            try:
                is_auto = name and bound.lower() == "auto"
                number = None if is_auto else float(bound.removesuffix("%") if name else bound)
            except ValueError:
                number, name = None, ""
            if name:
                is_relative = number is not None and bound.endswith("%")
                setting = (
                    {"pointwise_relative": (number or 0) / 100}
                    if is_relative
                    else {"tolerance": number}
                )
                found.tolerances = found.tolerances | {
                    name: setting if number is not None else None
                }
            elif number is None or ("," in text and "=" not in text):
                raise argparse.ArgumentError(self, f"{text!r} is not a number, or NAME=NUMBER")
            else:
                found.tolerance = number


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the output's path, and the options that the other functions here read."""
    add = parser.add_argument
    add("output", help="its suffix picks the format: .npy, .raw, .zarr, .h5, .nc, or else ours")
    add("--to", type=str.lower, choices=FORMATS, help="the format, whatever the suffix")
    add("--overwrite", action="store_true", help="replace an existing output")
    add(
        "--tolerance",
        action=_Tolerances,
        help="the largest error in a stored float; for a dataset's variable, NAME=0.01, NAME=1%% "
        "of each value, or NAME=auto; auto alone is for every variable",
    )
    parser.set_defaults(tolerances={})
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


def output_format(
    arguments: argparse.Namespace, raw_input: bool = False, variables: list[str] | None = None
) -> str:
    """Return the output's format, having refused the options that it would ignore.

    `variables` are those of a dataset, if that is what is written.
    """
    kind = arguments.to or format_for(arguments.output)
    applies = dict.fromkeys(_STORAGE_FLAGS, kind == "ca")
    applies["order"] = raw_input or kind in ("npy", "raw")
    applies["byte_order"] = kind in ("npy", "raw", "hdf5")
    for name, useful in applies.items():
        if not useful and getattr(arguments, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} doesn't apply to output in {kind} format")
    if arguments.tolerances and (variables is None or kind != "ca"):
        raise ValueError(
            "--tolerance NAME=... or auto is for a whole dataset, written in our format"
        )
    if arguments.overwrite:
        check_replaceable(
            arguments.output, variables or [_name(arguments)] * (kind in NAMING_FORMATS)
        )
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
        storage["codec"] = named_codec(arguments.codec, tolerance=arguments.tolerance)
    if arguments.tolerance is not None:
        warn_if_exact(dtype, "--tolerance")
    if arguments.block_shape:
        storage["block_shape"] = arguments.block_shape
    if arguments.transposed:
        storage["transposed"] = True
    return storage


def named_codec(name: str | None, **bound: float | None) -> Any:
    """Return the codec of `--codec` with one bound, such as ``tolerance=0.1``."""
    name, [(kind, tolerance)] = name or "quantize", bound.items()
    if exact := {"raw": Raw, "lossless": Lossless}.get(name):
        if tolerance is not None:
            raise ValueError(f"--codec {name} is exact, so it takes no --tolerance")
        return exact()
    if tolerance is None:
        raise ValueError(f"--codec {name} needs a --tolerance")
    bounded = {"quantize": Quantize, "multilevel": Multilevel, "zfp": ZFP, "sz": SZ}
    if kind not in inspect.signature(bounded[name]).parameters:
        raise ValueError(f"--codec {name} takes no bound in percent")
    return bounded[name](**bound)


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
