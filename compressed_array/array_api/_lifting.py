"""Making a function of the standard from one that takes compressed arrays."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ._array import call

Function = Callable[..., Any]

_EXAMPLE_INPUTS = {
    "x": "[[0.75, 0.25], [0.25, 0.5]]",
    "v": "[3.0, 1.0, 2.0]",
    "k": "[1, 0, 1]",
    "z": "[1 + 2j, 3j]",
}
_DOCSTRING = """{summary}

Parameters and results are those of `{name}` in the Python array API standard.

Examples
--------
>>> import compressed_array.array_api as xp
{inputs}>>> result = xp.{name}({arguments})
"""


def lift(name: str, function: Function, arguments: str, summary: str) -> Function:
    """Return `function` for wrappers, with an example that passes it `arguments`.

    Examples
    --------
    >>> import compressed_array.array_api as xp
    >>> lift("flip", np.flip, "v", "Reverse.")(xp.arange(3)).compressed.tolist()
    [2, 1, 0]
    """

    @functools.wraps(function, assigned=(), updated=())
    def lifted(*args: Any, **kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    words = set("".join([c if c.isalnum() or c == "=" else " " for c in arguments]).split())
    inputs = [f">>> {n} = xp.asarray({v})\n" for n, v in _EXAMPLE_INPUTS.items() if n in words]
    lifted.__doc__ = _DOCSTRING.format(
        summary=summary, name=name, inputs="".join(inputs), arguments=arguments
    )
    lifted.__module__, _, lifted.__name__ = f"{__package__}.{name}".rpartition(".")
    lifted.__qualname__ = lifted.__name__
    return lifted


def as_numpy(name: str, arguments: str = "x") -> Function:
    """Return the NumPy function of this name, where that follows the standard."""
    function = operator.attrgetter(name)(np)
    return lift(name, function, arguments, f"Return ``numpy.{name}`` as compressed arrays.")


def standard(arguments: str, prefix: str = "") -> Callable[[Function], Function]:
    """Decorate a function that differs from NumPy's; it sees compressed arrays."""
    return lambda f: lift(prefix + f.__name__, f, arguments, f.__doc__ or "")
