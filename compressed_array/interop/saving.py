"""`ca.save`, of an array with labels or without."""

from typing import Any

from ..array.flash import save_array
from ..array.foreign import library_of
from ..outofcore.file.device import PathLike


def save(path: PathLike, array: Any, *, append_dim: str | None = None) -> None:
    """Write an array to a file that `load` and `MappedFlashArray.open` read.

    A stored array's blocks are written as they are, with no re-encoding. Anything else is stored
    exactly, and a view keeps the codec of its array.

    Parameters
    ----------
    path : path-like
        An existing file is replaced, but only by a complete one. A device must be blank.
    array : array_like
        An xarray DataArray or Dataset keeps its labels, and `xr.open_dataset` opens it.
    append_dim : str, optional
        For those: add to the file along this dimension.

    Examples
    --------
    >>> ca.save("saved.ca", ca.CompressedArray([0.3, 1.2], tolerance=0.25))
    >>> ca.load("saved.ca").tolerance
    0.25
    """
    if library_of(array) == "xarray" and hasattr(array, "coords"):
        from .xarray import saving

        saving.save(array, path, append_dim, None, {})
    elif append_dim is None:
        save_array(path, array)
    else:
        raise TypeError(
            "append_dim is for xarray's objects; open a bare array's file with "
            "MappedFlashArray.open(path, 'r+'), and use its append"
        )
