"""`advise`: try the candidates, and rank them."""

import functools
import math
import os
import time
import typing
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._options import current_options, positive_number
from ...array.foreign import Reader, declared_fills, is_reader, library_of, unwrapped
from ...array.inputs import is_dask_array
from ...array.storage_options import warn_if_exact
from ...outofcore.sizes import format_size, parse_size
from .advice import Advice, Recommendation
from .candidates import Access, Layout, Shape, access_window, candidate_codecs, candidate_layouts
from .sampling import block_counts, sample_blocks
from .tolerances import advise_tolerance
from .trials import Trial, run_trials, table_bytes
from .variables import DatasetAdvice

_SECONDS = 2.0
_ENOUGH_BLOCKS = 4
# About what finding one block and copying from it costs, whatever the codec.
_HANDLING_SECONDS = 10e-6


def advise(
    x: Any,
    *,
    tolerance: float | None = None,
    lossy: bool = False,
    access: Access = "rows",
    memory: int | str | None = None,
) -> Any:
    """Rank codecs, block shapes and layouts for `x`, by sampling it for about two seconds.

    Rows are ranked by ``inline_ratio / sqrt(access_seconds)``: half the memory is worth four
    times the time.

    Parameters
    ----------
    x : array_like
        Anything with a shape, a dtype and slicing, such as an ndarray, a memory map, an h5py or
        zarr array or a `CompressedArray`. Only samples are read. An xarray Dataset gets advice for
        each variable.
    tolerance : float, optional
        The largest absolute error. By default only exact codecs are tried.
    lossy : bool, optional
        Advise on the tolerance itself: estimate the data's noise and packing step, and show the
        ratio and the error of a few bounds around them.
    access : {"rows", "columns", "matmul", "stencil", "random"}, optional
        How the array will be read: by lines along the last axis, by lines along the first, in
        the tiles of either kernel, or one element at a time.
    memory : int or str, optional
        The memory for the array, such as ``"2GiB"``. Its blocks and cache stay within it, and
        rows under which the whole array fits in it come first.

    Returns
    -------
    Advice
        The rows, best first. It prints as a table, ``plot()`` draws it, and ``best.options``
        goes straight into a constructor. For a Dataset, a dict of these, whose ``codecs`` go into
        ``ds.ca.compress(codec=...)``.

    Examples
    --------
    >>> x = np.sin(np.linspace(0, 9, 40_000)).reshape(200, 200)
    >>> best = ca.advise(x, tolerance=1e-3, access="columns").best
    >>> a = ca.CompressedArray(x, **best.options)
    >>> abs(best.ratio / a.compression_ratio - 1) < 0.15
    True
    >>> noisy = x + np.random.default_rng(0).normal(0, 0.01, x.shape)
    >>> advice = ca.advise(noisy, lossy=True)
    >>> round(advice.noise, 2), advice.best.options["codec"]
    (0.01, Quantize(tolerance=0.004))
    """
    deadline = time.perf_counter() + _SECONDS
    if isinstance(x, str | os.PathLike):
        raise TypeError(
            "advise takes an array: open the file, or run `compressed-array advise FILE`"
        )
    if library_of(x) == "xarray" and hasattr(x, "data_vars"):
        one = functools.partial(advise, lossy=lossy, access=access, memory=memory)
        return DatasetAdvice(
            (name, one(array, tolerance=tolerance if array.dtype.kind in "fc" else None))
            for name, array in _fields(x).items()
        )
    fills = declared_fills(x)
    if is_reader(x := unwrapped(x)) and not is_dask_array(x):
        x = Reader(x)
    elif not (hasattr(x, "shape") and hasattr(x, "dtype")):
        x = np.asarray(x)
    shape, dtype = tuple(map(int, x.shape)), np.dtype(x.dtype)
    _check(shape, dtype, access)
    if tolerance is not None:
        tolerance = positive_number(tolerance, "tolerance")
        warn_if_exact(dtype)
    if memory is not None:
        memory = int(positive_number(parse_size(memory, "memory"), "memory"))
    layouts = candidate_layouts(shape, dtype.itemsize, access, memory or current_options().memory)
    title = f"{shape} {dtype}, {format_size(math.prod(shape) * dtype.itemsize)}"
    if lossy:

        def predict(trials: list[Trial]) -> Iterator[Recommendation]:
            return _recommend(trials, layouts[0], shape, dtype.itemsize, access, memory)

        return advise_tolerance(x, layouts[0].block_shape, fills, tolerance, predict, title)
    codecs = candidate_codecs(dtype, tolerance)
    rows: list[Recommendation] = []
    for done, layout in enumerate(layouts):
        now = time.perf_counter()
        if done and now > deadline:
            break
        seconds = max(deadline - now, 0) / (len(layouts) - done)
        blocks = sample_blocks(x, layout.block_shape, now + seconds)
        stored = (block.T.copy() if layout.transposed else block for block in blocks)
        trials = run_trials(codecs, stored, seconds)
        rows += _recommend(trials, layout, shape, dtype.itemsize, access, memory)
    rows.sort(key=lambda row: (not row.fits, math.sqrt(row.access_seconds) / row.inline_ratio))
    bound = "exact" if tolerance is None else f"tolerance {tolerance:g}"
    return Advice(rows, f"{title}; {bound}; access: {access}")


def _fields(dataset: Any) -> dict[Any, Any]:
    from ...interop.xarray.compressing import fields_of

    if not (fields := {name: array for name, array in fields_of(dataset).items() if array.size}):
        raise ValueError("the dataset has no data variable with values to sample")
    return fields


def _check(shape: Shape, dtype: np.dtype[Any], access: Access) -> None:
    if access not in (choices := typing.get_args(Access)):
        raise ValueError(f"access must be one of {', '.join(choices)}, not {access!r}")
    if dtype.hasobject:
        raise TypeError(f"dtype {dtype} has no fixed size, so it can't be compressed")
    if not shape or not math.prod(shape) * dtype.itemsize:
        raise ValueError(f"an array of shape {shape} and dtype {dtype} has nothing to sample")


def _recommend(
    trials: list[Trial],
    layout: Layout,
    shape: Shape,
    itemsize: int,
    access: Access,
    memory: int | None,
) -> Iterator[Recommendation]:
    counts = block_counts(shape, layout.block_shape)
    dense_bytes = math.prod(shape) * itemsize
    block_bytes = math.prod(layout.block_shape) * itemsize
    table = table_bytes(math.prod(counts))
    # A window that starts anywhere overlaps this many blocks on average, none of them cached.
    sides = zip(access_window(shape, access), layout.block_shape, counts, strict=True)
    touched = math.prod(min(1 + (window - 1) / side, count) for window, side, count in sides)
    for trial in trials:
        nbytes = math.ceil(dense_bytes * trial.stream_fraction(quick=trials[0]) + table)
        # Every codec stores constant blocks alike: timing noise must not choose between them.
        timed = trials[0] if trial.is_constant and trials[0].is_constant else trial
        encode_speed, decode_speed = timed.speed(timed.encodes), timed.speed(timed.decodes)
        per_byte = 1 / decode_speed + (1 / encode_speed if access == "stencil" else 0)
        per_block = _HANDLING_SECONDS + per_byte * dense_bytes / math.prod(counts)
        options = {"codec": trial.codec, **layout._asdict()}
        fits = memory is None or nbytes + block_bytes <= memory
        if memory is not None:
            options["cache_bytes"] = memory - nbytes if fits else memory
        yield Recommendation(
            options=options,
            nbytes=nbytes,
            ratio=dense_bytes / nbytes,
            inline_ratio=dense_bytes / (nbytes + block_bytes),
            encode_speed=encode_speed,
            decode_speed=decode_speed,
            access_seconds=touched * per_block,
            sampled=trial.dense_bytes / dense_bytes,
            rough=trials[0].dense_bytes < min(dense_bytes, _ENOUGH_BLOCKS * block_bytes),
            fits=fits,
        )
