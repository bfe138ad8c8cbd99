"""Indices and chains of views, valid or not."""

import math

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tests.kit import sample


@st.composite
def mixed_keys(draw, shape):
    parts, axis = [], 0
    points = draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=4))
    while axis < len(shape) and draw(st.integers(0, 7)):
        n, seed = shape[axis], draw(st.integers(0, 99))
        kind = draw(st.sampled_from("iissaaalmMnbe"))
        reach = n + (seed == 7)  # now and then out of bounds
        indices = np.random.default_rng(seed).integers(-reach, max(reach, 1), points)
        part = {
            "i": seed % (2 * reach + (not n)) - reach,
            "s": draw(st.slices(n)),
            "a": indices[..., :1] if seed % 3 == 0 and points else indices,
            "l": np.asarray(indices).tolist(),
            "m": sample(n, "?", seed),
            "M": sample(shape[axis : axis + 2], "?", seed),
            "n": None,
            "b": seed % 4 > 0,
            "e": ...,
        }[kind]
        parts.append(part)
        axis += part.ndim if kind == "M" else kind not in "nb"
    return tuple(parts)


def keys(shape):
    basic = hnp.basic_indices(shape, allow_newaxis=True)
    masks = st.integers(0, 9).map(lambda seed: sample(shape, "?", seed))
    return basic | mixed_keys(shape) | mixed_keys(shape) | masks


@st.composite
def factorings(draw, size):
    sides = []
    while draw(st.integers(0, 3)) and len(sides) < 3:
        left = size // math.prod(sides)
        sides.append(draw(st.sampled_from([n for n in range(1, left + 1) if not left % n] or [2])))
    return (*sides, -1)


@st.composite
def view_steps(draw, shape):
    """A method's name and arguments."""
    order = st.sampled_from("CCFA")
    choices = [
        st.tuples(
            st.just("__getitem__"), hnp.basic_indices(shape, allow_newaxis=True), st.just({})
        ),
        st.tuples(st.just("transpose"), st.permutations(range(len(shape))), st.just({})),
        st.tuples(
            st.just("reshape"),
            factorings(math.prod(shape)),
            st.fixed_dictionaries({"order": order}),
        ),
        st.tuples(st.just("ravel"), st.sampled_from("CFAK"), st.just({})),
        st.tuples(st.just("diagonal"), st.integers(-2, 2), st.just({})),
        st.tuples(st.just("squeeze"), st.none(), st.just({})),
    ]
    return draw(st.one_of(choices))


def apply(step, array):
    name, argument, keywords = step
    return getattr(array, name)(argument, **keywords)
