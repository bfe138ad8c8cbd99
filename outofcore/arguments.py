"""Checks of counts and choices, whose errors name the argument."""

import operator
from typing import Any


def whole_number(value: Any, name: str, least: int) -> int:
    """Return `value` as an int of at least `least`, or raise an error that names the argument."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if (number := operator.index(value)) < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def whole_numbers(values: Any, name: str, least: int) -> tuple[int, ...]:
    """Return the like for each of `values`; one number counts as a sequence of one."""
    listed = values if hasattr(values, "__iter__") else [values]
    return tuple(whole_number(value, f"each entry of {name}", least) for value in listed)


def one_of(value: Any, name: str, *choices: str) -> str:
    """Return `value` in lower case, or raise an error that lists the choices."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value.lower()
