"""The field, the loops and the measure that the tests of rounding share."""

import numpy as np

import compressed_array as ca

TOLERANCE = 1e-3
_y, _x = np.ogrid[-1:1:48j, -1:1:40j]
HILL = np.exp(-8 * (_y**2 + (_x - 0.1) ** 2))
CORE = np.s_[1:-1, 1:-1]


def curvature(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[CORE]


def diffuse(u, steps=300):
    for _ in range(steps):
        u[CORE] += 0.02 * curvature(u)
    return u


def tolerances_off(loop, array):
    expected = loop(np.array(array))
    return np.abs(np.array(loop(array)) - expected).max() / TOLERANCE


def constructed(values, tolerance=TOLERANCE):
    return ca.CompressedArray(values, tolerance=tolerance)
