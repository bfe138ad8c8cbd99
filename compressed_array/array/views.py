"""The methods that return views, and those that return copies."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..codecs import Lossless, Quantize
from ..plan.layout import Layout, as_shape, resolve_shape
from ..plan.sources import Dense
from .buffer import Buffer
from .exporting import as_ndarray
from .flat import FlatIterator
from .indexing import Indexing, in_ram
from .inputs import converted
from .limits import fused_bytes
from .results import result_buffer
from .rounding import Lineage
from .storage_options import check_dtype

Method = TypeVar("Method", bound=Callable[..., Any])


def _one_or_many(arguments: tuple[Any, ...]) -> Any:
    """Accept both `f(2, 3)` and `f((2, 3))`."""
    return arguments[0] if len(arguments) == 1 else arguments


def _numpys_when_resident(method: Method) -> Method:
    """Let the ndarray's method of this name work out the view of a resident array."""
    own = getattr(np.ndarray, method.__name__)

    @functools.wraps(method)
    def quick(*args: Any, **kwargs: Any) -> Any:
        return args[0]._method(np.reshape, own, args, kwargs, method)

    return cast(Method, quick)


class Views(Indexing):
    """Views write through to the array they come from, exactly where NumPy's do."""

    def _axis_order(self, order: Any) -> list[int]:
        """Return the axes, slowest first, that one of NumPy's orders goes through."""
        np.empty(0).ravel(order)
        letter, axes = (order or "C").upper(), list(range(self.ndim))
        if letter == "K":
            return sorted(axes, key=lambda axis: -abs(self.strides[axis]) or -np.inf)
        return axes[::-1] if letter == "F" or (letter == "A" and self.flags.fnc) else axes

    @_numpys_when_resident
    def transpose(self, *axes: Any) -> Self:
        """Return a view with the axes permuted; by default, reversed."""
        order = _one_or_many(axes) if axes else None
        if order is not None:
            if len(order := as_shape(order)) != self.ndim:
                raise ValueError("axes don't match array")
            order = normalize_axis_tuple(order, self.ndim)
        return self._view(self._layout.transpose(order))

    @property
    def mT(self) -> Self:
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise ValueError("matrix transpose with ndim < 2 is undefined")
        return self.swapaxes(-1, -2)

    @_numpys_when_resident
    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """Return a view with two axes swapped."""
        order = list(range(self.ndim))
        first, second = (normalize_axis_index(axis, self.ndim) for axis in (axis1, axis2))
        order[first], order[second] = second, first
        return self._view(self._layout.transpose(order))

    @_numpys_when_resident
    def squeeze(self, axis: Any = None) -> Self:
        """Return a view without axes of length 1."""
        shape = self._layout.stand_in().squeeze(axis).shape
        return self.reshape(shape)  # type: ignore[no-any-return]

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Self:
        """Return a read-only view of a diagonal."""
        self._layout.stand_in().diagonal(offset, axis1, axis2)
        layout = self._layout.diagonal(operator.index(offset), axis1 % self.ndim, axis2 % self.ndim)
        view = self._view(layout)
        view._writeable = False
        return view

    @_numpys_when_resident
    def reshape(self, *shape: Any, order: Any = "C", copy: bool | None = None) -> Any:
        """Return the elements under a new shape: a view where NumPy gives one, or else a copy."""
        if not shape:
            raise TypeError("reshape() takes exactly 1 argument (0 given)")
        wanted = self.shape if shape[0] is None else resolve_shape(_one_or_many(shape), self.size)
        if str(order).upper() == "K":
            raise ValueError("order 'K' is not permitted for reshaping")
        if order != "C":
            self._axis_order(order)
        letter = str(order).upper()
        if letter == "F" or (letter == "A" and self.flags.fnc):
            return self.T.reshape(wanted[::-1], copy=copy).T
        if not copy and (layout := self._layout.reshape(wanted)) is not None:
            return self._view(layout)
        if copy is not None and not copy:
            raise ValueError("Unable to avoid creating a copy while reshaping.")
        return self._exact_copy().reshape(wanted)

    @_numpys_when_resident
    def ravel(self, order: Any = "C") -> Any:
        """Return the elements in one dimension: a view if they are contiguous, or else a copy."""
        turned = self if order == "C" else self.transpose(self._axis_order(order))
        return turned.reshape(-1, copy=not turned._layout.is_contiguous() or None)

    @_numpys_when_resident
    def flatten(self, order: Any = "C") -> Any:
        """Return a copy in one dimension."""
        return self.transpose(self._axis_order(order)).reshape(-1, copy=True)

    def _exact_copy(self) -> Any:
        """Return a copy that isn't `copy()`, and so doesn't inherit a tolerance."""
        return in_ram(result_buffer(self._snapshot()))._made_of(self)

    def copy(self, order: Any = "C") -> Any:
        """Return a copy in RAM with the same codec. It shares encoded blocks until written to."""
        axes = [] if order == "C" else self._axis_order(order)
        if axes != sorted(axes):
            return self.transpose(axes).copy()._owning(np.argsort(axes).tolist())
        buffer = self._buffer
        is_quick = buffer.plain is not None and buffer.is_ordinary and self.ndim
        if is_quick and self.nbytes <= fused_bytes():
            return self._result(self._values().copy())
        if self._is_whole():
            Lineage.of(self)  # the values are used, and both arrays remember it
            return in_ram(buffer.copy())
        same_rounding = self.dtype.kind in "fc" and not self._locked
        keeps = same_rounding or self.dtype == self._buffer.dtype
        codec = self._buffer.codec if keeps else None
        if self._is_at_hand(fused_bytes()) and (
            codec is None or type(codec) in (Lossless, Quantize)
        ):
            return in_ram(Buffer.resident(self._values().copy(), codec))._made_of(self)
        values = self._snapshot()
        # Left deferred, a small part would keep all of its array alive.
        now = not values.on_flash and 2 * self.nbytes < self._buffer.readable().nbytes
        return in_ram(result_buffer(values, now, codec))._made_of(self)

    def _owning(self, axes: list[int]) -> Self:
        """Transpose a new array in place."""
        self._layout = self._layout.transpose(axes)
        return self

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def astype(
        self,
        dtype: Any,
        order: Any = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        """Return the values cast to `dtype`, exactly: the result has no tolerance."""
        wanted = np.dtype(dtype)
        is_plain = wanted.kind in "biufc" and self.dtype.kind in "biufc" and order == "K" and copy
        is_plain = is_plain and self.ndim > 0
        if is_plain and self._is_at_hand(
            fused_bytes() * self.itemsize // max(self.itemsize, wanted.itemsize)
        ):
            return self._result(self._values().astype(wanted, "C", casting))
        text_to_time = self.dtype.kind in "SU" and wanted.kind in "mM"
        if wanted.hasobject or wanted.shape or text_to_time or casting == "same_value":
            # The result can't be compressed, or its dtype depends on the values.
            dense = np.asarray(self).astype(dtype, order, casting)
            return dense if wanted.hasobject else in_ram(result_buffer(Dense(dense)))
        if not (self.dtype.kind == "c" and wanted.kind in "iuf" and casting == "unsafe"):
            wanted = np.empty(0, self.dtype).astype(wanted, order, casting).dtype
        letter = (order or "K").upper()
        suits = {"C": self.flags.c_contiguous, "F": self.flags.f_contiguous, "A": self.flags.forc}
        if not copy and wanted == self.dtype and suits.get(letter, True):
            return self
        axes = self._axis_order("C" if letter == "K" else letter)
        values = converted(self.transpose(axes)._snapshot(), wanted)
        return in_ram(result_buffer(values))._made_of(self)._owning(axes)

    def _reinterpreted(self, layout: Layout) -> Self:
        check_dtype(layout.dtype)
        lossy = self._buffer.codec.is_lossy(self._buffer.dtype)
        return self._view(layout, writeable=not lossy or layout.dtype == self.dtype)

    def view(self, dtype: Any = None, type: Any = None) -> Any:
        """Return a view of the same bytes as `dtype`; read-only if the array is lossy.

        An ndarray class, as `type`, gives `np.asarray` of the view, as that class.
        """
        if inspect.isclass(dtype) and issubclass(dtype, np.ndarray | Views):
            dtype, type = None, dtype
        wanted = self.dtype if dtype is None else np.dtype(dtype)
        if not wanted.itemsize and wanted.kind == "V" and wanted.names is None:
            wanted = np.dtype((np.void, self.itemsize))
        view = self._reinterpreted(self._layout.reinterpret(wanted))
        if type is None or issubclass(type, Views):
            return view
        return as_ndarray(view).view(type)

    def getfield(self, dtype: Any, offset: int = 0) -> Self:
        """Return a view of part of each element; read-only if the array is lossy."""
        self._layout.stand_in().getfield(dtype, offset)
        return self._reinterpreted(self._layout.field(np.dtype(dtype), offset))

    def setfield(self, val: Any, dtype: Any, offset: int = 0) -> None:
        """Assign to part of each element."""
        self.getfield(dtype, offset)[...] = val

    def _complex_part(self, which: int) -> Self:
        dtype = np.empty(0, self.dtype).real.dtype
        return self._view(self._layout.field(dtype, which * dtype.itemsize))

    @property
    def real(self) -> Self:
        """A view of the real parts."""
        return self._complex_part(0) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        """A view of the imaginary parts; read-only zeros for a real array."""
        if self.dtype.kind == "c":
            return self._complex_part(1)
        scalar = in_ram(Buffer.resident(np.zeros((), self.dtype)))
        return scalar._view(scalar._layout.broadcast(self.shape), writeable=False)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        self.imag[...] = value

    @property
    def flat(self) -> FlatIterator:
        """An iterator over the elements in C order, which can be indexed and assigned to."""
        return FlatIterator(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        FlatIterator(self)[:] = value
