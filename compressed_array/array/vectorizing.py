"""`np.vectorize` a run at a time, though NumPy hands its calls to nobody.

It would make a Python object of every element at once. So when it asks an array for its values, it
gets a stand-in that takes no memory, and whose `__array_ufunc__` then receives the whole job.
"""

import functools
import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from .._options import current_options
from ..codecs.base import Array
from ..engine.regions import Shape
from ..plan.sources import Dense, broadcast, fetch
from ..plan.tiles import runs_of, tile_bytes
from .base import ArrayBase

_OBJECT_BYTES = 32  # a float, and the pointer to it
_FIRST, _ELEMENTS, _CORES = (
    f"vectorize.{name}"
    for name in ("_get_ufunc_and_otypes", "_vectorize_call", "_vectorize_call_with_signature")
)


def takes_stand_in(array: Any, caller: FrameType | None) -> bool:
    """Return whether it is `np.vectorize` that asks, for one of its arguments, and a large one."""
    if (frame := _method_of(caller)) is None or array.size * _OBJECT_BYTES <= tile_bytes():
        return False
    # Another library's array could take the call first, and the stand-in for values.
    arguments = frame.f_locals.get("args", ())
    is_ours = all(
        type(x) is np.ndarray or isinstance(x, ArrayBase | np.generic) or not _has_protocols(x)
        for x in arguments
    )
    return is_ours and any(x is array for x in arguments) and _is_understood()


def _has_protocols(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__array_ufunc__")


def _method_of(frame: FrameType | None) -> FrameType | None:
    """Return the frame of the method of `np.vectorize` that is calling, if one is."""
    if frame is None or not frame.f_code.co_qualname.startswith("vectorize."):
        return None
    if frame.f_code.co_name in ("<listcomp>", "<genexpr>"):
        return _method_of(frame.f_back)
    is_numpys = type(frame.f_locals.get("self")) is np.vectorize  # a subclass may do anything
    return frame if is_numpys and frame.f_code.co_qualname in (_FIRST, _ELEMENTS, _CORES) else None


@functools.cache
def _is_understood() -> bool:
    """Return whether this NumPy makes of stand-ins what it makes of the values."""
    values = np.arange(6.0).reshape(2, 3) + 1

    class Trial:
        def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
            caller = sys._getframe(1)
            return stand_in(values, caller) if _method_of(caller) else np.array(values, dtype)

    functions = [
        np.vectorize(divmod),
        np.vectorize(pow, otypes="i"),
        np.vectorize(np.multiply, signature="(n),()->(n)"),
    ]
    try:
        return all(np.array_equal(f(Trial(), 2), f(values, 2)) for f in functions)
    except Exception:
        return False


def stand_in(array: Any, caller: FrameType | None) -> Array:
    """Return an ndarray of this shape that repeats the first element."""
    frame = _method_of(caller)
    assert frame is not None
    first, method = np.array(array[(slice(1),) * array.ndim]), frame.f_code.co_qualname
    values = np.broadcast_to(first.astype(object) if method == _ELEMENTS else first, array.shape)
    if method == _FIRST:  # it tries the function on the first element
        return values
    receiver = values.view(_StandIn)
    receiver.array = array
    return receiver


class _StandIn(np.ndarray[Any, Any]):
    array: Any

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        dtypes = sys._getframe(1).f_locals["otypes"]
        results = _mapped(ufunc, [getattr(x, "array", x) for x in inputs], dtypes)
        return results[0] if ufunc.nout == 1 else tuple(results)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is not np.broadcast_to:
            return super().__array_function__(function, types, args, kwargs)
        return _Cores(np.broadcast_to(self.array, args[1]))


class _Cores:
    """An argument of a function with a signature, which is called on one index at a time."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, index: tuple[int, ...]) -> Any:
        values = self._array[index]
        return values if np.isscalar(values) else np.broadcast_to(np.array(values), values.shape)


def _mapped(ufunc: np.ufunc, arrays: Sequence[Any], dtypes: Sequence[Any]) -> list[Array]:
    """Call a ufunc of objects on each element in NumPy's order, and cast its results."""
    shape = np.broadcast_shapes(*[x.shape for x in arrays])
    matrices = [x for x in arrays if sum(n > 1 for n in x.shape) > 1]
    if matrices and all(x.flags.fnc for x in matrices):
        turned = [x[(None,) * (len(shape) - x.ndim)].T for x in arrays]
        return [result.T for result in _mapped(ufunc, turned, dtypes)]
    results = [_Result(shape, dtype) for dtype in dtypes]
    for parts in _runs(arrays, shape, tile_bytes() // _OBJECT_BYTES):
        found = ufunc(*[part.astype(object) for part in parts])
        for result, values in zip(results, [found] if ufunc.nout == 1 else found, strict=True):
            result.append(values)
    return [result.finished() for result in results]


def _runs(arrays: Sequence[Any], shape: Shape, length: int) -> Iterator[list[Array]]:
    """Yield the same few elements of each array, in C order; at least once."""
    if 0 in shape:
        yield [np.empty(0, x.dtype) for x in arrays]
        return
    given = [x._snapshot() if isinstance(x, ArrayBase) else Dense(np.asarray(x)) for x in arrays]
    sources = [broadcast(source, shape) for source in given]
    for region in runs_of(max(sources, key=lambda s: (type(s) is not Dense, s.width))):
        parts = [fetch(source, region).reshape(-1) for source in sources]
        for start in range(0, len(parts[0]), length):
            yield [part[start : start + length] for part in parts]


class _Result:
    """An ndarray that is filled in C order. A large one is a private map of a temporary file."""

    def __init__(self, shape: Shape, dtype: Any) -> None:
        self._shape, self._dtype, self._count = shape, np.dtype(dtype), 0
        self._parts: list[Array] = []
        self._flat = self._file = None
        if self._dtype.kind not in "biufc":  # the values may yet decide a string's length
            return
        if math.prod(shape) * self._dtype.itemsize > current_options().memory // 2:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        else:
            self._flat = np.empty(math.prod(shape), dtype)

    def append(self, objects: Array) -> None:
        values = np.asarray(objects, self._dtype)
        if self._file is not None:
            self._file.write(values.data)
        elif self._flat is not None:
            self._flat[self._count : self._count + len(values)] = values
        else:
            self._parts.append(values)
        self._count += len(values)

    def finished(self) -> Array:
        if self._file is not None:
            with self._file as file:
                file.flush()
                return np.asarray(np.memmap(file, self._dtype, "c", shape=self._shape))
        flat = np.concatenate(self._parts) if self._flat is None else self._flat
        return flat.reshape(self._shape)
