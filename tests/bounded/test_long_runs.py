"""Rounding errors don't add up: loops under a tolerance end where NumPy's do."""

import copy
import pickle

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import compressed_array as ca
from tests import kit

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


def decay(u):
    for _ in range(300):
        u *= 0.9996
    return u


def grow_one_row(u):
    for _ in range(300):
        u[5] += 2e-4
    return u


def grow_one_cell(u):
    for _ in range(300):
        u[5, 6] += 2e-4
    return u


def take_turns(u):
    v = u.copy()
    for _ in range(300):
        v[CORE] = u[CORE] + 0.02 * curvature(u)
        u, v = v, u
    return u


def pass_through_ndarrays(u):
    for _ in range(300):
        u[...] = np.array(u) * 0.9996
    return u


def shrink_and_restore(u):
    u *= 1e-7
    u *= 1e7
    return u


LOOPS = [
    diffuse,
    decay,
    grow_one_row,
    grow_one_cell,
    take_turns,
    pass_through_ndarrays,
    shrink_and_restore,
]


def tolerances_off(loop, array):
    expected = loop(np.array(array))
    return np.abs(np.array(loop(array)) - expected).max() / TOLERANCE


@pytest.mark.parametrize("loop", LOOPS)
def test_small_updates_neither_vanish_nor_drift(loop, build):
    assert tolerances_off(loop, build(HILL, tolerance=TOLERANCE)) < 3


@pytest.mark.parametrize("codec", [ca.Multilevel, ca.ZFP, ca.SZ])
def test_every_bounded_codec_survives_a_long_run(codec):
    def roll(a):
        for _ in range(40):
            a[...] = np.roll(a, 1, 0)
            getattr(a, "clear_cache", list)()
        return a

    for loop in (roll, lambda u: diffuse(u, 100)):
        assert tolerances_off(loop, ca.CompressedArray(HILL, codec=codec(tolerance=TOLERANCE))) < 2


@pytest.mark.parametrize("bound", ["relative", "pointwise_relative"])
def test_relative_bounds_survive_a_long_run(bound):
    array = ca.CompressedArray(HILL, codec=ca.Quantize(**{bound: TOLERANCE}))
    assert tolerances_off(decay, array) < 3


@given(st.integers(0, 999), st.lists(st.integers(0, 4), min_size=1, max_size=60))
def test_the_bound_holds_for_updates_that_do_not_amplify(seed, choices):
    def loop(u):
        random = np.random.default_rng(seed)
        for choice in choices:
            weight, row = random.random(), random.integers(len(u))
            if choice == 0:
                u[1:] = weight * u[1:] + (1 - weight) * u[:-1]
            elif choice == 1:
                u *= 1 - weight / 1000
            elif choice == 2:
                u += weight * TOLERANCE * HILL
            elif choice == 3:
                u[row] = u[row - 1] - weight * TOLERANCE
            else:
                u[row, 3] += weight * TOLERANCE
        return u

    array = ca.CompressedArray(HILL, tolerance=TOLERANCE)
    assert tolerances_off(loop, array) <= 1 + np.log(len(choices))


def test_values_depend_on_no_state_thread_count_blocks_or_cache():
    def run(**storage):
        u = ca.CompressedArray(HILL, tolerance=TOLERANCE, **storage)
        for _ in range(3):
            diffuse(u, 4)
            u[HILL > 0.5] *= 0.01
            u[[3, 20]] = 0.1234
            u[:, [7, 19]] += u[:, [8, 20]] / 3
            u[5:30, [21]] = HILL[:25, 20:21]
            u.reshape(-1)[...] *= 0.999
            np.add(u, HILL / 7, out=u, where=HILL > 0.1)
            np.multiply(u, 1e-3, out=u, where=HILL > 0.9)
            np.putmask(u, HILL < 0.01, u * 1.3)
            np.copyto(u, HILL / 3, where=_y > 0.5)
            np.add.at(u, ([1, 1, 30], [2, 2, 9]), 0.0123)
            np.cumsum(u / 9, 0, out=u)
            np.clip(u, 0.01234, 0.7, out=u)
            np.copyto(u, -0.7 * np.array(u))
        return np.array(u)

    expected = run()
    kit.assert_same(run(block_shape=(7, 9), cache_bytes=0), expected)
    for state, threads in [("blocked", 1), ("blocked", 2), ("resident", 2), ("moving", 1)]:
        with kit.tiny_units(state), ca.options(threads=threads):
            kit.assert_same(run(), expected)


def reopened(array, path):
    ca.MappedFlashArray.from_array(path, array).close()
    return ca.MappedFlashArray.open(path, "r+")


@pytest.mark.parametrize("move", [
    lambda a, path: a.copy(),
    lambda a, path: copy.deepcopy(a),
    lambda a, path: pickle.loads(pickle.dumps(a)),
    reopened,
])  # fmt: skip
def test_a_run_goes_on_after_a_move_as_if_there_were_none(move, tmp_path):
    array = diffuse(ca.CompressedArray(HILL, tolerance=TOLERANCE), 40)
    moved = move(array, tmp_path / "u.ca")
    kit.assert_same(diffuse(moved, 10), np.array(diffuse(array, 10)))


def test_data_written_once_keeps_the_plain_step(build):
    array = build(np.zeros(HILL.shape), tolerance=TOLERANCE)
    for row, values in enumerate(HILL):
        array[row] = values
    kit.assert_same(array, np.array(ca.CompressedArray(HILL, tolerance=TOLERANCE)))


@pytest.mark.parametrize("codec", [ca.Multilevel, ca.ZFP, ca.SZ])
def test_writing_back_moves_nothing_under_any_codec(codec):
    array = ca.CompressedArray(HILL, codec=codec(tolerance=TOLERANCE))
    values = np.array(array)
    array += 0
    array[7] = values[7]
    values[9, 9] = 5.0
    array[...] = values
    array.clear_cache()
    kit.assert_same(array, values)


def test_a_write_moves_nothing_else_and_writing_back_moves_nothing(build):
    array = diffuse(build(HILL, tolerance=TOLERANCE), 40)
    before = np.array(array)
    array[...] = before
    array[9, 9] = before[9, 9] = 5.0
    kit.assert_same(array, before)


def test_compressing_again_returns_to_the_plain_size():
    array = diffuse(ca.CompressedArray(HILL, tolerance=TOLERANCE))
    again, plain = [ca.CompressedArray(x, tolerance=TOLERANCE) for x in (array, np.array(array))]
    assert again.compressed_nbytes == plain.compressed_nbytes < array.compressed_nbytes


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


def test_a_loop_of_new_arrays_under_the_option_decays():
    with ca.options(tolerance=TOLERANCE):
        u = ca.ones(100)
        for _ in range(1000):
            u = 0.9995 * u
    assert abs(u[0] - 0.9995**1000) < 4 * TOLERANCE


@pytest.mark.parametrize(("calls", "steps"), [(20, 5), (100, 1)])
def test_many_short_stencil_calls_add_up_to_a_long_one(calls, steps, build):
    def rule(u):
        return u[0, 0] + 0.02 * (u[-1, 0] + u[1, 0] + u[0, -1] + u[0, 1] - 4 * u[0, 0])

    def loop(u):
        for _ in range(calls):
            ca.stencil(u, rule, steps)
        return u

    assert tolerances_off(loop, build(HILL, tolerance=TOLERANCE)) < 2


def test_conjugate_gradients_converge_about_as_soon_as_numpys():
    def times_matrix(p):
        return -curvature(np.pad(p, 1))

    def solve(b):
        x, r, p = np.zeros_like(b), b.copy(), b.copy()
        size = first = (r * r).sum()
        for count in range(1000):
            if size < 1e-12 * first:
                return count, x
            q = times_matrix(p)
            x += (length := size / (p * q).sum()) * p
            r -= length * q
            size, before = (r * r).sum(), size
            p *= size / before
            p += r
        raise AssertionError("no convergence")

    b = ca.CompressedArray(HILL, tolerance=1e-4)
    count, x = solve(b)
    assert count <= 1.5 * solve(np.array(b))[0]
    assert np.abs(times_matrix(x) - b).max() < 1e-3


def test_a_wave_from_a_source_arrives():
    def trace(zeros):
        u, before, found = zeros(), zeros(), []
        sponge = 1 - 0.02 * (np.maximum(abs(_y), abs(_x)) > 0.7)
        for step in range(1000):
            before[CORE] = 2 * u[CORE] - before[CORE] + 0.1 * curvature(u)
            phase = ((step - 100) / 25) ** 2
            before[24, 20] += 0.2 * (1 - 2 * phase) * np.exp(-phase)
            before *= sponge
            u *= sponge
            u, before = before, u
            found.append(u[30, 25])
        return np.array(found)

    expected = trace(lambda: np.zeros(HILL.shape))
    errors = trace(lambda: ca.zeros(HILL.shape, tolerance=TOLERANCE)) - expected
    assert np.abs(errors).max() < 10 * TOLERANCE < expected.max() / 5


@pytest.mark.parametrize("state", ["blocked", "resident"])
def test_fill_values_that_are_assigned_stay_exact(state):
    with kit.tiny_units(state):
        array = ca.CompressedArray(HILL, tolerance=0.01)
        array[3, :9] = -999.9
        array[5] = np.where(HILL[5] > 0.001, HILL[5], 1e20)
        array.clear_cache()
        assert (array[3, :9] == -999.9).all() and array[5].max() == 1e20
        for fill, put in [
            (-9999.9, lambda a, fill: np.where(a > 0.5, fill, a)),
            (-99.99, lambda a, fill: np.nan_to_num(np.where(a > 0.5, np.nan, a), nan=fill)),
        ]:
            array = ca.CompressedArray(HILL, tolerance=0.01)
            array[...] = put(array, fill)
            assert array.min() == fill


def grow_one_cell_from_zero(u):
    for _ in range(300):
        u[5, 6] += 9e-4
    return u


def grow_one_row_through_ndarrays(u):
    for _ in range(300):
        u[5] = np.array(u[5]) + 3e-4
    return u


def march_scalars(u):
    line = u.reshape(-1)
    line[0] = 1
    for i in range(500):
        line[i + 1] = line[i] - 5e-4 * line[i]
    return u


def march_pairs(u):
    u[0, :2] = 1
    for i in range(len(u) - 1):
        x, v = u[i, :2]
        u[i + 1, 0], u[i + 1, 1] = x + 4e-4 * v, v - 4e-4 * x
    return u


def march_vectors(u):
    u[0] = 1
    for i in range(len(u) - 1):
        u[i + 1] = 0.9992 * np.eye(u.shape[1]) @ u[i]
    return u


@pytest.mark.parametrize("start", [0 * HILL, 0 * HILL + 1], ids=["blank", "written"])
@pytest.mark.parametrize(
    "loop",
    [
        grow_one_cell_from_zero,
        grow_one_row_through_ndarrays,
        march_scalars,
        march_pairs,
        march_vectors,
    ],
)
def test_recurrences_through_scalars_and_vectors_do_not_freeze(loop, start, build):
    assert tolerances_off(loop, build(start, tolerance=TOLERANCE)) < 3


def test_compressing_each_steps_result_does_not_freeze():
    u = ca.CompressedArray(HILL, tolerance=TOLERANCE)
    expected = np.array(u) + 0.02
    for _ in range(200):
        u = ca.CompressedArray(u + 1e-4, tolerance=TOLERANCE)
    kit.assert_same(u, expected, atol=4 * TOLERANCE)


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
    "leave",
    [np.array, lambda plane: np.interp(plane, [0, 9], [0, 9]), lambda plane: plane[None].sum(0)],
)
def test_large_planes_made_from_the_last_through_ndarrays_do_not_freeze(leave):
    def march(u):
        u[0] = 1
        for i in range(len(u) - 1):
            u[i + 1] = 0.9996 * leave(u[i])
        return u

    assert tolerances_off(march, ca.zeros((100, 64, 65), tolerance=TOLERANCE)) < 3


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


def turn(values):
    """Change every value entirely, with a decay that the plain step would lose."""
    return -0.9996 * values[::-1]


def between_two_arrays(u):
    v = u.copy()
    for _ in range(100):
        v[...] = turn(np.array(u))
        u[...] = turn(np.array(v))
    return u


def round_three_arrays(u):
    v, w = u.copy(), u.copy()
    for _ in range(70):
        v[...] = turn(np.asarray(u))
        w[...] = turn(v)
        u[...] = turn(w)
    return u


def out_of_a_result(u):
    for _ in range(200):
        u[...] = np.asarray(turn(u))
    return u


def back_in_parts_after_clearing(u):
    values = np.empty(u.shape)
    for _ in range(100):
        np.multiply(u, 1, out=values)
        u[...] = 0
        u[:20], u[20:] = np.split(turn(values), [20])
    return u


def through_a_lossless_array(u):
    exact = np.zeros_like(u)
    for _ in range(200):
        exact[...] = turn(u)
        u[...] = exact
    return u


def through_a_blank_twin(u):
    v = ca.zeros(u.shape, tolerance=TOLERANCE) if hasattr(u, "codec") else np.zeros(u.shape)
    for _ in range(100):
        v[...] = 0.9996 * np.array(u)
        u[...] = np.array(v)
    return u


def through_new_arrays(u):
    with ca.options(tolerance=TOLERANCE):
        for _ in range(100):
            values = turn(np.array(u))
            u = np.empty_like(u)
            u[...] = values
    return u


def through_our_own_functions(u):
    values = np.empty(u.shape)
    for _ in range(30):
        u[...] = ca.map_overlap(lambda tile: -0.9996 * tile, u, out=values)
    return u


def through_a_product(u):
    for _ in range(100):
        np.matmul(turn(np.eye(len(u))), np.array(u), out=u)
    return u


@pytest.mark.parametrize(
    "loop",
    [
        between_two_arrays,
        round_three_arrays,
        out_of_a_result,
        back_in_parts_after_clearing,
        through_a_lossless_array,
        through_a_blank_twin,
        through_new_arrays,
        through_our_own_functions,
        through_a_product,
    ],
)
def test_state_that_changes_entirely_outside_the_array_does_not_freeze(loop, build):
    assert tolerances_off(loop, build(np.tile(HILL, (1, 3)), tolerance=TOLERANCE)) < 3


def test_such_a_loop_is_known_though_its_file_is_reopened_at_each_step(tmp_path):
    with ca.MappedFlashArray.from_array(tmp_path / "u.ca", HILL, tolerance=TOLERANCE) as u:
        expected = np.array(u)
    for _ in range(30):
        with ca.MappedFlashArray.open(tmp_path / "u.ca", "r+") as u:
            u[...], expected = turn(np.array(u)), turn(expected)
    kit.assert_same(ca.load(tmp_path / "u.ca"), expected, atol=3 * TOLERANCE)


def test_new_data_gets_the_plain_step_unless_the_old_keeps_leaving(build):
    hill = np.tile(HILL, (1, 3))
    frame, total = diffuse(build(hill, tolerance=TOLERANCE), 9), ca.zeros(hill.shape)
    np.array(frame)
    for step in range(1, 9):
        frame[...] = values = np.roll(hill, 19 * step, 0)
        total += frame
        frame.mean(), frame.max(0), frame[3, 3]
    kit.assert_same(frame, np.array(ca.CompressedArray(values, tolerance=TOLERANCE)))


@pytest.mark.parametrize("codec", [ca.Multilevel, ca.ZFP, ca.SZ])
@pytest.mark.parametrize("lossy", [False, True])
def test_an_unrelated_product_goes_through_the_codec(codec, lossy):
    left, right = np.sin(_y + np.arange(3)), np.cos(_x * np.arange(3)[:, None])
    left = ca.CompressedArray(left, tolerance=1e-9) if lossy else left
    out, blank = [ca.CompressedArray(x, codec=codec(tolerance=TOLERANCE)) for x in (HILL, 0 * HILL)]
    for array in (out, blank):
        np.matmul(left, right, out=array)
        array.clear_cache()
    assert out.compressed_nbytes == blank.compressed_nbytes


def constructed(values, tolerance=TOLERANCE):
    return ca.CompressedArray(values, tolerance=tolerance)


def filled(values, tolerance=TOLERANCE):
    array = ca.zeros(values.shape, tolerance=tolerance)
    array[...] = values
    return array


def diffused(rate):
    return lambda u: u + rate * curvature(np.pad(u, 1))


@pytest.mark.parametrize("make", [constructed, filled])
@pytest.mark.parametrize(
    "step",
    [lambda u: 0.9996 * u, lambda u: u + 2.4e-3, diffused(0.002), diffused(0.2), diffused(0.25)],
    ids=["decay", "drift", "slow", "fast", "jacobi"],
)
def test_a_loop_of_new_arrays_from_ndarrays_neither_freezes_nor_drifts(step, make):
    def run():
        u = make(HILL)
        for _ in range(150):
            u = make(step(np.asarray(u)))
        return np.array(u)

    expected = np.array(make(HILL))
    for _ in range(150):
        expected = step(expected)
    kit.assert_same(result := run(), expected, atol=5 * TOLERANCE)
    kit.assert_same(run(), result)


@pytest.mark.parametrize("make", [constructed, filled])
@pytest.mark.parametrize("pace", [0, 1e-4, 1e-2, 0.3])
def test_frames_that_are_converted_and_read_in_turn_keep_the_plain_step(pace, make):
    series = [
        lambda t: HILL * (1 + t),
        lambda t: 1 + HILL ** (1 + t) / 100,
        lambda t: np.sin(3 * _x + t) * np.cos(2 * _y),
        lambda t: (HILL > 0.5) * (0.3 + t) + _x / 7,
        lambda t: diffused(t / 9)(HILL),
        lambda t: np.round(300 * np.sin(1e4 * HILL)) / 64 * (1 + t),
    ]
    for frame in series:
        for values in map(frame, pace * np.arange(8)):
            kit.assert_same(np.array(make(values)), np.round(values * 512) / 512)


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
