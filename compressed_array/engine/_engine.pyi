"""The C half of the engine; its sources are in native/."""

import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..codecs.base import Array, Encoded
from .regions import Region, Shape

class Hits:
    hits: int
    @property
    def _served(self) -> int: ...

class Entry:
    data: Array
    previous: Encoded | None
    used: int
    dirty: bool
    def __init__(self, data: Array, previous: Encoded | None, /) -> None: ...
    def touch(self) -> int: ...

class Table:
    dtype: np.dtype[Any]
    fill: bytes
    stats: Any
    def __init__(
        self,
        axes: Any,
        transposed: bool,
        dtype: np.dtype[Any],
        entries: dict[int, Entry],
        fill: bytes,
        stats: Hits,
        guard: Callable[[bool], None] | None,
        /,
    ) -> None: ...
    def copy_cached(self, start: Shape, axes: Any, array: Array, writing: bool, /) -> bool: ...
    def move_points(self, *arguments: Any) -> Any: ...

class Program:
    def __init__(
        self, steps: tuple[Any, ...], sides: Shape, phase: Shape, strip: int, /
    ) -> None: ...
    def run(self, region: Region, arrays: tuple[Any, ...], ring: int, caching: bool, /) -> Any: ...

FIRST_WRITES_AT_FULL_STEP: int

class History:
    past: tuple[Any, ...]
    kept: tuple[float, ...]
    amount: int
    is_fresh: bool
    shift: int
    least: float
    most: float
    def __init__(
        self, shape: Shape, itemsize: int, mode: int, amount: int, is_written: bool, /
    ) -> None: ...
    def record(
        self, target: NativeArray, lineage: tuple[Any, ...], new: Array | None, old: Array | None, /
    ) -> Any: ...
    def may_have_fills(self, sample: Array, /) -> bool: ...
    def __copy__(self) -> Self: ...

class NativeBuffer:
    plain: Array | None
    history: History | None
    snapshots: set[weakref.ref[Any]] | None
    lineage: tuple[Any, ...]
    statements: int
    writers: int
    credit: int
    writes_slowly: bool
    used: int
    pooled: int
    def hold(self, plain: Array | None, storage: Table | None, is_pooled: bool, /) -> None: ...
    def touch(self) -> None: ...

class NativeArray:
    _writeable: bool
    _locked: bool
    base: Any
    dtype: np.dtype[Any]
    ndim: int
    size: int
    shape: Shape
    strides: Shape
    itemsize: int
    nbytes: int
    @property
    def T(self) -> Self: ...
    def _attach(self, buffer: NativeBuffer, layout: Any, writeable: bool, /) -> None: ...
    def _view(self, layout: Any, writeable: bool = True) -> Self: ...
    def _note_export(self) -> None: ...
    def _result(self, values: Array, /) -> Any: ...
    def _values(self) -> Array: ...
    def _method(self, *arguments: Any) -> Any: ...
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any: ...
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any: ...
    def __len__(self) -> int: ...
    def __getitem__(self, key: Any) -> Any: ...
    def __setitem__(self, key: Any, value: Any) -> None: ...

def use_codec(codec: int, path: int, /) -> None: ...
def use_classes(*classes: Any) -> None: ...
def renew_limits() -> None: ...
def report_errors(name: str, flags: int, /) -> None: ...
def return_free_memory() -> None: ...
def lineage_of(*operands: Any) -> tuple[Any, ...]: ...
def pooled_buffers() -> list[Any]: ...
def pooled_bytes() -> int: ...
