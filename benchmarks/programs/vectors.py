"""Products of dense and sparse matrices with vectors, and Fourier transforms."""

import numpy as np

from .catalogue import program
from .inputs import noise, waves


@program(tiny=(6, 5, 1), small=(900, 700, 30), large=(8000, 4200, 14))
def atax(make, m, n, repeats):
    a = make(np.add.outer(np.arange(m), 3 * np.arange(n)) % 97 / (97 * n))
    x = make(1 + np.arange(n) / n)
    yield
    for _ in range(repeats):
        x = a.T @ (a @ x)
    return (x,)


@program(tiny=(6, 2), small=(1000, 15), large=(5800, 15))
def bicg(make, n, steps):
    a = make(noise(n, n) - 0.5 + np.sqrt(n) * np.eye(n))
    r = make(noise(n, seed=1))
    yield
    x, shadow = np.zeros(n), r.copy()
    p, q = r.copy(), r.copy()
    for _ in range(steps):
        rho, ap = shadow @ r, a @ p
        alpha = rho / (q @ ap)
        x += alpha * p
        r = r - alpha * ap
        shadow = shadow - alpha * (q @ a)
        beta = (shadow @ r) / rho
        p, q = r + beta * p, shadow + beta * q
    return (x,)


@program(tiny=(5, 1), small=(700, 8), large=(5800, 2), smooth=True)
def gemver(make, n, updates):
    a = make(waves(n, n))
    u1, v1, u2, v2, y, z = (make(np.cos(k * np.arange(n) / n)) for k in range(1, 7))
    yield
    for _ in range(updates):
        a += np.outer(u1, v1) + np.outer(u2, v2)
        x = 1.2 * (y @ a) + z
        w = 1.5 * (a @ x)
    return a, w


@program(tiny=(6, 2), small=(300, 400), large=(5800, 30), smooth=True)
def power_iteration(make, n, steps):
    a = make(1 + waves(n, n))
    yield
    x = np.ones(n)
    for _ in range(steps):
        y = a @ x
        eigenvalue = np.linalg.norm(y)
        x = y / eigenvalue
    return x, eigenvalue


def sparse_rows(make, n, per_row):
    """Return the CSR arrays of a banded matrix, with rows of varied length."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 2 * per_row, n)
    starts = np.concatenate([[0], np.cumsum(lengths)])
    columns = np.repeat(np.arange(n, dtype="i4"), lengths)
    columns = make((columns + rng.integers(-2000, 2000, starts[-1], "i4")) % n)
    return make(starts), columns, make(noise(starts[-1]))


@program(tiny=(6, 2), small=(6000, 16), large=(120_000, 190))
def csr_rows(make, n, per_row):
    starts, columns, values = sparse_rows(make, n, per_row)
    x = make(noise(n, seed=1))
    yield
    y = np.empty(n)
    for i in range(n):
        row = slice(starts[i], starts[i + 1])
        y[i] = values[row] @ x[columns[row]]
    return (y,)


@program(tiny=(6, 2, 2), small=(10_000, 10, 25), large=(1_500_000, 15, 3))
def csr_reduceat(make, n, per_row, steps):
    starts, columns, values = sparse_rows(make, n, per_row)
    x = make(np.full(n, 1 / n))
    yield
    for _ in range(steps):
        x = np.add.reduceat(values * x[columns], starts[:-1])
        x /= x.sum()
    return (x,)


@program(tiny=(6, 1), small=(256, 12), large=(5832, 1), smooth=True)
def spectral_diffusion(make, n, steps):
    u = make(waves(n, n))
    yield
    damping = np.exp(-50 * np.fft.fftfreq(n)[:, None] ** 2) * np.exp(-50 * np.fft.rfftfreq(n) ** 2)
    for _ in range(steps):
        u[...] = np.fft.irfft2(np.fft.rfft2(u) * damping, u.shape)
    return (u,)


@program(tiny=(4, 8), small=(1500, 1024), large=(66_000, 1024))
def welch_spectrum(make, segments, length):
    hum = np.sin(0.3 * np.arange(length), dtype="f4")
    signal = make((noise(segments, length, dtype="f4") + hum).ravel())
    yield
    pieces = signal.reshape(-1, length)
    windowed = (pieces - pieces.mean(axis=1, keepdims=True)) * np.hanning(length)
    return ((np.abs(np.fft.rfft(windowed)) ** 2).mean(axis=0),)
