"""Gray-Scott reaction and diffusion on a torus, written with `np.roll`."""

import numpy as np

import compressed_array as ca


def laplacian(f):
    return np.roll(f, 1, 0) + np.roll(f, -1, 0) + np.roll(f, 1, 1) + np.roll(f, -1, 1) - 4 * f


def react(u, v, steps, feed=0.035, kill=0.06):
    """Seed two concentrations with a square, and advance them in place."""
    seed = (slice(len(u) // 4, len(u) // 2),) * 2
    u[seed], v[seed] = 0.5, 0.25
    for _ in range(steps):
        reaction = u * v * v
        u += 0.16 * laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * laplacian(v) + reaction - (feed + kill) * v
    return u, v


if __name__ == "__main__":
    shape, steps = (1000, 1000), 20
    _, expected = react(np.ones(shape), np.zeros(shape), steps)
    _, v = react(ca.ones(shape, tolerance=1e-7), ca.zeros(shape, tolerance=1e-7), steps)

    error = np.abs(v - expected).max()
    assert error < 1e-4
    v.flush()
    print(f"mean of v {v.mean():.5f}, largest difference from NumPy {error:.1e}")
    print(f"{v.nbytes:,} bytes held in {v.compressed_nbytes:,}")
