"""Attributes' values as JSON and back. Reading builds only the types named here."""

import datetime
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

TYPE_STRING = re.compile(r"[<>|][biufcSUVmM][0-9]{1,10}(\[[0-9]{0,10}[A-Za-z]{1,2}\])?")
"""The dtypes without fields that a file can hold."""

MOST_ARRAY_BYTES = 2**20
_DEEPEST = 32
_LONGEST_INTEGER_BITS = 4096

INVALID = (LookupError, TypeError, ValueError, OverflowError, RecursionError, AttributeError)
"""What taking a forged description apart may raise."""


def plain_dtype(text: Any) -> np.dtype[Any]:
    """Return the dtype that a file's type string names."""
    if not isinstance(text, str) or not TYPE_STRING.fullmatch(text):
        raise ValueError(f"{text!r} is not a dtype that a file can hold")
    return np.dtype(text)


def type_string(dtype: np.dtype[Any]) -> str:
    """Do the reverse of `plain_dtype`."""
    if not TYPE_STRING.fullmatch(dtype.str) or np.dtype(dtype.str) != dtype:
        raise TypeError(f"a file can't hold the dtype {dtype}")
    return dtype.str


def _array_to_json(values: Any) -> list[Any]:
    if isinstance(values, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; use .filled()")
    if values.nbytes > MOST_ARRAY_BYTES:
        raise ValueError(f"an array of {values.nbytes} bytes is past the limit of 1 MiB")
    values = np.asarray(values)
    return [type_string(values.dtype), list(values.shape), values.tobytes().hex()]


def _array_from_json(parts: Any) -> Any:
    dtype, shape, data = parts
    if not all(type(n) is int and n >= 0 for n in shape):
        raise ValueError("an array's shape is not whole numbers")
    return np.frombuffer(bytearray.fromhex(data), plain_dtype(dtype)).reshape(shape)


def to_json(value: Any, depth: int = 0) -> Any:
    """Return `value` as strict JSON, in which each object has one member that names its type."""
    if depth > _DEEPEST:
        raise ValueError(f"it is nested more than {_DEEPEST} deep")
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, str | bytes):
        return {"array" if isinstance(value, np.ndarray) else "scalar": _array_to_json(value)}
    if isinstance(value, int) and value.bit_length() > _LONGEST_INTEGER_BITS:
        raise ValueError(f"an integer has more than {_LONGEST_INTEGER_BITS} bits")
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, list | tuple):
        items = [to_json(item, depth + 1) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("a dict's keys must be strings")
        return {"map": {key: to_json(item, depth + 1) for key, item in value.items()}}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, complex):
        return {"complex": [to_json(value.real), to_json(value.imag)]}
    if isinstance(value, np.dtype):
        return {"dtype": type_string(value)}
    if type(value) in (datetime.datetime, datetime.date):
        return {type(value).__name__: value.isoformat()}
    raise TypeError(
        f"a file can't hold a {type(value).__name__}; use strings, numbers, dates, lists, dicts "
        "and small arrays"
    )


_READERS: dict[str, Callable[[Any], Any]] = {
    "array": _array_from_json,
    "scalar": lambda parts: _array_from_json(parts)[()],
    "float": float,
    "tuple": lambda items: tuple(map(from_json, items)),
    "map": lambda items: {key: from_json(item) for key, item in items.items()},
    "bytes": bytes.fromhex,
    "complex": lambda parts: complex(*map(from_json, parts)),
    "dtype": plain_dtype,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
}


def from_json(stored: Any) -> Any:
    """Do the reverse of `to_json`, or raise one of `INVALID`."""
    if isinstance(stored, list):
        return list(map(from_json, stored))
    if not isinstance(stored, dict):
        return stored
    ((kind, content),) = stored.items()
    return _READERS[kind](content)


def attributes_to_json(attributes: Mapping[Any, Any], owner: str = "") -> dict[str, Any]:
    """Return named values as a JSON object; an error names the one at fault."""
    stored = {}
    for name, value in attributes.items():
        if not isinstance(name, str):
            raise TypeError(f"an attribute's name must be a string, not {name!r}")
        try:
            stored[name] = to_json(value)
        except (TypeError, ValueError) as error:
            raise type(error)(f"the attribute {name!r}{owner} can't be saved: {error}") from None
    return stored


def attributes_from_json(stored: Any) -> dict[str, Any]:
    """Do the reverse of `attributes_to_json`, or raise one of `INVALID`."""
    return {name: from_json(value) for name, value in stored.items()}
