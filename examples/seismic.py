"""A seismic shot through a layered model, and its reverse-time migration.

The forward wave is kept as compressed snapshots, and correlated with the recorded echoes as those
are sent back. Plain NumPy does the same job beside it. Usage: seismic.py [IMAGE.png [DEPTH]]
"""

import functools
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import compressed_array as ca

SPACING, TIME_STEP, FREQUENCY = 10.0, 0.0012, 15.0  # metres, seconds, hertz
WEIGHTS = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)  # of a second derivative, eighth order
RADIUS, SPONGE, EVERY = 4, 30, 6
TOLERANCE = 1e-3  # at the receivers, the direct wave peaks near 7, and echoes near 0.2


def wave(u, before, speed, down, across):
    """One step. `speed` is the Courant number squared; the profiles damp near the edges."""
    laplacian = 2 * WEIGHTS[0] * u[0, 0]
    for k in range(1, RADIUS + 1):
        laplacian = laplacian + WEIGHTS[k] * (u[-k, 0] + u[k, 0] + u[0, -k] + u[0, k])
    change = (u[0, 0] - before[0, 0]) * down[0, 0] * across[0, 0]
    return u[0, 0] + change + speed[0, 0] * laplacian, u[0, 0]


class Survey:
    """The ground, one source and a line of receivers."""

    def __init__(self, depth):
        self.shape, self.steps = (depth, 2 * depth), 9 * depth // EVERY * EVERY
        z, x = np.ogrid[: self.shape[0], : self.shape[1]]
        self.interfaces = np.array([0.4, 0.55, 0.72]) * depth
        layer = sum(z > top + 0.04 * k * (x - depth) for k, top in enumerate(self.interfaces))
        self.velocity = np.array([2000, 2400, 2900, 3500], "f4")[layer]
        self.source = [(SPONGE + 4, depth)]
        self.receivers = [(SPONGE + 4, x) for x in range(SPONGE, 2 * depth - SPONGE)]
        phase = (np.pi * (FREQUENCY * TIME_STEP * np.arange(self.steps) - 1.2)) ** 2
        self.ricker = ((1 - 2 * phase) * np.exp(-phase)).astype("f4")

    def coefficients(self, velocity):
        def sponge(n):
            inward = np.minimum(np.arange(n), np.arange(n)[::-1])
            return (1 - 0.15 * np.maximum(1 - inward / SPONGE, 0) ** 2).astype("f4")

        speed = (velocity * np.float32(TIME_STEP / SPACING)) ** 2
        return [speed, sponge(self.shape[0])[:, None], sponge(self.shape[1])]

    def smooth_velocity(self):
        """Return the model without its sharp edges, which the migration is to find."""
        slowness = np.pad(1 / self.velocity, [(12, 12), (0, 0)], "edge")
        return 1 / np.lib.stride_tricks.sliding_window_view(slowness, 25, 0).mean(-1)


def with_stencil(survey, velocity, points, values, callback=None):
    """Send `values` out from `points`, and return what the receivers hear."""
    u, before = np.zeros((2, *survey.shape), "f4")
    return ca.stencil(
        (u, before),
        wave,
        survey.steps,
        coefficients=survey.coefficients(velocity),
        sources=[(u, points, values)],
        probes=[(u, survey.receivers)],
        every=callback and EVERY,
        callback=callback and functools.partial(callback, u),
    ).traces[0]


class Shifted:
    """The inner cells of an ndarray, by offset."""

    def __init__(self, array, shape):
        self.array = np.broadcast_to(array, shape)

    def __getitem__(self, offsets):
        pairs = zip(offsets, self.array.shape, strict=True)
        return self.array[tuple(slice(RADIUS + k, n - RADIUS + k) for k, n in pairs)]


def with_numpy(survey, velocity, points, values, callback=None):
    """Do the same, a step at a time."""
    u, before = np.zeros((2, *survey.shape), "f4")
    coefficients = survey.coefficients(velocity)
    points, receivers = tuple(np.transpose(points)), tuple(np.transpose(survey.receivers))
    traces = np.empty((survey.steps, len(survey.receivers)), "f4")
    for t in range(survey.steps):
        new, _ = wave(*(Shifted(array, survey.shape) for array in (u, before, *coefficients)))
        before[RADIUS:-RADIUS, RADIUS:-RADIUS] = new
        u, before = before, u
        u[points] += values[t]
        traces[t] = u[receivers]
        if callback and (t + 1) % EVERY == 0:
            callback(u, t + 1)
    return traces


def migrate(survey, propagate, zeros):
    """Return the image, and the snapshots of the forward wave."""
    smooth, frames = survey.smooth_velocity(), survey.steps // EVERY
    snapshots, image = zeros((frames, *survey.shape), "f4"), np.zeros(survey.shape, "f4")

    def keep(u, steps_done):
        snapshots[steps_done // EVERY - 1] = u

    def correlate(u, steps_done):
        if steps_done < survey.steps:
            image[...] += np.asarray(snapshots[frames - 1 - steps_done // EVERY]) * u

    recorded = propagate(survey, survey.velocity, survey.source, survey.ricker)
    direct = propagate(survey, smooth, survey.source, survey.ricker, keep)
    echoes = np.gradient(recorded - direct, axis=0)  # in phase with the source, once sent back
    propagate(survey, smooth, survey.receivers, -echoes[::-1], correlate)
    return image, snapshots


def measured(compressed, depth):
    """Return the image, the snapshots' bytes, the process's peak bytes and the seconds."""
    survey, start = Survey(depth), time.perf_counter()
    if compressed:
        zeros = functools.partial(ca.zeros, tolerance=TOLERANCE, block_shape=(1, 128, 256))
        image, snapshots = migrate(survey, with_stencil, zeros)
    else:
        image, snapshots = migrate(survey, with_numpy, np.zeros)
    seconds, held = time.perf_counter() - start, getattr(snapshots, "compressed_nbytes", None)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return image, held or snapshots.nbytes, peak, seconds


def draw(survey, image, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    model, migrated = figure.subplots(1, 2, sharey=True)
    extent = np.array([0, survey.shape[1], survey.shape[0], 0]) * SPACING / 1000
    figure.colorbar(model.imshow(survey.velocity, extent=extent), label="m/s")
    sharp = -np.diff(image, 2, axis=0)  # without the smooth haze along the waves' paths
    limit = abs(sharp[int(survey.interfaces[0]) - 10 :]).max() / 2
    migrated.imshow(sharp, "gray", vmin=-limit, vmax=limit, extent=extent)
    model.set(title="Velocity", xlabel="km", ylabel="depth, km")
    migrated.set(title="Migrated image of one shot", xlabel="km")
    figure.savefig(path)


def main(path="seismic.png", depth=400):
    images = []
    for name, compressed in (("NumPy", False), ("ca.stencil", True)):
        # A new process for each, so that its peak is its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            image, held, peak, seconds = pool.submit(measured, compressed, int(depth)).result()
        print(f"{name:11}{seconds:6.1f} s, snapshots {held >> 20} MiB, peak {peak >> 20} MiB")
        images.append(image)
    error = np.linalg.norm(images[1] - images[0]) / np.linalg.norm(images[0])
    print(f"the image differs from NumPy's by {error:.1e} of its norm; it is drawn in {path}")
    draw(Survey(int(depth)), images[1], path)


if __name__ == "__main__":
    main(*sys.argv[1:])
