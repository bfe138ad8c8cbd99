"""Saving a part at a time, and printing from the edges alone."""

import contextlib
import inspect
import io
import os
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ..array.array import CompressedArray
from ..array.printing import format_values
from .building import stand_in
from .table import implements


def _header(array: Any) -> bytes | None:
    """Return the array's .npy header, unless its dtype needs a later version of the format."""
    fields = npy.header_data_from_array_1_0(stand_in(array)) | {"fortran_order": array.flags.fnc}
    try:
        npy.write_array_header_1_0(header := io.BytesIO(), fields)
    except ValueError:
        return None
    return header.getvalue()


def _write(stream: IO[bytes], array: Any, allow_pickle: bool) -> None:
    if not isinstance(array, CompressedArray) or (header := _header(array)) is None:
        npy.write_array(stream, np.asanyarray(array), allow_pickle=allow_pickle)
        return
    runs = (array.T if array.flags.fnc else array)._runs()
    stream.write(header)
    for run in runs:
        stream.write(run.tobytes())


def _path(file: Any, suffix: str) -> str:
    path = os.fsdecode(file)
    return path if path.endswith(suffix) else path + suffix


@implements(np.save)
def save(file: Any, arr: Any, allow_pickle: bool = True, fix_imports: Any = None) -> Any:
    if _header(arr) is None:
        return NotImplemented
    arr._check_readable()
    with contextlib.ExitStack() as stack:
        if not hasattr(file, "write"):
            file = stack.enter_context(open(_path(file, ".npy"), "wb"))
        _write(file, arr, allow_pickle)
    return None


def _archive(file: Any, compression: int, args: Any, named: dict[str, Any]) -> None:
    allow_pickle = named.pop("allow_pickle", True)
    for position, array in enumerate(args):
        if (name := f"arr_{position}") in named:
            raise ValueError(f"Cannot use un-named variables and keyword {name}")
        named[name] = array
    for array in named.values():
        if isinstance(array, CompressedArray):
            array._check_readable()
    target = file if hasattr(file, "write") else _path(file, ".npz")
    with zipfile.ZipFile(target, "w", compression) as archive:
        for name, array in named.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write(member, array, allow_pickle)


@implements(np.savez)
def savez(file: Any, *args: Any, **kwds: Any) -> None:
    _archive(file, zipfile.ZIP_STORED, args, kwds)


@implements(np.savez_compressed)
def savez_compressed(file: Any, *args: Any, **kwds: Any) -> None:
    _archive(file, zipfile.ZIP_DEFLATED, args, kwds)


@implements(np.array2string)
def array2string(*args: Any, **kwargs: Any) -> Any:
    options = inspect.signature(np.array2string).bind(*args, **kwargs).arguments
    if options.get("edgeitems") == 0:  # NumPy then sizes its columns from every value
        return NotImplemented
    return format_values(options.pop("a"), **options)


@implements(np.array_str)
def array_str(a: Any, *args: Any, **kwargs: Any) -> Any:
    return array2string(a, *args, **kwargs) if a.ndim else NotImplemented


@implements(np.array_repr)
def array_repr(arr: Any, *args: Any, **kwargs: Any) -> Any:
    if not arr.ndim or np.get_printoptions().get("override_repr"):
        return NotImplemented
    # NumPy adds the shape and the dtype, which the stand-in has, around the values.
    return np._core.arrayprint._array_repr_implementation(  # type: ignore[attr-defined]
        stand_in(arr), *args, **kwargs, array2string=lambda _, *a, **k: array2string(arr, *a, **k)
    )
