"""Seeded data for the programs."""

import numpy as np

MODES = 24


def noise(*shape, seed=0, dtype="f8"):
    """Return uniform values between 0 and 1."""
    return np.random.default_rng(seed).random(shape, dtype)


def waves(*shape, seed=0):
    """Return a smooth field between -1 and 1: a sum of waves, the shorter the weaker."""
    rng = np.random.default_rng(seed)
    order = np.arange(1, MODES + 1)

    def along(n):
        wavenumbers = order * rng.uniform(2, 4, MODES)
        return np.sin(np.outer(np.linspace(0, 1, n), wavenumbers) + rng.uniform(0, 7, MODES))

    modes = order**-1.5 / np.sum(order**-1.5)
    for n in shape[:-1]:
        modes = modes[..., None, :] * along(n)
    return (modes.reshape(-1, MODES) @ along(shape[-1]).T).reshape(shape)


def dominant(n, seed=0):
    """Return a random matrix whose diagonal is heavy enough that elimination needs no pivots."""
    matrix = noise(n, n, seed=seed)
    matrix[np.diag_indices(n)] += n
    return matrix


def kernel_matrix(n):
    """Return a positive definite matrix: the covariance of n noisy readings along a line."""
    x = np.linspace(0, 10, n)
    matrix = 1 / (1 + (x[:, None] - x) ** 2)
    matrix[np.diag_indices(n)] += 1
    return matrix


def exposures(count, n):
    """Return uint16 detector frames: a fixed scene over a dark level, with shot noise."""
    rng = np.random.default_rng(0)
    scene = (900 + 800 * waves(n, n)).astype("f4")
    spread = np.sqrt(scene)
    grain = rng.standard_normal(n * n + 2**16, "f4")
    frames = np.empty((count, n, n), "u2")
    for frame, start in zip(frames, rng.integers(0, 2**16, count), strict=True):
        frame[...] = 100 + scene + spread * grain[start : start + n * n].reshape(n, n)
    return frames
