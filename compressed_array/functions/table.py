"""Which NumPy calls have an implementation here. Each family's module fills in its own."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

Handler = TypeVar("Handler", bound=Callable[..., Any])
Kind = Literal["blockwise", "view", "metadata", "dense, then compressed"]


class Implementation(NamedTuple):
    """It takes NumPy's arguments, and returns NotImplemented to ask for the dense fallback."""

    call: Callable[..., Any]
    kind: Kind


FUNCTIONS: dict[Callable[..., Any], Implementation] = {}

UFUNC_METHODS: dict[str, Callable[..., Any]] = {}
"""By the method's name; each takes the ufunc, then its arguments, with `out` as a tuple."""

GUFUNCS: dict[np.ufunc, Callable[..., Any]] = {}
"""Calls of ufuncs that have core dimensions; each takes the arguments, with `out` as a tuple."""


def implements(*functions: Any, kind: Kind = "blockwise") -> Callable[[Handler], Handler]:
    """Register a handler for NumPy functions; None stands for one that this NumPy lacks."""

    def register(handler: Handler) -> Handler:
        FUNCTIONS.update(dict.fromkeys(filter(None, functions), Implementation(handler, kind)))
        return handler

    return register


def reuses(*functions: Any, kind: Kind = "blockwise") -> None:
    """Register NumPy's own code, for functions that only call what compressed arrays have."""
    for function in functions:
        implements(function, kind=kind)(function._implementation)
