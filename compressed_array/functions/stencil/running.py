"""`stencil`: the kernel, run with Blk-Tune's plan."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from typing import Any

from ..._options import options
from ..._threads import parallel_map, thread_count
from ...outofcore.tune import numa
from ...outofcore.tune.stencil import stored_block
from ...outofcore.tune.stencil_model import StencilProblem, piece_bytes
from ...outofcore.tune.stencil_plan import StencilPlan
from .job import StencilJob, make_job
from .storage import PlainField, for_reading, open_field
from .tuning import fitted, io_lanes, make_problem, plan_for_run


@dataclasses.dataclass(frozen=True)
class StencilRun:
    """What `stencil` did.

    Attributes
    ----------
    result : array
        The field: `u` itself, or a new array for Dask.
    plan : StencilPlan
        The plan that ran, with the traffic and memory predicted for the steps that were left.
    seconds : float
        The time of the passes.
    bytes_read, bytes_written : int
        The traffic. A compressed field counts the encoded bytes that left and entered its store.
    steps : int
        The steps taken: fewer than were asked for, if the run was resumed.
    """

    result: Any = dataclasses.field(repr=False)
    plan: StencilPlan
    seconds: float
    bytes_read: int
    bytes_written: int
    steps: int


def stencil(
    u: Any,
    rule: Any,
    steps: int,
    *,
    boundary: str | Sequence[str] = "fixed",
    cval: float = 0,
    coefficients: Sequence[Any] = (),
    memory: int | str | None = None,
    algorithm: str | None = None,
    plan: StencilPlan | None = None,
    resume: bool = False,
) -> StencilRun:
    """Advance `u` in place by `steps` Jacobi steps, many in each pass over the array.

    On lossless storage the result has the same bits whatever the plan. On lossy storage it is
    rounded once a pass.

    Parameters
    ----------
    u : array
        1 to 3 dimensions of float32 or float64: an ndarray, a memmap, a zarr array, a
        `CompressedArray` or a `MappedFlashArray`.
    rule : array_like or callable
        Weights with odd sides, as for ``scipy.ndimage.correlate``. Or a function of relative
        offsets, such as ``lambda u: 0.5 * (u[-1] + u[1])``, with one more parameter for each
        coefficient field.
    steps : int
    boundary : {"fixed", "constant", "periodic", "reflect"}, or one for each axis, optional
        With "fixed", the outer layers that the rule would reach out of keep their values.
    cval : float, optional
        The value beyond a "constant" boundary.
    coefficients : sequence of arrays, optional
        Read-only fields of the shape of `u`.
    memory : int or str, optional
        The budget; by default the ``memory`` option.
    algorithm : {"overlapped", "skewed", "wavefront"}, optional
        By default the tuner chooses.
    plan : StencilPlan, optional
        Blocks to use instead of the tuner's.
    resume : bool, optional
        On a `MappedFlashArray`, take only the steps that an interrupted call left undone.

    Returns
    -------
    run
        It has ``result``, ``plan``, ``seconds``, ``bytes_read``, ``bytes_written`` and ``steps``.

    Raises
    ------
    ValueError
        Before any write, if the budget or the device is too small. It gives the size that would do.

    Examples
    --------
    >>> rod = np.array([0.0, 0, 0, 0, 8])
    >>> ca.stencil(rod, lambda u: 0.5 * (u[-1] + u[1]), 3).result
    array([0., 1., 2., 5., 8.])
    """
    job = make_job(
        u,
        rule,
        steps,
        boundary=boundary,
        cval=cval,
        coefficients=coefficients,
        memory=memory,
        algorithm=algorithm,
        plan=plan,
        resume=resume,
    )
    return advance(u, job)


@functools.singledispatch
def advance(u: Any, job: StencilJob) -> StencilRun:
    """Do `job` on `u`. Arrays that can't be advanced in place register their own way."""
    field = open_field(u, job)
    problem = make_problem(
        u.shape, job.steps - field.done, u.dtype, job.rule.radius, job.boundaries, None
    )
    problem, plan = fitted(
        dataclasses.replace(problem, threads=thread_count()),
        (u, *job.coefficients),
        functools.partial(plan_for_run, job=job, recorded=field.recorded_plan),
    )
    if job.announce:
        job.announce(plan)
    _compile(job)
    start = time.perf_counter()
    try:
        # The storage sizes its own buffers by this option.
        with options(memory=max(plan.memory_bytes, 1)):
            field.begin(plan)
            read, written = _run_passes(u, field, job, problem, plan)
    except BaseException as error:
        error.add_note(field.abandon())
        raise
    others = read * problem.coefficient_bytes // (problem.itemsize + problem.coefficient_bytes)
    read, written = field.traffic(read - others, written)
    return StencilRun(u, plan, time.perf_counter() - start, read + others, written, problem.steps)


def _compile(job: StencilJob) -> None:
    """Compile, so that a rule which can't be is refused first, and the passes alone are timed."""
    from ...kernels.stencil import codegen, tiles  # noqa: F401

    codegen.compile_box(job.rule.program)


def _run_passes(
    u: Any, field: PlainField, job: StencilJob, problem: StencilProblem, plan: StencilPlan
) -> tuple[int, int]:
    from ...kernels.stencil.run import Blocking, Team, run_stencil

    arrays, threads, before = (u, *job.coefficients), problem.threads, field.done
    lanes = io_lanes(threads, arrays)
    run: Any = functools.partial(parallel_map, threads=threads + 2 * lanes)
    if nodes := numa.usable_nodes(problem.hardware, threads):
        run = functools.partial(numa.map_by_node, run, nodes, threads + 2 * lanes)
    block, piece = stored_block(problem, plan.block_shape), piece_bytes(problem, plan.memory_bytes)
    return run_stencil(
        field.target,
        job.rule,
        problem.steps,
        Blocking(
            plan.algorithm, block, plan.time_block, plan.inner_shape, problem.storage, int(piece)
        ),
        boundaries=job.boundaries,
        cval=job.cval,
        coefficients=[for_reading(coefficient) for coefficient in job.coefficients],
        team=Team(run, threads, lanes, len(nodes)),
        snapshot=field.snapshot,
        end_of_pass=lambda done: field.end_pass(before + done),
        progress=lambda done: job.progress and job.progress(before + done),
    )
