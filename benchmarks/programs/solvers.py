"""Factorizations, solvers and recurrences, written with loops over rows and columns."""

import numpy as np

from .catalogue import program
from .inputs import dominant, kernel_matrix, noise


@program(tiny=(5, 5), small=(400, 400), large=(5800, 500))
def cholesky(make, n, columns):
    a = make(kernel_matrix(n))
    yield
    for j in range(columns):
        a[j, j] = np.sqrt(a[j, j] - a[j, :j] @ a[j, :j])
        a[j + 1 :, j] = (a[j + 1 :, j] - a[j + 1 :, :j] @ a[j, :j]) / a[j, j]
    return (np.tril(a),)


@program(tiny=(5, 4), small=(250, 249), large=(5800, 4))
def lu_pivoted(make, n, columns):
    a = make(noise(n, n))
    yield
    for k in range(columns):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return (a,)


@program(tiny=(4, 4), small=(90, 90), large=(5800, 25))
def lu_crout(make, n, steps):
    a = make(dominant(n))
    yield
    for k in range(steps):
        for i in range(k, n):
            a[i, k] -= a[i, :k] @ a[:k, k]
        for j in range(k + 1, n):
            a[k, j] = (a[k, j] - a[k, :k] @ a[:k, j]) / a[k, k]
    return (a,)


@program(tiny=(7, 3, 3), small=(120, 90, 90), large=(34_000, 500, 2))
def gram_schmidt(make, m, n, columns):
    a = make(noise(m, n))
    q = make(np.zeros((m, n)))
    r = np.zeros((n, n))
    yield
    for k in range(columns):
        r[k, k] = np.linalg.norm(a[:, k])
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, n):
            r[k, j] = q[:, k] @ a[:, j]
            a[:, j] -= r[k, j] * q[:, k]
    return q, r


@program(tiny=(5, 1), small=(1000, 4), large=(8000, 2))
def triangular_solve(make, n, sides):
    lower = make(np.tril(dominant(n)))
    x = make(noise(sides, n, seed=1))
    yield
    for b in x:
        for i in range(n):
            b[i] = (b[i] - lower[i, :i] @ b[:i]) / lower[i, i]
        for i in reversed(range(n)):
            b[i] = (b[i] - lower[i + 1 :, i] @ b[i + 1 :]) / lower[i, i]
    return (x,)


@program(tiny=(1, 6, 6), small=(3, 1000, 1000), large=(4200, 4000, 20))
def durbin(make, series, lags, order):
    """Fit an autoregressive model to each row of autocorrelations."""
    correlations = make((1 + np.arange(lags) * (1 + noise(series, 1))) ** -0.5)
    models = make(np.zeros((series, lags)))
    yield
    for r, phi in zip(correlations, models, strict=True):
        variance = r[0]
        for k in range(order - 1):
            reflection = (r[k + 1] - np.dot(phi[:k], r[k:0:-1])) / variance
            phi[:k] -= reflection * phi[:k][::-1]
            phi[k] = reflection
            variance *= 1 - reflection**2
    return (models,)


def conjugate_gradients(apply, b, steps):
    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    residual = np.vdot(r, r)
    for _ in range(steps):
        q = apply(p)
        alpha = residual / np.vdot(p, q)
        x += alpha * p
        r -= alpha * q
        residual, previous = np.vdot(r, r), residual
        p = r + (residual / previous) * p
    return x


@program(tiny=(6, 1, 2), small=(600, 12, 8), large=(5800, 4, 8))
def cg_dense(make, n, sides, steps):
    a = make(kernel_matrix(n))
    loads = make(noise(sides, n))
    yield
    return tuple(conjugate_gradients(lambda p: a @ p, b, steps) for b in loads)


@program(tiny=(5, 2), small=(128, 100), large=(4100, 3), smooth=True)
def cg_poisson(make, n, steps):
    x = np.linspace(-1, 1, n)
    source = make(np.exp(-20 * (x[:, None] ** 2 + (x - 0.2) ** 2)))
    diagonal = make(5 + np.sin(3 * x[:, None] + 2 * x) / 2)
    yield

    def screened_laplacian(p):
        q = diagonal * p
        q[1:] -= p[:-1]
        q[:-1] -= p[1:]
        q[:, 1:] -= p[:, :-1]
        q[:, :-1] -= p[:, 1:]
        return q

    return (conjugate_gradients(screened_laplacian, source, steps),)


@program(tiny=(6, 6), small=(250, 250), large=(8200, 4))
def floyd_warshall(make, n, vertices):
    distance = make(np.random.default_rng(0).integers(1, 1000, (n, n), "i4"))
    yield
    np.fill_diagonal(distance, 0)
    for k in range(vertices):
        np.minimum(distance, distance[:, k, None] + distance[k], out=distance)
    return (distance,)


@program(tiny=(5, 5), small=(130, 130), large=(8200, 50))
def edit_distance(make, n, rows):
    first, second = np.random.default_rng(0).integers(0, 4, (2, n)).tolist()
    table = make(np.add.outer(np.arange(n + 1, dtype="i4"), np.arange(n + 1, dtype="i4")))
    yield
    for i in range(1, rows + 1):
        for j in range(1, n + 1):
            substitution = table[i - 1, j - 1] + (first[i - 1] != second[j - 1])
            table[i, j] = min(substitution, table[i - 1, j] + 1, table[i, j - 1] + 1)
    return (table,)
