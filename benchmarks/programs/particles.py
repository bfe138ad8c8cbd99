"""Many independent or interacting points: bodies, orbits in the complex plane, spins."""

import numpy as np

from .catalogue import program
from .inputs import noise


@program(tiny=(5, 5, 1), small=(200, 200, 25), large=(4_800_000, 3, 1))
def nbody(make, n, movers, steps):
    position = make(noise(n, 3))
    velocity = make(noise(n, 3, seed=1) - 0.5)
    mass = make(noise(n, seed=2) / n)
    yield
    for _ in range(steps):
        dx, dy, dz = (position[:, k] - position[:movers, k, None] for k in range(3))
        pull = (dx**2 + dy**2 + dz**2 + 0.01) ** -1.5
        velocity[:movers] += 0.01 * np.column_stack([(d * pull) @ mass for d in (dx, dy, dz)])
        position += 0.01 * velocity
    return position, 0.5 * np.sum(mass[:, None] * velocity**2)


@program(tiny=(12, 4, 1), small=(20_000, 128, 40), large=(17_000_000, 4096, 1))
def particle_in_cell(make, n, cells, steps):
    x = make(cells * noise(n))
    v = make(noise(n, seed=1) - 0.5)
    yield
    for _ in range(steps):
        cell = x.astype(int) % cells
        density = np.bincount(cell, minlength=cells) * (cells / n)
        field = np.cumsum(density - 1)
        v += 0.05 * field[cell]
        x += 0.05 * v
        x %= cells
    return x, v


@program(tiny=(4, 3), small=(200, 60), large=(2750, 5))
def mandelbrot(make, n, iterations):
    c = make(np.linspace(-2, 0.6, n) + 1j * np.linspace(-1.2, 1.2, n)[:, None])
    z = make(np.zeros((n, n), complex))
    counts = make(np.zeros((n, n), "i4"))
    yield
    for _ in range(iterations):
        bounded = np.abs(z) < 2
        z[bounded] = z[bounded] ** 2 + c[bounded]
        counts[bounded] += 1
    return (counts,)


@program(tiny=(4, 4), small=(64, 12_000), large=(16400, 250_000))
def ising(make, n, flips):
    rng = np.random.default_rng(0)
    spins = make(2 * rng.integers(0, 2, (n, n), "i1") - 1)
    thresholds = (-1.1 * np.log(rng.random(flips))).tolist()
    yield
    for flip, threshold in enumerate(thresholds):
        i, j = divmod(flip % n**2, n)
        around = spins[i - 1, j] + spins[(i + 1) % n, j] + spins[i, j - 1] + spins[i, (j + 1) % n]
        if spins[i, j] * around < threshold:
            spins[i, j] *= -1
    return (spins,)
