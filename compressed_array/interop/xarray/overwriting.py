"""Keeping an export from writing over what it has yet to read."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...array.flash import MappedFlashArray
from ...array.foreign import library_of, unwrapped
from ...array.inputs import is_dask_array
from ...codecs import Lossless


def may_read(variable: Any, destination: Any) -> bool:
    """Return False only if a variable's values surely don't come from this path or store."""
    values = variable._data
    while library_of(values) == "xarray" and hasattr(values, "array"):
        values = values.array
    if isinstance(values, np.ndarray) or library_of(values) in ("pandas", "compressed_array"):
        return False
    origin = _path_of(values)
    if origin is None or not is_local(destination):
        return True
    ours, theirs = Path(destination).resolve(), Path(origin).resolve()
    return ours.is_relative_to(theirs) or any(
        folder.exists() and folder.samefile(ours) for folder in (theirs, *theirs.parents)
    )


def is_local(store: Any) -> bool:
    return isinstance(store, str) and "://" not in store and "::" not in store


def _path_of(backend_array: Any) -> Any:
    if type(backend_array).__name__ == "ZarrArrayWrapper":
        return getattr(backend_array.get_array().store, "root", None)
    name = getattr(getattr(backend_array, "datastore", None), "_filename", None)
    return name if isinstance(name, str) and os.path.exists(name) else None


@contextlib.contextmanager
def read_beforehand(dataset: Any, destination: Any) -> Iterator[None]:
    """Meanwhile, the variables that may read `destination` have their values in temporary files."""
    with contextlib.ExitStack() as stack:
        for name, variable in dataset.variables.items():
            if name in dataset.xindexes or not may_read(variable, destination):
                continue
            if variable.dtype.kind not in "biufc" or variable.size <= 1:
                variable.load()
                continue
            if is_dask_array(values := unwrapped(variable)):
                variable.encoding.setdefault("chunks", values.chunksize)
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "values.ca")
            copy = MappedFlashArray.from_array(path, values, codec=Lossless)
            variable.data = stack.enter_context(copy)
        yield
