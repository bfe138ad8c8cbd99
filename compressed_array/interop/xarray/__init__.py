"""Importing this gives xarray's DataArray and Dataset the accessor `ca`."""

from ..._extras import require

_xarray = require("xarray", "xarray")

from .accessor import Accessor  # noqa: E402

__all__ = ["Accessor"]

_xarray.register_dataarray_accessor("ca")(Accessor)
_xarray.register_dataset_accessor("ca")(Accessor)
