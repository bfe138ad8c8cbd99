"""The scalars of structured arrays, which in NumPy are views."""

from typing import Any

import numpy as np


class Record(np.void):  # type: ignore[misc]
    """One element, whose fields write through to the array: `a[0]["x"] = 1`."""

    _element: Any

    def __getitem__(self, key: Any) -> Any:
        plain = self._plain()[key]
        if not isinstance(plain, np.ndarray | np.void) or not hasattr(self, "_element"):
            return plain
        return self._element[self._field(key)][()]

    def __setitem__(self, key: Any, value: Any) -> None:
        if hasattr(self, "_element"):
            self._element[self._field(key)] = value
            value = self._element._dense()[self._field(key)]
        super().__setitem__(key, value)

    def _field(self, key: Any) -> Any:
        return key if isinstance(key, str | list) else self._element.dtype.names[key]

    def _plain(self) -> Any:
        return np.frombuffer(bytearray(self.tobytes()), self.dtype)[0]

    @property
    def dtype(self) -> Any:
        return np.dtype((np.void, super().dtype))

    def __repr__(self) -> str:
        return repr(self._plain())

    def __reduce__(self) -> Any:
        return self._plain().__reduce__()


def record_of(element: Any) -> Any:
    """Return the scalar for a 0-d view of a structured array."""
    record: Any = element._dense().view((Record, element.dtype))[()]
    record._element = element
    return record
