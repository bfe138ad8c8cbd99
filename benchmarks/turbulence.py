"""The generated field of the benchmarks and the tests."""

import numpy as np
from numpy.typing import NDArray


def turbulence(shape: tuple[int, ...] = (256, 256, 256), seed: int = 0) -> NDArray[np.float64]:
    """Return white noise filtered to a Kolmogorov spectrum, with mean 0 and variance 1."""
    spectrum = np.fft.rfftn(np.random.default_rng(seed).standard_normal(shape))
    modes: tuple[NDArray[np.intp], ...] = np.indices(spectrum.shape, sparse=True)
    squares = sum(np.minimum(m, n - m) ** 2.0 for m, n in zip(modes, shape, strict=True))
    squares = np.maximum(squares, 1)
    # Energy falls as k**(-5/3), and is damped past an eighth of the shortest side.
    spectrum *= squares ** (-11 / 12) * np.exp(-squares * (8 / min(shape)) ** 2)
    field = np.fft.irfftn(spectrum, shape, range(len(shape)))
    field -= field.mean()
    field /= field.std()
    return field
