"""Sizes in bytes, as people write them."""

import numbers
import re
from fractions import Fraction

_SIZE = re.compile(r"(\d+\.?\d*(?:e\+?\d{1,2})?|\.\d+)\s*(?:([kmgtp])(i?)(b?)|b|bytes?)?", re.I)


def parse_size(size: object, name: str) -> int:
    """Return the bytes in `size`: "2GiB" and "2G" are powers of 1024, "2GB" a power of 1000."""
    if isinstance(size, numbers.Real) and not isinstance(size, bool):
        if not 0 <= float(size) < float("inf"):
            raise ValueError(f"{name} must be a finite number of bytes, not negative; got {size!r}")
        return int(float(size))
    if not isinstance(size, str):
        raise TypeError(f"{name} must be a number of bytes or a string like '256MiB', not {size!r}")
    match = _SIZE.fullmatch(size.strip())
    if match is None:
        raise ValueError(f"{name}={size!r} is not a size; write one like '256MiB' or '1.5GB'")
    number, prefix, binary, byte = match.groups()
    power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
    return int(Fraction(number) * (1000 if byte and not binary else 1024) ** power)


def format_size(nbytes: float) -> str:
    """Return `nbytes` in the largest binary unit that it fills, such as "1.5 GiB"."""
    units = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
    power = min(max(int(nbytes).bit_length() - 1, 0) // 10, len(units) - 1)
    return f"{nbytes / 1024**power:.4g} {units[power]}"


def round_up(size: int, unit: int) -> int:
    """Return the least multiple of `unit` that is at least `size`."""
    return size + -size % unit
