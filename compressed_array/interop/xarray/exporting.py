"""Writing netCDF and Zarr through xarray's own stores, a tile at a time."""

import contextlib
import functools
import os
import shutil
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray
from xarray.backends.common import ArrayWriter

from ..._extras import require
from ...array.array import CompressedArray, initial_values
from ...array.foreign import FILL_ATTRIBUTES, numbers_in, unwrapped
from ...array.inputs import is_dask_array
from ...array.rechunking import covering_tiles
from ...engine.regions import Region, Shape
from ...outofcore.file.placement import staged
from ...plan.sources import Supplied, fetch
from ...plan.tiles import map_tiles
from .compressing import drop_unsafe_packing, with_own_name
from .losses import CODEC, TOLERANCE, loss_of, widened
from .overwriting import is_local, may_read, read_beforehand

_COPIES_IN_ENCODING = 4


class _Writer(ArrayWriter):
    """Given one of its placeholders to write, it writes the variable that this stands for."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._waiting: dict[int, tuple[Any, Any, Callable[[Any], Any]]] = {}

    def encode(self, encode: Callable[..., Any], variables: Mapping[Any, Any], attrs: Any) -> Any:
        """Do as a store's `encode`, but to one element of each variable that can be streamed."""
        streamed = {name: v for name, v in variables.items() if _can_stream(v)}
        samples = {
            name: _with_values(v, np.asarray(v[(slice(1),) * v.ndim]))
            for name, v in streamed.items()
        }
        encoded, attrs = encode(dict(variables) | samples, attrs)
        for name, variable in streamed.items():
            placeholder = np.broadcast_to(encoded[name].values, variable.shape)
            encoded[name] = _with_values(encoded[name], placeholder)
            one = functools.partial(_encoded_tile, encode, name, variable)
            self._waiting[id(encoded[name].data)] = encoded[name], variable, one
        return encoded, attrs

    def add(self, source: Any, target: Any, region: Any = None) -> None:
        if id(source) not in self._waiting:
            super().add(source, target, region)  # type: ignore[no-untyped-call]
            return
        encoded, variable, encode = self._waiting.pop(id(source))
        values, turn = initial_values(variable), threading.Lock()
        starts = [part.start or 0 for part in region or [slice(None)] * variable.ndim]

        def copy(tile: Region) -> None:
            ready = encode(fetch(values, tile))
            place = [slice(p.start + at, p.stop + at) for p, at in zip(tile, starts, strict=True)]
            with turn:
                target[tuple(place)] = ready

        chunks = _chunks_of(target, encoded.encoding, values.shape) or values.block_shape
        followed = Supplied(np.empty, values.shape, values.dtype, chunks)
        tiles = covering_tiles(followed, values.block_shape, _COPIES_IN_ENCODING * values.width)
        map_tiles(copy, tiles, values)


def _can_stream(variable: Any) -> bool:
    """Times and strings can't: their units and widths depend on all their values."""
    is_number = isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "biufc"
    is_index = isinstance(variable, xarray.IndexVariable)
    return is_number and variable.size > 1 and not (is_index or is_dask_array(unwrapped(variable)))


def _with_values(variable: Any, values: Any) -> Any:
    return xarray.Variable(variable.dims, values, variable.attrs, variable.encoding)


def _encoded_tile(encode: Callable[..., Any], name: Hashable, variable: Any, tile: Any) -> Any:
    return encode({name: _with_values(variable, tile)}, {})[0][name].values


def _chunks_of(target: Any, encoding: Mapping[str, Any], shape: Shape) -> Shape | None:
    sides = getattr(target, "shards", None) or getattr(target, "chunks", None)
    sides = sides or encoding.get("chunksizes")
    return tuple(sides) if sides and len(sides) == len(shape) else None


def _streaming(store_class: Any, writer: _Writer) -> Any:
    def encode(store: Any, variables: Any, attributes: Any) -> Any:
        return writer.encode(functools.partial(store_class.encode, store), variables, attributes)

    return type(store_class.__name__, (store_class,), {"encode": encode})


def _with_loss_noted(labelled: Any) -> Any:
    """Return a Dataset whose lossy variables say so in an attribute, and can be packed safely."""
    dataset = with_own_name(labelled).copy()
    for variable in dataset.variables.values():
        encoding = variable.encoding
        if len({n for key in FILL_ATTRIBUTES for n in numbers_in(encoding.get(key))}) > 1:
            # They have all become NaN, and xarray refuses to choose one to write.
            encoding.setdefault("_FillValue", np.ravel(encoding.pop("missing_value"))[0])
        variable.attrs = variable.attrs | loss_of(variable)
        array = unwrapped(variable)
        if isinstance(array, CompressedArray) and array._buffer.codec.is_lossy(array.dtype):
            variable.data = array
            drop_unsafe_packing(variable)
    return dataset


def _dump(dataset: Any, store: Any, writer: _Writer, **keywords: Any) -> None:
    with contextlib.closing(store):
        dataset.dump_to_store(store, writer=writer, **keywords)
        writer.sync()  # type: ignore[no-untyped-call]


def to_netcdf(
    labelled: Any,
    path: Any,
    mode: str,
    format: str | None,
    group: str | None,
    encoding: Any,
    unlimited_dims: Any,
) -> None:
    """Do what the accessor's `to_netcdf` describes."""
    require("netCDF4", "netcdf")
    dataset, writer = _with_loss_noted(labelled), _Writer()
    if unlimited_dims is None:
        unlimited_dims = [
            d for d in dataset.encoding.get("unlimited_dims", ()) if d in dataset.dims
        ]
    names = [unlimited_dims] if isinstance(unlimited_dims, str) else list(unlimited_dims)
    if unknown := [name for name in names if name not in dataset.dims]:
        raise ValueError(
            f"unlimited_dims names {unknown[0]!r}; the dimensions are {list(dataset.dims)}"
        )
    path = os.path.abspath(os.path.expanduser(path))
    is_copied = (
        mode in ("a", "r+")
        and os.path.exists(path)
        and any(may_read(variable, path) for variable in dataset.variables.values())
    )
    with staged(path, True) if mode == "w" or is_copied else contextlib.nullcontext(path) as draft:
        if is_copied:
            shutil.copyfile(path, draft)
        store_class = _streaming(xarray.backends.NetCDF4DataStore, writer)
        store = store_class.open(draft, mode, format or "NETCDF4", group)
        _dump(dataset, store, writer, encoding=encoding, unlimited_dims=names)


def to_zarr(
    labelled: Any,
    store: Any,
    mode: str | None,
    group: str | None,
    encoding: Any,
    consolidated: bool | None,
    append_dim: Hashable | None,
    zarr_format: int | None,
) -> None:
    """Do what the accessor's `to_zarr` describes."""
    require("zarr", "zarr")
    if append_dim is not None and mode not in (None, "a", "a-"):
        raise ValueError(f"append_dim needs mode='a' or 'a-', not {mode!r}")
    dataset, writer = _with_loss_noted(labelled), _Writer()
    store = os.path.expanduser(store) if isinstance(store, str | os.PathLike) else store
    open_group = functools.partial(
        _streaming(xarray.backends.ZarrStore, writer).open_group,
        store,
        mode=mode or ("w-" if append_dim is None else "a"),
        group=group,
        consolidate_on_close=consolidated is not False,
        append_dim=append_dim,
        zarr_format=zarr_format,
    )
    if mode == "w":  # opening deletes what is there
        opened, overwrites = None, not is_local(store) or os.path.exists(store)
    else:
        opened = open_group()
        existing = [name for name in opened.array_keys() if name in dataset.variables]
        for name in existing:  # xarray leaves their attributes as they are
            attributes, noted = opened.members[name].attrs, dataset.variables[name].attrs
            if loss := {key: noted[key] for key in (TOLERANCE, CODEC) if key in noted}:
                attributes.update(widened(loss, attributes))
        overwrites = any(name not in dataset.xindexes for name in existing)
    with read_beforehand(dataset, store) if overwrites else contextlib.nullcontext():
        _dump(dataset, open_group() if opened is None else opened, writer, encoding=encoding)
