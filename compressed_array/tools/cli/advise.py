"""`compressed-array advise`."""

import argparse
import typing
from typing import Any

from ..._extras import require
from ..advisor import advise
from ..advisor.candidates import Access
from .inputs import add_input_arguments, open_array


def add_commands(commands: Any) -> None:
    summary = "rank codecs, block shapes and layouts for an array, by sampling it"
    parser = commands.add_parser("advise", help=summary, description=summary)
    parser.add_argument("file", help="a compressed-array, .npy, Zarr, HDF5, netCDF or raw file")
    add_input_arguments(parser)
    parser.add_argument("--tolerance", type=float, help="the largest error; by default, none")
    parser.add_argument(
        "--access",
        type=str.lower,
        choices=typing.get_args(Access),
        default="rows",
        help="how the array will be read (default: rows)",
    )
    parser.add_argument("--memory", help="the memory for the array, such as 2GiB")
    parser.add_argument("--plot", metavar="IMAGE", help="also draw the rows, such as to advice.png")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    # A bare Figure needs no display.
    figure = arguments.plot and require("matplotlib.figure", "plot").Figure(layout="constrained")
    with open_array(arguments.file, arguments.variable, arguments.shape, arguments.dtype) as array:
        advice = advise(
            array, tolerance=arguments.tolerance, access=arguments.access, memory=arguments.memory
        )
    print(advice)
    if figure:
        advice.plot(figure.subplots())
        figure.savefig(arguments.plot)
