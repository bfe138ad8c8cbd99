"""Detector frames and pictures."""

import numpy as np

from .catalogue import program
from .inputs import exposures, noise, waves


@program(tiny=(3, 6), small=(150, 192), large=(520, 512))
def frame_correction(make, count, n):
    frames = make(exposures(count, n))
    dark = (95 + 10 * noise(n, n)).astype("f4")
    gain = (1 + 0.05 * waves(n, n, seed=1)).astype("f4")
    yield
    total, bright = np.zeros((n, n)), []
    for i in range(count):
        image = (frames[i] - dark) * gain
        total += image
        bright.append(np.count_nonzero(image > 1000))
        frames[i] = np.clip(image, 0, 65535).astype(np.uint16)
    return frames, total / count, np.array(bright)


@program(tiny=(3, 6), small=(150, 192), large=(520, 512))
def frame_tracking(make, count, n):
    frames = make(exposures(count, n))
    yield
    background = frames[0].astype(np.float32)
    track = []
    for frame in frames[1:]:
        difference = np.abs(frame - background)
        track.append(np.unravel_index(difference.argmax(), difference.shape))
        background = 0.9 * background + 0.1 * frame.astype(np.float32)
    return np.array(track), background, frames.max(axis=0)


@program(tiny=(2, 6), small=(40, 256), large=(130, 1024))
def azimuthal_integration(make, count, n):
    frames = make(exposures(count, n))
    y, x = np.ogrid[:n, :n]
    ring = make(np.hypot(x - 0.4 * n, y - 0.5 * n).astype(int))
    yield
    pixels = np.bincount(ring.ravel())
    profiles = [np.bincount(ring.ravel(), weights=frame.ravel()) for frame in frames]
    return (np.array(profiles) / np.maximum(pixels, 1),)


@program(tiny=(5,), small=(700,), large=(5800,), smooth=True)
def blur_and_edges(make, n):
    picture = make(waves(n, n).astype("f4"))
    blurred = make(np.zeros((n, n), "f4"))
    yield
    weights = np.outer([1, 2, 1], [1, 2, 1]).astype("f4") / 16
    padded = np.pad(picture, 1, mode="edge")
    for (i, j), weight in np.ndenumerate(weights):
        blurred += weight * padded[i : i + n, j : j + n]
    return blurred, np.hypot(*np.gradient(blurred)).mean()


@program(tiny=(4,), small=(800,), large=(6700,))
def equalize_colours(make, n):
    picture = make(np.moveaxis(exposures(3, n), 0, -1).copy())
    yield
    for channel in range(3):
        plane = picture[..., channel]
        cumulative = np.bincount(plane.ravel()).cumsum()
        picture[..., channel] = (4095 * cumulative // cumulative[-1]).astype(np.uint16)[plane]
    return (picture,)
