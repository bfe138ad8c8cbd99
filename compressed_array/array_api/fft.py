"""The Fourier transform extension."""

from typing import Any

import numpy as np

from ._lifting import as_numpy, standard

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]


@standard("4, d=0.5", "fft.")
def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Any:
    """Return the frequencies of the terms of `fft`."""
    return np.fft.fftfreq(n, d, device).astype(np.dtype(dtype), copy=False)


@standard("4, d=0.5", "fft.")
def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Any:
    """Return the frequencies of the terms of `rfft`."""
    return np.fft.rfftfreq(n, d, device).astype(np.dtype(dtype), copy=False)


fft = as_numpy("fft.fft", "z")
fftn = as_numpy("fft.fftn", "z")
fftshift = as_numpy("fft.fftshift", "v")
hfft = as_numpy("fft.hfft", "z")
ifft = as_numpy("fft.ifft", "z")
ifftn = as_numpy("fft.ifftn", "z")
ifftshift = as_numpy("fft.ifftshift", "v")
ihfft = as_numpy("fft.ihfft", "v")
irfft = as_numpy("fft.irfft", "z")
irfftn = as_numpy("fft.irfftn", "z")
rfft = as_numpy("fft.rfft", "v")
rfftn = as_numpy("fft.rfftn", "v")
