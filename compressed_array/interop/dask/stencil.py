"""`stencil` on Dask arrays: each chunk takes deep halos, then many steps by itself."""

import bisect
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._extras import require
from ..._options import current_options, options
from ...array.array import CompressedArray
from ...array.buffer import Buffer
from ...array.inputs import as_source, is_dask_array
from ...array.rounding import Lineage
from ...array.statements import assign
from ...array.storage_options import plan_storage
from ...engine.regions import Region, Shape, shape_of
from ...engine.source import Source
from ...functions.stencil.job import StencilJob
from ...functions.stencil.running import StencilRun, advance
from ...functions.stencil.tuning import problem_of
from ...kernels.stencil.points import Points
from ...outofcore.tune.stencil import plan_stencil
from ...outofcore.tune.stencil_plan import StencilPlan
from ...plan.execute import copy_into
from ...plan.sources import Dense, unmasked
from ...plan.view import sliced
from .arrays import to_dask
from .chunks import cut, values_of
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
    start: int  # in the array, where it may lie before 0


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
        widened.append(_Widened(spans, slice(start - low, stop - low), high - low, low))
    return widened


def _reach(chunks: Sequence[Sequence[int]], job: StencilJob) -> Shape:
    """Return the halo that each step needs. An axis in one chunk has only true boundaries."""
    return tuple([r * (len(sides) > 1) for sides, r in zip(chunks, job.rule.reach, strict=True)])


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


def advance_dask(lead: Any, arrays: tuple[Any, ...], job: StencilJob) -> StencilRun:
    """Return a run whose results and traces are lazy, and chunked as `lead` is."""
    da = require("dask.array", "dask")
    if job.resume:
        raise ValueError(
            "resume=True needs a MappedFlashArray; Dask recomputes what a worker loses"
        )
    if job.every:
        raise ValueError(
            "a stencil on Dask arrays is lazy, so it takes no every or callback; call it in a "
            "loop, and persist() each result"
        )
    check_sizes_known(lead)
    chunks = tuple([tuple(filter(None, sides)) or (0,) for sides in lead.chunks])
    fields = [_chunked_like(chunks, array) for array in arrays]
    if not job.steps or not lead.size:
        idle = StencilPlan(block_shape=(1,) * lead.ndim, time_block=1, inner_shape=(1,) * lead.ndim)
        traces = [da.zeros((job.steps, len(p.cells)), dtype=p.values.dtype) for p in job.probes]
        results = tuple([field.copy() for field in fields])
        return StencilRun(results, job.plan or idle, 0.0, 0, 0, job.steps, traces)
    coefficients = [_chunked_like(chunks, array) for array in job.coefficients]
    length = min(job.plan.time_block, job.steps) if job.plan else _time_block(chunks, job)
    reach = _reach(chunks, job)
    axes = [
        _widen(sides, r * length, kind == "periodic")
        for sides, r, kind in zip(chunks, reach, job.boundaries, strict=True)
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
        algorithm=job.plan.algorithm if job.plan else job.algorithm,
        plan=None,
    )
    plan = _plan(fields[0], axes, dataclasses.replace(local, steps=length), job.steps)
    graph = _Graph(fields, coefficients, axes, local, length)
    return StencilRun(graph.results(), plan, 0.0, 0, 0, job.steps, graph.traces())


class _Graph:
    """A task for each chunk and pass, which returns the chunk of each field and of each trace."""

    def __init__(
        self,
        fields: Sequence[Any],
        coefficients: Sequence[Any],
        axes: Sequence[Sequence[_Widened]],
        job: StencilJob,
        length: int,
    ) -> None:
        dask = require("dask", "dask")
        self._fields, self._inputs, self._job = fields, [*fields, *coefficients], job
        with options(memory=job.memory):
            step, self._cut_halo = carried(_advance_chunk), carried(_halo)
        what = job.rule.fingerprint(), job.boundaries, job.cval, job.steps, length
        self._token = dask.base.tokenize(self._inputs, what, *map(tuple, job.sources + job.probes))
        self._tasks: dict[Any, Any] = {}
        self._passes = [range(t, min(t + length, job.steps)) for t in range(0, job.steps, length)]
        self._columns: list[dict[Shape, Any]] = [{} for _ in job.probes]
        self._names = [array.name for array in self._inputs]
        widened = {
            index: [axis[k] for axis, k in zip(axes, index, strict=True)]
            for index in np.ndindex(fields[0].numblocks)
        }
        jobs = {index: self._local_job(index, widened[index]) for index in widened}
        for steps in self._passes:
            before = self._names.copy()
            for k in range(len(fields)):
                self._names[k] = f"stencil-{self._token}-{k}-{steps.start}"
            for index, (local, columns) in jobs.items():
                sources = tuple(
                    source.during(steps).among(chosen)._replace(cells=cells)
                    for source, (cells, chosen) in zip(job.sources, columns, strict=True)
                )
                this_pass = dataclasses.replace(local, steps=len(steps), sources=sources)
                pairs = zip(before, self._inputs, strict=True)
                pieces = [self._pieces(name, array, widened[index]) for name, array in pairs]
                key = self._key(steps, index)
                self._tasks[key] = (functools.partial(step, this_pass, widened[index]), *pieces)
                for k, name in enumerate(self._names[: len(fields)]):
                    self._tasks[name, *index] = (operator.getitem, key, k)

    def _key(self, steps: range, index: Shape) -> tuple[Any, ...]:
        return f"stencil_pass-{self._token}-{steps.start}", *index

    def _local_job(self, index: Shape, widened: Sequence[_Widened]) -> tuple[StencilJob, list[Any]]:
        """Return the job of one widened chunk, and each source's cells in it with their numbers."""
        job, probes = self._job, []
        for probe, columns in zip(job.probes, self._columns, strict=True):
            cells, chosen = _within(probe, job.shape, widened, [axis.own for axis in widened])
            probes.append(probe.among(chosen)._replace(cells=cells))
            columns.update({index: chosen} if len(chosen) else {})
        # The outermost cells of a halo are stale after one step, so sources there can't matter.
        inside = [
            slice(
                min(r, axis.own.start) * (axis.start != 0),
                max(axis.length - r * (axis.start + axis.length != n), axis.own.stop),
            )
            for axis, r, n in zip(widened, job.rule.radius, job.shape, strict=True)
        ]
        shape = tuple([axis.length for axis in widened])
        local = dataclasses.replace(job, shape=shape, coefficients=(), probes=tuple(probes))
        return local, [_within(source, job.shape, widened, inside) for source in job.sources]

    def _pieces(self, name: str, array: Any, widened: Sequence[_Widened]) -> tuple[Any, ...]:
        """Return the keys of what a chunk needs, cut where it lies so that only halos travel."""
        keys, widened = [], _as_broadcast(widened, array.shape, self._job.shape)
        for spans in itertools.product(*[axis.spans for axis in widened]):
            index, part = [span.chunk for span in spans], tuple([span.part for span in spans])
            keys.append((name, *index))
            if shape_of(part) != tuple([n[k] for n, k in zip(array.chunks, index, strict=True)]):
                bounds = [edge for axis in part for edge in (axis.start, axis.stop)]
                chunk, keys[-1] = keys[-1], ("halo-" + name, *index, *bounds)
                self._tasks[keys[-1]] = (functools.partial(self._cut_halo, part), chunk)
        return functools.partial(_Pieces, widened), keys

    def _array(self, name: str, chunks: Any, meta: Any) -> Any:
        graphs = require("dask.highlevelgraph", "dask").HighLevelGraph
        layers = graphs.from_collections(name, self._tasks, self._inputs)
        return require("dask.array", "dask").Array(layers, name, chunks, meta=meta)

    def results(self) -> tuple[Any, ...]:
        pairs = zip(self._names, self._fields, strict=False)
        return tuple([self._array(name, field.chunks, field._meta) for name, field in pairs])

    def traces(self) -> list[Any]:
        traces = []
        for number, (probe, columns) in enumerate(
            zip(self._job.probes, self._columns, strict=True)
        ):
            name, item = f"trace-{self._token}-{number}", len(self._fields) + number
            for k, steps in enumerate(self._passes):
                parts = [(operator.getitem, self._key(steps, index), item) for index in columns]
                join = functools.partial(_joined, probe, len(steps), list(columns.values()))
                self._tasks[name, k, 0] = (join, parts)
            chunks = tuple(map(len, self._passes)), (len(probe.cells),)
            traces.append(self._array(name, chunks, probe.values))
        return traces


@dataclasses.dataclass
class _Pieces:
    """The parts of chunks that make one array's widened chunk."""

    widened: Sequence[_Widened]
    parts: Sequence[Any]

    @property
    def own(self) -> Any:
        """The part that is the chunk itself."""
        owns = [[span.place == axis.own for span in axis.spans] for axis in self.widened]
        pairs = zip(self.parts, itertools.product(*owns), strict=True)
        return next(part for part, own in pairs if all(own))


def _within(
    points: Points, shape: Shape, widened: Sequence[_Widened], region: Sequence[slice]
) -> tuple[Any, Any]:
    """Return the places and numbers of points, or their images, in part of a widened chunk."""
    starts = [axis.start for axis in widened]
    periods = [
        range(a.start // n * n, a.start + a.length, n) for a, n in zip(widened, shape, strict=True)
    ]
    images = np.array(list(itertools.product(*periods)))
    places = points.cells[:, None] + images - starts
    inside = (places >= [p.start for p in region]) & (places < [p.stop for p in region])
    return places[inside.all(axis=2)], np.nonzero(inside.all(axis=2))[0]


def _joined(probe: Points, steps: int, columns: Sequence[Any], parts: Sequence[Any]) -> Any:
    trace = np.empty((steps, len(probe.cells)), probe.values.dtype)
    for chosen, part in zip(columns, parts, strict=True):
        trace[:, chosen] = part
    return trace


def _as_broadcast(widened: Sequence[_Widened], own: Shape, shape: Shape) -> list[_Widened]:
    """Return what an array needs of a widened chunk: one cell along an axis that it broadcasts."""
    one = _Widened([_Span(0, slice(0, 1), slice(0, 1))], slice(0, 1), 1, 0)
    return [axis if n == side else one for axis, n, side in zip(widened, own, shape, strict=True)]


def _chunked_like(chunks: Sequence[Sequence[int]], array: Any) -> Any:
    if len(array.shape) < len(chunks):
        lazy = is_dask_array(array) or isinstance(array, CompressedArray)
        array = (array if lazy else np.asarray(array))[(None,) * (len(chunks) - len(array.shape))]
    own = tuple([s if sum(s) == n else (n,) for s, n in zip(chunks, array.shape, strict=True)])
    if is_dask_array(array):
        return array.rechunk(own)
    if isinstance(array, CompressedArray):
        return to_dask(array, own)
    return require("dask.array", "dask").from_array(array, own)


def _plan(u: Any, axes: Sequence[Sequence[_Widened]], job: StencilJob, steps: int) -> StencilPlan:
    """Return the plan of the whole run, or raise now if the largest chunk can't be advanced."""
    lengths = [[widened.length for widened in axis] for axis in axes]
    problem = dataclasses.replace(problem_of(job), shape=tuple(map(max, lengths)), threads=1)
    cell = problem.field_bytes + problem.coefficient_bytes
    dense = _dense_bytes(math.prod(problem.shape) * cell, job.memory)
    inner = plan_stencil(problem, job.memory - dense, job.algorithm)
    each_pass = math.prod(map(sum, lengths)) * cell + u.size * problem.field_bytes
    return dataclasses.replace(
        inner,
        block_shape=u.chunksize,
        time_block=job.steps,
        io_bytes=math.ceil(steps / job.steps) * each_pass,
        memory_bytes=inner.memory_bytes + dense,
        reason="A block is a Dask chunk, and chunks exchange halos once a pass.",
    )


def _dense_bytes(nbytes: int, memory: int) -> int:
    """Return the size of a widened chunk, or 0 if the budget says to keep it compressed."""
    return nbytes if nbytes <= memory // 2 else 0


def _halo(part: Region, chunk: Any) -> Any:
    return cut(chunk, part) if isinstance(chunk, CompressedArray) else chunk[part].copy()


def _assembled(given: _Pieces, dense: bool) -> Any:
    pieces, widened = given.parts, given.widened
    shape, dtype = tuple([axis.length for axis in widened]), pieces[0].dtype
    target: Source = (
        Dense(np.empty(shape, dtype)) if dense else plan_storage(shape, dtype, {}).in_ram()
    )
    places = itertools.product(*[[span.place for span in axis.spans] for axis in widened])
    for piece, place in zip(pieces, places, strict=True):
        values = values_of(piece) if isinstance(piece, CompressedArray) else Dense(unmasked(piece))
        copy_into(sliced(target, place), values)
    return target.array if type(target) is Dense else CompressedArray._from_buffer(Buffer(target))


def _advance_chunk(job: StencilJob, widened: Sequence[_Widened], *arrays: _Pieces) -> Any:
    """Return each field's chunk after one pass and then the traces, given each array's pieces."""
    memory = current_options().memory
    sizes = [math.prod(a.length for a in p.widened) * p.parts[0].dtype.itemsize for p in arrays]
    dense = _dense_bytes(sum(sizes), memory)
    assembled = tuple([_assembled(pieces, dense > 0) for pieces in arrays])
    fields, coefficients = assembled[: job.rule.fields], assembled[job.rule.fields :]
    job = dataclasses.replace(job, coefficients=coefficients, memory=memory - dense)
    traces, own = advance(fields[0], fields, job).traces, tuple([axis.own for axis in widened])
    olds = [pieces.own for pieces in arrays[: job.rule.fields]]
    lineage, pairs = Lineage.of(*olds), zip(olds, fields, strict=True)
    return (*[_updated(old, field[own], lineage) for old, field in pairs], *traces)


def _updated(old: Any, values: Any, lineage: Lineage) -> Any:
    """Return a new chunk stored as `old` is, and rounded as one more update of it."""
    if not isinstance(old, CompressedArray):
        return np.array(values)
    new = old.copy()
    assign(new, as_source(values), lineage)
    new.clear_cache()
    return new
