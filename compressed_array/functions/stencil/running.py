"""`stencil`: the kernel, run with Blk-Tune's plan."""

import contextlib
import dataclasses
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..._options import options
from ..._threads import parallel_map, thread_count
from ...array.array import CompressedArray
from ...array.inputs import is_dask_array
from ...codecs.base import Array
from ...kernels.stencil.points import Points
from ...outofcore.tune import numa
from ...outofcore.tune.stencil import predict_plan, stored_block
from ...outofcore.tune.stencil_model import StencilProblem, piece_bytes, storage_budget
from ...outofcore.tune.stencil_plan import StencilPlan
from .identity import bare
from .job import StencilJob, fields_of, make_job
from .storage import Fields
from .tuning import fitted, io_lanes, plan_for_run, problem_of


@dataclasses.dataclass(frozen=True)
class StencilRun:
    """What `stencil` did.

    Attributes
    ----------
    result : array, or tuple of arrays
        `u` itself, or new arrays for Dask.
    plan : StencilPlan
        The plan that ran, with the traffic and memory predicted for the steps that were left.
    seconds : float
        The time of the passes, without that of the callback.
    bytes_read, bytes_written : int
        The traffic. A compressed field counts the encoded bytes that left and entered its store.
    steps : int
        The steps taken: fewer than were asked for, if the run was resumed or stopped.
    traces : list of ndarray
        For each probe, a row for each step so far and a column for each point. Lazy for Dask.
    """

    result: Any = dataclasses.field(repr=False)
    plan: StencilPlan
    seconds: float
    bytes_read: int
    bytes_written: int
    steps: int
    traces: list[Any] = dataclasses.field(default_factory=list, repr=False)


def stencil(
    u: Any,
    rule: Any,
    steps: int,
    *,
    boundary: str | Sequence[str] = "fixed",
    cval: float = 0,
    coefficients: Sequence[Any] = (),
    sources: Sequence[tuple[Any, Any, Any]] = (),
    probes: Sequence[tuple[Any, Any]] = (),
    every: int | None = None,
    callback: Callable[[int], object] | None = None,
    memory: int | str | None = None,
    algorithm: str | None = None,
    plan: StencilPlan | None = None,
    resume: bool = False,
) -> StencilRun:
    """Advance one field or several in place by `steps` steps, many in each pass over the arrays.

    On lossless storage the result has the bits of plain NumPy steps, whatever the plan. On lossy
    storage it is rounded once a pass.

    Parameters
    ----------
    u : array, or tuple of arrays
        Fields of one shape, of 1 to 3 dimensions: ndarrays, memmaps, zarr arrays, or compressed
        arrays in RAM or on flash. Each is float32, float64, complex, an integer or boolean.
    rule : array_like, callable, or list of callables
        Weights with odd sides, as for ``scipy.ndimage.correlate``. Or a function of relative
        offsets, such as ``lambda u: 0.5 * (u[-1] + u[1])``, which takes each field and then each
        coefficient, and returns each field's new value. A list runs in turn within each step.
    steps : int
    boundary : {"fixed", "constant", "periodic", "reflect"}, or one for each axis, optional
        With "fixed", the outer layers that the rule would reach out of keep their values.
    cval : float, optional
        The value beyond a "constant" boundary.
    coefficients : sequence of arrays, optional
        Read-only arrays that broadcast to the shape of the fields.
    sources : sequence of (field, points, values), optional
        After step ``t``, ``values[t]`` is added at `points`, a sequence of index tuples.
    probes : sequence of (field, points), optional
        These are read after each step and its sources, into ``run.traces``.
    every : int, optional
        A pass ends at each multiple of this many steps. With a `callback`, the default is 1.
    callback : callable, optional
        Called then with the steps done, while the fields are current. A true result ends the run.
    memory : int or str, optional
        The budget; by default the ``memory`` option.
    algorithm : {"overlapped", "skewed", "wavefront"}, optional
        By default the tuner chooses.
    plan : StencilPlan, optional
        Blocks to use instead of the tuner's.
    resume : bool, optional
        With all fields on flash, take only the steps that an interrupted call left undone.

    Returns
    -------
    run
        It has ``result``, ``plan``, ``seconds``, ``bytes_read``, ``bytes_written``, ``steps`` and
        ``traces``.

    Raises
    ------
    ValueError
        Before any write, if the budget or the device is too small. It gives the size that would do.

    Examples
    --------
    >>> rod = np.array([0.0, 0, 0, 0, 8])
    >>> ca.stencil(rod, lambda u: 0.5 * (u[-1] + u[1]), 3).result
    array([0., 1., 2., 5., 8.])
    >>> def wave(u, before):
    ...     return u[-1] + u[1] - before[0], u[0]
    >>> u, before = np.zeros((2, 9))
    >>> pluck = (u, [(2,)], [1.0, 0, -1, 0])
    >>> ca.stencil((u, before), wave, 4, sources=[pluck], probes=[(u, [(4,)])]).traces[0].ravel()
    array([0., 0., 1., 0.])
    """
    job = make_job(
        u,
        rule,
        steps,
        boundary=boundary,
        cval=cval,
        coefficients=coefficients,
        sources=sources,
        probes=probes,
        every=every,
        callback=callback,
        memory=memory,
        algorithm=algorithm,
        plan=plan,
        resume=resume,
    )
    given, is_system = fields_of(u), isinstance(u, tuple | list)
    fields = tuple(map(bare, given))
    with contextlib.ExitStack() as held:
        for field in fields:
            if isinstance(field, CompressedArray):  # so that its values stay where they are
                held.enter_context(field._buffer.exclusive())
        run = advance(next(filter(is_dask_array, fields), fields[0]), fields, job)
    results = [
        own if new is used else new
        for own, used, new in zip(given, fields, run.result, strict=True)
    ]
    return dataclasses.replace(run, result=tuple(results) if is_system else results[0])


@functools.singledispatch
def advance(kind: Any, arrays: tuple[Any, ...], job: StencilJob) -> StencilRun:
    """Do `job` on `arrays`. A `kind` of array that can't be advanced in place registers its way."""
    traces = [np.zeros((job.steps, len(p.cells)), p.values.dtype) for p in job.probes]
    fields = Fields(arrays, job, traces)
    journal, first = fields.journal, fields.done
    left = 0 if journal and journal.stopped else job.steps - first
    problem, plan = fitted(
        dataclasses.replace(problem_of(job), steps=left, done=first, threads=thread_count()),
        arrays,
        job.coefficients,
        functools.partial(plan_for_run, job=job, recorded=journal.plan if journal else None),
    )
    if job.announce:
        job.announce(plan)
    passes = _Passes(fields, job, problem, plan, io_lanes(problem, arrays + job.coefficients))
    passes.take_all(traces)
    moved, traces = (fields.bytes_read, fields.bytes_written), [t[: fields.done] for t in traces]
    return StencilRun(arrays, plan, passes.seconds, *moved, fields.done - first, traces)


class _Passes:
    """Takes fields through a plan. Making it compiles, so a rule that can't be is refused first."""

    def __init__(
        self,
        fields: Fields,
        job: StencilJob,
        problem: StencilProblem,
        plan: StencilPlan,
        lanes: int,
    ) -> None:
        self._fields, self._job, self._plan, self.seconds = fields, job, plan, 0.0
        self._problem, self._lanes, self._last = problem, lanes, problem.done + problem.steps
        self._storage_budget = storage_budget(problem, plan.memory_bytes)
        self._kernel: Any = None
        self._compile()

    def _compile(self) -> None:
        from ...kernels.stencil.faces import FaceInMemory
        from ...kernels.stencil.run import Blocking, Kernel
        from ...kernels.stencil.team import Team

        fields, job, plan, problem = self._fields, self._job, self._plan, self._problem
        self._system, self._kernel = job.system(), None
        if problem.steps and problem.nbytes:
            run: Any = functools.partial(parallel_map, threads=problem.threads)
            if nodes := numa.usable_nodes(problem.hardware, problem.threads):
                run = functools.partial(numa.map_by_node, run, nodes, problem.threads)
            predicted = predict_plan(problem, plan)
            blocking = Blocking(
                plan.algorithm,
                stored_block(problem, plan.block_shape),
                plan.inner_shape,
                problem.storage,
                int(predicted.advance.item()),
                int(predicted.slabs.item()),
                int(piece_bytes(problem, plan.memory_bytes)),
            )
            team = Team(run, problem.threads, self._lanes, len(nodes))
            lengths = problem.passes(plan.time_block)
            new_face = fields.face_on_flash if predicted.spills.item() else FaceInMemory
            self._kernel = Kernel(
                self._system, job.shape, job.cval, blocking, lengths, team, new_face
            )

    def take_all(self, traces: Sequence[Array]) -> None:
        fields, job, journal = self._fields, self._job, self._fields.journal
        with self._guarded():
            if journal:
                journal.begin(self._plan, traces)
        calling = bool(journal and journal.owes_callback)
        while not (calling and self._call_back(traces)) and fields.done < self._last:
            longest = self._plan.time_block if self._kernel else job.steps
            stop = min(self._last, fields.done + longest)
            if job.every:
                stop = min(stop, fields.done // job.every * job.every + job.every)
            calling = job.callback is not None and stop % job.every == 0
            with _finished_first(fields), self._guarded():
                self._take(range(fields.done, stop), traces)
                fields.end_pass(stop, traces, calling)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            # The storage sizes its own buffers by this option.
            with options(memory=self._storage_budget or None):
                yield
        except BaseException as error:
            with contextlib.suppress(OSError):  # the files are then put right by resume=True
                error.add_note(self._fields.abandon())
            raise
        self.seconds += time.perf_counter() - start

    def _call_back(self, traces: Sequence[Array]) -> bool:
        """Return whether the callback ends the run. If it fails, resuming calls it again."""
        fields, callback = self._fields, self._job.callback
        try:
            stopped = bool(callback and callback(fields.done))
            if not stopped and fields.done < self._last:
                self._follow_changes()
        except BaseException as error:
            error.add_note(fields.state())
            raise
        if fields.journal:
            with self._guarded():
                fields.journal.commit(fields.done, traces, stopped=stopped)
        return stopped

    def _follow_changes(self) -> None:
        """Take up what the callback did to coefficients, sources and the rule's constants."""
        before = self._job
        self._job = job = before.reread(before) if before.reread else before
        if job.rule.fingerprint() != before.rule.fingerprint():
            needs = [dataclasses.replace(problem_of(each), operations=0) for each in (job, before)]
            if needs[0] != needs[1]:
                raise ValueError(
                    "the callback changed which cells the rule reads; end the run there, and "
                    "call stencil again"
                )
            self._compile()
        self._fields.follow(job)

    def _take(self, steps: range, traces: Sequence[Array]) -> None:
        from ...kernels.stencil.transfer import Arrays

        if self._kernel is None:
            return
        job, rows = self._job, slice(steps.start, steps.stop)
        old, new = self._fields.open_pass()
        probes: list[Points] = []
        inner = []
        for probe, trace in zip(job.probes, traces, strict=True):
            still = job.in_fixed_layers(probe) & ("fixed" in self._system.boundaries)
            trace[rows, still] = self._fields.values_at(probe.field, probe.cells[still])
            probes.append(probe._replace(values=trace[rows]).among(~still))
            inner.append(~still)

        def progress(share: float) -> None:
            if job.progress:
                job.progress(steps.start + len(steps) * share)

        sources = [source.during(steps) for source in job.sources]
        moved = self._kernel.take_pass(len(steps), Arrays(old, new), sources, probes, progress)
        self._fields.count(moved.bytes_read, moved.bytes_written)
        if finer := self._fields.finer_targets():
            again = Arrays(old, finer)
            moved = self._kernel.take_pass(len(steps), again, sources, probes, lambda share: None)
            self._fields.count(moved.bytes_read, moved.bytes_written)
        for probe, trace, columns in zip(probes, traces, inner, strict=True):
            trace[rows, columns] = probe.values


@contextlib.contextmanager
def _finished_first(fields: Fields) -> Iterator[None]:
    """Hold one Ctrl-C back until the end of a pass that could not be undone."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    usual = signal.getsignal(signal.SIGINT)
    if fields.has_way_back or not in_main_thread or usual is not signal.default_int_handler:
        yield
        return

    def hold(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        print("Finishing the stencil's pass; Ctrl-C again leaves it half done.", file=sys.stderr)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        interrupted = signal.signal(signal.SIGINT, usual) is usual
    if interrupted:
        interrupt = KeyboardInterrupt()
        interrupt.add_note(fields.state())
        raise interrupt
