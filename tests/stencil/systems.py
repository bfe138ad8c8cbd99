"""Systems that between them use each way of keeping, handing on and overwriting values."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from .oracle import PAD_MODES, noise, wave


def damped_string(u, before, oldest, damping):
    return (u[-2] + u[1] - before[0] + oldest[0] / 8) * damping[1] / 2, u[0], before[0]


def viscous(u, before):
    return (u[-1, 0] + u[0, 1] + before[1, 0] - before[0, -1]) / 2, u[0, 0]


def magnetic(e, hx, hy, loss):
    return e[0, 0], hx[0, 0] - (e[0, 1] - e[0, 0]) / 2, hy[0, 0] + (e[1, 0] - e[0, 0]) / 2


def electric(e, hx, hy, loss):
    curl = hy[0, 0] - hy[-1, 0] - (hx[0, 0] - hx[0, -1])
    return loss[0, 0] * e[0, 0] + curl / 2, hx[0, 0], hy[0, 0]


def spread(a, b, wall):
    return np.where(wall[0, 0, 0], b[0, 0, 0], (a[1, 0, 0] + a[0, -1, 0]) / 2), b[0, 0, 0]


def swap(a, b, wall):
    return b[0, 0, 0], a[0, 0, 0]


def mixed(z, count, alive, phase):
    new = phase[0, 0] * (z[0, 1] + z[-1, 0]) / 2 + 0.1j * z[0, 0].conj()
    return new, count[1, 0] + alive[0, 0] * count[0, -1], (abs(new) > 0.5) ^ alive[0, 1]


class Case(NamedTuple):
    rule: object
    ndim: int
    dtypes: list
    coefficients: list = ()  # the dtype of each, and the axes along which it varies


SYSTEMS = {
    "wave": Case(wave, 3, ["f4", "f4"], [("f4", (1, 1, 1))]),
    "layered wave": Case(wave, 3, ["f8", "f8"], [("f4", (1, 0, 0))]),
    "third order": Case(damped_string, 1, ["f8"] * 3, [("f8", (1,))]),
    "viscous": Case(viscous, 2, ["f8", "f8"]),
    "fdtd": Case([magnetic, electric], 2, ["f8", "f4", "f8"], [("f8", (0, 1))]),
    "uneven stages": Case([spread, swap], 3, ["f8", "f8"], [("?", (0, 1, 1))]),
    "dtypes": Case(mixed, 2, ["c16", "i2", "?"], [("c8", (1, 0))]),
}


def filled(shape, dtype, seed):
    kind, values = np.dtype(dtype).kind, noise(shape, seed=seed)
    if kind == "c":
        return (values + 1j * noise(shape, seed=seed + 50)).astype(dtype)
    return (values > 0.5 if kind == "b" else values * (9 if kind == "i" else 0.3)).astype(dtype)


@st.composite
def setups(draw, case, shape, steps):
    """Return the fields, and the other arguments of `system_steps`."""
    fields = [filled(shape, dtype, seed) for seed, dtype in enumerate(case.dtypes)]
    coefficients = [
        filled([n if varies else 1 for n, varies in zip(shape, axes, strict=True)], dtype, 9)
        for dtype, axes in case.coefficients
    ]
    anywhere = st.lists(st.tuples(*[st.integers(-n, n - 1) for n in shape]), max_size=6)
    inside = st.lists(st.tuples(*[st.integers(n // 3, 2 * n // 3) for n in shape]), max_size=3)
    sources = []
    for k in draw(st.lists(st.integers(0, 1), max_size=2)):
        points = draw(st.one_of(inside, inside, anywhere))
        sides = draw(st.sampled_from([(steps,), (steps, len(points))]))
        sources.append((k, points, filled(sides, case.dtypes[k].replace("f4", "f8"), 7)))
    return fields, {
        "boundary": draw(st.tuples(*[st.sampled_from([*PAD_MODES, "fixed"])] * case.ndim)),
        "cval": 0.5,
        "coefficients": coefficients,
        "sources": sources,
        "probes": [(k, draw(anywhere)) for k in range(draw(st.integers(0, len(fields))))],
    }
