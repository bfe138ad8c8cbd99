"""An update rule as a list of typed instructions, whether it came as weights or as a function."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .tracing import Instruction, Recording, trace


class Program(NamedTuple):
    """What is compiled. The constants' values are apart, so changing them compiles nothing."""

    instructions: tuple[Instruction, ...]
    result: int
    dtypes: tuple[np.dtype[Any], ...]  # of the field, then of each coefficient


@dataclasses.dataclass(frozen=True)
class Rule:
    """A program, its constants in slots of 8 bytes, and its reach along each axis."""

    program: Program
    constants: bytes
    radius: tuple[int, ...]

    def fingerprint(self) -> str:
        """Return a digest that differs for rules which compute different things."""
        steps = [(step.name, step.dtype.name, step.operands) for step in self.program.instructions]
        text = repr((steps, self.program.result, self.radius))
        return hashlib.sha256(text.encode() + self.constants).hexdigest()


def make_rule(rule: Any, ndim: int, dtypes: Sequence[np.dtype[Any]]) -> Rule:
    """Check and translate `rule`, for a field and coefficients of `dtypes`."""
    native = tuple(dtype.newbyteorder("=") for dtype in dtypes)
    recording = Recording(ndim, native)
    if callable(rule):
        result, radius = trace(rule, recording), tuple(recording.radius)
    else:
        weights = _checked_weights(rule, ndim, len(dtypes) - 1).astype(native[0])
        radius = tuple(side // 2 for side in weights.shape)
        terms = [
            weights[tuple(place)] * recording.load(0, tuple((place - radius).tolist()))
            for place in np.argwhere(weights)
        ]
        result = recording.cast(sum(terms[1:], terms[0]) if terms else 0, native[0])
    program = Program(tuple(recording.instructions), result.number, native)
    return Rule(program, b"".join(recording.constants), radius)


def _checked_weights(rule: Any, ndim: int, coefficients: int) -> NDArray[Any]:
    weights = np.asarray(rule)
    if weights.dtype.kind not in "biuf":
        raise TypeError(f"rule must be an array of real weights or a function, not {rule!r:.80}")
    if weights.ndim != ndim:
        raise ValueError(f"the weights have {weights.ndim} dimensions, but the field has {ndim}")
    if not all(side % 2 for side in weights.shape):
        raise ValueError(f"the weights need odd sides, to have a centre; got {weights.shape}")
    if coefficients:
        raise ValueError("weights take no coefficients; give the rule as a function of both")
    return weights
