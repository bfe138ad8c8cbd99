"""Whole slices of a source, chosen along one axis by a list of places."""

import itertools
import math

import numpy as np

from ..codecs.base import Array
from ..engine.grid import BLOCK_BYTES
from ..engine.source import Source
from .joined import join
from .remapped import Selected
from .sources import broadcast
from .tiles import tile_bytes
from .view import sliced

_MOST_VISITS = 2.5
_MOST_RUNS = 64
_SPARSEST = 4
_LANE_TILES = 8


def stays_near(base: Source, axis: int, places: Array) -> bool:
    """Return whether reading these slices a tile at a time repeats little."""
    length = base.shape[axis]
    side = max(base.block_shape[axis], BLOCK_BYTES // max(1, base.nbytes // length))
    layers = places // side
    visits = np.unique(np.arange(len(places)) // side * (length // side + 1) + layers).size
    return bool(visits <= _MOST_VISITS * max(np.unique(layers).size, len(places) / side))


def lanes_fit(base: Source, axis: int, places: Array) -> bool:
    """Return whether the places are many, and a tile can have whole lanes of blocks."""
    length, side = base.shape[axis], base.block_shape[axis]
    nbytes = math.prod(base.block_shape) // side * max(length, len(places)) * base.width
    return side > 1 and _SPARSEST * len(places) >= length and nbytes <= tile_bytes(_LANE_TILES)


def taken(base: Source, axis: int, places: Array, is_shuffled: bool = False) -> Source:
    """Return the slices: joined views, if they are a few runs of neighbours or of repeats."""
    steps = np.diff(places)
    step = int(2 * np.count_nonzero(steps) > len(steps))
    edges = [0, *(np.flatnonzero(steps != step)[:_MOST_RUNS] + 1).tolist(), len(places)]
    if is_shuffled or len(edges) > _MOST_RUNS:
        return Selected(base, axis, len(places), places.__getitem__, is_shuffled)
    runs, before = [], [slice(None)] * axis
    for start, stop in itertools.pairwise(edges):
        run = sliced(base, [*before, slice(int(places[start]), int(places[stop - 1]) + 1)])
        runs.append(broadcast(run, (*base.shape[:axis], stop - start, *base.shape[axis + 1 :])))
    return join(runs, axis)
