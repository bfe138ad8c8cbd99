"""Whole slices of a source, chosen along its first axis by a list of places."""

import itertools

import numpy as np

from ..codecs.base import Array
from ..engine.grid import BLOCK_BYTES
from ..engine.source import Source
from .joined import join
from .remapped import Selected
from .sources import broadcast
from .view import sliced

_MOST_VISITS = 2.5
_MOST_RUNS = 64


def stays_near(base: Source, places: Array) -> bool:
    """Return whether reading these slices a tile at a time repeats little."""
    row = max(1, base.nbytes // base.shape[0])
    side = max(base.block_shape[0], BLOCK_BYTES // row)
    layers = places // side
    visits = np.unique(np.arange(len(places)) // side * (base.shape[0] // side + 1) + layers).size
    return bool(visits <= _MOST_VISITS * max(np.unique(layers).size, len(places) / side))


def taken(base: Source, places: Array) -> Source:
    """Return the slices: joined views, if they are a few runs of neighbours or of repeats."""
    steps = np.diff(places)
    step = int(2 * np.count_nonzero(steps) > len(steps))
    edges = [0, *(np.flatnonzero(steps != step)[:_MOST_RUNS] + 1).tolist(), len(places)]
    if len(edges) > _MOST_RUNS:
        return Selected(base, 0, len(places), places.__getitem__)
    runs = []
    for start, stop in itertools.pairwise(edges):
        run = sliced(base, [slice(int(places[start]), int(places[stop - 1]) + 1)])
        runs.append(broadcast(run, (stop - start, *base.shape[1:])))
    return join(runs, 0)
