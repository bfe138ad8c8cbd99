"""Plain NumPy sweeps, a step at a time."""

import numpy as np

PAD_MODES = {"fixed": "edge", "periodic": "wrap", "reflect": "symmetric", "constant": "constant"}


class Shifted:
    def __init__(self, values, radius, boundaries, cval):
        self.shape, self.radius = values.shape, radius
        # Constant axes go last: a corner beyond any of them is cval.
        for axis in sorted(range(values.ndim), key=lambda k: boundaries[k] == "constant"):
            widths = [(r, r) if k == axis else (0, 0) for k, r in enumerate(radius)]
            extra = {"constant_values": cval} if boundaries[axis] == "constant" else {}
            values = np.pad(values, widths, PAD_MODES[boundaries[axis]], **extra)
        self.padded = values

    def __getitem__(self, offsets):
        starts = np.add(self.radius, offsets)
        region = tuple(slice(s, s + n) for s, n in zip(starts, self.shape, strict=True))
        return self.padded[region].copy()


def sweeps(field, rule, steps, *, radius=None, boundary="fixed", cval=0, coefficients=()):
    field = np.array(field)
    boundaries = [boundary] * field.ndim if isinstance(boundary, str) else boundary
    if not callable(rule):
        weights, radius = rule.astype(field.dtype), [side // 2 for side in rule.shape]

        def rule(u):
            terms = [weights[tuple(p)] * u[p - radius] for p in np.argwhere(weights)]
            return sum(terms[1:], terms[0])

    inside = tuple(
        slice(r, max(n - r, 0)) if kind == "fixed" else slice(None)
        for n, r, kind in zip(field.shape, radius, boundaries, strict=True)
    )
    others = [Shifted(np.asarray(c), radius, boundaries, cval) for c in coefficients]
    for _ in range(steps):
        field[inside] = np.array(rule(Shifted(field, radius, boundaries, cval), *others))[inside]
    return field


def heat(ndim):
    """Return the weights of the 3, 5 or 7-point Jacobi step."""
    distance = np.abs(np.indices((3,) * ndim) - 1).sum(axis=0)
    return np.select([distance == 0, distance == 1], [1 - 0.2 * ndim, 0.1])


def noise(shape, dtype="f8", seed=0):
    return np.random.default_rng(seed).random(shape).astype(dtype)
