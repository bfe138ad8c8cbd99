"""Importing dependencies that are optional, or slow to load."""

import functools
import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Return the module, or raise an ImportError with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module}: pip install 'compressed-array[{extra}]' ({error})"
        ) from error


@functools.cache
def numcodecs() -> Any:
    """Return numcodecs, which would be a quarter of our import, and which floats seldom need."""
    return importlib.import_module("numcodecs")
