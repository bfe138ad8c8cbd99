"""The `convert` command."""

import argparse
import sys
from typing import Any

import numpy as np

from ..._options import options
from ...array.flash import MappedFlashArray
from ...interop.formats import format_for, open_array
from ...interop.formats.flat import FlatFile
from .destination import (
    NAMING_FORMATS,
    add_output_arguments,
    any_name,
    output_format,
    storage_options,
    write_other,
)
from .inputs import INPUT_HELP, add_input_arguments


def add_commands(commands: Any) -> None:
    convert = commands.add_parser("convert", help="copy an array to another format or codec")
    convert.add_argument("input", help=INPUT_HELP)
    add_input_arguments(convert)
    add_output_arguments(convert)
    convert.set_defaults(run=_convert)


def _convert(arguments: argparse.Namespace) -> None:
    names_output = (arguments.to or format_for(arguments.output)) in NAMING_FORMATS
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
