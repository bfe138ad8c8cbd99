"""Finite differences on grids: whole slices, rolls, and sweeps by rows, columns and planes."""

import numpy as np

from .catalogue import program
from .inputs import waves


@program(tiny=(20, 2), small=(4000, 1000), large=(17_000_000, 3), smooth=True)
def jacobi_1d(make, n, steps):
    a = make(np.sin(np.linspace(0, 9, n)))
    b = make(np.sin(np.linspace(0, 9, n)))
    yield
    for _ in range(steps):
        b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 3
        a[1:-1] = (b[:-2] + b[1:-1] + b[2:]) / 3
    return (a,)


@program(tiny=(6, 2), small=(150, 200), large=(4100, 5), smooth=True)
def jacobi_2d(make, n, steps):
    u = make(waves(n, n))
    new = make(waves(n, n))
    yield
    for _ in range(steps):
        new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        change = np.abs(new - u).max()
        u, new = new, u
        if change < 1e-12:
            break
    return (u,)


def laplacian_3d(u):
    return (
        u[2:, 1:-1, 1:-1]
        + u[:-2, 1:-1, 1:-1]
        + u[1:-1, 2:, 1:-1]
        + u[1:-1, :-2, 1:-1]
        + u[1:-1, 1:-1, 2:]
        + u[1:-1, 1:-1, :-2]
        - 6 * u[1:-1, 1:-1, 1:-1]
    )


@program(tiny=(5, 2), small=(30, 80), large=(324, 2), smooth=True)
def heat_3d(make, n, steps):
    temperature = make(300 + 40 * waves(n, n, n))
    yield
    for _ in range(steps):
        temperature[1:-1, 1:-1, 1:-1] += 0.1 * laplacian_3d(temperature)
        temperature[0] = temperature[1]  # an insulated face
    return (temperature,)


@program(tiny=(4, 2), small=(48, 25), large=(256, 3), smooth=True)
def wave_3d(make, n, steps):
    speed = make(2000 + 500 * waves(n, n, n, seed=1))
    u = make(waves(n, n, n))
    before = make(waves(n, n, n))
    yield
    inner = np.s_[1:-1, 1:-1, 1:-1]
    for step in range(steps):
        courant = speed[inner] * 2e-4
        before[inner] = 2 * u[inner] - before[inner] + courant**2 * laplacian_3d(u)
        u, before = before, u
        u[n // 2, n // 2, n // 2] += 0.1 * np.sin(0.3 * step)
    return (u,)


@program(tiny=(5, 2), small=(200, 60), large=(3400, 5), smooth=True)
def fdtd_2d(make, n, steps):
    ez = make(waves(n, n))
    hx = make(np.zeros((n, n - 1)))
    hy = make(np.zeros((n - 1, n)))
    yield
    for step in range(steps):
        hx -= 0.5 * (ez[:, 1:] - ez[:, :-1])
        hy += 0.5 * (ez[1:] - ez[:-1])
        ez[1:-1, 1:-1] += 0.5 * (hy[1:, 1:-1] - hy[:-1, 1:-1] - hx[1:-1, 1:] + hx[1:-1, :-1])
        ez[0, :] = np.sin(0.1 * step)
    return ez, hx, hy


@program(tiny=(6, 1), small=(60, 80), large=(5800, 3), smooth=True)
def seidel_rows(make, n, sweeps):
    u = make(waves(n, n))
    yield
    for _ in range(sweeps):
        for i in range(1, n - 1):
            u[i, 1:-1] = 0.25 * (u[i - 1, 1:-1] + u[i + 1, 1:-1] + u[i, :-2] + u[i, 2:])
    return (u,)


def implicit_step(u, r):
    """Diffuse along the first axis by the Thomas algorithm, in place."""
    upper = np.zeros(len(u))
    for i in range(1, len(u) - 1):
        pivot = 1 + 2 * r + r * upper[i - 1]
        upper[i] = -r / pivot
        u[i] = (u[i] + r * u[i - 1]) / pivot
    for i in range(len(u) - 2, 0, -1):
        u[i] -= upper[i] * u[i + 1]


@program(tiny=(5, 1), small=(100, 15), large=(5800, 1), smooth=True)
def adi(make, n, steps):
    u = make(waves(n, n))
    yield
    for _ in range(steps):
        implicit_step(u, 0.8)
        implicit_step(u.T, 0.8)
    return (u,)


@program(tiny=(5, 2), small=(128, 80), large=(4100, 1), smooth=True)
def gray_scott(make, n, steps):
    u = make(0.7 + 0.3 * waves(n, n))
    v = make(0.25 + 0.25 * waves(n, n, seed=1))
    yield

    def laplacian(z):
        return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z

    for _ in range(steps):
        reaction = u * v * v
        u += 0.16 * laplacian(u) - reaction + 0.035 * (1 - u)
        v += 0.08 * laplacian(v) + reaction - 0.095 * v
    return u, v


@program(tiny=(5, 1, 2), small=(61, 25, 20), large=(3400, 1, 3))
def cavity_flow(make, n, steps, relaxations):
    u = make(0.1 * waves(n, n))
    v = make(0.1 * waves(n, n, seed=1))
    p = make(np.zeros((n, n)))
    yield
    dt, viscosity = 0.1, 0.5  # in units of the grid
    here = np.s_[1:-1, 1:-1]

    def ddx(f):
        return (f[1:-1, 2:] - f[1:-1, :-2]) / 2

    def ddy(f):
        return (f[2:, 1:-1] - f[:-2, 1:-1]) / 2

    def neighbours(f):
        return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]

    for _ in range(steps):
        u[-1, :] = 1  # the lid
        divergence = (ddx(u) + ddy(v)) / dt
        for _ in range(relaxations):
            p[here] = (neighbours(p) - divergence) / 4
            p[:, 0], p[:, -1], p[0, :], p[-1, :] = p[:, 1], p[:, -2], p[1, :], 0
        u0, v0 = u.copy(), v.copy()
        for new, old, slope in ((u, u0, ddx), (v, v0, ddy)):
            advection = u0[here] * ddx(old) + v0[here] * ddy(old)
            friction = viscosity * (neighbours(old) - 4 * old[here])
            new[here] = old[here] + dt * (friction - advection - slope(p))
    return u, v, p


@program(tiny=(3, 4, 1), small=(48, 40, 15), large=(512, 64, 1), smooth=True)
def vertical_advection(make, n, levels, steps):
    w = make(0.5 * waves(n, n, levels, seed=1))
    tracer = make(waves(n, n, levels))
    yield
    for _ in range(steps):
        for k in range(1, levels - 1):
            rising = np.maximum(w[:, :, k], 0) * (tracer[:, :, k] - tracer[:, :, k - 1])
            sinking = np.minimum(w[:, :, k], 0) * (tracer[:, :, k + 1] - tracer[:, :, k])
            tracer[:, :, k] -= rising + sinking
    return (tracer,)


@program(tiny=(8, 2), small=(256, 150), large=(11600, 1))
def game_of_life(make, n, steps):
    board = make(np.random.default_rng(0).integers(0, 2, (n, n), "i2"))
    yield
    for _ in range(steps):
        rows = board[:-2] + board[1:-1] + board[2:]
        count = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
        board[1:-1, 1:-1] = (count == 3) | ((count == 4) & (board[1:-1, 1:-1] == 1))
    return (board,)
