"""`MappedFlashArray`, `save` and `load`."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, NoReturn, Self, Unpack

from ..codecs import Raw
from ..engine.flash_store import FlashStore
from ..engine.storage import Storage
from ..engine.store import RamStore
from ..outofcore.file.device import PathLike
from ..outofcore.file.sections import Section
from ..plan.layout import Layout
from ..plan.targets import check_fits
from . import files, lifetime
from .array import CompressedArray, initial_values
from .buffer import Buffer
from .creation import shape_and_dtype
from .detached import detach_v1, this_process
from .intake import Intake
from .storage_options import StorageOptions, for_file, plan_storage
from .suffixes import warn_of_name

IO = Literal["direct", "mmap"] | None


class MappedFlashArray(CompressedArray):
    """A `CompressedArray` whose blocks lie in a file or on a raw block device.

    Make one with `create`, `from_array` or `open`. Each `flush` is an atomic, durable commit, as is
    `close`. A file admits one writer or many readers.

    Examples
    --------
    >>> with ca.MappedFlashArray.create("large.ca", (10**6, 10**6), "f8") as f:
    ...     f[5, :3] = 1
    >>> with ca.MappedFlashArray.open("large.ca") as f:
    ...     float(f[:10, :10].sum())
    3.0
    """

    __module__ = "compressed_array"

    def __init__(self, *arguments: NoReturn, **keywords: NoReturn) -> None:
        raise TypeError("make a MappedFlashArray with its create, from_array or open")

    @classmethod
    def create(
        cls,
        path: PathLike,
        shape: Any,
        dtype: Any = float,
        *,
        overwrite: bool = False,
        io: IO = None,
        **storage: Unpack[StorageOptions],
    ) -> Self:
        """Return a new, writable array of zeros, at once whatever its size.

        Parameters
        ----------
        path : path-like
            A regular file or a block device.
        shape : int or tuple of int
        dtype : data-type, optional
        overwrite : bool, optional
            Replace an existing file, or erase a device that isn't blank. A mounted device, and a
            file that is open, are refused even so.
        io : {"direct", "mmap"}, optional
            By default direct I/O wherever the system offers it. "mmap" uses the page cache.
        **storage
            As for `CompressedArray`, but the default codec is `Raw`.

        Examples
        --------
        >>> with ca.MappedFlashArray.create("zeros.ca", 3, "i4") as f:
        ...     f.tolist()
        [0, 0, 0]
        """
        with cls._creating(path, shape, dtype, overwrite, io, storage) as array:
            return array

    @classmethod
    @contextlib.contextmanager
    def _creating(
        cls,
        path: PathLike,
        shape: Any,
        dtype: Any,
        overwrite: bool,
        io: IO,
        storage: StorageOptions,
    ) -> Iterator[Self]:
        """Yield the array of `create`, whose file gets its name only if the block succeeds."""
        warn_of_name(path)
        shape, dtype = shape_and_dtype(shape, dtype)
        plan = plan_storage(shape, dtype, for_file(shape, dtype, storage), default_codec=Raw)
        with files.creating(path, plan.in_ram(), overwrite, io) as blocks:
            yield cls._from_buffer(Buffer(blocks))

    @classmethod
    def from_array(
        cls,
        path: PathLike,
        data: Any,
        dtype: Any = None,
        *,
        overwrite: bool = False,
        io: IO = None,
        **storage: Unpack[StorageOptions],
    ) -> Self:
        """Return a new, writable array of these values, already committed.

        Parameters
        ----------
        path : path-like
        data : array_like
            A compressed array, a memmap or an h5py, zarr or netCDF array is read a part at a time.
        dtype : data-type, optional
            By default that of `data`.
        overwrite, io, **storage
            As for `create`, but values from a compressed array keep its codec and blocks unless
            others are given. If this fails, an existing file stays as it was.

        Examples
        --------
        >>> with ca.MappedFlashArray.from_array("rounded.ca", [0.3, 1.2], tolerance=0.25) as f:
        ...     f.tolist()
        [0.5, 1.0]
        """
        warn_of_name(path)
        intake = Intake(data, initial_values(data, dtype), storage, Raw, in_ram=False)
        with files.creating(path, intake.empty(), overwrite, io) as blocks:
            _fill(blocks, intake)
        return cls._from_buffer(Buffer(blocks))

    @classmethod
    def open(
        cls,
        path: PathLike,
        mode: Literal["r", "r+"] = "r",
        *,
        variable: str | None = None,
        cache_bytes: int | str | None = None,
        codec: Any = None,
        io: IO = None,
    ) -> Self:
        """Return the array in a file, as of its last commit.

        Parameters
        ----------
        path : path-like
        mode : {"r", "r+"}, optional
            Read-only, or writable.
        variable : str, optional
            Which array of a dataset's file, if it has several data variables.
        cache_bytes : int or str, optional
            As for `CompressedArray`.
        codec : numcodecs codec, optional
            The file's own codec. It is needed only if it isn't known to be safe, such as `Pickle`.
        io : {"direct", "mmap"}, optional
            As for `create`.

        Examples
        --------
        >>> ca.save("counts.ca", [1, 2])
        >>> with ca.MappedFlashArray.open("counts.ca", "r+") as f:
        ...     f += 1
        >>> ca.load("counts.ca").tolist()
        [2, 3]
        """
        if mode not in ("r", "r+"):
            raise ValueError(f"mode must be 'r' or 'r+', not {mode!r}; `create` makes a new file")
        blocks = files.open_storage(path, mode == "r+", io, codec, cache_bytes, variable)
        return cls._from_buffer(Buffer(blocks), writeable=mode == "r+")

    @property
    def _store(self) -> FlashStore:
        store = self._buffer.file_store
        assert store is not None
        return store

    @property
    def path(self) -> str:
        """The absolute path of the file or device.

        Examples
        --------
        >>> with ca.MappedFlashArray.create("named.ca", 3) as f:
        ...     f.path.endswith("/named.ca")
        True
        """
        return self._store.file.device.path

    def close(self) -> None:
        """Commit, bring live copies and deferred results into RAM, and release the file.

        The array and all its views are then unusable. Closing again does nothing.

        Examples
        --------
        >>> f = ca.MappedFlashArray.from_array("closed.ca", [1, 2])
        >>> doubled = f * 2
        >>> f.close()
        >>> doubled.tolist()
        [2, 4]
        """
        lifetime.close(self._store)

    def __enter__(self) -> Self:
        self._store.check_usable(writing=False)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        file, storage = self._store.file, self._buffer.settings
        file.check_usable(writing=False)
        if file.device.writable:
            return detach_v1, (*super().__reduce__(), self.path, this_process())
        io = "mmap" if file.device.io == "mmap" else None
        options = {"cache_bytes": storage.cache_bytes, "codec": storage.codec, "io": io}
        if isinstance(file, Section):
            options["variable"] = file.description["name"]
        return reopen_v1, (self.path, file.header.commit_id, options, tuple(self._layout))

    def __repr__(self) -> str:
        if self._store.file.unusable is None:
            return super().__repr__()
        return f"<closed MappedFlashArray {self.path!r}, shape={self.shape}, dtype={self.dtype}>"


def reopen_v1(path: str, commit_id: bytes, options: Any, layout: Any) -> MappedFlashArray:
    """Unpickle a read-only array. Pickles name this function, so it never moves or changes."""
    array = MappedFlashArray.open(path, **options)
    if array._store.file.header.commit_id != commit_id:
        array.close()
        raise ValueError(f"{path} has changed since this read-only array was pickled")
    return array if array._layout == layout else array._view(Layout(*layout))


def save_array(path: PathLike, array: Any) -> None:
    """Do as `ca.save`, for values that have no labels."""
    warn_of_name(path)
    intake = Intake(array, initial_values(array), {}, in_ram=False)
    with files.saving(path, intake.empty()) as blocks:
        _fill(blocks, intake)


def _fill(blocks: Storage, intake: Intake) -> None:
    assert isinstance(blocks.store, FlashStore)
    blocks.store.attributes.update(intake.attributes)
    intake.fill(blocks)


def load(
    path: PathLike,
    *,
    variable: str | None = None,
    cache_bytes: int | str | None = None,
    codec: Any = None,
) -> CompressedArray:
    """Return the array in a file as a `CompressedArray` in RAM, checked but not re-encoded.

    Parameters
    ----------
    path : path-like
    variable, cache_bytes, codec
        As for `MappedFlashArray.open`.

    Examples
    --------
    >>> ca.save("loaded.ca", np.arange(3))
    >>> ca.load("loaded.ca").tolist()
    [0, 1, 2]
    """
    with MappedFlashArray.open(path, variable=variable, cache_bytes=cache_bytes, codec=codec) as f:
        check_fits(f._store.nbytes, f"loading {f.path}", "use MappedFlashArray.open instead")
        on_file, store = f._buffer.stored(), RamStore()
        files.copy_blocks(on_file.store, store)
    blocks = on_file.like(store)
    blocks.is_pinned = codec is not None
    array = CompressedArray._from_buffer(Buffer(blocks))
    array.attrs.update(f.attrs)
    return array


reopen_v1.__module__ = "compressed_array.core.flash"
