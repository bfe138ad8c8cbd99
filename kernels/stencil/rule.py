"""An update rule as lists of typed instructions, whether it came as weights or as functions."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .tracing import Instruction, Recording, Value, trace


class Update(NamedTuple):
    """One function of a rule. Its constants, of 8 bytes each, can change without compiling."""

    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]  # the instruction that gives each part of each field
    constants: bytes
    radius: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Rule:
    """The updates that make one step, for arrays of `dtypes`: the fields, then the coefficients."""

    updates: tuple[Update, ...]
    dtypes: tuple[np.dtype[Any], ...]
    fields: int

    @property
    def radius(self) -> tuple[int, ...]:
        """How far any update reads, along each axis."""
        return tuple(map(max, zip(*(update.radius for update in self.updates), strict=True)))

    @property
    def reach(self) -> tuple[int, ...]:
        """How far a whole step carries a value, along each axis."""
        return tuple(map(sum, zip(*(update.radius for update in self.updates), strict=True)))

    def fingerprint(self) -> str:
        """Return a digest that differs for rules which compute different things. Files hold it."""
        digest = hashlib.sha256()
        for instructions, results, constants, radius in self.updates:
            steps = [(step.name, step.dtype.name, step.operands) for step in instructions]
            text = repr((steps, results if len(results) > 1 else results[0], radius))
            digest.update(text.encode() + constants)
        return digest.hexdigest()


def make_rule(rule: Any, ndim: int, dtypes: Sequence[np.dtype[Any]], fields: int) -> Rule:
    """Check and translate weights, a function, or a list of those."""
    native = tuple(dtype.newbyteorder("=") for dtype in dtypes)
    listed = isinstance(rule, list | tuple) and any(
        callable(each) or getattr(each, "ndim", 0) == ndim for each in rule
    )
    updates = []
    for each in rule if listed else [rule]:
        recording = Recording(ndim, native)
        values = trace(each, recording, fields) if callable(each) else [_weigh(each, recording)]
        results = tuple(part.number for value in values for part in value.parts)
        constants, radius = b"".join(recording.constants), tuple(recording.radius)
        updates.append(Update(tuple(recording.instructions), results, constants, radius))
    return Rule(tuple(updates), native, fields)


def _weigh(rule: Any, recording: Recording) -> Value:
    given, dtype, ndim = np.asarray(rule), recording.dtypes[0], len(recording.radius)
    if given.dtype.kind not in "biuf" + "c" * (dtype.kind == "c"):
        raise TypeError(f"rule must be an array of real weights or a function, not {rule!r:.80}")
    if given.ndim != ndim:
        raise ValueError(f"the weights have {given.ndim} dimensions, but the field has {ndim}")
    if not all(side % 2 for side in given.shape):
        raise ValueError(f"the weights need odd sides, to have a centre; got {given.shape}")
    if len(recording.dtypes) > 1:
        raise ValueError(
            "weights take one field and no coefficients; give the rule as a function of them all"
        )
    weights = given.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(weights, given):
        raise TypeError(
            f"the weights don't fit a field of {dtype}; make the field float32 or float64, or give "
            "the rule as a function"
        )
    recording.radius = radius = [side // 2 for side in weights.shape]
    terms = [
        weights[tuple(place)] * recording.load(0, tuple((place - radius).tolist()))
        for place in np.argwhere(weights)
    ]
    return recording.cast(sum(terms[1:], terms[0]) if terms else 0, dtype)
