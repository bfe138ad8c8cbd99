"""Calls of elementwise ufuncs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._warnings import warn
from ..array.array import CompressedArray
from ..array.buffer import Buffer, store
from ..array.inputs import Operands, errors_can_wait
from ..array.results import is_small, operation_buffer, option_codec
from ..codecs.base import Array
from ..engine.source import Source
from ..plan.elementwise import Elementwise, Kernel
from ..plan.execute import copy_into
from ..plan.sources import Dense, broadcast, fetch
from .table import UFUNC_METHODS


def call(ufunc: np.ufunc, *inputs: Any, out: Any = None, where: Any = True, **options: Any) -> Any:
    """Return deferred results, or evaluate into `out`."""
    plain = where is True and not options and ufunc.nout == 1
    if plain and (result := _call_small(ufunc, inputs, out)) is not None:
        return result
    outs, masked = out or (None,) * ufunc.nout, where is not True
    if masked and not isinstance(where, CompressedArray | np.ndarray):
        where = np.asarray(where, bool)
    operands = Operands([*inputs, where] if masked else inputs)
    given = [target for target in outs if target is not None]
    shape = _result_shape(operands, given)
    samples = operands.samples
    checked = ufunc(
        *samples[: ufunc.nin],
        out=tuple([None if target is None else np.empty(0, target.dtype) for target in outs]),
        **({"where": samples[-1]} if masked else {}),
        **options,
    )
    dtypes = [np.asarray(part).dtype for part in (checked if ufunc.nout > 1 else [checked])]
    if any(dtype.hasobject for dtype in dtypes) or any(
        value is None or (isinstance(value, Source) and value.dtype.hasobject)
        for value in operands.values
    ):
        return NotImplemented
    if ufunc.nout == 1 and isinstance(outs[0], CompressedArray) and outs[0]._is_whole():
        # Each tile is read before it is written. A snapshot would pin a third version in the file.
        for k, value in enumerate(inputs):
            if _same_view(value, outs[0]) and operands.values[k].on_flash:
                operands.values[k] = value._target()
    options.pop("order", None)
    options.pop("subok", None)
    fragile = not errors_can_wait() or _may_raise(ufunc, operands.values, dtypes[0])
    results, writes = [], []
    for position, target in enumerate(outs):
        kernel = _kernel(ufunc, position, dtypes, masked, options)
        values: Source = Elementwise(kernel, operands.values, shape, dtypes[position])
        if target is None:
            buffer = operation_buffer(values, fragile or operands.borrowed)
            result = CompressedArray._from_buffer(buffer)
            results.append(result if shape else result[()])
            continue
        if fragile or _overlaps(target, operands.values, ufunc.nout == 1 and not masked):
            # Finish computing before changing anything.
            values = store(values)
        results.append(target)
        writes.append((target, values))
    mask = broadcast(operands.sources[-1], shape) if masked else None
    for target, values in writes:
        old = [operands.values[k] for k, value in enumerate(inputs) if _same_view(value, target)]
        _write(target, values, mask, old)
    return results[0] if ufunc.nout == 1 else tuple(results)


def _call_small(ufunc: np.ufunc, inputs: Sequence[Any], out: Any) -> Any:
    """Return the result if all is small enough for NumPy to do at once, or else None."""
    shapes, width = set(), 1
    for value in (*inputs, *(out or ())):
        if isinstance(value, CompressedArray | np.ndarray):
            shapes.add(value.shape)
            width = max(width, value.itemsize)
        elif not isinstance(value, float | int | np.number):
            return None
    if not is_small(shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes), width):
        return None
    dense = [v._small_values() if isinstance(v, CompressedArray) else v for v in inputs]
    if out is None:
        values = np.asarray(result := ufunc(*dense), order="C")
        if values.dtype.hasobject or not hasattr(result, "dtype"):
            return result
        if codec := option_codec(values.dtype):
            codec.round(values)
        buffer = Buffer(Dense(values), codec)
        return CompressedArray._from_buffer(buffer) if values.shape else values[()]
    if not isinstance(target := out[0], CompressedArray):
        return ufunc(*dense, out=out)
    target._check_writeable("output array")
    values = ufunc(*dense, out=np.empty(target.shape, target.dtype))
    old = [Dense(dense[k]) for k, value in enumerate(inputs) if _same_view(value, target)]
    _write(target, Dense(values), None, old)
    return target


def _result_shape(operands: Operands, targets: Sequence[Any]) -> tuple[int, ...]:
    shape = operands.shape
    for target in targets:
        if isinstance(target, CompressedArray):
            target._check_writeable("output array")
        elif not isinstance(target, np.ndarray):
            raise TypeError("return arrays must be of ArrayType")
        elif not target.flags.writeable:
            raise ValueError("output array is read-only")
        if target.shape != shape:
            shape = np.broadcast_shapes(shape, target.shape)
    for target in targets:
        if target.shape != shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {target.shape} doesn't match the "
                f"broadcast shape {shape}"
            )
    return shape


def _may_raise(ufunc: np.ufunc, operands: Sequence[Any], dtype: np.dtype[Any]) -> bool:
    """Return whether some values would make the ufunc raise, so that it can't be deferred."""
    if ufunc is np.power and dtype.kind in "iu":
        return isinstance(operands[1], Source) or bool(operands[1] < 0)
    # SciPy's and users' ufuncs have error modes of their own.
    return getattr(np, ufunc.__name__, None) is not ufunc and ufunc.__name__ != "clip"


def _kernel(
    ufunc: np.ufunc, position: int, dtypes: Sequence[Any], masked: bool, options: dict[str, Any]
) -> Kernel:
    if ufunc.nout == 1 and not masked:
        return functools.partial(ufunc, **options) if options else ufunc

    def kernel(*tiles: Any, out: Array) -> None:
        outs = [np.zeros(out.shape, dtype) for dtype in dtypes]
        ufunc(*tiles[: ufunc.nin], out=tuple(outs), where=tiles[-1] if masked else True, **options)
        out[...] = outs[position]

    return kernel


def _overlaps(target: Any, operands: Sequence[Any], same_is_safe: bool) -> bool:
    """Return whether writing an ndarray tile by tile could change an operand before it is read."""
    return isinstance(target, np.ndarray) and any(
        np.may_share_memory(target, operand.array)
        and not (same_is_safe and operand.array.__array_interface__ == target.__array_interface__)
        for operand in operands
        if type(operand) is Dense
    )


def _write(target: Any, values: Source, mask: Source | None, old: Sequence[Source]) -> None:
    """Store a result; `old` holds the target's present values if they were an operand."""
    if isinstance(target, np.ndarray):
        copy_into(Dense(target), values, mask)
        return
    buffer = target._buffer
    if not old or mask or buffer.warned_of_vanishing or not buffer.codec.rounds(target.dtype):
        copy_into(target._target(), values, mask)
        return
    seen = set()

    def watch(new: Array, before: Array, out: Array) -> None:
        out[...] = new
        if "survived" not in seen and not np.array_equal(new, before, equal_nan=True):
            seen.add("update")
            buffer.codec.round(out)
            if not np.array_equal(out, before, equal_nan=True):
                seen.add("survived")

    watched = Elementwise(watch, [values, old[0]], values.shape, values.dtype)
    if not is_small(values.shape, values.width):
        # Nearly always a few elements settle it, and the rest can take the fastest path.
        with np.errstate(all="ignore"):
            fetch(watched, tuple([slice(n // 2, min(n, n // 2 + 2)) for n in values.shape]))
    copy_into(target._target(), values if "survived" in seen else watched)
    if seen == {"update"}:
        buffer.warned_of_vanishing = True
        warn(
            f"this in-place update changed nothing: all of it was rounded away by {target.codec!r}."
            " Use a smaller tolerance, or sum small updates in a lossless array",
            RuntimeWarning,
        )


def _same_view(value: Any, target: Any) -> bool:
    both = isinstance(value, CompressedArray) and isinstance(target, CompressedArray)
    return both and value._buffer is target._buffer and value._layout == target._layout


UFUNC_METHODS["__call__"] = call
