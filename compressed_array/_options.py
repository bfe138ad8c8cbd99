"""The `threads`, `memory` and `tolerance` options."""

import contextlib
import contextvars
import dataclasses
import math
import numbers
from collections.abc import Iterator
from typing import Any

from .outofcore.limits import default_threads, usable_memory
from .outofcore.sizes import parse_size


@dataclasses.dataclass(frozen=True)
class Options:
    """The options in force."""

    threads: int
    memory: int
    tolerance: float | None


_process_wide: dict[str, Any] = {}
_scoped: contextvars.ContextVar[Options | None] = contextvars.ContextVar("options", default=None)


_process_options: list[Options] = []
"""Empty until they are needed. Native code reads it too."""


def _find_process_options() -> Options:
    options = Options(**(_validated(threads=None, memory=None, tolerance=None) | _process_wide))
    _process_options[:] = [options]
    return options


def current_options() -> Options:
    """Return the options of the innermost `options` block, or else the process's."""
    return _scoped.get() or next(iter(_process_options), None) or _find_process_options()


def positive_number(value: Any, name: str) -> float:
    """Return `value` as a finite float above zero, or raise an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be finite and above zero, not {value!r}")
    return float(value)


def _validated(**given: Any) -> dict[str, Any]:
    for name, value in given.items():
        if name == "tolerance":
            given[name] = None if value is None else positive_number(value, name)
        elif name == "memory":
            given[name] = usable_memory() // 4 if value is None else parse_size(value, name)
            positive_number(given[name], name)
        elif name == "threads":
            if value is not None and not isinstance(value, numbers.Integral):
                raise TypeError(f"threads must be an integer, not {value!r}")
            given[name] = default_threads() if value is None else int(positive_number(value, name))
        else:
            raise TypeError(f"unknown option {name!r}; choose from threads, memory and tolerance")
    return given


@contextlib.contextmanager
def options(**settings: Any) -> Iterator[Options]:
    """Set options inside a `with` block, for this thread or task alone.

    Parameters
    ----------
    threads : int, optional
        The most threads that an operation uses, BLAS included, whose own limit it never raises.
        By default, the usable cores, or ``OMP_NUM_THREADS`` if that is less.
    memory : int or str, optional
        The ceiling for decoded data and scratch, such as ``"2GiB"``. By default, a quarter of the
        memory that the process may use.
    tolerance : float, optional
        The tolerance of every float result of an operator, a ufunc or a ``*_like`` call. By
        default results are exact. ``None`` restores any option's default.

    Examples
    --------
    >>> a = ca.CompressedArray([0.3, 100.2])
    >>> with ca.options(tolerance=0.25):
    ...     (a * 2).tolist()
    [0.5, 200.5]
    """
    chosen = dataclasses.replace(current_options(), **_validated(**settings))
    token = _scoped.set(chosen)
    try:
        yield chosen
    finally:
        _scoped.reset(token)


def set_options(**settings: Any) -> None:
    """Set options for the whole process or, inside an `options` block, until that block ends.

    Parameters
    ----------
    **settings
        ``threads``, ``memory`` and ``tolerance``, as for `options`.

    Examples
    --------
    >>> ca.set_options(memory="2GiB")
    >>> ca.set_options(memory=None)  # the default again
    """
    changes = _validated(**settings)
    if (scoped := _scoped.get()) is not None:
        _scoped.set(dataclasses.replace(scoped, **changes))
    else:
        _process_wide.update(changes)
        _process_options.clear()
