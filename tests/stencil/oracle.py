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


class Reach:
    """A stand-in that notes how far a rule reads."""

    def __init__(self, array, radius):
        self.value, self.radius = np.ones(1, array.dtype), radius

    def __getitem__(self, offsets):
        self.radius[:] = np.maximum(self.radius, np.abs(offsets))
        return self.value


def system_steps(
    fields, rule, steps, *, boundary="fixed", cval=0, coefficients=(), sources=(), probes=()
):
    """Return the fields and traces. Sources and probes name their fields by number."""
    fields, shape = [np.array(field) for field in fields], fields[0].shape
    boundaries = [boundary] * len(shape) if isinstance(boundary, str) else boundary
    arrays = fields + [np.broadcast_to(c, shape) for c in coefficients]
    traces = [np.zeros((steps, len(points)), fields[k].dtype) for k, points in probes]
    for t in range(steps):
        for stage in rule if isinstance(rule, list) else [rule]:
            radius = np.zeros(len(shape), int)
            stage(*(Reach(array, radius) for array in arrays))
            inside = tuple(
                slice(r, max(n - r, 0)) if kind == "fixed" else slice(None)
                for n, r, kind in zip(shape, radius, boundaries, strict=True)
            )
            new = stage(*(Shifted(array, radius, boundaries, cval) for array in arrays))
            for field, values in zip(fields, new, strict=True):
                field[inside] = values[inside]
        for k, points, values in sources:
            for point, value in zip(points, np.broadcast_to(values[t], len(points)), strict=True):
                fields[k][tuple(slice(i, i + 1 or None) for i in point)] += np.array([value])
        for trace, (k, points) in zip(traces, probes, strict=True):
            trace[t] = [fields[k][point] for point in points]
    return fields, traces


def naming(fields, sources=(), probes=(), **others):
    """Return the arguments of `system_steps` as `stencil` takes them."""
    sources = [(fields[k], points, values) for k, points, values in sources]
    return {"sources": sources, "probes": [(fields[k], points) for k, points in probes]} | others


def wave(u, before, c):
    around = u[-1, 0, 0] + u[1, 0, 0] + u[0, -1, 0] + u[0, 1, 0] + u[0, 0, -1] + u[0, 0, 1]
    return 2 * u[0, 0, 0] - before[0, 0, 0] + c[0, 0, 0] * (around - 6 * u[0, 0, 0]), u[0, 0, 0]


def assert_bits(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(np.asarray(ours[...]), theirs, strict=True)


def heat(ndim):
    """Return the weights of the 3, 5 or 7-point Jacobi step."""
    distance = np.abs(np.indices((3,) * ndim) - 1).sum(axis=0)
    return np.select([distance == 0, distance == 1], [1 - 0.2 * ndim, 0.1])


def noise(shape, dtype="f8", seed=0):
    return np.random.default_rng(seed).random(shape).astype(dtype)
