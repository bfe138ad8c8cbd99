"""The `compressed-array` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence

# Each is a module here with `add_commands(commands)`, whose parsers set a `run(arguments)` default.
_COMMAND_MODULES = ("demo", "inspection", "convert", "advise", "stencil")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status; an error is one line on standard error."""
    parser = argparse.ArgumentParser(
        prog="compressed-array", description="Arrays that stay compressed in RAM or live on flash."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMAND_MODULES:
        importlib.import_module(f"{__name__}.{name}").add_commands(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments) or 0)
    except (OSError, ValueError, TypeError, MemoryError, ImportError) as error:
        print(f"compressed-array: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("compressed-array: interrupted", file=sys.stderr)
        return 130
