"""The `convert` command."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..._options import options
from ...array.flash import MappedFlashArray
from ...interop.formats import format_for, open_array, open_dataset
from ...interop.formats.detection import is_ours
from ...interop.formats.flat import FlatFile
from ...interop.formats.writing import check_same_kind
from ...outofcore.file.placement import staged
from ..advisor import advise
from .destination import (
    NAMING_FORMATS,
    add_output_arguments,
    any_name,
    named_codec,
    output_format,
    storage_options,
    write_other,
)
from .inputs import INPUT_HELP, add_input_arguments

_FOR_ONE_ARRAY = ("variable", "shape", "dtype", "block_shape", "transposed", "order", "byte_order")


def add_commands(commands: Any) -> None:
    convert = commands.add_parser(
        "convert", help="copy an array or a dataset to another format or codec"
    )
    convert.add_argument("input", help=INPUT_HELP)
    add_input_arguments(convert)
    add_output_arguments(convert)
    convert.set_defaults(run=_convert)


def _convert(arguments: argparse.Namespace) -> None:
    source, target = [Path(name).expanduser() for name in (arguments.input, arguments.output)]
    if target.is_block_device() and target.samefile(source):
        raise ValueError(f"{target} is the input too, and a device is written in place")
    kind = arguments.to or format_for(arguments.output)
    if kind in ("ca", "netcdf", "zarr") and not any(vars(arguments)[o] for o in _FOR_ONE_ARRAY):
        with (
            options(memory=arguments.memory, threads=arguments.threads),
            open_dataset(arguments.input, even_of_one_field=True) as dataset,
        ):
            is_ours_involved = kind == "ca" or is_ours(source)
            if dataset is not None and (is_ours_involved or not _is_bare(dataset)):
                _convert_dataset(dataset, arguments)
                return
    _convert_array(arguments, kind in NAMING_FORMATS)


def _is_bare(dataset: Any) -> bool:
    """Return whether a dataset is one array of numbers, with no coordinates or attributes."""
    first, *others = dataset.variables.values()
    return not (others or dataset.attrs or first.attrs) and first.dtype.kind in "biufc"


def _convert_dataset(dataset: Any, arguments: argparse.Namespace) -> None:
    kind = output_format(arguments, variables=list(dataset.variables))
    path = os.path.expanduser(arguments.output)
    if arguments.overwrite:
        check_same_kind(path, kind)
    if kind != "ca":
        with staged(path, arguments.overwrite) as draft:
            if kind == "netcdf":
                dataset.ca.to_netcdf(draft)
            else:
                dataset.ca.to_zarr(draft, consolidated=False)
        return
    from ...interop.xarray.compressing import fields_of
    from ...interop.xarray.saving import write_dataset

    own, bounds = {}, dict(arguments.tolerances)
    if None in bounds:
        if arguments.tolerance is not None:
            raise ValueError("--tolerance takes auto or one number for all variables, not both")
        del bounds[None]
        bounds = dict.fromkeys(fields_of(dataset)) | bounds
    for name, bound in bounds.items():
        if name not in dataset.variables:
            raise ValueError(
                f"--tolerance names {name!r}; the variables are {list(dataset.variables)}"
            )
        if bound is None:
            own[name] = advise(dataset[name], lossy=True).best.options["codec"]
        else:
            own[name] = named_codec(arguments.codec, **bound)
    shared, codec = arguments.tolerance, None
    if arguments.codec and (shared is not None or not own):
        codec = named_codec(arguments.codec, tolerance=shared)
    with any_name():
        storage = {"codec": own} if codec is None else {"codec": codec}
        write_dataset(dataset, path, shared if codec is None else own, storage, arguments.overwrite)


def _convert_array(arguments: argparse.Namespace, names_output: bool) -> None:
    described = arguments.input, arguments.variable, arguments.shape, arguments.dtype
    with (
        options(memory=arguments.memory, threads=arguments.threads),
        open_array(*described, order=arguments.order or "C", names_output=names_output) as array,
    ):
        is_raw = isinstance(array, FlatFile) and array.is_raw
        if is_raw:
            _check_byte_order(arguments.dtype, arguments.byte_order)
        kind = output_format(arguments, is_raw)
        if isinstance(array, FlatFile):
            array = array.in_runs()
        if kind != "ca":
            write_other(array, kind, arguments)
            return
        storage = storage_options(arguments, array.dtype)
        with any_name():
            MappedFlashArray.from_array(
                arguments.output, array, overwrite=arguments.overwrite, **storage
            ).close()


def _check_byte_order(text: str, byte_order: str | None) -> None:
    """Refuse a `--byte-order` that may well have been meant for the raw input."""
    dtype = np.dtype(text)
    if byte_order in (None, sys.byteorder) or set(text) & set("<>=") or dtype.byteorder == "|":
        return
    raise ValueError(
        f"--byte-order is the output's; give the input's in --dtype, as "
        f"'{dtype.newbyteorder('>').str}' for big-endian or '{dtype.newbyteorder('<').str}' for "
        "little-endian"
    )
