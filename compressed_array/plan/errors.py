"""Floating-point warnings, given once for a statement however many tiles meet them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._warnings import warn


class ErrorsOnce:
    """A context that holds back the warnings of `np.errstate` until its end."""

    def __init__(self) -> None:
        self._lines: dict[str, None] = {}
        modes: Any = _logging(np.geterr())
        self._state = np.errstate(call=self, **modes) if np.geterrcall() is None else np.errstate()

    def write(self, line: str) -> None:
        self._lines[line.removeprefix("Warning: ").strip()] = None

    def __enter__(self) -> None:
        self._state.__enter__()

    def __exit__(self, *raised: Any) -> None:
        self._state.__exit__(*raised)
        if raised[0] is None:
            for message in self._lines:
                warn(message, RuntimeWarning)


class Unreported(ErrorsOnce):
    """A context for computing samples of values whose own turn, and warnings, come later."""

    def __init__(self) -> None:
        self._lines, self._state = {}, np.errstate(call=self, all="log")

    def write(self, line: str) -> None:
        pass


def _logging(modes: Mapping[str, Any]) -> dict[str, Any]:
    return {kind: "log" if mode == "warn" else mode for kind, mode in modes.items()}


def present_modes() -> dict[str, Any]:
    """Return the user's own error modes."""
    modes: dict[str, Any] = dict(np.geterr())
    if "log" in modes.values() and isinstance(np.geterrcall(), ErrorsOnce):
        return {kind: "warn" if mode == "log" else mode for kind, mode in modes.items()}
    return modes


def under_modes(modes: Mapping[str, Any]) -> Any:
    """Return the context of an operation that was called under these modes."""
    if isinstance(np.geterrcall(), Unreported):
        return np.errstate()
    return np.errstate(**(_logging(modes) if isinstance(np.geterrcall(), ErrorsOnce) else modes))


def errors_can_wait() -> bool:
    """Return whether `np.errstate` lets a floating-point error pass with a warning at most."""
    return all(mode in ("ignore", "warn") for mode in present_modes().values())
