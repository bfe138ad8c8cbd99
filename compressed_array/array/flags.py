"""`a.flags`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .base import ArrayBase

_SHOWN = ("c_contiguous", "f_contiguous", "owndata", "writeable", "aligned", "writebackifcopy")
_SHORT = dict(zip("CFOWAX", _SHOWN, strict=True)) | {"B": "behaved", "CA": "carray", "FA": "farray"}


class Flags:
    """NumPy's flags, for the array's virtual strides. Only `writeable` can be set."""

    __slots__ = ("_array",)
    aligned = True
    writebackifcopy = False

    def __init__(self, array: "ArrayBase") -> None:
        self._array = array

    @property
    def c_contiguous(self) -> bool:
        return self._array._layout.is_contiguous()

    @property
    def f_contiguous(self) -> bool:
        return self._array._layout.transpose().is_contiguous()

    @property
    def owndata(self) -> bool:
        return self._array.base is None

    @property
    def writeable(self) -> bool:
        return self._array._writeable

    @writeable.setter
    def writeable(self, value: bool) -> None:
        self._array._set_writeable(bool(value))

    contiguous, fortran = c_contiguous, f_contiguous
    behaved = property(lambda self: self.writeable)
    carray = property(lambda self: self.writeable and self.c_contiguous)
    farray = property(lambda self: self.writeable and self.fnc)
    fnc = property(lambda self: self.f_contiguous and not self.c_contiguous)
    forc = property(lambda self: self.f_contiguous or self.c_contiguous)

    def __getitem__(self, key: str) -> bool:
        name = _SHORT.get(key, key.lower())
        if not key.isupper() or name.startswith("_") or not hasattr(self, name):
            raise KeyError("Unknown flag")
        return bool(getattr(self, name))

    def __setitem__(self, key: str, value: bool) -> None:
        if key not in ("W", "WRITEABLE"):
            raise KeyError("Unknown flag")
        self.writeable = value

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __repr__(self) -> str:
        return "".join(f"  {name.upper()} : {getattr(self, name)}\n" for name in _SHOWN)
