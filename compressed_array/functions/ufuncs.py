"""Calls of elementwise ufuncs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..array.array import CompressedArray
from ..array.buffer import store
from ..array.indexing import is_same_view
from ..array.inputs import Operands
from ..array.results import operation_buffer
from ..array.rounding import Lineage
from ..array.snapshots import Snapshot
from ..array.statements import assign, redefine
from ..codecs.base import Array
from ..engine.source import Source
from ..plan.elementwise import Elementwise, chosen
from ..plan.errors import errors_can_wait
from ..plan.execute import copy_into
from ..plan.graph import Kernel
from ..plan.loops import is_numpys
from ..plan.sources import Dense, broadcast
from .table import UFUNC_METHODS


def call(ufunc: np.ufunc, *inputs: Any, out: Any = None, where: Any = True, **options: Any) -> Any:
    """Return deferred results, or evaluate into `out`."""
    lineage = Lineage.of(*inputs, by=ufunc)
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
    for value, operand in zip(inputs, operands.values, strict=False):
        if ufunc.nout == 1 and isinstance(operand, Snapshot) and is_same_view(value, outs[0]):
            operand.is_in_step = 0 not in value.strides
    options.pop("order", None)
    options.pop("subok", None)
    fragile = not errors_can_wait() or _may_raise(ufunc, operands.values, dtypes[0])
    results, writes = [], []
    mask = broadcast(operands.sources[-1], shape) if masked else None
    arguments = operands.values
    if mask is not None and not fragile and (harmless := _harmless(ufunc, arguments[:-1], mask)):
        arguments, masked = harmless, False
    for position, target in enumerate(outs):
        kernel = _kernel(ufunc, position, dtypes, masked, options)
        values: Source = Elementwise(kernel, arguments, shape, dtypes[position])
        if target is None:
            buffer = operation_buffer(values, lineage, inputs, fragile or operands.borrowed)
            result = CompressedArray._from_buffer(buffer)
            results.append(result if shape else result[()])
            continue
        can_wait = not (fragile or operands.borrowed) and mask is None and ufunc.nout == 1
        if can_wait and isinstance(target, CompressedArray) and redefine(target, values, lineage):
            return target
        if fragile or _overlaps(target, operands.values, ufunc.nout == 1 and mask is None):
            # Finish computing before changing anything.
            values = store(values)
        results.append(target)
        writes.append((target, values))
    for target, values in writes:
        if isinstance(target, np.ndarray):
            copy_into(Dense(target), values, mask)
        else:
            assign(target, values, lineage, mask)
    return results[0] if ufunc.nout == 1 else tuple(results)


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
    return not is_numpys(ufunc)


def _harmless(ufunc: np.ufunc, operands: Sequence[Any], mask: Source) -> list[Any] | None:
    """Return operands that are 1 wherever `mask` is false, if that spares all warnings there."""
    is_numeric = all(v.dtype.kind in "biufc" for v in operands if isinstance(v, Source))
    has_arrays = any(isinstance(v, Source) for v in operands)
    if ufunc.nout > 1 or not (is_numeric and has_arrays) or mask.dtype != bool:
        return None
    try:
        with np.errstate(all="raise"):
            ufunc(*[np.ones(1, v.dtype) if isinstance(v, Source) else v for v in operands])
    except (ArithmeticError, TypeError):
        return None
    return [
        chosen(mask, broadcast(v, mask.shape), 1) if isinstance(v, Source) else v for v in operands
    ]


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


UFUNC_METHODS["__call__"] = call
