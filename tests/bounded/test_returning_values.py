"""A loop is known as one though its values pass through ndarrays, scalars or new arrays."""

import numpy as np
import pytest

import compressed_array as ca
from tests import kit
from tests.bounded.runs_kit import (
    HILL,
    TOLERANCE,
    _x,
    _y,
    constructed,
    curvature,
    diffuse,
    tolerances_off,
)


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
