"""The `compressed-array` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

# Each is a module here with `add_commands(commands)`, whose parsers set a `run(arguments)` default.
_COMMAND_MODULES = ("demo", "inspection", "convert", "matmul", "advise", "stencil")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see --help\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status; an error is one line on standard error."""
    parser = _Parser(
        prog="compressed-array", description="Arrays that stay compressed in RAM or live on flash."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMAND_MODULES:
        importlib.import_module(f"{__name__}.{name}").add_commands(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments) or 0)
    # netCDF4 and zarr report damaged input as a RuntimeError.
    except (OSError, ValueError, TypeError, MemoryError, ImportError, RuntimeError) as error:
        print(f"compressed-array: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("compressed-array: interrupted", file=sys.stderr)
        return 130
