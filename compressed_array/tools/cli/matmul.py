"""The `matmul` command."""

import argparse
import os
import tempfile
from typing import Any

import numpy as np

from ..._options import options
from ...array.flash import MappedFlashArray
from ...functions.products.matmul import matmul
from ...interop.formats import open_array
from ...outofcore.file.placement import check_target
from .destination import add_output_arguments, any_name, output_format, storage_options, write_other


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("matmul", help="multiply two matrices in files")
    parser.add_argument("a", help="the left factor, in any format but raw binary")
    parser.add_argument("b", help="the right factor")
    parser.add_argument(
        "--variable",
        dest="variables",
        nargs=2,
        default=("", ""),
        metavar=("A", "B"),
        help="which arrays of the two files; '' for a file that needs no choice",
    )
    add_output_arguments(parser)
    parser.set_defaults(run=_matmul, variable=None)


def _matmul(arguments: argparse.Namespace) -> None:
    kind = output_format(arguments)
    with (
        options(memory=arguments.memory, threads=arguments.threads),
        open_array(arguments.a, arguments.variables[0] or None) as a,
        open_array(arguments.b, arguments.variables[1] or None) as b,
    ):
        if not (len(a.shape) == len(b.shape) == 2 and a.shape[1] == b.shape[0]):
            raise ValueError(f"shapes {a.shape} and {b.shape} are not (m, k) and (k, n)")
        shape = a.shape[0], b.shape[1]
        dtype = np.matmul(np.empty(0, a.dtype), np.empty(0, b.dtype)).dtype
        if kind == "ca":
            creation = arguments.overwrite, None, storage_options(arguments, dtype)
            with (
                any_name(),
                MappedFlashArray._creating(arguments.output, shape, dtype, *creation) as product,
            ):
                matmul(a, b, out=product)
            product.close()
            return
        # The product goes through a file of ours, since it may not fit in memory.
        output = os.path.expanduser(arguments.output)
        check_target(output, arguments.overwrite)
        with (
            tempfile.TemporaryDirectory(".partial", ".", os.path.dirname(output) or ".") as folder,
            MappedFlashArray.create(os.path.join(folder, "product"), shape, dtype) as product,
        ):
            matmul(a, b, out=product)
            write_other(product, kind, arguments)
