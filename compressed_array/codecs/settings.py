"""The ways to state an error bound, which the lossy codecs share."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from .._options import positive_number


def one_setting(codec_name: str, **given: Any) -> dict[str, float]:
    """Return the one setting that isn't None, as a positive number."""
    chosen = {name: value for name, value in given.items() if value is not None}
    if len(chosen) != 1:
        raise ValueError(
            f"{codec_name} takes exactly one of {', '.join(given)}; "
            f"it was given {' and '.join(chosen) or 'none'}"
        )
    settings = {name: positive_number(value, name) for name, value in chosen.items()}
    if settings.get("pointwise_relative", 0) >= 1:
        raise ValueError(f"pointwise_relative must be below 1, not {given['pointwise_relative']!r}")
    return settings


def refers_to_range(settings: Mapping[str, float]) -> bool:
    """Return whether the bound depends on the range of the array's data."""
    return "relative" in settings or "psnr" in settings


def tolerance_from_range(
    settings: Mapping[str, float], value_range: Callable[[], tuple[float, float]] | None
) -> float:
    """Return the absolute bound that `relative` or `psnr` stands for; 0 if the data don't vary."""
    ((name, setting),) = settings.items()
    if value_range is None:
        raise ValueError(
            f"{name} refers to the range of the array's data, and here there is no data to take a "
            "range from: give tolerance instead, or create the array from its values"
        )
    low, high = map(float, value_range())
    # The PSNR is met even if every element is off by the whole tolerance.
    fraction = setting if name == "relative" else 10 ** (-setting / 20)
    if not low < high:
        return 0.0
    if high - low > sys.float_info.max:
        return min(fraction * high - fraction * low, sys.float_info.max)
    return min(fraction * (high - low), sys.float_info.max)
