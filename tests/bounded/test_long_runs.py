"""Rounding errors don't add up: loops under a tolerance end where NumPy's do."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import compressed_array as ca
from tests import kit
from tests.bounded.runs_kit import (
    CORE,
    HILL,
    TOLERANCE,
    _x,
    _y,
    curvature,
    diffuse,
    tolerances_off,
)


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
