"""Values that are scaled down under a tolerance, evenly or not, can be scaled back."""

import numpy as np
import pytest
import xarray as xr

import compressed_array as ca
from tests import kit
from tests.bounded.runs_kit import HILL, TOLERANCE, _y, constructed, tolerances_off


def test_standardising_a_copy_keeps_its_spread():
    values = 5e4 + 300 * np.random.default_rng(0).normal(size=(500, 6))
    array = ca.CompressedArray(values, tolerance=10)
    scaled = array.copy()
    scaled -= scaled.mean(0)
    scaled /= scaled.std(0)
    np.testing.assert_allclose(scaled.std(0), 1, atol=0.02)


def test_the_option_keeps_another_librarys_small_intermediates():
    rain = np.random.default_rng(0).gamma(0.4, 3e-5, (200, 6, 8))
    with ca.options(tolerance=1e-7):
        p = xr.DataArray(ca.CompressedArray(rain, tolerance=1e-7), dims=["time", "y", "x"])
        assert float(xr.corr(p, p[:, 3, 4], "time")[3, 4]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "key",
    [HILL > 0.3, [23, 24], ([20, 24], [20, 21]), np.s_[:, 20], np.s_[:30]],
    ids=["mask", "rows", "cells", "column", "most"],
)
def test_scaling_a_selection_down_and_back_keeps_it(key, build):
    def loop(u):
        u[key] *= 1e-6
        u += 0
        u[key] *= 1e6
        return u

    assert tolerances_off(loop, build(HILL, tolerance=TOLERANCE)) < 2


@pytest.mark.parametrize(
    "factors",
    [
        np.where(np.arange(40) == 20, 1e-6, 1),
        np.logspace(-7, -2, 48)[:, None],
        np.logspace(-5, 0, HILL.size).reshape(HILL.shape).T.reshape(HILL.shape),
    ],
    ids=["one column", "each row", "each cell"],
)
def test_scaling_unevenly_and_back_keeps_the_smallest_part(factors, build):
    def operators(u):
        u *= factors
        u /= factors
        return u

    def ufuncs(u):
        np.divide(u, 1 / factors, out=u)
        return np.multiply(1 / factors, u, out=u)

    def assignments(u):
        u[...] = u * factors
        u += 0
        u[...] = u / factors
        return u

    def choices(u):
        u[...] = np.where(_y < 0.3, factors * u, u)
        u[...] = np.where(_y < 0.3, u / factors, u)
        return u

    def halves(u):
        for root in (factors**0.5, factors**0.5, factors**-0.5, factors**-0.5):
            u *= root
        return u

    def ndarrays(u):
        u[...] = np.array(u) * factors
        u[...] = np.array(u) / factors
        return u

    def results(u):
        with ca.options(tolerance=TOLERANCE):
            return u * factors / factors

    for loop in (operators, ufuncs, assignments, choices, halves, ndarrays, results):
        assert tolerances_off(loop, build(HILL + 1, tolerance=TOLERANCE)) < 2, loop.__name__


@pytest.mark.parametrize("part", [np.s_[:, 400], np.s_[300], np.s_[100:200, 500:600], (7, 11)])
def test_scaling_a_small_part_of_a_large_array_and_back_keeps_it(part):
    factors = np.ones((700, 801))
    factors[part] = 1e-6

    def loop(u):
        u[...] = u * factors
        u /= factors
        return u

    array = ca.CompressedArray(
        1 + np.sin(np.arange(801) / 90) ** 2 * np.ones((700, 1)), tolerance=TOLERANCE
    )
    assert tolerances_off(loop, array) < 2


def test_values_that_were_scaled_down_survive_a_move_to_a_blank_array(build):
    array, blank = build(HILL, tolerance=TOLERANCE), build(0 * HILL, tolerance=TOLERANCE)
    array *= 1e-6
    blank[...] = array
    kit.assert_same(1e6 * blank, HILL, atol=3 * TOLERANCE)


def test_a_choice_of_scaled_results_keeps_them_under_the_option():
    def loop(u):
        with ca.options(tolerance=TOLERANCE):
            u[...] = np.where(_y < 0, 1e-5 * u, u)
            return np.where(_y < 0, 1e5 * u, u)

    assert tolerances_off(loop, ca.CompressedArray(HILL, tolerance=TOLERANCE)) < 2


def test_scaling_a_column_back_gives_up_its_bits():
    array = ca.CompressedArray(HILL, tolerance=TOLERANCE)
    array[:, 20] *= 1e-6
    array[:, 20] *= 1e6
    array *= 0.9
    assert (
        array.compressed_nbytes
        < 1.5 * ca.CompressedArray(HILL, tolerance=TOLERANCE).compressed_nbytes
    )


def test_a_sponge_or_a_mask_costs_no_more_than_any_update():
    sizes = []
    for factors in (0.9, np.linspace(0.9, 1, 40), HILL > 0.01):
        array = ca.CompressedArray(HILL, tolerance=TOLERANCE)
        array *= factors
        sizes.append(array.compressed_nbytes)
    assert max(sizes) < 1.1 * sizes[0]


@pytest.mark.parametrize(
    "scale",
    [
        lambda u, c: u.__imatmul__(c * np.eye(40)),
        lambda u, c: np.dot(u, c * np.eye(40), out=u),
        lambda u, c: np.einsum("ij,j->ij", u, np.full(40, c), out=u),
        lambda u, c: ca.matmul(u, c * np.eye(40), out=u),
        lambda u, c: np.multiply(u, c, out=u, where=HILL > 0.3),
        lambda u, c: np.multiply.at(u, np.arange(48), c),
        lambda u, c: np.divide.at(u, [20, 24], 1 / c),
    ],
)
def test_scaling_through_a_product_or_at_and_back_keeps_the_values(scale, build):
    def loop(u):
        scale(u, 1e-4), scale(u, 1e4)
        return u

    assert tolerances_off(loop, build(HILL, tolerance=TOLERANCE)) < 2


@pytest.mark.parametrize(("calls", "steps"), [(1, 60), (12, 5)])
def test_a_field_that_decays_in_a_stencil_can_be_scaled_up(calls, steps, build):
    def loop(u):
        for _ in range(calls):
            ca.stencil(u, [[0.05, 0.7, 0.05]], steps, boundary="periodic")
        u *= 0.8**-60
        return u

    assert tolerances_off(loop, build(HILL, tolerance=TOLERANCE)) < 8


@pytest.mark.parametrize("cells", [[(24, 20)], [(24, 20), (20, 21), (27, 25)]])
def test_scaling_single_cells_down_and_back_keeps_them(cells, build):
    def loop(u):
        for factor in (1e-6, 1e6):
            for cell in cells:
                u[cell] *= factor
            u += 0
        return u

    assert tolerances_off(loop, build(HILL, tolerance=TOLERANCE)) < 2


@pytest.mark.parametrize(
    "scale",
    [
        lambda u, mask, c: np.multiply(u, c, out=u, where=mask),
        lambda u, mask, c: np.copyto(u, np.where(mask, c * u, u)),
        lambda u, mask, c: np.copyto(u, np.array(u) * np.where(mask, c, 1)),
    ],
    ids=["where=", "choice", "ndarray"],
)
def test_scaling_a_few_masked_cells_of_a_large_array_and_back_keeps_them(scale):
    mask = np.zeros((700, 801), bool)
    mask[7:9, 10:12] = True

    def loop(u):
        scale(u, mask, 1e-6), scale(u, mask, 1e6)
        return u

    assert tolerances_off(loop, constructed(np.resize(HILL + 1, mask.shape))) < 2


def test_a_blend_keeps_its_small_part_under_the_option(build):
    def loop(u):
        with ca.options(tolerance=TOLERANCE):
            for factor in (1e-5, 1e5):
                u = u * (HILL > 0.3) * factor + u * (HILL <= 0.3)
        return u

    assert tolerances_off(loop, build(HILL, tolerance=TOLERANCE)) < 2
