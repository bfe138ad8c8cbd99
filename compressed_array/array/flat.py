"""`a.flat`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.regions import unravel


def _comparing(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: compare(self.base.ravel(), other)


class FlatIterator:
    """The elements of an array in C order, as `numpy.flatiter` gives them."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self.index = 0

    @property
    def coords(self) -> tuple[int, ...]:
        return tuple(unravel(self.index, self.base.shape))

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> "FlatIterator":
        return self

    def __next__(self) -> Any:
        if self.index >= self.base.size:
            raise StopIteration
        element = self.base[self.coords]
        self.index += 1
        return element

    def __getitem__(self, key: Any) -> Any:
        array, key = self._resolve(key)
        selected = array[key]
        return selected._exact_copy() if hasattr(selected, "_exact_copy") else selected

    def __setitem__(self, key: Any, value: Any) -> None:
        array, key = self._resolve(key)
        if isinstance(key, tuple):
            shape = np.shape(key[0])
        elif isinstance(key, slice):
            shape = array[key].shape
        else:
            marks = np.asarray(key)
            shape = (np.count_nonzero(marks),) if marks.dtype == bool else marks.shape
        if shape and np.ndim(value) and np.shape(value) != shape:
            # Values repeat or are cut short; they don't broadcast.
            if not np.size(value):
                return
            value = np.resize(np.asarray(value, self.base.dtype), shape)
        array[key] = value

    def _resolve(self, key: Any) -> tuple[Any, Any]:
        """Return a view of the base and a key for it that select the same elements."""
        if isinstance(key, tuple):
            if len(key) > 1:
                raise IndexError("too many indices for flat iterator")
            key = key[0] if key else ...
        key, base = slice(None) if key is ... else key, self.base
        if base._layout.reshape((base.size,)) is not None:
            return base.reshape(-1), key
        if isinstance(key, slice):
            return base, np.unravel_index(np.arange(*key.indices(base.size)), base.shape)
        np.broadcast_to(False, base.size)[key]  # raises as NumPy would
        flat = np.asarray(key)
        flat = np.flatnonzero(flat) if flat.dtype == bool else flat.astype(np.intp)
        return base, np.unravel_index(flat % base.size, base.shape)

    def copy(self) -> Any:
        return self.base.flatten()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.base.ravel().__array__(dtype, copy)

    __eq__, __ne__ = _comparing(operator.eq), _comparing(operator.ne)
    __lt__, __le__ = _comparing(operator.lt), _comparing(operator.le)
    __gt__, __ge__ = _comparing(operator.gt), _comparing(operator.ge)
