"""Platt and Calhoun's order of a matrix product: one element at a time, through the caches."""

import collections
import functools
from collections.abc import Callable, Iterable

import numpy as np

from ...array.array import CompressedArray
from ...array.creation import empty
from ...array.results import option_codec
from ...codecs.base import Array
from ...engine.grid import Grid, Touch
from ...engine.lock import LOCK
from ...engine.storage import Storage
from .contracting import Product

_LINES_REMEMBERED = 4096


def storages_of(product: Product) -> list[Storage]:
    """Return the blocks of both operands and the result, making that if need be: a row a block."""
    arrays = [operand.values for operand in product.operands]
    for array in (*arrays, *([] if product.out is None else [product.out])):
        if not (isinstance(array, CompressedArray) and array.ndim == 2 and array._is_whole()):
            raise ValueError("schedule='rowwise' takes whole compressed matrices, and not views")
    if product.out is None:
        shape, dtype = product.nest.result_shape, product.dtype
        rows = {"block_shape": (1, max(1, shape[1])), "cache_bytes": shape[1] * dtype.itemsize}
        product.out = empty(shape, dtype, codec=option_codec(dtype), **rows)  # type: ignore[arg-type]
    a, b, c = (array._buffer.stored() for array in (*arrays, product.out))
    return [x.snapshot() if x is c else x for x in (a, b)] + [c]


def _lines(grid: Grid, axis: int) -> Callable[[int], list[Touch]]:
    """Return a function from a row's (`axis` 0) or a column's number to its blocks, in order."""

    @functools.lru_cache(_LINES_REMEMBERED)
    def line(place: int) -> list[Touch]:
        region = slice(place, place + 1), slice(0, grid.shape[1 - axis])
        return grid.touches(region[:: 1 - 2 * axis]) if all(grid.shape) else []

    return line


def _gather(storage: Storage, touches: list[Touch], out: Array) -> None:
    fetch, parts = storage.cache.fetch, storage.grid.parts
    storage.store.check_usable(False)
    with LOCK:
        for touch in touches:
            # Thrashing is what is being studied: it must neither grow the cache nor warn.
            for part, window in parts(fetch(touch[0], touch[2]).data, touch):
                out[window] = part


def multiply_rowwise(product: Product) -> CompressedArray:
    """Compute each element from a row and a column, and return the result."""
    a, b, c = storages_of(product)
    rows, columns = _lines(a.grid, 0), _lines(b.grid, 1)
    row, column = np.empty((1, a.shape[1]), product.dtype), np.empty((b.shape[0], 1), product.dtype)
    for i, j in np.ndindex(*c.shape):
        _gather(a, rows(i), row)
        _gather(b, columns(j), column)
        c.codec.round(element := (row @ column).astype(c.dtype))
        c.write((slice(i, i + 1), slice(j, j + 1)), element)
    c.write_back()
    result: CompressedArray = product.out
    return result


class _CacheModel:
    """Counts what an array's cache would encode and decode, from what it holds now."""

    def __init__(self, storage: Storage) -> None:
        self.encodes = self.decodes = 0
        self._storage, self._written = storage, {index for index, _ in storage.store.sizes()}
        self._charge = functools.cache(storage.cache.charge_of)
        entries = storage.cache.in_order()
        self._dirty = collections.OrderedDict((index, entry.dirty) for index, entry in entries)
        self._held = sum(map(self._charge, self._dirty))

    def visit(self, indices: Iterable[int], writing: bool = False) -> None:
        for index in indices:
            if index not in self._dirty:
                self.decodes += index in self._written
                self._held += self._charge(index)
                while self._dirty and self._held > self._storage.cache.limit:
                    self._evict()
            self._dirty[index] = self._dirty.pop(index, False) or writing

    def _evict(self) -> None:
        index, dirty = self._dirty.popitem(last=False)
        self._held -= self._charge(index)
        if dirty:
            self.encodes += 1
            self._written.add(index)

    def repeat(self, indices: Callable[[], Iterable[int]], times: int) -> None:
        """Read blocks `times` over. A pass that leaves the cache as it was is like the rest."""
        for done in range(1, times + 1):
            before, decodes = list(self._dirty.items()), self.decodes
            self.visit(indices())
            if list(self._dirty.items()) == before:
                self.decodes += (self.decodes - decodes) * (times - done)
                return

    def write_back(self) -> None:
        self.encodes += sum(self._dirty.values())


def rowwise_counts(product: Product) -> list[tuple[int, int]]:
    """Return the encodes and decodes of each array that `multiply_rowwise` would count."""
    a, b, c = storages = storages_of(product)
    if len({id(storage.stats) for storage in storages}) < 3:
        raise ValueError("rowwise counts are predicted for three separate arrays; pass a .copy()")
    left, right, result = models = [_CacheModel(storage) for storage in storages]
    rows, columns, (height, width) = _lines(a.grid, 0), _lines(b.grid, 1), c.shape

    def blocks_of(lines: Callable[[int], list[Touch]], places: Iterable[int]) -> Iterable[int]:
        return (touch[0] for place in places for touch in lines(place))

    result_rows = _lines(c.grid, 0)
    for i in range(height):
        left.repeat(functools.partial(blocks_of, rows, [i]), width)
        result.visit(blocks_of(result_rows, [i]), writing=True)
    right.repeat(functools.partial(blocks_of, columns, range(width)), height)
    result.write_back()
    return [(model.encodes, model.decodes) for model in models]
