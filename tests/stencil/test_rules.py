"""Rules compute what NumPy would, and bad arguments are refused before any write."""

import dataclasses
import math
from math import sqrt

import numba
import numpy as np
import pytest

import compressed_array as ca
from compressed_array.kernels.stencil.codegen import compile_box
from compressed_array.kernels.stencil.native import compiled

from .oracle import heat, noise, sweeps


def life(u):
    around = sum(u[i, j] > 0.5 for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
    return (around == 3) | ((around == 2) & ~(u[0, 0] <= 0.5))


def reaction(u):
    total = u[0, 0]
    total += u[1, 0] ** 2 / 3 - abs(-u[0, -1]) ** 0.5 + (1 + u[0, 1]) ** -1
    return np.clip(total * np.float64(0.7), 0.1, 0.9) + np.floor(3 * u[0, 0]) % 2 + u[0, 0] / 8


def choices(u):
    step = np.heaviside(u[0, 1] - u[0, 0], 0.25) + np.heaviside(0 * u[0, 0], u[1, 0])
    return np.select([u[0, 0] > 0.7, u[1, 0] > 0.3], [step / 2, 0.1], default=u[-1, -1])


def nineteen(u):
    offsets = [p - 1 for p in np.argwhere(np.ones((3, 3, 3))) if np.abs(p - 1).sum() < 3]
    return sum(u[tuple(offset)] for offset in offsets) / 19


@pytest.mark.parametrize(
    ("rule", "shape", "dtype"),
    [
        (life, (9, 30), "f4"),
        (reaction, (9, 30), "f4"),
        (reaction, (9, 30), "f8"),
        (choices, (9, 30), "f4"),
        (nineteen, (6, 7, 19), "f8"),
    ],
)
def test_functions_give_numpys_bits(rule, shape, dtype):
    u = noise(shape, dtype)
    wanted = sweeps(u, rule, 4, radius=(1,) * u.ndim, boundary="periodic")
    assert np.array_equal(ca.stencil(u, rule, 4, boundary="periodic").result, wanted)


def test_whole_powers_and_phases_of_complex_values():
    u = noise(30) + 1j * noise(60)[30:] - 0.5
    powers = ca.stencil(u.copy(), lambda u: u[0] ** 3 + u[0] ** 6.0 + u[0] ** 13, 1).result
    np.testing.assert_allclose(powers, u**3 + u**6.0 + u**13, rtol=1e-14)
    phases = ca.stencil(u.copy(), lambda u: np.angle(u[0]), 1).result
    np.testing.assert_allclose(phases, np.angle(u), rtol=1e-15)


def test_numbers_and_lists_are_coefficients():
    u, row = noise((5, 3), "f4"), [1, 2, 3]
    run = ca.stencil(
        u.copy(), lambda u, a, b: u[0, 0] * a[0, 0] + b[0, 0], 1, coefficients=[0.1, row]
    )
    assert np.array_equal(run.result, (u * 0.1 + row).astype("f4"))


@numba.njit
def minmod(a, b):
    if a * b <= 0:
        return 0.0
    return a if abs(a) < abs(b) else b


def test_scalar_code_with_branches_helpers_and_math():
    def rule(u):
        slope = minmod(u[0] - u[-1], u[1] - u[0])
        return sqrt(max(u[k] for k in range(-6, 7))) * math.exp(-slope) + min(u[0], 0.25, u[1])

    u = noise(40)
    wanted = u.copy()
    wanted[6:-6] = [rule({k: u[i + k] for k in range(-6, 7)}) for i in range(6, 34)]
    np.testing.assert_allclose(ca.stencil(u, rule, 1).result, wanted, rtol=1e-15)


def test_round_goes_to_even():
    u = np.array([0.5, 1.5, -2.5, 2.6])
    assert ca.stencil(u, lambda u: round(u[0]), 1).result.tolist() == [0, 2, -2, 3]


def test_changed_constants_take_effect_without_compiling():
    compiled = []
    for rate in (0.25, 0.5):
        u = ca.stencil(np.ones(5), lambda u: rate * u[0], 2).result  # noqa: B023
        assert u.tolist() == [rate**2] * 5
        compiled.append(compile_box.cache_info().misses)
    assert compiled[0] == compiled[1]


def test_nan_spreads_only_through_nonzero_weights():
    u = np.ones((5, 5))
    u[2, 2] = np.nan
    assert np.isnan(ca.stencil(u, heat(2), 1).result).sum() == 5


@pytest.mark.parametrize(
    "dress",
    [np.asfortranarray, lambda x: x.astype(">f8"), lambda x: np.repeat(x[::-1], 2, 1)[::-1, ::2]],
)
def test_memory_and_byte_order_change_nothing(dress):
    u = dress(noise((12, 17)))
    ca.stencil(u, heat(2).tolist(), np.int64(3), boundary="Reflect")
    assert np.array_equal(u, sweeps(noise((12, 17)), heat(2), 3, boundary="reflect"))


@pytest.mark.parametrize(("shape", "steps"), [((4, 4), 0), ((0, 4), 3)])
def test_nothing_to_do(shape, steps):
    run = ca.stencil(noise(shape), heat(2), steps)
    assert np.array_equal(run.result, noise(shape))
    assert run.bytes_read == run.bytes_written == run.plan.io_bytes == 0


PLAN = ca.StencilPlan(block_shape=(4, 4), time_block=2, inner_shape=(4, 4))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"rule": np.ones((2, 3))}, ValueError, "odd sides"),
        ({"rule": np.ones(3)}, ValueError, "1 dimensions"),
        ({"rule": "u[0, 0]"}, TypeError, "weights or a function"),
        ({"rule": np.ones((3, 3), complex)}, TypeError, "real weights"),
        ({"rule": lambda u, k: k[0, 0]}, TypeError, "each of the 0 coefficients"),
        ({"rule": lambda u: round(u[0, 0], 2)}, TypeError, "whole numbers"),
        ({"coefficients": [None]}, TypeError, "must be an array"),
        ({"rule": lambda u: u[1]}, ValueError, "2 dimensions"),
        ({"rule": lambda u: u[0.5, 0]}, TypeError, "integers"),
        ({"rule": lambda u: u[0, 0] + u}, TypeError, r"u\[0, 0\]"),
        ({"rule": lambda u: None}, TypeError, "one real number"),
        ({"rule": lambda u: 1j * u[0, 0]}, TypeError, "one real number"),
        ({"rule": lambda u: np.sort(u[0, 0])}, TypeError, "np.sort"),
        ({"rule": lambda u, k: k[0, 0]}, TypeError, "'k'"),
        ({"rule": lambda u: sum(bool(u[0, k]) for k in range(30))}, ValueError, "np.where"),
        ({"steps": -1}, ValueError, "steps"),
        ({"steps": 2.5}, TypeError, "steps"),
        ({"boundary": "wrap"}, ValueError, "periodic"),
        ({"boundary": ["fixed"]}, ValueError, "2 axes"),
        ({"cval": "0"}, TypeError, "cval"),
        ({"algorithm": "diamond"}, ValueError, "wavefront"),
        ({"algorithm": "skewed", "plan": PLAN}, ValueError, "contradicts"),
        ({"plan": dataclasses.replace(PLAN, block_shape=(4,))}, ValueError, "block_shape"),
        ({"plan": PLAN, "memory": 100}, ValueError, "smallest budget"),
        ({"memory": 100}, ValueError, "smallest budget"),
        ({"coefficients": [np.ones((8, 8))]}, ValueError, "no coefficients"),
        ({"coefficients": [np.ones((8, 7))]}, ValueError, "shape"),
        ({"resume": True}, ValueError, "MappedFlashArray"),
        ({"u": np.ones((8, 8), int)}, TypeError, "float32 or float64"),
        ({"u": np.ones((8, 8), "f2")}, TypeError, "float16"),
        ({"rule": lambda u: u[0, 0] + np.random.default_rng().random()}, ValueError, "random"),
        ({"u": np.ones((2,) * 4)}, ValueError, "1 to 3"),
        ({"u": [[1.0]]}, TypeError, "array"),
        ({"u": np.ma.ones((8, 8))}, TypeError, "filled"),
        ({"u": np.broadcast_to(1.0, (8, 8))}, ValueError, "read-only"),
    ],
)
def test_bad_arguments(change, error, words):
    u = noise((8, 8))
    with pytest.raises(error, match=words):
        ca.stencil(**{"u": u, "rule": heat(2), "steps": 2} | change)
    assert np.array_equal(u, noise((8, 8)))


def test_a_coefficient_cannot_alias_the_field():
    u = noise((8, 8))
    with pytest.raises(ValueError, match="shares memory"):
        ca.stencil(u, lambda u, k: k[0, 0], 1, coefficients=[u.T])


def test_a_damaged_numba_cache_is_compiled_again(tmp_path, monkeypatch):
    def double(values):
        values *= 2

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compiled(double, "void(i8[::1])")
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    compiled(double, "void(i8[::1])")(values := np.arange(3))
    assert values.tolist() == [0, 2, 4] and index.stat().st_size
