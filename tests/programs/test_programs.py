"""Ordinary NumPy programs give NumPy's answers when only their big arrays' class changes."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from examples import climate, gray_scott, heat
from tests import kit


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def plate(array):
    return heat.solve(array(np.zeros((9, 11))), 5)


def reaction_diffusion(array):
    return gray_scott.react(array(np.ones((8, 8))), array(np.zeros((8, 8))), 4)


def masked_climate(array):
    sst = array(np.where(noise(4, 5) > 0.6, 1e20, noise(24, 4, 5)))
    sst[sst == 1e20] = np.nan
    ocean = ~np.isnan(sst[0])
    by_month = sst.reshape(-1, 12, *sst.shape[1:])
    anomaly = (by_month - by_month.mean(axis=0)).reshape(sst.shape)
    weights = np.cos(np.linspace(-1.5, 1.5, sst.shape[1]))[:, None] * ocean
    global_mean = np.nansum(anomaly * weights, axis=(1, 2)) / weights.sum()
    warming = np.polyfit(np.arange(len(sst)) / 12, global_mean, 1)[0]
    return warming, np.count_nonzero(anomaly > 0.5), np.nanstd(anomaly, axis=(0, 2))


def red_black_relaxation(array):
    u, source = array(np.zeros((9, 9))), array(noise(9, 9))
    red = np.indices(u.shape).sum(0) % 2 == 0
    for colour in (red, ~red) * 2:
        p = np.pad(u, 1)
        average = (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - source) / 4
        u[colour] += 1.5 * (average - u)[colour]
    return u


def conjugate_gradients(array):
    matrix, b = array(noise(10, 10) @ noise(10, 10).T + 10 * np.eye(10)), array(noise(10))
    x, r = np.zeros_like(b), b.copy()
    p, size = r.copy(), r @ r
    for _ in range(6):
        q = matrix @ p
        step = size / np.dot(p, q)
        x += step * p
        r -= step * q
        size, before = np.vdot(r, r), size
        p = r + size / before * p
    return x, np.linalg.norm(matrix @ x - b)


def multigrid(array):
    def cycle(u, f, h):
        for _ in range(2):
            u[1:-1] += (u[:-2] + u[2:] - h * h * f[1:-1] - 2 * u[1:-1]) / 3
        if len(u) > 3:
            residual = f - np.pad(np.diff(u, 2) / h**2, 1)
            error = cycle(np.zeros_like(u[::2]), residual[::2], 2 * h)
            u[::2] += error
            u[1::2] += (error[:-1] + error[1:]) / 2
        return u

    return cycle(array(np.zeros(33)), array(noise(33)), 1 / 32)


def burgers(array):
    u = array(np.sin(np.linspace(0, 2 * np.pi, 40, endpoint=False)))
    history = []
    for _ in range(8):
        dt = 0.4 / np.max(np.abs(u))
        slope = np.where(u > 0, u - np.roll(u, 1), np.roll(u, -1) - u)
        u = u - dt * u * slope
        history.append(u)
    return np.stack(history), np.gradient(u, 0.1)


def game_of_life(array):
    board = array(noise(8, 9) > 0)
    for _ in range(4):
        around = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1))
        board = (around == 3) | (board & (around == 4))
    return board, np.argwhere(board)


def lattice_boltzmann(array):
    velocities = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
    f = array(1 + 0.01 * noise(5, 6, 5))
    wall = np.zeros((5, 6), bool)
    wall[2, 2:4] = True
    for _ in range(2):
        for k, velocity in enumerate(velocities):
            f[:, :, k] = np.roll(f[:, :, k], velocity, axis=(0, 1))
        bounced = f[wall, :][:, [0, 3, 4, 1, 2]]
        density = np.sum(f, 2)
        flow = np.einsum("xyk,kd->xyd", f, velocities) / density[..., None]
        f += (density[..., None] / 5 * (1 + 3 * flow @ velocities.T) - f) / 0.8
        f[wall, :] = bounced
    return f


def spectral_diffusion(array):
    u = array(noise(8, 8))
    k = np.fft.fftfreq(8)
    for _ in range(2):
        u[...] = np.fft.ifft2(np.fft.fft2(u) * np.exp(-(k[:, None] ** 2 + k**2))).real
    return u, np.fft.fftshift(abs(np.fft.fft2(u)))


def k_means(array):
    points = array(noise(24, 2) + np.repeat([[0], [4], [8]], 8, 0))
    centres = points[[0, 9, 20]]
    for _ in range(3):
        labels = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
        centres = np.array([points[labels == k].mean(0) for k in range(3)])
    return centres, np.bincount(labels)


def lu_in_place(array):
    a, order = array(noise(7, 7)), np.arange(7)
    for k in range(6):
        pivot = k + np.argmax(abs(a[k:, k]))
        a[[k, pivot]], order[[k, pivot]] = a[[pivot, k]], order[[pivot, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a, order, (np.tril(a, -1) + np.eye(7)) @ np.triu(a)


def principal_components(array):
    x = array(noise(20, 4) * [1, 2, 3, 4])
    x -= x.mean(0)
    x /= x.std(0)
    np.clip(x, *np.percentile(x, [5, 95]), out=x)
    variances, axes = np.linalg.eigh(np.cov(x, rowvar=False))
    return variances, abs(x @ axes[:, -2:])


def mandelbrot(array):
    c = array(np.linspace(-2, 0.5, 9) + 1j * np.linspace(-1, 1, 7)[:, None])
    z, counts = np.zeros_like(c), np.zeros_like(c, int)
    for _ in range(6):
        inside = abs(z) <= 2
        z[inside] = z[inside] ** 2 + c[inside]
        counts += inside
    return counts


def shortest_paths(array):
    distance = array(np.where(noise(7, 7) > 0, abs(noise(7, 7)), np.inf))
    np.fill_diagonal(distance, 0)
    for k in range(len(distance)):
        np.minimum(distance, distance[:, k, None] + distance[k], out=distance)
    return distance


PROGRAMS = [
    plate,
    reaction_diffusion,
    masked_climate,
    red_black_relaxation,
    conjugate_gradients,
    multigrid,
    burgers,
    game_of_life,
    lattice_boltzmann,
    spectral_diffusion,
    k_means,
    lu_in_place,
    principal_components,
    mandelbrot,
    shortest_paths,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_program(program, build, tiny):
    kit.assert_same(program(build), program(np.array), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("example", [heat, gray_scott], ids=lambda module: module.__name__)
def test_example(example, capsys):
    runpy.run_path(str(Path(example.__file__)), run_name="__main__")
    assert "bytes held in" in capsys.readouterr().out


def test_the_climate_example(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(climate.__file__, run_name="__main__")
    assert "240 years" in capsys.readouterr().out and (tmp_path / "warming.png").exists()
