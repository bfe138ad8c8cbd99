"""`tune_stencil`, and the plan of a run."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._options import current_options
from ...array.array import CompressedArray
from ...outofcore.arguments import one_of, whole_number, whole_numbers
from ...outofcore.sizes import format_size, parse_size
from ...outofcore.tune.hardware import Hardware, HardwareLike, resolve_hardware
from ...outofcore.tune.paper_preset import plan_as_paper
from ...outofcore.tune.stencil import check_device, costed, plan_stencil, too_small
from ...outofcore.tune.stencil_model import StencilProblem
from ...outofcore.tune.stencil_plan import StencilPlan
from .job import StencilJob, check_field, checked_algorithm, checked_boundaries
from .storage import is_on_flash, storage_unit

_KEPT_FOR_THE_SYSTEM = 4 * 2**30
_THREADS_A_LANE = 4
_FOREIGN_COPIES, _COPIES_A_THREAD = 4, 2  # of a piece that is moved: streams, blocks and values
_FLASH_WINDOWS = 5  # read ahead, written behind, the table, and buffers kept for reuse


def io_lanes(threads: int, arrays: Sequence[Any]) -> int:
    """Return how many threads read, and how many write, beside `threads` that compute.

    Our own files need none: they read ahead and write behind.
    """
    waits = any(
        isinstance(a, np.memmap) or not isinstance(a, np.ndarray | CompressedArray) for a in arrays
    )
    return -(-threads // _THREADS_A_LANE) * (threads > 1 and waits)


def on_blocks(problem: StencilProblem, flash: bool, lanes: int = 0) -> StencilProblem:
    """Return `problem` with the scratch that compressed arrays take."""
    movers = problem.threads + 2 * lanes
    return dataclasses.replace(
        problem,
        scratch_pieces=max(problem.scratch_pieces, _COPIES_A_THREAD * movers),
        io_windows=max(problem.io_windows, _FLASH_WINDOWS * flash),
    )


def _on_arrays(problem: StencilProblem, u: Any, *coefficients: Any) -> StencilProblem:
    """Return `problem` with what the storage of these arrays adds to it."""
    unit = next(filter(None, map(storage_unit, (u, *coefficients))), problem.storage)
    problem = dataclasses.replace(
        problem,
        storage=tuple(max(min(sides), 1) for sides in zip(unit, problem.shape, strict=True)),
        coefficient_bytes=sum(np.dtype(field.dtype).itemsize for field in coefficients),
        saves_halos=not isinstance(u, CompressedArray),
    )
    lanes = io_lanes(problem.threads, (u, *coefficients))
    for array in (u, *coefficients):
        if isinstance(array, CompressedArray):
            problem = on_blocks(problem, is_on_flash(array), lanes)
        elif not isinstance(array, np.ndarray):
            copies = max(problem.scratch_pieces, _FOREIGN_COPIES)
            problem = dataclasses.replace(problem, scratch_pieces=copies)
    return problem


def fitted(
    problem: StencilProblem,
    arrays: Sequence[Any],
    choose: Callable[[StencilProblem], StencilPlan],
) -> tuple[StencilProblem, StencilPlan]:
    """Plan for a field and its coefficients: on one thread, if the scratch of more won't fit."""
    with contextlib.suppress(ValueError):
        return (shared := _on_arrays(problem, *arrays)), choose(shared)
    alone = _on_arrays(dataclasses.replace(problem, threads=1), *arrays)
    return alone, choose(alone)


def make_problem(
    shape: Any, steps: Any, dtype: Any, radius: Any, boundary: Any, hardware: HardwareLike
) -> StencilProblem:
    """Check a user's description of a stencil on an ndarray."""
    sides = whole_numbers(shape, "shape", 0)
    check_field(sides, dtype)
    radii = whole_numbers(radius if np.ndim(radius) else [radius] * len(sides), "radius", 0)
    if len(radii) != len(sides):
        raise ValueError(f"radius has {len(radii)} entries, but the field has {len(sides)} axes")
    machine = resolve_hardware(hardware)
    return StencilProblem(
        shape=sides,
        steps=whole_number(steps, "steps", 0),
        itemsize=np.dtype(dtype).itemsize,
        radius=radii,
        periodic=tuple(kind == "periodic" for kind in checked_boundaries(boundary, len(sides))),
        storage=(1,) * len(sides),
        hardware=machine,
        threads=current_options().threads if hardware is None else machine.cores,
    )


def budget(memory: Any, machine: Hardware | None) -> int:
    """Return `memory`; by default the option or, on another machine, what its system leaves."""
    if memory is not None:
        return parse_size(memory, "memory")
    if machine is None:
        return current_options().memory
    return machine.memory - min(_KEPT_FOR_THE_SYSTEM, machine.memory // 2)


def choose_plan(problem: StencilProblem, memory: int, algorithm: Any, preset: Any) -> StencilPlan:
    """Return the plan that `tune_stencil` does."""
    if problem.hardware.flash is not None:
        check_device(problem.hardware.flash, 2 * problem.nbytes, problem.hardware.sector)
    if preset is None:
        return plan_stencil(problem, memory, checked_algorithm(algorithm))
    one_of(preset, "preset", "paper")
    return plan_as_paper(problem, memory, checked_algorithm(algorithm))


def plan_for_run(
    problem: StencilProblem, job: StencilJob, recorded: StencilPlan | None
) -> StencilPlan:
    """Return the given plan, that of the run being resumed, or a tuned one, with its figures."""
    if job.plan:
        plan = costed(problem, job.plan, job.plan.reason)
        if plan.memory_bytes > job.memory:
            what = f"with the given plan, memory={format_size(job.memory)}"
            raise too_small(what, "budget", plan.memory_bytes)
        return plan
    if recorded is None:
        return plan_stencil(problem, job.memory, job.algorithm)
    plan = costed(problem, recorded, "It is the plan of the run that is being resumed.")
    if plan.memory_bytes <= job.memory and job.algorithm in (None, plan.algorithm):
        return plan
    return plan_stencil(problem, job.memory, job.algorithm, recorded.time_block)


def tune_stencil(
    shape: Any,
    steps: int,
    *,
    dtype: Any = "f8",
    radius: int | Sequence[int] = 1,
    memory: int | str | None = None,
    hardware: HardwareLike = None,
    boundary: str | Sequence[str] = "fixed",
    algorithm: str | None = None,
    preset: str | None = None,
) -> StencilPlan:
    """Return the plan that Blk-Tune picks for a stencil, from a model and without trial runs.

    Parameters
    ----------
    shape : tuple of int, or array
        The field's shape, to plan as for an ndarray. Given the field itself, the plan takes its
        dtype and suits its storage, and is the one that `stencil` would pick.
    steps : int
    dtype : data-type, optional
        float64 or float32.
    radius : int or sequence of int, optional
        How far the rule reaches, along all axes or along each.
    memory : int or str, optional
        The budget. By default the ``memory`` option or, with `hardware`, its DRAM less 4 GiB (at
        most half) for the operating system.
    hardware : Hardware, dict or path-like, optional
        Another machine: its figures, or its ``lstopo`` XML file.
    boundary, algorithm : optional
        As for `stencil`.
    preset : {"paper"}, optional
        Apply the exact constraints and accounting of Midorikawa's Blk-Tune poster.

    Raises
    ------
    ValueError
        If the budget or the hardware's device is too small. It gives the size that would do.

    Examples
    --------
    >>> server = ca.Hardware(cores=8, memory="32GiB", l2="256KiB")
    >>> plan = ca.tune_stencil((2048, 2048, 2048), 500, hardware=server)
    >>> plan.time_block, plan.io_bytes / 2**30
    (250, 256.0)
    >>> ca.tune_stencil((2048, 2048, 2048), 500, hardware=server, preset="paper").inner_shape
    (64, 1, 2048)
    """
    if isinstance(shape, np.ndarray) and shape.dtype.kind in "iu":
        shape = shape.tolist()
    field = shape if hasattr(shape, "dtype") and not isinstance(shape, np.generic) else None
    if field is not None:
        shape, dtype = field.shape, field.dtype
    problem = make_problem(shape, steps, dtype, radius, boundary, hardware)
    limit = budget(memory, None if hardware is None else problem.hardware)
    choose = functools.partial(choose_plan, memory=limit, algorithm=algorithm, preset=preset)
    return choose(problem) if field is None else fitted(problem, [field], choose)[1]
