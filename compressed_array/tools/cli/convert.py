"""The `convert` command."""

import argparse
from typing import Any

from ..._options import options
from ...array.array import initial_values
from ...array.flash import MappedFlashArray
from .destination import add_output_arguments, export, output_format, storage_options
from .flat import FlatFile
from .inputs import add_input_arguments, format_of, open_array


def add_commands(commands: Any) -> None:
    convert = commands.add_parser("convert", help="copy an array to another format or codec")
    convert.add_argument("input", help="a compressed-array, .npy, Zarr, HDF5, netCDF or raw file")
    add_input_arguments(convert)
    add_output_arguments(convert)
    convert.set_defaults(run=_convert)


def _convert(arguments: argparse.Namespace) -> None:
    source = format_of(arguments.input)
    kind = output_format(arguments, raw_input=source == "raw")
    described = arguments.variable, arguments.shape, arguments.dtype
    if kind in ("hdf5", "netcdf") and source in ("ca", "npy", "raw"):
        described = None, *described[1:]  # --variable then names the output
    with (
        options(memory=arguments.memory, threads=arguments.threads),
        open_array(arguments.input, *described, order=arguments.order or "C") as array,
    ):
        if isinstance(array, FlatFile):
            array = array.in_runs()
        if kind == "ca":
            MappedFlashArray.from_array(
                arguments.output,
                array,
                overwrite=arguments.overwrite,
                **storage_options(arguments),
            ).close()
        else:
            export(initial_values(array), kind, arguments)
