"""Warnings that point at the user's own line."""

import inspect
import types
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


def outer_frame() -> tuple[types.FrameType | None, int]:
    """Return the innermost frame outside this package, and the calls from it to this one."""
    frame, depth = inspect.currentframe(), 0
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith(_PREFIX):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the innermost frame outside this package."""
    warnings.warn(message, category, stacklevel=outer_frame()[1])
