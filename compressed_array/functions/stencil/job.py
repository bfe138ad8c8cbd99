"""The checked arguments of a stencil."""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._options import current_options
from ...array.foreign import library_of
from ...kernels.stencil.points import Points
from ...kernels.stencil.rule import Rule, make_rule
from ...kernels.stencil.system import System, make_system
from ...kernels.stencil.tracing import supports
from ...outofcore.arguments import one_of, whole_number
from ...outofcore.sizes import parse_size
from ...outofcore.tune.stencil_model import SKEWED_AXES
from ...outofcore.tune.stencil_plan import StencilPlan
from .identity import bare, share_memory
from .points import checked_probes, checked_sources

BOUNDARIES = ("fixed", "constant", "periodic", "reflect")
_DTYPES = "float32, float64, complex, integers or booleans"


@dataclasses.dataclass(frozen=True)
class StencilJob:
    """What `stencil` was asked to do to its fields. It can be pickled if its members can."""

    shape: tuple[int, ...]
    rule: Rule
    steps: int
    boundaries: tuple[str, ...]
    cval: float
    coefficients: tuple[Any, ...]
    sources: tuple[Points, ...]
    probes: tuple[Points, ...]
    every: int  # 0 if passes may end anywhere
    callback: Callable[[int], object] | None
    memory: int
    algorithm: str | None
    plan: StencilPlan | None
    resume: bool
    reread: "Callable[[StencilJob], StencilJob] | None" = None  # with what a callback has changed
    progress: Callable[[float], object] | None = None  # takes the steps done
    announce: Callable[[StencilPlan], object] | None = None  # takes the plan, before any write

    def system(self) -> System:
        """Return the rule, with its values' buffers."""
        forced = frozenset(source.field for source in self.sources if len(source.cells))
        at_edge = any(self.in_fixed_layers(source).any() for source in self.sources)
        spans = tuple(spanned_axes(array, self.shape) for array in self.coefficients)
        return make_system(self.rule, self.boundaries, spans, forced, at_edge)

    def in_fixed_layers(self, points: Points) -> NDArray[np.bool_]:
        """Return which points some update leaves as they are."""
        layers = np.multiply(self.rule.radius, [kind == "fixed" for kind in self.boundaries])
        outer = (points.cells < layers) | (points.cells >= self.shape - layers)
        return np.asarray(outer.any(axis=1))


def spanned_axes(coefficient: Any, shape: Sequence[int]) -> tuple[bool, ...]:
    """Return, for each of the fields' axes, whether a coefficient has a value for each cell."""
    sides = list(coefficient.shape)
    if isinstance(coefficient, np.ndarray):
        sides = [side if step else 1 for side, step in zip(sides, coefficient.strides, strict=True)]
    sides = [1] * (len(shape) - len(sides)) + sides
    return tuple(side == length for side, length in zip(sides, shape, strict=True))


def fields_of(u: Any) -> tuple[Any, ...]:
    """Return the arrays of one field or of several, having checked that they make a system."""
    fields = tuple(u) if isinstance(u, tuple | list) and u else (u,)
    _check_names(fields)
    for field in fields:
        _check_array(field, "u" if field is u else "each field")
        check_field(field.shape, field.dtype)
        if tuple(field.shape) != tuple(fields[0].shape):
            raise ValueError(f"the fields need one shape, not {fields[0].shape} and {field.shape}")
    for (k, first), (n, second) in itertools.combinations(enumerate(fields), 2):
        if share_memory(first, second):
            raise ValueError(
                f"fields {k} and {n} are the same array, or share memory; pass a copy for one"
            )
    return fields


def make_job(
    u: Any,
    rule: Any,
    steps: Any,
    *,
    boundary: Any = "fixed",
    cval: Any = 0,
    coefficients: Any = (),
    sources: Any = (),
    probes: Any = (),
    every: Any = None,
    callback: Any = None,
    memory: Any = None,
    algorithm: Any = None,
    plan: Any = None,
    resume: Any = False,
) -> StencilJob:
    """Check the arguments of `stencil`, reading nothing of `u` but its shapes and dtypes."""
    fields, steps = fields_of(u), whole_number(steps, "steps", 0)
    shape = tuple(fields[0].shape)
    several = isinstance(coefficients, Iterable) and not hasattr(coefficients, "shape")
    given = list(coefficients) if several else [coefficients]
    coefficients = tuple([_as_coefficient(each, fields) for each in given])
    for coefficient in coefficients:
        _check_coefficient(coefficient, fields)
    _check_names(fields + coefficients)
    if not isinstance(cval, numbers.Real | np.bool_):
        raise TypeError(f"cval must be a real number, not {cval!r}")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the steps done, not {callback!r:.80}")
    if plan is not None and not isinstance(plan, StencilPlan):
        raise TypeError(f"plan must be a StencilPlan, as tune_stencil returns, not {plan!r:.80}")
    algorithm = checked_algorithm(algorithm)
    if plan and algorithm not in (None, plan.algorithm):
        raise ValueError(f"algorithm={algorithm!r} contradicts the plan's {plan.algorithm!r}")
    dtypes = [np.dtype(array.dtype) for array in (*fields, *coefficients)]
    sources = list(sources) if isinstance(sources, Iterator) else sources

    def reread(job: StencilJob) -> StencilJob:
        now = [bare(_as_coefficient(each, fields)) for each in given]
        if [(c.shape, c.dtype) for c in now] != [(c.shape, c.dtype) for c in job.coefficients]:
            raise ValueError("the callback changed a coefficient's shape or dtype")
        pairs = zip(sources, job.sources, strict=True)
        entries = [(field, known.cells, values) for (field, _, values), known in pairs]
        return dataclasses.replace(
            job,
            rule=make_rule(rule, len(shape), dtypes, len(fields)),
            coefficients=tuple(now),
            sources=checked_sources(entries, fields, steps),
        )

    return StencilJob(
        shape=shape,
        rule=make_rule(rule, len(shape), dtypes, len(fields)),
        steps=steps,
        boundaries=checked_boundaries(boundary, len(shape)),
        cval=float(cval),
        coefficients=tuple(map(bare, coefficients)),
        sources=checked_sources(sources, fields, steps),
        probes=checked_probes(probes, fields),
        every=int(callback is not None) if every is None else whole_number(every, "every", 1),
        callback=callback,
        memory=current_options().memory if memory is None else parse_size(memory, "memory"),
        algorithm=algorithm,
        plan=plan,
        resume=bool(resume),
        reread=None if callback is None else reread,
    )


def _as_coefficient(given: Any, fields: Sequence[Any]) -> Any:
    """Make an array of a list, or of a Python number, which as in NumPy widens no field."""
    if isinstance(given, int | float | complex):
        return np.array(given, np.result_type(*(field.dtype for field in fields), given))
    return np.asarray(given) if isinstance(given, list | tuple | np.generic) else given


def _check_coefficient(coefficient: Any, fields: Sequence[Any]) -> None:
    _check_array(coefficient, "each coefficient")
    own, shape = tuple(coefficient.shape), tuple(fields[0].shape)
    pairs = zip(own[::-1], shape[::-1], strict=False)
    if len(own) > len(shape) or any(side not in (1, length) for side, length in pairs):
        raise ValueError(f"a coefficient has shape {own}, which doesn't broadcast to u's {shape}")
    if not supports(np.dtype(coefficient.dtype)):
        raise TypeError(f"coefficients must be {_DTYPES}, not {coefficient.dtype}")
    if any(share_memory(coefficient, field) for field in fields):
        raise ValueError("a coefficient shares memory with u, which changes; pass a copy")


def _check_names(arrays: Sequence[Any]) -> None:
    """Refuse xarray's arrays whose axes don't line up, since a stencil goes by their order."""
    named = [tuple(array.dims) for array in arrays if library_of(array) == "xarray"]
    for names in named:
        if names != (longest := max(named, key=len))[len(longest) - len(names) :]:
            raise ValueError(
                f"an array has the dimensions {names}, which aren't the last of {longest}; "
                "a stencil goes by position, so transpose or expand_dims it"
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
    if not supports(np.dtype(dtype)):
        raise TypeError(f"a stencil's field must be {_DTYPES}, not {np.dtype(dtype)}")


def checked_algorithm(algorithm: Any) -> str | None:
    return None if algorithm is None else one_of(algorithm, "algorithm", *SKEWED_AXES)


def checked_boundaries(boundary: Any, ndim: int) -> tuple[str, ...]:
    """Return a boundary for each axis, from one for all or one for each."""
    kinds = boundary if isinstance(boundary, list | tuple) else [boundary] * ndim
    if len(kinds) != ndim:
        raise ValueError(f"boundary has {len(kinds)} entries, but the field has {ndim} axes")
    return tuple(one_of(kind, "boundary", *BOUNDARIES) for kind in kinds)
