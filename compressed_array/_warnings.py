"""Warnings that point at the user's own line."""

import inspect
import warnings

_PREFIX = f"{__package__}."


class PerformanceWarning(UserWarning):
    """An operation gives the right answer, but at a needless cost in time or memory.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", ca.PerformanceWarning)
    """


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the innermost frame outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith(_PREFIX):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
