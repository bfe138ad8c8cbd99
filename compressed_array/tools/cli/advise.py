"""`compressed-array advise`."""

import argparse
import contextlib
import typing
from typing import Any

from ..._extras import require
from ...interop.formats import open_array, open_dataset
from ..advisor import advise
from ..advisor.candidates import Access
from .inputs import INPUT_HELP, add_input_arguments


def add_commands(commands: Any) -> None:
    summary = "rank codecs, block shapes and layouts for an array, by sampling it"
    parser = commands.add_parser("advise", help=summary, description=summary)
    parser.add_argument("file", help=INPUT_HELP)
    add_input_arguments(parser)
    parser.add_argument("--order", type=str.upper, choices=("C", "F"), help="of raw binary input")
    parser.add_argument("--tolerance", type=float, help="the largest error; by default, none")
    parser.add_argument(
        "--lossy", action="store_true", help="estimate the noise, and recommend a tolerance"
    )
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
    described = arguments.file, arguments.variable, arguments.shape, arguments.dtype
    with contextlib.ExitStack() as stack:
        values = None
        if not any((*described[1:], arguments.order)):
            values = stack.enter_context(open_dataset(arguments.file, even_of_one_field=False))
        if values is None:
            values = stack.enter_context(open_array(*described, order=arguments.order or "C"))
        if arguments.order and not getattr(values, "is_raw", False):
            raise ValueError(f"{arguments.file} says what its order is; --order is for raw binary")
        asked = {name: vars(arguments)[name] for name in ("tolerance", "lossy", "access", "memory")}
        advice = advise(values, **asked)
    print(advice)
    if figure:
        advice.plot(figure if isinstance(advice, dict) else figure.subplots())
        figure.savefig(arguments.plot)
