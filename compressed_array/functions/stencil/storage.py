"""How each kind of array takes part in a stencil: what it costs to move, and how a pass ends."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xxhash

from ...array.array import CompressedArray
from ...array.foreign import is_reader
from ...array.inputs import as_source
from ...array.rounding import Lineage
from ...array.statements import writing
from ...codecs import Raw
from ...codecs.base import Array
from ...engine.flash_store import FlashStore
from ...engine.grid import automatic_block_shape
from ...engine.regions import Region, shape_of
from ...engine.source import Source
from ...engine.storage import Storage
from ...kernels.protocol import Sliceable, block_shape_of
from ...outofcore.file.device import capacity
from ...outofcore.file.scratch import PlaneFile, scratch_room
from ...outofcore.tune.stencil import check_device
from ...plan.execute import Destination
from ...plan.program import Given, Sweep
from ...plan.tiles import Tiles
from ...plan.view import view_of
from .job import StencilJob, spanned_axes
from .journal import Journal
from .scale import Scale, scales_of

_STREAM_PADDING = 8192  # what a file may read with a stream: the rest of its sectors, or a gap


def storage_unit(array: Any) -> tuple[int, ...] | None:
    """Return the shape that `array` writes as one, if it has any."""
    return getattr(array, "shards", None) or block_shape_of(array)


def is_on_flash(array: Any) -> bool:
    return isinstance(array, CompressedArray) and array._buffer.readable().on_flash


def room_beside(fields: Sequence[Any]) -> tuple[Any, int]:
    """Return the first field that is a file, and the room for scratch that passes leave there."""
    stores = [(f, getattr(f._buffer.storage, "store", None)) for f in filter(is_on_flash, fields)]
    if not (files := [(f, store) for f, store in stores if isinstance(store, FlashStore)]):
        return None, 0
    rewritten = sum(f.nbytes if f.tolerance is None else store.nbytes for f, store in files)
    return files[0][0], scratch_room(files[0][1].file.device.path, 2 * rewritten)


class Blocks:
    """A compressed array as the kernel sees it: each block is coded in place, past the cache.

    `shrinkage` is how many times less scratch its regions need than their values would.
    """

    def __init__(self, source: Source, shrinkage: int = 1) -> None:
        self.shape, self.dtype, self._source = source.shape, source.dtype, source
        given, destination = Given(0, source.shape, source.dtype), Destination(source)
        self._reading = _copying(source, source, Destination(given))
        self._writing = destination.part and _copying(source, given, destination)
        self.shrinkage = shrinkage if self._writing and self.dtype.isnative else 1
        self.prefetch = source.prefetch
        self.gauge: Callable[[Array], None] = lambda values: None

    def read_into(self, region: Region, out: Array) -> None:
        if out.dtype == self.dtype:
            self._reading.run(region, out)
            self.gauge(out)
        else:
            out[...] = self[region]

    def __getitem__(self, region: Region) -> Array:
        self._reading.run(region, out := np.empty(shape_of(region), self.dtype))
        self.gauge(out)
        return out.astype(self.dtype.newbyteorder("="), copy=False)

    def __setitem__(self, region: Region, values: Array) -> None:
        self.gauge(values)
        write = self._writing.run if self._writing else self._source.write
        write(region, values.astype(self.dtype, copy=False))


def _copying(like: Source, values: Source, destination: Destination) -> Sweep:
    sweep = Sweep(like, lambda steps: destination.add_store(steps, [steps.value(values)]), given=1)
    sweep.caching = False
    return sweep


def _shrinkage(array: CompressedArray) -> int:
    """Return how many times even the longest of an array's streams is smaller than a block."""
    storage = array._buffer.storage
    if storage is None or 2 * array.nbytes < storage.nbytes:  # a part doesn't repay the search
        return 1
    longest = max((length for _, length in storage.store.sizes()), default=0)
    return max(storage.grid.block_size * storage.dtype.itemsize // (longest + _STREAM_PADDING), 1)


def for_reading(array: Any) -> Sliceable:
    """Return an array's present values as the kernel takes them."""
    if isinstance(array, CompressedArray):
        return Blocks(array._snapshot(), _shrinkage(array))
    return np.asarray(array) if isinstance(array, np.ndarray) else array


def _for_writing(array: Any, lineage: Lineage) -> Any:
    """Return where one pass writes a field: each element once, rounded as one more update."""
    if not isinstance(array, CompressedArray):
        return for_reading(array)
    # The run holds the array, and undoes a pass by itself.
    with writing(array, None, lineage) as target:
        return Blocks(target, _shrinkage(array))


def _coefficient(array: Any, shape: tuple[int, ...]) -> Sliceable:
    if all(spanned_axes(array, shape)) and len(array.shape) == len(shape):
        return Blocks(as_source(array)) if is_reader(array) else for_reading(array)
    return np.broadcast_to(np.asarray(array[...]), shape)


def _digest(array: Any) -> str:
    """Return a name for an array's values."""
    digest, values = xxhash.xxh3_128(), for_reading(array if array.shape else np.ravel(array))
    for region in Tiles(values.shape, automatic_block_shape(values.shape, values.dtype.itemsize)):
        digest.update(np.ascontiguousarray(values[region]).data)
    return digest.hexdigest()


class Fields:
    """The arrays of a run.

    An ndarray, a memmap or a zarr array is written in place, with no way back. For a compressed
    one, each pass reads a snapshot, to which an unfinished pass returns. On flash each is a commit.
    """

    def __init__(self, arrays: Sequence[Any], job: StencilJob, traces: Sequence[Array]) -> None:
        self._arrays, self._job = arrays, job
        for array in arrays:
            _check_writable(array)
        self._stored = {
            number: array._buffer.stored()
            for number, array in enumerate(arrays)
            if isinstance(array, CompressedArray)
        }
        self._storages = list({id(storage): storage for storage in self._stored.values()}.values())
        self._undo: list[tuple[Storage, Storage]] = []  # each array in RAM, and its snapshot
        self._counted = 0, 0
        self._digests: dict[Any, str] = {}
        self._scales: dict[int, Scale] = {}
        self.done = self.bytes_read = self.bytes_written = 0
        self.has_way_back = len(self._stored) == len(arrays)
        files = [s for s in self._storages if isinstance(s.store, FlashStore)]
        self._resumable = self.has_way_back and files == self._storages
        if job.resume and not self._resumable:
            raise ValueError(
                "resume=True needs a MappedFlashArray for each field, to record the steps done, "
                "and no ndarray from np.asarray that aliases one"
            )
        self.journal = Journal(files, job, self._views(), self._inputs()) if files else None
        if self.journal and job.resume:
            self.journal.resume(traces)
            self.done = self.journal.done
        for storage in files if self.done < job.steps else ():
            own = [arrays[number] for number, found in self._stored.items() if found is storage]
            _check_room(storage, sum(array.nbytes for array in own))

    def follow(self, job: StencilJob) -> None:
        """Take the job as a callback has left it."""
        self._job = job
        if self.journal:
            self.journal.follow(job, self._inputs())

    def _views(self) -> list[Any]:
        views: list[Any] = [None] * len(self._arrays)
        for number, storage in self._stored.items():
            array = self._arrays[number]
            views[number] = tuple(map(int, (*array.shape, *array.strides, array._layout.offset)))
            if len(views) > 1:
                views[number] += (self._storages.index(storage),)
        return views

    def _inputs(self) -> list[str]:
        job = self._job
        points = [[p.field, len(job.sources), *p.cells.ravel()] for p in job.sources + job.probes]
        arrays = [*job.coefficients, *(s.values for s in job.sources), *map(np.array, points)]
        return list(map(self._digest, arrays))

    def _digest(self, array: Any) -> str:
        """Blocks are read again only if they have been written."""
        storage = array._buffer.storage if isinstance(array, CompressedArray) else None
        if storage is None:
            return _digest(array)
        storage.write_back()
        if (key := (storage, storage.coder.puts, array._layout)) not in self._digests:
            self._digests[key] = _digest(array)
        return self._digests[key]

    def open_pass(self) -> tuple[list[Sliceable], list[Sliceable]]:
        """Return what a pass reads, fields and then coefficients, and what it writes."""
        self._undo = [
            (s, s.snapshot()) for s in self._storages if not isinstance(s.store, FlashStore)
        ]
        self._counted = self._stored_traffic()
        targets = self._targets()
        sources: list[Any] = targets.copy()
        for number, storage in self._stored.items():
            old = view_of(storage.snapshot(), self._arrays[number]._layout)
            sources[number] = Blocks(old, targets[number].shrinkage)
        self._scales = scales_of(self._arrays)
        for number, scale in self._scales.items():
            sources[number].gauge, targets[number].gauge = scale.see_old, scale.see_new
        sources += [_coefficient(array, self._job.shape) for array in self._job.coefficients]
        return sources, targets

    def _targets(self) -> list[Any]:
        lineage = Lineage.of(*self._arrays)
        return [_for_writing(array, lineage) for array in self._arrays]

    def finer_targets(self) -> list[Sliceable] | None:
        """Return where to write the pass again, if a field shrank too much for its rounding."""
        have_shrunk = [scale.settle() for scale in set(self._scales.values())]
        return self._targets() if any(have_shrunk) and self.has_way_back else None

    def face_on_flash(self, shape: Sequence[int], dtype: np.dtype[Any], depth: int) -> PlaneFile:
        """Return scratch beside a field's file, which counts the traffic as its own."""
        storage = room_beside(self._arrays)[0]._buffer.storage
        return PlaneFile(storage.store.file.device, storage.stats, shape, dtype, depth)

    def end_pass(self, done: int, traces: Sequence[Array], calling: bool) -> None:
        """Take note that the fields have had `done` steps in all."""
        for storage in self._storages:
            storage.write_back()
        if self.journal:
            self.journal.commit(done, traces, calling)
        self._undo, self.done = [], done
        (read, written), before = self._stored_traffic(), self._counted
        self.bytes_read += read - before[0]
        self.bytes_written += written - before[1]

    def values_at(self, field: int, cells: Array) -> Array:
        """Return a field's present values at a few points."""
        array = self._arrays[field]
        if isinstance(array, np.ndarray | CompressedArray) and len(cells):
            return np.asarray(array[tuple(cells.T)])
        return np.array([array[tuple(cell)] for cell in cells.tolist()], array.dtype)

    def count(self, read: Sequence[int], written: Sequence[int]) -> None:
        """Add the decoded bytes that a pass moved, for the arrays that keep no count themselves."""
        self.bytes_read += sum(n for k, n in enumerate(read) if k not in self._stored)
        self.bytes_written += sum(n for k, n in enumerate(written) if k not in self._stored)

    def _stored_traffic(self) -> tuple[int, int]:
        stats = [storage.stats for storage in self._storages]
        return sum(s.bytes_read for s in stats), sum(s.bytes_written for s in stats)

    def abandon(self) -> str:
        """Undo what can be undone of a pass, and return a sentence on the state of the fields."""
        while self._undo:
            storage, before = self._undo.pop()
            storage.restore(before)
        if self.journal:
            self.journal.abandon()
            self.done = self.journal.done
        if not self.has_way_back:
            return (
                f"u has had {self.done} steps; parts of it may have had those of the next pass too."
            )
        return self.state()

    def state(self) -> str:
        """Return a sentence on the state of the fields between passes."""
        way = "; resume=True carries on from there" * self._resumable
        return f"u is as it was after {self.done} steps{way}."


def _check_writable(array: Any) -> None:
    if isinstance(array, CompressedArray):
        array._check_writeable()
    read_only = isinstance(array, np.ndarray) and not array.flags.writeable
    if read_only or getattr(array, "read_only", False) or not hasattr(array, "__setitem__"):
        raise ValueError("u is read-only, but a stencil advances it in place")


def _check_room(storage: Storage, nbytes: int) -> None:
    assert isinstance(storage.store, FlashStore)
    device, stored = storage.store.file.device, storage.store.nbytes
    room = capacity(device.path) + (0 if device.is_block_device else device.size())
    # What a codec will make of the results is unknown: expect what it made of the start.
    raw = isinstance(storage.codec, Raw)
    rewritten = nbytes if raw else stored * nbytes // max(storage.nbytes, 1)
    check_device(room, max(stored, rewritten) + rewritten, device.sector)
