"""Arithmetic between arrays of natively packed floats, with next to no Python for a block.

One native call decodes, computes and encodes many blocks in turn, in the L2 cache and without the
GIL. Whatever it leaves is done tile by tile, as any other expression is.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._options import current_options
from .._threads import parallel_map, thread_count
from ..codecs import Lossless, Quantize
from ..codecs.base import Array, Encoded, Tag
from ..codecs.streams import collect_streams, path_address
from ..engine._loops import ffi, lib
from ..engine.grid import TileGrid
from ..engine.regions import Region, Shape, c_steps, unravel
from ..engine.source import Source
from ..engine.storage import Storage
from .arithmetic import Chain
from .elementwise import Elementwise, Rounder, as_chain, unwrapped
from .halos import share_reads
from .remapped import Periodic
from .sweep_boxes import Cut, Placed, Reach, box_shape, padded, ring_slots
from .tiles import Tiles, tile_bytes
from .view import Aligned

_BLOCKS_IN_A_CALL = 64
_ALIGNMENT = 64


def sweep(
    target: Source,
    values: Source,
    copy: Callable[[Region], object],
    wrote: Callable[[int], object] | None = None,
) -> bool:
    """Write `values` and return True, or return False if this isn't such arithmetic.

    `copy(region)` writes a part in the general way; `wrote` hears of the other elements.
    """
    placed = _placed(target, None)
    values = unwrapped(values)
    if placed is None or type(values) is not Elementwise:
        return False
    storage = placed.storage
    if isinstance(values.kernel, Rounder) and values.kernel.codec == storage.codec:
        values = unwrapped(values.operands[0])
    if type(values) is not Elementwise or not isinstance(storage.codec, Quantize | Lossless):
        return False
    chain, leaves = as_chain(values, shortest=1)
    if not isinstance(chain, Chain) or any(leaf.shape != target.shape for leaf in leaves):
        return False
    sources, operands = list[Placed](), list[Any]([None] * len(leaves))
    for source, margin, members in share_reads(dict(enumerate(leaves)), target.shape):
        found = _placed(source, margin)
        if found is None or found.storage is storage:
            return False
        if not _suits(found.storage, storage):
            return False
        for number, shifts in members:
            operands[number] = len(sources), padded(shifts, 0)
        sources.append(found)
    if not sources or storage.grid.block_size * storage.width > tile_bytes():
        return False
    cuts = [list(placed.cuts(axis, 0, n)) for axis, n in enumerate(padded(target.shape, 1))]
    threads = thread_count()
    box = box_shape(sources, cuts, threads, current_options().memory // (4 * threads))
    if box is None:
        return False
    for found in sources:
        found.storage.write_back()
    run = _Sweep(placed, cuts, sources, operands, chain, copy, wrote)
    parallel_map(run.write_box, Tiles(tuple(map(len, cuts)), box))
    return True


def _placed(source: Source, margin: Shape | None) -> Placed | None:
    """Return where a source lies in blocks in RAM, if it is a plain slice or a roll of them."""
    base, start = unwrapped(source), (0,) * len(source.shape)
    if type(base) is Periodic or (
        type(base) is Aligned and all(axis in (None, (k, 1)) for k, axis in enumerate(base.axes))
    ):
        base, start = unwrapped(base.base), base.start
    if not (
        isinstance(base, Storage)
        and isinstance(base.grid, TileGrid)
        and not (base.on_flash or base.grid.transposed)
        and len(base.shape) == len(source.shape) <= 3
    ):
        return None
    return Placed(base, padded(base.shape, 1), padded(start, 0), padded(margin or (), 0))


def _suits(source: Storage, target: Storage) -> bool:
    """Return whether the native loop can probably decode the source and encode the result."""
    # Functions of rounded values repeat themselves, which exact storage leaves to Blosc.
    repeats = isinstance(target.codec, Lossless) and source.rounds
    alike = source.block_shape == target.block_shape
    return alike and not repeats and source.coder.is_native(Tag.RAW)


def _numbers(source: Placed, blocks: Sequence[Sequence[int]]) -> list[int]:
    """Return the numbers of a box of blocks, in C order."""
    layer, row, _ = c_steps(source.counts)
    return [i * layer + j * row + k for i, j, k in itertools.product(*blocks)]


def _streams_and_tags(storage: Storage, numbers: Sequence[int]) -> tuple[tuple[Any, ...], Any]:
    found = [block or (0, storage.fill) for block in storage.store.get(numbers)]
    tags, streams = zip(*found, strict=True)
    return streams, ffi.new("uint8_t[]", tags)


def _count_decodes(storage: Storage, blocks: Any) -> None:
    storage.coder.count_decodes(blocks.decodes, blocks.bytes_read, blocks.seconds)
    blocks.decodes = blocks.bytes_read = blocks.seconds = 0


class _Sweep:
    def __init__(
        self,
        target: Placed,
        cuts: Sequence[Sequence[Cut]],
        sources: Sequence[Placed],
        operands: Sequence[tuple[int, Shape]],
        chain: Chain,
        copy: Callable[[Region], object],
        wrote: Callable[[int], object] | None,
    ) -> None:
        self._target, self._cuts, self._sources = target, cuts, sources
        self._chain, self._copy, self._wrote = chain, copy, wrote
        self._operands = ffi.new("Operand[]", operands)
        self._reach = functools.lru_cache(256)(self._native_reach)
        self._spare: list[Array] = []
        storage = target.storage
        self._block_bytes = storage.grid.block_size * storage.dtype.itemsize
        widest = map(max, zip(*[source.margin for source in sources], strict=True))
        sides = map(sum, zip(padded(storage.block_shape, 1), widest, strict=True))
        self._tile_bytes = math.prod(sides) * storage.dtype.itemsize

    def _native_reach(
        self, source: int, axis: int, start: int, stop: int
    ) -> tuple[Reach, Any, Any]:
        reach = Reach(self._sources[source], axis, self._cuts[axis][start:stop])
        return reach, ffi.new("Cut[]", reach.cuts), ffi.new("int64_t[]", reach.first_cuts)

    def write_box(self, box: Region) -> None:
        storage, codec = self._target.storage, self._target.storage.codec
        assert isinstance(codec, Quantize | Lossless)
        cuts = [along[part] for along, part in zip(self._cuts, box, strict=True)]
        # C only points to these, so they are kept until the box is done.
        tables = [ffi.new("Cut[]", along) for along in cuts]
        inputs = ffi.new("Input[]", len(self._sources))
        kept = [self._describe(inputs[n], n, box) for n in range(len(inputs))]
        sizes = [self._tile_bytes] * (2 + len(inputs)) + [
            i.slots * self._block_bytes for i in inputs
        ]
        memory, (result, block, *buffers) = self._buffers(sizes)
        for n, described in enumerate(inputs):
            described.tile, described.ring = buffers[n], buffers[len(inputs) + n]
        native = ffi.new("Sweep *")
        native.codec, (native.mode, native.amount) = path_address(), codec._rounding
        native.program, native.heeded = self._chain.program, self._chain.needs_numpy
        native.inputs, native.input_count = inputs, len(inputs)
        native.operands, native.operand_count = self._operands, len(self._operands)
        native.cuts, native.counts = tables, list(map(len, cuts))
        native.block_bytes, native.result, native.block = self._block_bytes, result, block

        def encode(numbers: Sequence[int]) -> tuple[list[Encoded | None], float]:
            old, tags = _streams_and_tags(storage, numbers)
            native.old.tags, native.encode_seconds = tags, 0
            return collect_streams(lib.sweep_blocks, old, native), native.encode_seconds

        numbers = _numbers(self._target, [[cut.block for cut in along] for along in cuts])
        for first in range(0, len(numbers), _BLOCKS_IN_A_CALL):
            native.first_block, batch = first, numbers[first : first + _BLOCKS_IN_A_CALL]
            left = storage.rewrite(batch, encode)
            for item in left:
                self._copy(self._region(cuts, first + item))
            if self._wrote:
                self._wrote((len(batch) - len(left)) * storage.grid.block_size)
        _count_decodes(storage, native.old)
        for source, described in zip(self._sources, inputs, strict=True):
            _count_decodes(source.storage, described.blocks)
        self._spare.append(memory)
        del kept

    def _describe(self, native: Any, number: int, box: Region) -> object:
        """Fill in an `Input`, but for its buffers, and return what it points to."""
        source = self._sources[number]
        axes = [self._reach(number, k, part.start, part.stop) for k, part in enumerate(box)]
        reaches, native.cuts, native.first_cuts = zip(*axes, strict=True)
        numbers = _numbers(source, [reach.blocks for reach in reaches])
        streams, tags = _streams_and_tags(source.storage, numbers)
        native.blocks.streams, native.blocks.tags = id(streams), tags
        native.counts, native.margin = [reach.count for reach in reaches], source.margin
        native.slots = ring_slots(reaches)
        native.held = held = ffi.new("int64_t[]", [-1] * native.slots)
        return axes, streams, tags, held

    def _buffers(self, sizes: Sequence[int]) -> tuple[Array, list[Any]]:
        """Return memory, reused if a finished box left enough, and aligned pointers into it."""
        starts = [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in sizes)]
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = np.empty(0, np.uint8)
        if memory.size < starts[-1] + _ALIGNMENT:
            memory = np.empty(starts[-1] + _ALIGNMENT, np.uint8)
        address = memory.ctypes.data
        first = ffi.cast("uint8_t *", address + -address % _ALIGNMENT)
        return memory, [first + start for start in starts[:-1]]

    def _region(self, cuts: Sequence[Sequence[Cut]], position: int) -> Region:
        at = unravel(position, list(map(len, cuts)))
        own = [along[n] for along, n in zip(cuts, at, strict=True)]
        region = tuple([slice(cut.place, cut.place + cut.length) for cut in own])
        return region[-len(self._target.storage.shape) :]
