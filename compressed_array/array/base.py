"""What an array is: a layout over a buffer."""

import math
from typing import Any, Self

import numpy as np

from .._options import current_options
from ..codecs.base import Array
from ..engine.elements import Shortcut, no_shortcut
from ..engine.regions import Shape
from ..engine.source import Source
from ..plan.execute import to_dense
from ..plan.layout import Layout, resolve_shape
from ..plan.sources import Dense
from ..plan.view import Aligned, view_of
from . import buffer as buffers
from .buffer import Buffer
from .flags import Flags

_LARGEST_THIN_COPY = 2**25


class ArrayBase:
    """The attributes of an array, and its values as a source or a target."""

    _buffer: Buffer
    _layout: Layout
    _base: "ArrayBase | None"
    _writeable: bool
    _locked: bool
    """Whether it must stay read-only."""
    _get: Shortcut
    _put: Shortcut

    def _attach(self, buffer: Buffer, writeable: bool = True) -> None:
        self._buffer, self._base = buffer, None
        self._writeable, self._locked = writeable, not writeable
        self._set_layout(buffer.layout)

    @classmethod
    def _from_buffer(cls, buffer: Buffer, writeable: bool = True) -> Self:
        array = object.__new__(cls)
        array._attach(buffer, writeable)
        return array

    def _set_layout(self, layout: Layout) -> None:
        self._layout, self._get, self._put = layout, no_shortcut, no_shortcut

    def _view(self, layout: Layout, writeable: bool = True) -> Self:
        """Return a view of the same buffer; one that isn't `writeable` can never become so."""
        view = object.__new__(type(self))
        view._buffer, view._base = self._buffer, self if self._base is None else self._base
        view._writeable = self._writeable and writeable
        view._locked = self._locked or not writeable
        view._set_layout(layout)
        return view

    def _is_whole(self) -> bool:
        """Return whether this shows its buffer as it is."""
        layout, buffer = self._layout, self._buffer
        if layout is buffer.layout:
            return True
        same = layout.shape == buffer.shape and layout.dtype == buffer.dtype
        return same and not layout.offset and layout.is_contiguous()

    def _source(self) -> Source:
        """Return the values, for use before anything writes to the buffer."""
        if self.nbytes <= buffers.SMALL_BYTES:
            self._buffer.note_small_read()
        return view_of(self._buffer.readable(), self._layout)

    def _small_values(self) -> Array:
        """Return the values of a small array, which the caller must not change."""
        source = self._source()
        return source.array if type(source) is Dense else to_dense(source)

    def _snapshot(self) -> Source:
        """Return the values as they are now, whatever is written later."""
        if self.nbytes <= _LARGEST_THIN_COPY:
            live = self._source()
            if type(live) is Dense:
                return live
            # Sharing blocks would encode and decode far more than such a view holds.
            thin = type(live) is Aligned and not live.cost and live.density <= 0.25
            limit = current_options().memory // 16 if thin else 0
            if self.nbytes <= max(limit, buffers.SMALL_BYTES):
                return Dense(to_dense(live))
        return view_of(self._buffer.snapshot(), self._layout)

    def _check_readable(self) -> None:
        """Raise if the values are in a closed file: call this before emptying a destination."""
        if (storage := self._buffer.storage) is not None:
            storage.store.check_usable(False)

    def _check_writeable(self, name: str = "assignment destination") -> None:
        if (storage := self._buffer.storage) is not None:
            storage.store.check_usable(True)
        if not self._writeable:
            raise ValueError(f"{name} is read-only")

    def _target(self) -> Source:
        """Return the source whose `write` changes this array."""
        self._check_writeable()
        return view_of(self._buffer.stored(), self._layout)

    def _set_writeable(self, writeable: bool) -> None:
        if writeable and (self._locked or not (self._base is None or self._base._writeable)):
            raise ValueError("cannot set WRITEABLE flag to True of this array")
        self._writeable, self._put = writeable, no_shortcut

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._layout.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        if (layout := self._layout.reshape(resolve_shape(shape, self.size))) is None:
            raise AttributeError("Incompatible shape for in-place modification; use `.reshape()`")
        self._set_layout(layout)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._layout.shape)

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self._layout.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes that an ndarray of this shape and dtype would take."""
        return math.prod(self._layout.shape) * self._layout.dtype.itemsize

    @property
    def strides(self) -> Shape:
        """The strides that the same view of an ndarray would have."""
        return self._layout.strides

    @property
    def base(self) -> "ArrayBase | None":
        """The array that this is a view of, if any."""
        return self._base

    @property
    def flags(self) -> Flags:
        """NumPy's flags; `writeable` can be set."""
        return Flags(self)

    @property
    def device(self) -> str:
        """Always ``"cpu"``, as in NumPy."""
        return "cpu"

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("len() of unsized object")
        return self._layout.shape[0]
