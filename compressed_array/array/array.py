"""`CompressedArray`."""

import types
from typing import Any, Unpack

import numpy as np

from .._options import _process_options, _scoped
from ..codecs import Codec
from ..codecs.base import Array
from ..codecs.foreign import Foreign
from ..engine._engine import FIRST_WRITES_AT_FULL_STEP, use_classes
from ..engine.regions import Shape
from ..engine.source import Source
from ..engine.stats import Stats
from ..plan.execute import copy_into
from ..plan.layout import Layout
from ..plan.sources import Dense
from ..plan.view import sliced, view_of
from . import growth
from .buffer import Buffer
from .descent import Descent
from .display import Display
from .hooks import HOOKS
from .inputs import as_source, converted
from .intake import Intake
from .lending import apart_from
from .limits import DIRECT, limits_in_force
from .methods import Methods
from .operators import Operators
from .pickling import reduce_storage
from .results import result_buffer
from .rounding import Lineage, inherit
from .statements import assign
from .storage_options import StorageOptions, check_dtype


def initial_values(data: Any, dtype: Any = None) -> Source:
    """Return the values of a new array, as `np.array(data, dtype)` would, but not yet read."""
    wanted = None if dtype is None else np.dtype(dtype)
    source = as_source(data, wanted)
    if wanted is not None and wanted != source.dtype:
        check_dtype(wanted)
        if type(source) is Dense and (not wanted.itemsize or wanted.kind in "mM" or wanted.shape):
            return Dense(source.array.astype(wanted))
        sized = wanted if wanted.itemsize else np.empty(0, source.dtype).astype(wanted).dtype
        return converted(source, sized)
    return source


class CompressedArray(Methods, Operators, Display):
    """An array that stays compressed in RAM, in blocks, and behaves as an ndarray does.

    Parameters
    ----------
    data : array_like
        The values. A memmap or an h5py, zarr or netCDF array is read a part at a time.
    dtype : data-type, optional
        Any fixed-size dtype; by default that of `data`.
    tolerance : float, optional
        The largest error in a stored float: short for ``codec=Quantize(tolerance=...)``.
    codec : optional
        `Quantize`, `Lossless` (the default), `Raw`, `Multilevel`, `ZFP`, `SZ`, or a codec of
        numcodecs.
        A compressed array that is only given another layout or cache keeps its codec.
    block_shape : tuple of int, optional
        The shape of a block, in the array's own axes. By default about 256 KiB, nearly cubic.
    block_length : int, optional
        Instead of `block_shape`: cut the storage order into runs of this many elements.
    transposed : bool, optional
        Store with the axes reversed. Shape, indexing and values don't change.
    cache_bytes : int or str, optional
        The limit on this array's decoded blocks. By default all arrays share one budget.

    Examples
    --------
    >>> a = ca.CompressedArray(np.linspace(0, 1, 10**6).reshape(1000, 1000), tolerance=1e-3)
    >>> a[0, :] = 2
    >>> float(a.max()), a.compression_ratio > 10
    (2.0, True)
    """

    __class_getitem__ = classmethod(types.GenericAlias)  # type: ignore[var-annotated]
    __array_priority__ = 0.0  # an ndarray's; Dask's tensordot reads it

    def __init__(self, data: Any, dtype: Any = None, **storage: Unpack[StorageOptions]) -> None:
        intake = Intake(data, values := initial_values(data, dtype), storage)
        descent = Descent(values if isinstance(data, np.ndarray) else None, intake.codec)
        lineage = descent.lineage if descent.lineage.is_rounded else intake.lineage
        is_finer = lineage is not None and lineage.births >= FIRST_WRITES_AT_FULL_STEP
        buffer = Buffer(intake.empty()) if is_finer else intake.in_ram()
        self._attach(buffer, buffer.layout, True)
        if is_finer and descent.lineage.is_rounded:
            assign(self, values, lineage)
        elif is_finer:
            self[...] = data
        elif lineage is not None and buffer.history is not None:
            inherit(buffer.history, Lineage(lineage.depth + 1, lineage.births + 1))
        descent.remember(buffer.history)
        if intake.attributes:
            self.attrs.update(intake.attributes)

    def append(self, values: Any) -> None:
        """Add one row or many along the first axis, in place, at the cost of what is added.

        Views stay valid. If it fails, the array is as it was. On flash, `flush` commits it.

        Examples
        --------
        >>> a = ca.zeros((0, 2), "i4")
        >>> a.append([1, 2])
        >>> a.append([[3, 4], [5, 6]])
        >>> a.shape
        (3, 2)
        """
        growth.check_owner(self, "append to")
        growth.append(self, values)

    @property
    def codec(self) -> Any:
        """The codec that writes go through.

        Examples
        --------
        >>> ca.zeros(3, tolerance=0.25).codec
        Quantize(tolerance=0.25)
        """
        codec = self._buffer.codec
        return codec.codec if isinstance(codec, Foreign) else codec

    @property
    def tolerance(self) -> float | None:
        """The codec's absolute error bound, if it has one.

        Examples
        --------
        >>> a = ca.zeros(3, tolerance=0.25)
        >>> a.tolerance, (a * 2).tolerance
        (0.25, None)
        """
        return self._buffer.codec.tolerance

    @property
    def block_shape(self) -> Shape:
        """The shape that is cheapest to read whole: for a stored array, that of a block.

        Examples
        --------
        >>> ca.zeros((100, 100), block_shape=(10, 50)).block_shape
        (10, 50)
        """
        buffer = self._buffer
        values = buffer.settings if buffer.expression is None else buffer.expression
        source = view_of(values, self._layout)
        sides = self.shape if type(source) is Dense else source.block_shape
        return tuple([max(1, n) for n in map(min, sides, self.shape)])

    @property
    def block_length(self) -> int | None:
        """The length of a block, if blocks are one-dimensional runs.

        Examples
        --------
        >>> ca.zeros((100, 100), block_length=150).block_length
        150
        """
        return self._buffer.settings.grid.block_length

    @property
    def transposed(self) -> bool:
        """Whether blocks are stored with the axes reversed.

        Examples
        --------
        >>> a = ca.zeros((2, 3), transposed=True)
        >>> a.transposed, a.shape
        (True, (2, 3))
        """
        return self._buffer.settings.grid.transposed

    @property
    def stats(self) -> Stats:
        """Counters of codec calls, cache traffic and bytes, which views share with their base.

        Examples
        --------
        >>> a = ca.CompressedArray(np.arange(100.0), block_shape=(10,))
        >>> first, second = a[0], a[1]
        >>> a.stats.misses, a.stats.hits
        (1, 1)
        """
        return self._buffer.stats

    @property
    def compressed_nbytes(self) -> int:
        """Every byte held for the blocks, headers and table included; for a view, its base's.

        Dirty blocks count as they will be encoded. Until `flush` evaluates a deferred result, this
        and the ratios count the operands that it keeps alive.

        Examples
        --------
        >>> a = ca.zeros((1000, 1000))
        >>> a.nbytes, a.compressed_nbytes < 1000
        (8000000, True)
        """
        return self._buffer.held_bytes()

    @property
    def compression_ratio(self) -> float:
        """Uncompressed over compressed bytes, U / C; for a view, its base's.

        Examples
        --------
        >>> a = ca.CompressedArray(np.linspace(0, 1, 10**5), tolerance=1e-3)
        >>> a.compression_ratio == a.nbytes / a.compressed_nbytes > 10
        True
        """
        return self._buffer.readable().nbytes / max(1, self.compressed_nbytes)

    @property
    def inline_compression_ratio(self) -> float:
        """U / (C + DB), where DB is the peak of decoded bytes: one block at least.

        Examples
        --------
        >>> a = ca.CompressedArray(np.linspace(0, 1, 10**6), tolerance=1e-3)
        >>> 1 < a.inline_compression_ratio < a.compression_ratio
        True
        """
        buffer = self._buffer
        decoded = 0 if buffer.is_deferred or buffer.is_plain else buffer.settings.peak_decoded_bytes
        decoded = max(decoded, buffer.stats.peak_decoded_bytes)
        return buffer.readable().nbytes / max(1, self.compressed_nbytes + decoded)

    def flush(self) -> None:
        """Encode dirty blocks, or evaluate a deferred result. On flash, commit durably.

        Examples
        --------
        >>> a = ca.zeros(100)
        >>> a[0] = 1
        >>> a.flush()
        >>> a.stats.encodes
        1
        """
        self._buffer.flush()

    def clear_cache(self) -> None:
        """Flush, and free the decoded blocks.

        Examples
        --------
        >>> a = ca.zeros(100)
        >>> a[0] = 1
        >>> a.clear_cache()
        >>> a.info["Cached"], float(a[0])
        ('0 blocks, 0 dirty, 0 B', 1.0)
        """
        self._buffer.clear_cache()

    def read_into(self, region: tuple[slice, ...], out: Array) -> None:
        """Fill the ndarray `out` with ``self[region]``, where `region` is a tuple of slices.

        Examples
        --------
        >>> out = np.empty(2)
        >>> ca.asarray([1.0, 2.0, 3.0]).read_into(np.index_exp[1:], out)
        >>> out
        array([2., 3.])
        """
        values = sliced(as_source(apart_from(self, out)), region)
        if values.shape != out.shape:
            raise ValueError(f"out has shape {out.shape}, but the region has {values.shape}")
        copy_into(Dense(out), converted(values, out.dtype))

    def __dask_tokenize__(self) -> Any:
        return HOOKS["__dask_tokenize__"](self)

    def __reduce__(self) -> tuple[Any, ...]:
        whole = self if self._is_whole() else self.copy()
        return reduce_storage(whole._buffer.frozen(), dict(whole.attrs))


def wrap(values: Source, now: bool = False, codec: Codec | None = None) -> CompressedArray:
    """Return an array of values that won't change; with `now`, of any, evaluated here."""
    return CompressedArray._from_buffer(result_buffer(values, now, codec))


HOOKS["from_buffer"] = CompressedArray._from_buffer
use_classes(CompressedArray, Buffer, Layout, _scoped, _process_options, limits_in_force, DIRECT)
