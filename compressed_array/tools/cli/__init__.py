"""The `compressed-array` command."""

import argparse
import importlib.metadata
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

# Each is a module here with `add_commands(commands)`, whose parsers set a `run(arguments)` default.
_COMMAND_MODULES = ("demo", "inspection", "convert", "matmul", "advise", "stencil")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see --help\n")


def _report(message: object) -> None:
    print(f"compressed-array: {' '.join(str(message).split())}", file=sys.stderr)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    worded = isinstance(error, OSError | ValueError | TypeError | MemoryError | ImportError)
    return str(error) if worded and str(error) else f"{type(error).__name__}: {error}"


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status; an error is one line on standard error."""
    parser = _Parser(
        prog="compressed-array", description="Arrays that stay compressed in RAM or live on flash."
    )
    parser.add_argument(
        "--version", action="version", version=importlib.metadata.version("compressed-array")
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMAND_MODULES:
        importlib.import_module(f"{__name__}.{name}").add_commands(commands)
    arguments = parser.parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _report(f"warning: {message}")
            return int(arguments.run(arguments) or 0)
    except Exception as error:  # other libraries raise anything at all for damaged input
        if sys.flags.dev_mode:
            raise
        _report(_describe(error))
        return 1
    except KeyboardInterrupt:
        _report("interrupted")
        return 130
