"""The ndarray methods that compute, and those that convert to Python's own types."""

import contextlib
import operator
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..codecs.base import Array
from ..engine.flash_store import FlashStore
from ..plan.elementwise import Elementwise
from ..plan.execute import read_all, to_dense
from ..plan.graph import Returning
from ..plan.layout import Layout, as_shape
from ..plan.sources import fetch
from ..plan.targets import check_fits
from ..plan.tiles import runs_of
from . import growth
from .buffer import Buffer
from .exporting import as_ndarray, exported
from .indexing import in_ram
from .limits import small_bytes
from .results import result_buffer
from .storage_options import StorageOptions, plan_storage
from .views import Views


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    own = getattr(np.ndarray, function.__name__)

    def method(*args: Any, **kwargs: Any) -> Any:
        return args[0]._method(function, own, args, kwargs, function)

    method.__name__ = function.__name__
    method.__doc__ = f"Return ``numpy.{function.__name__}(self, ...)``."
    return method


def _as_scalar(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def method(self: Any) -> Any:
        # Any other size is an error, which needs no values.
        return convert(self._dense() if self.size == 1 else self._layout.stand_in())

    return method


class Methods(Views):
    """Each means what it does on an ndarray."""

    all, any = _as_method(np.all), _as_method(np.any)
    argmax, argmin = _as_method(np.argmax), _as_method(np.argmin)
    argpartition, argsort = _as_method(np.argpartition), _as_method(np.argsort)
    cumprod, cumsum = _as_method(np.cumprod), _as_method(np.cumsum)
    max, min = _as_method(np.max), _as_method(np.min)
    mean, std, var = _as_method(np.mean), _as_method(np.std), _as_method(np.var)
    prod, sum, trace = _as_method(np.prod), _as_method(np.sum), _as_method(np.trace)
    dot, nonzero, round = _as_method(np.dot), _as_method(np.nonzero), _as_method(np.round)
    take = _as_method(np.take)
    searchsorted = _as_method(np.searchsorted)

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
        """Return the values limited to an interval."""
        return np.clip(self, min, max, out, **kwargs)

    def repeat(self: Any, repeats: Any, axis: Any = None) -> Any:
        """Return ``numpy.repeat(self, ...)``."""
        return np.repeat(self, repeats, axis)

    def choose(self: Any, *choices: Any, out: Any = None, mode: Any = "raise") -> Any:
        """Return, for each element, that of the choice which it numbers."""
        return np.choose(self, choices[0] if len(choices) == 1 else choices, out, mode)

    def compress(self: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
        """Return the slices along an axis where `condition` holds."""
        return np.compress(condition, self, axis, out)

    def conjugate(self: Any, out: Any = None, /) -> Any:
        """Return the complex conjugate; for real numbers, the array itself."""
        return self if self.dtype.kind in "biuf" and out is None else np.conjugate(self, out)

    conj = conjugate

    def matvec(self: Any, x: Any) -> Array:
        """Return ``self @ x`` as an ndarray. It makes a matrix an operator for SciPy's solvers."""
        return np.array(self @ x)

    def rmatvec(self: Any, x: Any) -> Array:
        """Return ``self.conj().T @ x`` as an ndarray, for the same solvers."""
        return np.array(self.T @ np.conjugate(x)).conj()

    rmatmat = rmatvec

    def fill(self, value: Any) -> None:
        """Set every element to a scalar."""
        cell = np.empty((), self.dtype)
        cell.fill(value)
        self[...] = cell

    def put(self: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
        """Assign to the elements at flat indices."""
        np.put(self, indices, values, mode)

    def sort(self: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Sort in place."""
        self._check_writeable("sort array")
        self[...] = np.sort(self, operator.index(axis), *args, **kwargs)

    def partition(self: Any, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Partition in place."""
        self._check_writeable("partition array")
        self[...] = np.partition(self, kth, operator.index(axis), *args, **kwargs)

    def byteswap(self, inplace: bool = False) -> Any:
        """Reverse the bytes of each element; not in place on a lossy array."""
        swap = Returning(lambda tile: tile.byteswap())
        values = Elementwise(swap, [self._snapshot()], self.shape, self.dtype)
        swapped = in_ram(result_buffer(values))
        if not inplace:
            return swapped
        if self._buffer.codec.is_lossy(self._buffer.dtype):
            raise ValueError("the bytes of a lossy array are read-only")
        self[...] = swapped
        return self

    def resize(self, *new_shape: Any, refcheck: bool = True) -> None:
        """Change the shape in place, cutting the elements short or adding zeros."""
        if not new_shape or new_shape[0] is None:
            return
        shape = as_shape(new_shape[0] if len(new_shape) == 1 else new_shape)
        size = np.broadcast_to(False, shape).size
        if not self.flags.forc:
            raise ValueError("resize only works on single-segment arrays")
        order = -1 if self.flags.fnc else 1  # elements keep their places in memory
        layout = Layout.contiguous(shape[::order], self.dtype)
        layout = layout if order == 1 else layout.transpose()
        only_rows = len(shape) == self.ndim > 0 and shape[1:] == self.shape[1:] and self._is_whole()
        if size == self.size and not (only_rows and shape != self.shape and self.base is None):
            self._layout = layout._replace(offset=self._layout.offset)
            return
        growth.check_owner(self, "resize")
        if refcheck and growth.has_views(self):
            raise ValueError(
                "cannot resize an array that has views; use np.resize or refcheck=False"
            )
        if only_rows:
            growth.resize(self, shape[0])
            return
        buffer = self._buffer
        # A copy of a flash array also reads from the file, but is an array in RAM.
        if isinstance(buffer.settings.store, FlashStore):
            raise ValueError(
                "an array on flash can be resized only along its first axis: for another shape, "
                "create a file and assign to it"
            )
        old, kept = buffer.settings, slice(min(size, self.size))
        settings: StorageOptions = {
            "transposed": old.grid.transposed,
            "cache_bytes": old.cache_bytes,
        }
        exact = in_ram(Buffer(plan_storage(shape[::order], self.dtype, settings).in_ram()))
        exact.reshape(-1)[kept] = self.ravel("K")[kept]
        blocks = exact._buffer.stored().copy()
        blocks.coder.codec, blocks.is_pinned = buffer.codec, old.is_pinned
        self._attach(in_ram(Buffer(blocks))._made_of(self)._buffer, layout, True)
        self._buffer.attributes = buffer.attributes

    def setflags(self, write: Any = None, align: Any = None, uic: Any = None) -> None:
        """Set `flags.writeable`."""
        np.empty(0).setflags(align=align, uic=uic)
        if write is not None:
            self._set_writeable(bool(write))

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        """Return the array itself: the only device is ``"cpu"``."""
        np.empty(0).to_device(device, stream=stream)
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return as_ndarray(self, dtype, copy, sys._getframe().f_back)

    # pandas takes only ndarrays and its own types for masks; any other would be read as labels.
    _typ = "npy_extension"

    def to_numpy(self) -> Array:
        """Return ``np.asarray(self)``; pandas and xarray ask for the values by this name.

        Examples
        --------
        >>> ca.ones(2).to_numpy()
        array([1., 1.])
        """
        return as_ndarray(self, caller=sys._getframe().f_back)

    def _exported(self, is_general: bool) -> Array:
        return exported(self, is_general, sys._getframe().f_back)

    def _dense(self) -> Array:
        if self.nbytes <= small_bytes():
            values = self._values()
            if not values.flags.owndata or self.flags.fnc:
                return values.copy("F" if self.flags.fnc else "C")
            return values
        if not self.flags.fnc:
            return to_dense(self._source())
        # NumPy's functions go by memory order, as in `np.array(a.T).ravel("K")`.
        check_fits(self.nbytes, "a dense copy", "work on slices of the array instead")
        dense = np.empty(self.shape, self.dtype, "F")
        read_all(self.T._source(), dense.T)
        return dense

    def item(self, *index: Any) -> Any:
        """Return one element as a Python scalar."""
        self._layout.stand_in().item(*index)
        point = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
        if len(point) != self.ndim:
            return self.flat[point[0] if point else 0].item()
        return self[tuple(point)].item()

    def tolist(self) -> Any:
        """Return nested lists of Python scalars."""
        self._note_leaving()
        return self._dense().tolist()

    def _runs(self) -> Iterator[Array]:
        """Yield the values in C order, a part at a time."""
        self._note_leaving()
        source = self._snapshot()
        return (fetch(source, region) for region in runs_of(source))

    def tobytes(self, order: Any = "C") -> bytes:
        """Return the uncompressed bytes."""
        check_fits(2 * self.nbytes, "tobytes", "use tofile")
        axes = self._axis_order("C" if str(order).upper() == "K" else order)
        return b"".join([run.tobytes() for run in self.transpose(axes)._runs()])

    def tofile(self, fid: Any, /, sep: str = "", format: str = "%s") -> None:
        """Write the uncompressed values in C order, a part at a time."""
        self._check_readable()
        with contextlib.ExitStack() as stack:
            if isinstance(fid, str | bytes | os.PathLike):
                fid = stack.enter_context(open(fid, "wb"))
            for position, run in enumerate(self._runs()):
                if position and sep:
                    np.frombuffer(sep.encode(), np.uint8).tofile(fid)
                run.tofile(fid, sep, format)

    def dumps(self) -> bytes:
        """Return the array's pickle."""
        return pickle.dumps(self)

    def dump(self, file: Any) -> None:
        """Write the array's pickle to a path or an open file."""
        if isinstance(file, str | os.PathLike):
            Path(file).write_bytes(self.dumps())
        else:
            pickle.dump(self, file)

    __bool__, __int__, __float__ = _as_scalar(bool), _as_scalar(int), _as_scalar(float)
    __complex__, __index__ = _as_scalar(complex), _as_scalar(operator.index)

    def __bytes__(self) -> bytes:
        return self.tobytes()

    def __format__(self, specification: str) -> str:
        if self.shape:
            return super().__format__(specification)
        return format(self[()], specification)
