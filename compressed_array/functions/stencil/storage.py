"""How each kind of array takes part in a stencil: what it costs to move, and how a pass ends."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from ...array.array import CompressedArray
from ...array.inputs import converted
from ...array.lifetime import roll_back
from ...codecs import Raw
from ...codecs.base import Array
from ...engine.flash_store import FlashStore
from ...engine.grid import automatic_block_shape
from ...engine.regions import Region
from ...engine.source import Source
from ...kernels.protocol import Sliceable, block_shape_of
from ...outofcore.file.device import capacity
from ...outofcore.tune.stencil import check_device
from ...outofcore.tune.stencil_plan import StencilPlan
from ...plan.sources import Dense
from ...plan.tiles import Tiles
from ...plan.view import view_of
from .job import StencilJob

_RECORD = "stencil"
_PLAN_FIELDS = [field.name for field in dataclasses.fields(StencilPlan) if field.compare]


def storage_unit(array: Any) -> tuple[int, ...] | None:
    """Return the shape that `array` writes as one, if it has any."""
    return getattr(array, "shards", None) or block_shape_of(array)


def is_on_flash(array: Any) -> bool:
    return isinstance(array, CompressedArray) and array._buffer.readable().on_flash


class Blocks:
    """A compressed array as the kernel sees it. Reads take whole blocks, and so skip the cache."""

    def __init__(self, source: Source) -> None:
        self.shape, self.dtype, self._source = source.shape, source.dtype, source
        self._native = converted(source, source.dtype.newbyteorder("="))
        self._tiled = not isinstance(source, Dense)
        self.prefetch = source.prefetch

    def read_into(self, region: Region, out: Array) -> None:
        source = self._source
        whole = tuple(
            slice(
                max(part.start - (part.start + phase) % side, 0),
                min(part.stop + -(part.stop + phase) % side, length),
            )
            for part, side, phase, length in zip(
                region, source.block_shape, source.phase, self.shape, strict=True
            )
        )
        if whole == region or not self._tiled:
            self._native.read(region, out)
            return
        blocks = np.empty([part.stop - part.start for part in whole], out.dtype)
        self._native.read(whole, blocks)
        pairs = zip(region, whole, strict=True)
        out[...] = blocks[tuple(slice(p.start - w.start, p.stop - w.start) for p, w in pairs)]

    def __getitem__(self, region: Region) -> Array:
        out = np.empty([part.stop - part.start for part in region], self._native.dtype)
        self.read_into(region, out)
        return out

    def __setitem__(self, region: Region, values: Array) -> None:
        self._source.write(region, values.astype(self.dtype, copy=False))


def for_reading(array: Any) -> Sliceable:
    """Return a coefficient field as the kernel takes it."""
    if isinstance(array, CompressedArray):
        return Blocks(array._snapshot())
    return np.asarray(array) if isinstance(array, np.ndarray) else array


def _digest(array: Any) -> str:
    """Return a name for an array's values."""
    digest, values = xxhash.xxh3_128(), for_reading(array)
    for region in Tiles(values.shape, automatic_block_shape(values.shape, values.dtype.itemsize)):
        digest.update(np.ascontiguousarray(values[region]).data)
    return digest.hexdigest()


class PlainField:
    """An ndarray, a memmap or a zarr array: written in place, with no way back."""

    snapshot: Callable[[], Sliceable] | None = None
    done = 0
    recorded_plan: StencilPlan | None = None

    def __init__(self, array: Any, job: StencilJob) -> None:
        read_only = isinstance(array, np.ndarray) and not array.flags.writeable
        if read_only or getattr(array, "read_only", False) or not hasattr(array, "__setitem__"):
            raise ValueError("u is read-only, but a stencil advances it in place")
        self.target = for_reading(array)

    def begin(self, plan: StencilPlan) -> None:
        """Make ready for the first pass."""

    def end_pass(self, done: int) -> None:
        """Take note that the field has had `done` steps in all."""
        self.done = done

    def abandon(self) -> str:
        """Tidy up after an error or Ctrl-C, and return a sentence on the state of the field."""
        return f"u has had {self.done} steps; parts of it may have had those of the next pass too."

    def traffic(self, read: int, written: int) -> tuple[int, int]:
        """Return the field's traffic, given the kernel's count of decoded bytes."""
        return read, written


class CompressedField(PlainField):
    """Each pass reads a snapshot, to which an unfinished pass returns."""

    def __init__(self, array: CompressedArray, job: StencilJob) -> None:
        self.target = Blocks(array._target())
        self._layout, self._storage = array._layout, array._buffer.stored()
        self._start_of_pass: Any = None
        self._counted = dataclasses.replace(self._storage.stats)

    def snapshot(self) -> Sliceable:
        self._start_of_pass = self._storage.snapshot()
        return Blocks(view_of(self._start_of_pass, self._layout))

    def end_pass(self, done: int) -> None:
        self._start_of_pass, self.done = None, done

    def abandon(self) -> str:
        if self._start_of_pass is not None:
            self._storage.forget()
            self._storage.store = self._storage.coder.store = self._start_of_pass.store.copy()
            self._start_of_pass = None
        return f"u is as it was after {self.done} steps."

    def traffic(self, read: int, written: int) -> tuple[int, int]:
        now, before = self._storage.stats, self._counted
        return now.bytes_read - before.bytes_read, now.bytes_written - before.bytes_written


class FlashField(CompressedField):
    """Each pass is a commit, with a record of the run and of the steps done."""

    def __init__(self, array: CompressedArray, job: StencilJob) -> None:
        super().__init__(array, job)
        assert isinstance(self._storage.store, FlashStore)
        self._store = self._storage.store
        view = tuple(map(int, (*array.shape, *array.strides, self._layout.offset)))
        what = repr((job.rule.fingerprint(), job.boundaries, job.cval, view))
        self._record: dict[str, Any] = {
            "problem": hashlib.sha256(what.encode()).hexdigest(),
            "steps": job.steps,
            "inputs": [_digest(coefficient) for coefficient in job.coefficients],
        }
        self._begun = False
        if job.resume and (record := self._store.metadata.get(_RECORD)):
            self._resume(record, job)
        if self.done < job.steps:
            self._check_room(array.nbytes)

    def _resume(self, record: dict[str, Any], job: StencilJob) -> None:
        name, advice = self._store.file.name, "without resume=True, a new run starts from there"
        state = f"{name} has had {record['steps_done']} of {record['steps']} steps"
        self._storage.write_back()
        now = self._record | {"blocks": self._store.digest()}
        differences = {
            "problem": f"{state} with another rule, boundary or view",
            "steps": f"{state}, so it can't resume a run of {job.steps}",
            "inputs": f"{state} with other coefficients",
            "blocks": f"{state}, and has been written to since",
        }
        for key, difference in differences.items():
            if record.get(key, now[key]) != now[key]:
                if record["steps_done"] == record["steps"]:
                    return
                raise ValueError(f"{difference}; {advice}")
        self.done, self.recorded_plan = record["steps_done"], StencilPlan(**record["plan"])
        lossy, pinned = (
            self._storage.codec.is_lossy(self._storage.dtype),
            record["plan"]["time_block"],
        )
        if lossy and job.plan and job.plan.time_block != pinned:
            raise ValueError(
                f"{state}, rounded every {pinned}; a plan with another time_block would change "
                "the result, so leave plan= out"
            )

    def _check_room(self, nbytes: int) -> None:
        device, stored = self._store.file.device, self._store.nbytes
        room = capacity(device.path) + (0 if device.is_block_device else device.size())
        # What a codec will make of the results is unknown: expect what it made of the start.
        raw = isinstance(self._storage.codec, Raw)
        rewritten = nbytes if raw else stored * nbytes // max(self._storage.nbytes, 1)
        check_device(room, max(stored, rewritten) + rewritten, device.sector)

    def begin(self, plan: StencilPlan) -> None:
        self._record["plan"] = {name: getattr(plan, name) for name in _PLAN_FIELDS}
        # Earlier writes must survive a rollback, and an older run's record must not be resumed.
        self.end_pass(self.done)
        self._counted, self._begun = dataclasses.replace(self._storage.stats), True

    def end_pass(self, done: int) -> None:
        self._start_of_pass = None
        self._storage.write_back()
        progress = {"steps_done": done, "blocks": self._store.digest()}
        self._store.set_metadata(_RECORD, self._record | progress)
        self._storage.flush()
        self.done = done

    def abandon(self) -> str:
        self._start_of_pass = None
        if not self._begun or self._store.file.unusable:
            return "No pass is under way."
        roll_back(self._storage)
        done = self._store.metadata[_RECORD]["steps_done"]
        return f"u is as it was after {done} steps; resume=True carries on from there."


def open_field(array: Any, job: StencilJob) -> PlainField:
    """Return the field of a run, having checked that it can be written."""
    stored = isinstance(array, CompressedArray)
    if stored and isinstance(array._buffer.stored().store, FlashStore):
        return FlashField(array, job)
    if job.resume:
        raise ValueError("resume=True needs a MappedFlashArray, which records the steps done")
    return CompressedField(array, job) if stored else PlainField(array, job)
