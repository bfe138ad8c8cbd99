"""The accessor `ca` of xarray's DataArray and Dataset. Importing this doesn't import xarray."""

from typing import Any

from ..importing import after_import


def _accessor(labelled: Any) -> Any:
    """Compress, save, export or analyse: `help(ds.ca)` lists the methods."""
    from .accessor import Accessor

    return Accessor(labelled)


def _register(xarray: Any) -> None:
    xarray.register_dataarray_accessor("ca")(_accessor)
    xarray.register_dataset_accessor("ca")(_accessor)


after_import("xarray", _register)
