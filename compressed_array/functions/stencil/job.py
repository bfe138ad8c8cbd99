"""The checked arguments of a stencil."""

import dataclasses
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..._options import current_options
from ...kernels.stencil.rule import Rule, make_rule
from ...kernels.stencil.tracing import supports
from ...outofcore.arguments import one_of, whole_number
from ...outofcore.sizes import parse_size
from ...outofcore.tune.stencil_model import SKEWED_AXES
from ...outofcore.tune.stencil_plan import StencilPlan

BOUNDARIES = ("fixed", "constant", "periodic", "reflect")


@dataclasses.dataclass(frozen=True)
class StencilJob:
    """What `stencil` was asked to do. It can be pickled if its coefficients can."""

    rule: Rule
    steps: int
    boundaries: tuple[str, ...]
    cval: float
    coefficients: tuple[Any, ...]
    memory: int
    algorithm: str | None
    plan: StencilPlan | None
    resume: bool
    progress: Callable[[float], object] | None = None  # takes the steps done
    announce: Callable[[StencilPlan], object] | None = None  # takes the plan, before any write


def make_job(
    u: Any,
    rule: Any,
    steps: Any,
    *,
    boundary: Any = "fixed",
    cval: Any = 0,
    coefficients: Any = (),
    memory: Any = None,
    algorithm: Any = None,
    plan: Any = None,
    resume: Any = False,
) -> StencilJob:
    """Check the arguments of `stencil`, reading nothing of `u` but its shape and dtype."""
    _check_array(u, "u")
    check_field(u.shape, u.dtype)
    several = isinstance(coefficients, Iterable) and not hasattr(coefficients, "shape")
    fields = tuple(coefficients) if several else (coefficients,)
    for field in fields:
        _check_array(field, "each coefficient")
        if tuple(field.shape) != tuple(u.shape):
            raise ValueError(f"a coefficient has shape {field.shape}, but u has {u.shape}")
        if not supports(np.dtype(field.dtype)):
            raise TypeError(
                f"coefficients must be float32, float64, integers or booleans, not {field.dtype}"
            )
        both_dense = isinstance(u, np.ndarray) and isinstance(field, np.ndarray)
        if field is u or (both_dense and np.shares_memory(field, u)):
            raise ValueError("a coefficient shares memory with u, which changes; pass a copy")
    if not isinstance(cval, numbers.Real | np.bool_):
        raise TypeError(f"cval must be a real number, not {cval!r}")
    if plan is not None and not isinstance(plan, StencilPlan):
        raise TypeError(f"plan must be a StencilPlan, as tune_stencil returns, not {plan!r:.80}")
    algorithm = checked_algorithm(algorithm)
    if plan and algorithm not in (None, plan.algorithm):
        raise ValueError(f"algorithm={algorithm!r} contradicts the plan's {plan.algorithm!r}")
    return StencilJob(
        rule=make_rule(rule, len(u.shape), [np.dtype(field.dtype) for field in (u, *fields)]),
        steps=whole_number(steps, "steps", 0),
        boundaries=checked_boundaries(boundary, len(u.shape)),
        cval=float(cval),
        coefficients=fields,
        memory=current_options().memory if memory is None else parse_size(memory, "memory"),
        algorithm=algorithm,
        plan=plan,
        resume=bool(resume),
    )


def _check_array(array: Any, name: str) -> None:
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored; use .filled()")
    if not all(hasattr(array, attribute) for attribute in ("shape", "dtype", "__getitem__")):
        raise TypeError(f"{name} must be an array, not {type(array).__name__}")


def check_field(shape: Sequence[int], dtype: Any) -> None:
    """Refuse a field that stencils don't run on."""
    if not 1 <= len(shape) <= 3:
        raise ValueError(f"a stencil's field has 1 to 3 dimensions, not {len(shape)}")
    if np.dtype(dtype).char not in "fd":
        raise TypeError(f"a stencil's field must be float32 or float64, not {np.dtype(dtype)}")


def checked_algorithm(algorithm: Any) -> str | None:
    return None if algorithm is None else one_of(algorithm, "algorithm", *SKEWED_AXES)


def checked_boundaries(boundary: Any, ndim: int) -> tuple[str, ...]:
    """Return a boundary for each axis, from one for all or one for each."""
    kinds = boundary if isinstance(boundary, list | tuple) else [boundary] * ndim
    if len(kinds) != ndim:
        raise ValueError(f"boundary has {len(kinds)} entries, but the field has {ndim} axes")
    return tuple(one_of(kind, "boundary", *BOUNDARIES) for kind in kinds)
