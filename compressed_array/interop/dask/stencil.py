"""`stencil` on Dask arrays: each chunk takes deep halos, then many steps by itself."""

import bisect
import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._extras import require
from ..._options import current_options, options
from ...array.array import CompressedArray
from ...array.buffer import Buffer
from ...array.inputs import is_dask_array
from ...array.storage_options import plan_storage
from ...engine.regions import Region, Shape, shape_of
from ...engine.source import Source
from ...functions.stencil.job import StencilJob
from ...functions.stencil.running import StencilRun, advance
from ...functions.stencil.tuning import make_problem
from ...outofcore.tune.stencil import plan_stencil
from ...outofcore.tune.stencil_plan import StencilPlan
from ...plan.execute import copy_into
from ...plan.sources import Dense, unmasked
from ...plan.view import sliced
from .arrays import to_dask
from .chunks import codec_of, cut, values_of
from .gather import check_sizes_known
from .tasks import carried

# In updates of one cell: to decode, send and encode a cell, and to schedule a task.
_CELL_A_PASS, _TASK = 24, 2_000_000


class _Span(NamedTuple):
    """Along one axis, the part of a chunk that another needs."""

    chunk: int
    part: slice
    place: slice  # in the chunk that needs it, widened by its halos


class _Widened(NamedTuple):
    """Along one axis, a chunk with its halos."""

    spans: list[_Span]
    own: slice
    length: int


def _widen(sides: Sequence[int], halo: int, periodic: bool) -> list[_Widened]:
    """Return each chunk of one axis with its halos, which may cross many chunks, and wrap."""
    edges = [0, *itertools.accumulate(sides)]
    length, widened = edges[-1], []
    for start, stop in itertools.pairwise(edges):
        low, high = start - halo, stop + halo
        if not periodic:
            low, high = max(low, 0), min(high, length)
        spans, at = [], low
        while at < high:
            chunk = bisect.bisect_right(edges, at % length) - 1
            first = at % length - edges[chunk]
            count = min(sides[chunk] - first, high - at)
            spans.append(
                _Span(chunk, slice(first, first + count), slice(at - low, at - low + count))
            )
            at += count
        widened.append(_Widened(spans, slice(start - low, stop - low), high - low))
    return widened


def _reach(chunks: Sequence[Sequence[int]], job: StencilJob) -> Shape:
    """Return the halo that each step needs. An axis in one chunk has only true boundaries."""
    return tuple([r * (len(sides) > 1) for sides, r in zip(chunks, job.rule.radius, strict=True)])


def _time_block(chunks: Sequence[Sequence[int]], job: StencilJob) -> int:
    """Return the steps a pass that best trade exchanges against updating halos too."""
    axes = list(zip(chunks, _reach(chunks, job), job.boundaries, strict=True))

    def cost(steps: int) -> float:
        cells = pieces = 1.0
        for sides, reach, kind in axes:
            faces = 2 * (len(sides) - (kind != "periodic"))
            cells *= sum(sides) + faces * reach * steps
            pieces *= len(sides) + faces * math.ceil(reach * steps / max(sides))
        passes = math.ceil(job.steps / steps)
        return cells * job.steps + passes * (cells * _CELL_A_PASS + pieces * _TASK)

    # Halos no wider than a chunk keep a task's memory near that of its chunk.
    most = min([max(sides) // (2 * reach) for sides, reach, _ in axes if reach], default=job.steps)
    lengths = {math.ceil(job.steps / passes) for passes in range(1, min(job.steps, 1024) + 1)}
    return min(sorted({min(length, max(1, most)) for length in lengths}), key=cost)


def advance_dask(u: Any, job: StencilJob) -> StencilRun:
    """Return a run whose result is lazy."""
    da, dask = require("dask.array", "dask"), require("dask", "dask")
    if job.resume:
        raise ValueError(
            "resume=True needs a MappedFlashArray; Dask recomputes what a worker loses"
        )
    check_sizes_known(u)
    if not job.steps or not u.size:
        idle = StencilPlan(block_shape=(1,) * u.ndim, time_block=1, inner_shape=(1,) * u.ndim)
        return StencilRun(u.copy(), job.plan or idle, 0.0, 0, 0, job.steps)
    if any(0 in sides for sides in u.chunks):
        u = u.rechunk(tuple([tuple(filter(None, sides)) for sides in u.chunks]))
    fields = [_chunked_like(u, field) for field in job.coefficients]
    length = min(job.plan.time_block, job.steps) if job.plan else _time_block(u.chunks, job)
    reach = _reach(u.chunks, job)
    axes = [
        _widen(sides, r * length, kind == "periodic")
        for sides, r, kind in zip(u.chunks, reach, job.boundaries, strict=True)
    ]
    local = dataclasses.replace(
        job,
        # Whatever is taken to lie beyond a halo reaches only that halo.
        boundaries=tuple(
            [
                "fixed" if r and kind == "periodic" else kind
                for r, kind in zip(reach, job.boundaries, strict=True)
            ]
        ),
        coefficients=(),
        algorithm=job.plan.algorithm if job.plan else job.algorithm,
        plan=None,
        steps=length,
    )
    plan = _plan(u, fields, axes, local, math.ceil(job.steps / length))
    with options(memory=job.memory):
        step, cut_halo = carried(_advance_chunk), carried(_halo)
    what = job.rule.fingerprint(), job.boundaries, job.cval, job.steps, length
    token = dask.base.tokenize(u, fields, what)
    graph: dict[Any, Any] = {}

    def pieces(name: str, widened: Sequence[_Widened]) -> list[Any]:
        """Return the keys of what a chunk needs, cut where it lies so that only halos travel."""
        keys = []
        for spans in itertools.product(*[axis.spans for axis in widened]):
            index, part = [span.chunk for span in spans], tuple([span.part for span in spans])
            keys.append((name, *index))
            if shape_of(part) != tuple(
                [sides[k] for sides, k in zip(u.chunks, index, strict=True)]
            ):
                bounds = [edge for axis in part for edge in (axis.start, axis.stop)]
                chunk, keys[-1] = keys[-1], ("halo-" + name, *index, *bounds)
                graph[keys[-1]] = (functools.partial(cut_halo, part), chunk)
        return keys

    name = u.name
    for done in range(0, job.steps, length):
        before, name = name, f"stencil-{token}-{done}"
        this_pass = dataclasses.replace(local, steps=min(length, job.steps - done))
        for index in np.ndindex(u.numblocks):
            widened = [axis[k] for axis, k in zip(axes, index, strict=True)]
            graph[name, *index] = (
                functools.partial(step, this_pass, widened),
                *[pieces(each, widened) for each in (before, *[field.name for field in fields])],
            )
    layers = dask.highlevelgraph.HighLevelGraph.from_collections(name, graph, [u, *fields])
    return StencilRun(da.Array(layers, name, u.chunks, meta=u._meta), plan, 0.0, 0, 0, job.steps)


def _chunked_like(u: Any, field: Any) -> Any:
    if is_dask_array(field):
        return field.rechunk(u.chunks)
    if isinstance(field, CompressedArray):
        return to_dask(field, u.chunks)
    return require("dask.array", "dask").from_array(field, u.chunks)


def _plan(
    u: Any, fields: Sequence[Any], axes: Sequence[Sequence[_Widened]], job: StencilJob, passes: int
) -> StencilPlan:
    """Return the plan of the whole run, or raise now if the largest chunk can't be advanced."""
    lengths = [[widened.length for widened in axis] for axis in axes]
    shape = tuple(map(max, lengths))
    problem = make_problem(shape, job.steps, u.dtype, job.rule.radius, job.boundaries, None)
    others = sum(field.dtype.itemsize for field in fields)
    problem = dataclasses.replace(problem, threads=1, coefficient_bytes=others)
    cell = u.dtype.itemsize + others
    dense = _dense_bytes(shape, cell, job.memory)
    inner = plan_stencil(problem, job.memory - dense, job.algorithm)
    return dataclasses.replace(
        inner,
        block_shape=u.chunksize,
        time_block=job.steps,
        io_bytes=passes * (math.prod(map(sum, lengths)) * cell + u.nbytes),
        memory_bytes=inner.memory_bytes + dense,
        reason="A block is a Dask chunk, and chunks exchange halos once a pass.",
    )


def _dense_bytes(shape: Shape, cell_bytes: int, memory: int) -> int:
    """Return the size of a widened chunk, or 0 if the budget says to keep it compressed."""
    nbytes = math.prod(shape) * cell_bytes
    return nbytes if nbytes <= memory // 2 else 0


def _halo(part: Region, chunk: Any) -> Any:
    return cut(chunk, part) if isinstance(chunk, CompressedArray) else chunk[part].copy()


def _assembled(pieces: Sequence[Any], widened: Sequence[_Widened], dense: bool) -> Any:
    shape, dtype = tuple([axis.length for axis in widened]), pieces[0].dtype
    target: Source = (
        Dense(np.empty(shape, dtype)) if dense else plan_storage(shape, dtype, {}).in_ram()
    )
    places = itertools.product(*[[span.place for span in axis.spans] for axis in widened])
    for piece, place in zip(pieces, places, strict=True):
        values = values_of(piece) if isinstance(piece, CompressedArray) else Dense(unmasked(piece))
        copy_into(sliced(target, place), values)
    return target.array if type(target) is Dense else CompressedArray._from_buffer(Buffer(target))


def _advance_chunk(job: StencilJob, widened: Sequence[_Widened], *arrays: Sequence[Any]) -> Any:
    """Return a chunk after one pass, given the pieces of the field and of each coefficient."""
    memory = current_options().memory
    shape = tuple([axis.length for axis in widened])
    dense = _dense_bytes(shape, sum(pieces[0].dtype.itemsize for pieces in arrays), memory)
    field, *coefficients = [_assembled(pieces, widened, dense > 0) for pieces in arrays]
    advance(
        field, dataclasses.replace(job, coefficients=tuple(coefficients), memory=memory - dense)
    )
    result = field[tuple([axis.own for axis in widened])]
    owns = itertools.product(*[[s.place == axis.own for s in axis.spans] for axis in widened])
    old = next(piece for piece, own in zip(arrays[0], owns, strict=True) if all(own))
    if not isinstance(old, CompressedArray):
        return np.array(result)
    blocks: Any = {"block_shape": old.block_shape} if old._is_whole() else {}
    return CompressedArray(result, codec=codec_of(old), transposed=old.transposed, **blocks)
