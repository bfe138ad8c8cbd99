"""Heat spreading through a plate, written with slices as in any NumPy course."""

import numpy as np

import compressed_array as ca


def solve(u, steps):
    """Warm a plate from its top edge and a hot spot; return it, and the last step's change."""
    rows, columns = u.shape
    u[0] = 100
    u[rows // 3 : rows // 2, columns // 3 : columns // 2] = 80
    new = u.copy()
    for _ in range(steps):
        new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, new = new, u
    return u, np.abs(u - new).max()


if __name__ == "__main__":
    shape, steps, tolerance = (1500, 1500), 20, 1e-6
    expected, _ = solve(np.zeros(shape), steps)
    plate, change = solve(ca.zeros(shape, tolerance=tolerance), steps)  # the one changed line

    error = np.abs(plate - expected).max()
    assert error <= steps * tolerance
    plate.flush()
    print(f"last change {change:.3f}, largest difference from NumPy {error:.1e}")
    print(f"{plate.nbytes:,} bytes held in {plate.compressed_nbytes:,}")
