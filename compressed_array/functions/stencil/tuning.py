"""`tune_stencil`, and the plan of a run."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._options import current_options
from ...array.array import CompressedArray
from ...kernels.stencil.tracing import real_parts
from ...outofcore.arguments import one_of, whole_number, whole_numbers
from ...outofcore.sizes import format_size, parse_size
from ...outofcore.tune.hardware import Hardware, HardwareLike, resolve_hardware
from ...outofcore.tune.paper_preset import plan_as_paper
from ...outofcore.tune.stencil import check_device, costed, plan_stencil, too_small
from ...outofcore.tune.stencil_model import StencilProblem
from ...outofcore.tune.stencil_plan import StencilPlan
from .identity import bare
from .job import (
    StencilJob,
    check_field,
    checked_algorithm,
    checked_boundaries,
    fields_of,
    make_job,
    spanned_axes,
)
from .storage import is_on_flash, room_beside, storage_unit

_KEPT_FOR_THE_SYSTEM = 4 * 2**30
_THREADS_A_LANE, _LEAST_LANES = 4, 2
_FOREIGN_COPIES = 4  # of a piece that is moved: streams, blocks and values
_COMPACT_RATIO = 4


def io_lanes(problem: StencilProblem, arrays: Sequence[Any] = ()) -> int:
    """Return how many threads read and write beside those that compute."""
    if not all(isinstance(array, np.ndarray | CompressedArray) for array in arrays):
        return int(problem.waits)  # other libraries' arrays take one thread at a time
    return max(problem.threads // _THREADS_A_LANE, _LEAST_LANES) * problem.waits


def on_blocks(problem: StencilProblem, flash: bool, bulky: bool) -> StencilProblem:
    """Return `problem` with what a compressed array adds to it.

    Unless its blocks are `bulky`, a file's own reading ahead and writing behind hide the device.
    """
    waits = problem.waits or (flash and bulky and problem.threads > 1)
    problem = dataclasses.replace(problem, waits=waits, compact=not waits and not (flash and bulky))
    movers = io_lanes(problem) or problem.threads
    return dataclasses.replace(
        problem,
        scratch_pieces=max(problem.scratch_pieces, movers),
        files=problem.files + flash,
    )


def _common_unit(shape: Sequence[int], arrays: Sequence[Any]) -> tuple[int, ...] | None:
    """Return a block that is whole blocks of all the arrays, or nearly so, if any has blocks."""
    units = [unit for unit in map(storage_unit, arrays) if unit and len(unit) == len(shape)]
    sides = [
        math.lcm(*along) if math.lcm(*along) <= 2 * max(along) else max(along)
        for along in zip(*units, strict=True)
    ]
    return tuple([max(min(pair), 1) for pair in zip(sides, shape, strict=True)]) if units else None


def _is_bulky(array: CompressedArray, fields: Sequence[Any]) -> bool:
    """Return whether blocks may be nearly as large as their values. A field's will change."""
    if array.tolerance is not None:
        return False
    if (stored := array._buffer.storage) is None or any(array is field for field in fields):
        return True
    return _COMPACT_RATIO * stored.store.nbytes > stored.nbytes


def _on_arrays(
    problem: StencilProblem, fields: Sequence[Any], coefficients: Sequence[Any]
) -> StencilProblem:
    """Return `problem` with what the storage of these arrays adds to it."""
    whole = [array for array in coefficients if all(spanned_axes(array, problem.shape))]
    plain = [field for field in fields if not isinstance(field, CompressedArray)]
    arrays = [*fields, *whole]
    foreign = any(not isinstance(array, np.ndarray | CompressedArray) for array in arrays)
    split = any(np.dtype(array.dtype).kind == "c" for array in arrays) * problem.threads
    problem = dataclasses.replace(
        problem,
        storage=_common_unit(problem.shape, fields)
        or _common_unit(problem.shape, whole)
        or problem.storage,
        halo_bytes=sum(np.dtype(field.dtype).itemsize for field in plain),
        waits=problem.threads > 1 and (foreign or any(isinstance(a, np.memmap) for a in arrays)),
        scratch_pieces=max(_FOREIGN_COPIES * foreign, 2 * split),
        spill_room=room_beside(fields)[1],
    )
    for array in arrays:
        if isinstance(array, CompressedArray):
            problem = on_blocks(problem, is_on_flash(array), _is_bulky(array, fields))
    return problem


def problem_of(job: StencilJob, hardware: HardwareLike = None) -> StencilProblem:
    """Return the problem of a job whose arrays are all ndarrays."""
    system = job.system()
    problem = make_problem(job.shape, job.steps, "f8", system.radius, system.boundaries, hardware)
    fields = [system.slots[role].dtype.itemsize for role in system.field_roles]
    others = system.slots[len(fields) : system.spares.start]
    trailing = {role for ring in system.rings for role in ring.others if role < len(fields)}
    return dataclasses.replace(
        problem,
        itemsize=max(fields),
        field_bytes=sum(fields),
        halo_bytes=sum(fields),
        spare_bytes=sum(system.slots[role].dtype.itemsize for role in system.spares),
        far_bytes=sum(system.slots[role].dtype.itemsize for role in system.far_roles),
        coefficient_bytes=sum(dtype.itemsize for dtype, spans in others if all(spans)),
        profiles=tuple((dtype.itemsize, spans) for dtype, spans in others if not all(spans)),
        layer_bytes=sum(fields[role] for role in trailing) * ("fixed" in system.boundaries),
        operations=system.cost,
        phases=len(system.phases),
        slots=len(system.slots),
        samples=sum(len(p.cells) * len(system.parts[p.field]) for p in job.sources + job.probes),
        every=job.every,
    )


def fitted(
    problem: StencilProblem,
    fields: Sequence[Any],
    coefficients: Sequence[Any],
    choose: Callable[[StencilProblem], StencilPlan],
) -> tuple[StencilProblem, StencilPlan]:
    """Plan for fields and their coefficients: on one thread, if the scratch of more won't fit."""
    with contextlib.suppress(ValueError):
        return (shared := _on_arrays(problem, fields, coefficients)), choose(shared)
    alone = _on_arrays(dataclasses.replace(problem, threads=1), fields, coefficients)
    return alone, choose(alone)


def make_problem(
    shape: Any, steps: Any, dtype: Any, radius: Any, boundary: Any, hardware: HardwareLike
) -> StencilProblem:
    """Check a user's description of a star of weights on an ndarray."""
    sides = whole_numbers(shape, "shape", 0)
    check_field(sides, dtype)
    radii = whole_numbers(radius if np.ndim(radius) else [radius] * len(sides), "radius", 0)
    if len(radii) != len(sides):
        raise ValueError(f"radius has {len(radii)} entries, but the field has {len(sides)} axes")
    machine, parts = resolve_hardware(hardware), real_parts(np.dtype(dtype))
    nbytes, points = np.dtype(dtype).itemsize, 2 * sum(radii) + 1
    return StencilProblem(
        shape=sides,
        steps=whole_number(steps, "steps", 0),
        itemsize=parts[0].itemsize,
        field_bytes=nbytes,
        spare_bytes=nbytes,
        far_bytes=nbytes,
        halo_bytes=nbytes,
        operations=(3 * points - 1) * len(parts),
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
    rule: Any = None,
    **system: Any,
) -> StencilPlan:
    """Return the plan that Blk-Tune picks for a stencil, from a model and without trial runs.

    Parameters
    ----------
    shape : tuple of int, array, or tuple of arrays
        The field's shape, to plan as for an ndarray. Given the fields themselves, the plan takes
        their dtypes and suits their storage.
    steps : int
    dtype : data-type, optional
    radius : int or sequence of int, optional
        How far the rule reaches, along all axes or along each, if `rule` is not given.
    memory : int or str, optional
        The budget. By default the ``memory`` option or, with `hardware`, its DRAM less 4 GiB (at
        most half) for the operating system.
    hardware : Hardware, dict or path-like, optional
        Another machine: its figures, or its ``lstopo`` XML file.
    boundary, algorithm : optional
        As for `stencil`.
    preset : {"paper"}, optional
        Apply the exact constraints and accounting of Midorikawa's Blk-Tune poster.
    rule, coefficients, sources, probes, every : optional
        As for `stencil`. With these and the fields, the plan is the one that `stencil` would pick.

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
    listed = shape if isinstance(shape, tuple | list) else [shape]
    fields = [bare(each) for each in listed if hasattr(each, "dtype") and each.shape]
    if unknown := system.keys() - {"coefficients", "sources", "probes", "every"}:
        raise TypeError(f"tune_stencil() got an unexpected keyword argument {min(unknown)!r}")
    if rule is not None:
        stand_in = fields or np.broadcast_to(np.zeros((), dtype), whole_numbers(shape, "shape", 0))
        job = make_job(stand_in, rule, steps, boundary=boundary, **system)
        problem, coefficients = problem_of(job, hardware), job.coefficients
    elif system:
        raise TypeError(f"tune_stencil needs rule= to plan with {min(system)}=")
    else:
        shape, dtype = (fields_of(fields)[0].shape, fields[0].dtype) if fields else (shape, dtype)
        problem, coefficients = make_problem(shape, steps, dtype, radius, boundary, hardware), ()
        if len(fields) > 1:  # each as if it took the star by itself
            nbytes = sum(np.dtype(field.dtype).itemsize for field in fields)
            sizes: Any = dict.fromkeys(["field_bytes", "spare_bytes", "far_bytes"], nbytes)
            sizes |= {"slots": 2 * len(fields), "operations": problem.operations * len(fields)}
            problem = dataclasses.replace(problem, **sizes)
    limit = budget(memory, None if hardware is None else problem.hardware)
    choose = functools.partial(choose_plan, memory=limit, algorithm=algorithm, preset=preset)
    return fitted(problem, fields, coefficients, choose)[1] if fields else choose(problem)
