"""The register of programs.

A program is a generator function of `make` and its sizes. It builds its inputs, passing the arrays
that a user would compress through `make`; yields once, which starts the clock; and returns a tuple
of results. Where a whole run would take minutes, its last size cuts the outer loop short.
"""

import dataclasses
from collections.abc import Callable

PROGRAMS = {}


@dataclasses.dataclass(frozen=True)
class Program:
    function: Callable
    sizes: dict  # the arguments after `make`, for "tiny" (tests), "small" and "large" (256 MiB up)
    smooth: bool  # its floats are fields that a user might store with a tolerance


def program(*, smooth=False, **sizes):
    def register(function):
        PROGRAMS[function.__name__] = Program(function, sizes, smooth)
        return function

    return register
