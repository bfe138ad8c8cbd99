"""Sums of products of deviations from the mean, in one pass and as accurate as in two."""

import numpy as np

from ..protocol import Sliceable, read_region
from .lapack import Matrix
from .workspace import Workspace, spans

_BANDS_IN_A_TASK = 4


def scatter(a: Sliceable, rows: int, column_major: bool, space: Workspace) -> Matrix:
    """Return `d.T @ d.conj()`, where `d` is `a` less the means of its columns.

    Each band of `rows` is measured from its own mean, and moved to the common one at the end.
    """
    m, n = a.shape
    bands = spans(0, m, rows)
    counts = np.array([band.stop - band.start for band in bands], float)
    centres, excesses = np.empty((2, len(bands), n), space.dtype)

    def measure(numbers: slice) -> Matrix:
        buffer = np.empty((min(m, rows), n), space.dtype, "F" if column_major else "C")
        total = np.zeros((n, n), space.dtype)
        for number in range(numbers.start, numbers.stop):
            values = buffer[: int(counts[number])]
            read_region(a, (bands[number], slice(0, n)), values)
            ones = np.ones(len(values), space.dtype)
            centres[number] = ones @ values / len(values)
            values -= centres[number]
            excesses[number] = ones @ values  # what the rounding of the centre left
            total += values.T @ values.conj()
        return total

    total, tasks = np.zeros((n, n), space.dtype), spans(0, len(bands), _BANDS_IN_A_TASK)
    for turn in spans(0, len(tasks), space.threads):
        for term in space.parallel_map(measure, tasks[turn]):
            total += term
    centres -= centres[0].copy()
    centres -= (counts @ centres + excesses.sum(0)) / m
    excesses += counts[:, None] / 2 * centres
    term = centres.T @ excesses.conj()
    return np.asarray(total + (term + term.conj().T))
