"""The array object of the standard, and the conversions to and from it."""

import importlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..array.array import CompressedArray, wrap
from ..plan.sources import Dense, unmasked

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


def unwrapped(value: Any) -> Any:
    """Return `value` with the compressed array in place of each wrapper."""
    if isinstance(value, Array):
        return value.compressed
    if type(value) in (list, tuple):
        return type(value)(map(unwrapped, value))
    return value


def wrapped(result: Any) -> Any:
    """Return `result` with a wrapper in place of each array or NumPy scalar."""
    if isinstance(result, CompressedArray):
        return Array(result)
    if isinstance(result, np.ndarray | np.generic):
        return Array(wrap(Dense(unmasked(result))))
    if isinstance(result, list | tuple):
        return getattr(result, "_make", type(result))(map(wrapped, result))
    return result


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Return a NumPy function's result for wrappers."""
    return wrapped(function(*unwrapped(args), **{k: unwrapped(v) for k, v in kwargs.items()}))


def check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'the only device is "cpu", not {device!r}')


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other, /: call(function, self, other)


def _numeric(name: str) -> tuple[Callable[..., Any], ...]:
    function, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")

    def update(self: "Array", other: Any, /) -> "Array":
        in_place(self.compressed, unwrapped(other))
        return self

    return _forward(function), lambda self, other, /: call(function, other, self), update


def _unary(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda self, /: call(function, self)


def _attribute(name: str) -> Any:
    return property(operator.attrgetter(f"compressed.{name}"))


class Array:
    """A compressed array as the array API standard sees it; `asarray` makes one.

    Attributes
    ----------
    compressed : CompressedArray
        The array inside, which shares its blocks and all writes.

    Examples
    --------
    >>> import compressed_array.array_api as xp
    >>> a = ca.zeros(3)
    >>> x = xp.asarray(a)
    >>> x[0] = 7
    >>> a.tolist(), x.compressed is a
    ([7.0, 0.0, 0.0], True)
    """

    __slots__ = ("compressed",)

    def __init__(self, compressed: CompressedArray) -> None:
        self.compressed = compressed

    dtype, device = _attribute("dtype"), _attribute("device")
    shape, ndim, size = _attribute("shape"), _attribute("ndim"), _attribute("size")

    @property
    def T(self) -> "Array":
        """A view with the axes reversed."""
        return Array(self.compressed.T)

    @property
    def mT(self) -> "Array":
        """A view with the last two axes swapped."""
        return Array(self.compressed.mT)

    def to_device(self, device: Any, /, *, stream: Any = None) -> "Array":
        """Return the array itself: the only device is ``"cpu"``."""
        self.compressed.to_device(device, stream=stream)
        return self

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"api_version must be one of {API_VERSIONS}, not {api_version!r}")
        return importlib.import_module(__name__.rpartition(".")[0])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.compressed.__array__(dtype, copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        out = kwargs.get("out", ())
        result = call(getattr(ufunc, method), *inputs, **kwargs)
        # `ndarray += x` must leave the name bound to the ndarray.
        return out[0] if len(out) == 1 else result

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        if copy is not None and not copy:
            raise BufferError("a compressed array can't be exported without a copy")
        dense = np.array(self.compressed)
        # Writes to the copy would be lost; only DLPack 1 can mark it so.
        dense.flags.writeable = bool(copy) or max_version is None or max_version[0] < 1
        return dense.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __getitem__(self, key: Any, /) -> Any:
        return call(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any, /) -> None:
        call(operator.setitem, self, key, value)

    def __len__(self) -> int:
        return len(self.compressed)

    def __iter__(self) -> Iterator[Any]:
        return map(wrapped, self.compressed)

    def __repr__(self) -> str:
        return "Array(" + repr(self.compressed).replace("\n ", "\n" + " " * 7) + ")"

    def __str__(self) -> str:
        return str(self.compressed)

    def __format__(self, specification: str) -> str:
        return format(self.compressed, specification)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles name only what is public.
        return self.__array_namespace__().asarray, (self.compressed,)

    def __copy__(self) -> "Array":
        return Array(self.compressed.copy())

    __bool__, __int__, __float__ = _unary(bool), _unary(int), _unary(float)
    __complex__, __index__ = _unary(complex), _unary(operator.index)
    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __invert__ = _unary(abs), _unary(operator.invert)
    __eq__, __ne__ = _forward(operator.eq), _forward(operator.ne)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __add__, __radd__, __iadd__ = _numeric("add")
    __sub__, __rsub__, __isub__ = _numeric("sub")
    __mul__, __rmul__, __imul__ = _numeric("mul")
    __truediv__, __rtruediv__, __itruediv__ = _numeric("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _numeric("floordiv")
    __mod__, __rmod__, __imod__ = _numeric("mod")
    __pow__, __rpow__, __ipow__ = _numeric("pow")
    __matmul__, __rmatmul__, __imatmul__ = _numeric("matmul")
    __lshift__, __rlshift__, __ilshift__ = _numeric("lshift")
    __rshift__, __rrshift__, __irshift__ = _numeric("rshift")
    __and__, __rand__, __iand__ = _numeric("and")
    __xor__, __rxor__, __ixor__ = _numeric("xor")
    __or__, __ror__, __ior__ = _numeric("or")
