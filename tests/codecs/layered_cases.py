"""Blocks of the kinds that `Lossless` has layers for, alone and in combination."""

import numpy as np

from tests.codecs.cases import smooth, specials

SHAPES = [(3,), (40,), (65,), (700,), (4099,), (600, 3), (520, 7), (33, 70), (64, 64), (70, 20, 3)]
SHAPES += [(9, 40, 2), (5, 300), (4, 24, 25), (3, 2, 16, 40), (2, 3, 2, 3, 2, 5, 4)]
INTEGERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "M8[ns]", ">i2", ">u4", ">m8[s]"]
FLOATS = ["f2", "f4", "f4", "f4", "f8", "f8", "f8", "c8", "c16", ">f4", ">f8"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_levels(rng, shape):
    """Return whole numbers with some texture."""
    size = 2.0 ** pick(rng, [0, 1, 3, 6, 10, 14, 22, 40])
    texture = pick(
        rng,
        [
            lambda: smooth(shape, rng),
            lambda: smooth(shape, rng) + rng.standard_normal(shape) / 4,
            lambda: rng.random(shape),
            lambda: rng.exponential(size=shape) ** 3,
            lambda: rng.exponential(size=shape).cumsum().reshape(shape) / 100,
            lambda: rng.random(9)[(smooth(shape, rng) * rng.random()).astype(int)],
            lambda: np.sin(np.indices(shape).sum(0) * 2 * np.pi / 25),
            lambda: rng.random(40)[rng.integers(40, size=shape)],
            lambda: rng.random(shape) * (rng.random(shape) < pick(rng, [0.01, 0.2])),
            lambda: rng.standard_normal(shape) * 4.0 ** -rng.integers(9, size=shape[-1]),
        ],
    )
    return np.rint(texture() * size)


def as_floats(rng, levels, dtype):
    """Return what some way of storing measurements makes of whole numbers."""
    scale, offset = rng.uniform(1e-4, 1e-2), pick(rng, [0, 0.3, 280.17])
    planes = (-1, *[1] * (levels.ndim - 1))
    finer = rng.random(levels.shape) * (rng.random(levels.shape) < pick(rng, [0.001, 0.1]))
    recipe = pick(
        rng,
        [
            lambda: levels / 64,
            lambda: levels / 10 ** rng.integers(1, 5),
            lambda: levels / 255,
            lambda: levels * scale + offset,
            lambda: (levels * scale + offset).astype("f4"),
            lambda: levels.astype("f4") * np.float32(scale) + np.float32(280) - np.float32(273.15),
            lambda: levels / 32 + rng.random(len(levels)).reshape(planes),
            lambda: levels + np.rint(finer * 2**12) / 2**12,
            lambda: np.sqrt(np.abs(levels)),
            lambda: rng.standard_normal(levels.shape) * (levels > 0),
            lambda: levels + np.pi + rng.random(levels.shape) * 1e-12,
            lambda: levels * (1 + rng.random(levels.shape) / 100),
        ],
    )
    values = recipe() * pick(rng, [1, 1, 1, 1, 1e-30, 1e200, 2.0**-1060])
    return values + 1j * np.flip(values) if dtype.kind == "c" else values


def rearranged(rng, values):
    axis = rng.integers(values.ndim)
    places = np.arange(side := values.shape[axis])
    order = pick(rng, [0 * places, places // 2, places % 101, rng.integers(3, size=side) % side])
    return values.take(order, axis)


def random_layered_block(rng, dtypes=(*INTEGERS, *FLOATS, *FLOATS)):
    shape, dtype = pick(rng, SHAPES), np.dtype(pick(rng, dtypes))
    levels = random_levels(rng, shape)
    with np.errstate(all="ignore"):
        if dtype.kind in "fc":
            values = as_floats(rng, levels, dtype).astype(dtype)
            odd = pick(rng, [[np.nan], [-999.9, 1e20], [-0.0], specials(values.real.dtype)])
            odd = np.array(odd).astype(dtype)
        else:
            whole = levels.astype("i8") * pick(rng, [1, 1, 16, 1000]) + pick(rng, [0, -7, 2**60])
            values = whole.astype(dtype)
            odd = np.array(pick(rng, [[-9999], [-(2**63)], [-1, 2**31 - 1]])).astype(dtype)
    share = pick(rng, [0, 0, 0, 0.001, 0.05, 0.5, 0.95])
    chances = pick(rng, [rng.random(shape), (smooth(shape, rng) / len(shape) + 1) / 2])
    values[chances < share] = rng.choice(odd, (chances < share).sum())
    return rearranged(rng, values) if rng.random() < 0.15 else values
