"""What the layers above supply to the array class when they are imported."""

from collections.abc import Callable
from typing import Any

HOOKS: dict[str, Callable[..., Any]] = {}
"""By the name of the method or operation that each one serves."""
