"""What an array is: a layout over a buffer. Native code has its attributes and quickest paths."""

from typing import Any, Self

from ..codecs.base import Array
from ..engine._engine import NativeArray
from ..engine.attributes import Attributes
from ..engine.source import Source
from ..plan.execute import to_dense
from ..plan.layout import Layout, resolve_shape
from ..plan.sources import Dense
from ..plan.view import view_of
from . import limits
from .buffer import Buffer
from .flags import Flags
from .rounding import Lineage, inherit
from .statements import assign, present_scope


class ArrayBase(NativeArray):
    """The attributes of an array, and its values as a source or a target."""

    _buffer: Buffer
    _layout: Layout

    @classmethod
    def _from_buffer(cls, buffer: Buffer, writeable: bool = True) -> Self:
        array = cls.__new__(cls)
        array._attach(buffer, buffer.layout, writeable)
        return array

    def _is_whole(self) -> bool:
        """Return whether this shows its buffer as it is."""
        layout, buffer = self._layout, self._buffer
        if layout is buffer.layout:
            return True
        same = layout.shape == buffer.shape and layout.dtype == buffer.dtype
        return same and not layout.offset and layout.is_contiguous()

    def _source(self) -> Source:
        """Return the values, for use before anything writes to the buffer."""
        return view_of(self._buffer.use(self.nbytes), self._layout)

    def _small_values(self) -> Array:
        """Return the values of a small array, which the caller must not change."""
        source = self._source()
        return source.array[...] if type(source) is Dense else to_dense(source)

    def _is_at_hand(self, largest: int) -> bool:
        """Return whether the array is small, or else resident and of up to `largest` bytes."""
        return self.nbytes <= (limits.small_bytes() if self._buffer.plain is None else largest)

    def _snapshot(self) -> Source:
        """Return the values as they are now, whatever is written later."""
        self._check_readable()
        if self.nbytes <= limits.small_bytes() // 8:
            return Dense(self._values().copy())
        return self._buffer.snapshot(self._layout, self.nbytes)

    def _check_readable(self) -> None:
        """Raise if the values are in a closed file: call this before emptying a destination."""
        if (storage := self._buffer.storage) is not None:
            storage.store.check_usable(False)

    def _check_writeable(self, name: str = "assignment destination") -> None:
        if (storage := self._buffer.storage) is not None:
            storage.store.check_usable(True)
        elif self._buffer.loan is not None and (store := self._buffer.file_store) is not None:
            store.check_usable(True)
        if not self._writeable:
            raise ValueError(f"{name} is read-only")

    def _target(self) -> Source:
        """Return the source whose `write` changes this array, until the present `Scope` ends."""
        return present_scope().target(self)

    def _write_values(self, values: Array, lineage: tuple[Any, ...]) -> None:
        assign(self, Dense(values), Lineage(*lineage))

    def _write_rounded(self, values: Array) -> None:
        assign(self, Dense(values), None)

    def _made_of(self, *operands: Any, by: Any = None) -> Self:
        """Let a new array know what its values have been through."""
        buffer, lineage = self._buffer, Lineage.of(*operands, by=by)
        buffer.lineage = lineage
        if buffer.history is not None:
            found = [x._buffer.history for x in operands if isinstance(x, ArrayBase)]
            histories = list(filter(None, found))
            shift = max([history.shift for history in histories], default=0)
            like = max(histories, key=lambda history: history.spread, default=None)
            inherit(buffer.history, lineage, shift, like)
        return self

    def _set_writeable(self, writeable: bool) -> None:
        if writeable and (self._locked or not (self.base is None or self.base._writeable)):
            raise ValueError("cannot set WRITEABLE flag to True of this array")
        self._writeable = writeable

    def _set_shape(self, shape: Any) -> None:
        if (layout := self._layout.reshape(resolve_shape(shape, self.size))) is None:
            raise AttributeError("Incompatible shape for in-place modification; use `.reshape()`")
        self._layout = layout

    @property
    def attrs(self) -> dict[str, Any]:
        """Named values that are saved with the array: JSON's, tuples, bytes and small arrays.

        Examples
        --------
        >>> a = ca.zeros(3)
        >>> a.attrs["spacing"] = [0.5]
        >>> ca.save("spaced.ca", a)
        >>> ca.load("spaced.ca").attrs
        {'spacing': [0.5]}
        """
        return self._buffer.attrs

    @attrs.setter
    def attrs(self, values: dict[str, Any]) -> None:
        checked = Attributes()
        checked.update(values)
        self.attrs.clear()
        self.attrs.update(checked)

    @property
    def flags(self) -> Flags:
        """NumPy's flags; `writeable` can be set."""
        return Flags(self)

    @property
    def device(self) -> str:
        """Always ``"cpu"``, as in NumPy."""
        return "cpu"

    # Without this, NumPy takes whatever has a `dtype` for one, and SciPy then ignores `output=`.
    __numpy_dtype__ = "a compressed array is not a dtype; as an output, pass np.asarray of it"
