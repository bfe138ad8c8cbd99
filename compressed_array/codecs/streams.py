"""Batches of blocks to and from the C codec."""

import ctypes
import enum
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._native import ffi, lib
from .base import Array, Encoded, Encoding, Tag


class Mode(enum.IntEnum):
    """`RoundingMode` of native/quantize.h."""

    TO_STEP = 0
    TO_MANTISSA = 1
    EXACT = 2


Rounding = tuple[Mode, int]

NATIVE_DTYPES = frozenset(map(np.dtype, "fdFD"))
NATIVE_FLOATS = frozenset(map(np.dtype, "fd"))
NATIVE_TAGS = frozenset([Tag.QUANTIZE, Tag.SPLIT])
_CARRIERS = {"e": "f", "f": "f", "d": "d", "g": "d", "F": "F", "D": "D", "G": "D"}
_TAGS = {int(tag): tag for tag in Tag}
_PATH_VARIABLE = "COMPRESSED_ARRAY_SIMD"
_PATHS = ("avx512", "avx2", "portable")
_LONG_STREAM = 2**16
_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


def supported_paths() -> list[str]:
    """Return the instruction sets that the codec can use on this processor, fastest first."""
    names = map(lib.batch_path_name, range(len(_PATHS)))
    return [ffi.string(name).decode() for name in names if name]


def use_path(setting: str) -> str:
    """Run on the named instruction set, or on the fastest if the name is empty; return it."""
    supported = supported_paths()
    name = setting.strip().lower().replace("-", "").replace("_", "") or supported[0]
    if name not in supported:
        fault = "this processor can't run" if name in _PATHS else "names no instruction set:"
        raise ValueError(
            f"{_PATH_VARIABLE}: {fault} {setting!r}; unset it, or use one of {', '.join(supported)}"
        )
    lib.batch_use_path(supported.index(name))
    return name


def path_address() -> int:
    """Return the address of the C `Path` in use, for native loops that decode and encode."""
    return int(lib.batch_path_address())


def block_codec_address() -> int:
    """Return the address of the `BlockCodec` of native/block.h. It follows `use_path`."""
    return int(lib.batch_codec_address())


lib.batch_setup(id(np.ndarray))
PATH = use_path(os.environ.get(_PATH_VARIABLE, ""))


class _Workspace:
    """Scratch memory for the C code. Only the pages that it touches become resident."""

    _allocate = ffi.new_allocator(should_clear_after_alloc=False)

    def __init__(self, size: int = 16 * 2**20) -> None:
        memory = self._memory = type(self)._allocate("uint8_t[]", size)
        self.bytes = ffi.buffer(memory)
        self.state = ffi.new("Workspace *", {"memory": memory, "size": size})


class _Idle(threading.local):
    """A stack, because a finalizer or signal handler may call the codec in the middle of a call."""

    def __init__(self) -> None:
        self.workspaces: list[_Workspace] = []


_idle = _Idle()


def run_batch(
    function: Callable[..., int],
    items: tuple[Any, ...],
    *arguments: Any,
    collect: Callable[[Any, int, int], None] | None = None,
) -> None:
    """Call a batch function until all is done; `collect(memory, first, end)` follows each call."""
    idle = _idle.workspaces
    workspace = usual = idle.pop() if idle else _Workspace()
    first = 0
    try:
        while True:
            state = workspace.state
            end = function(state, first, id(items), *arguments)
            if collect:
                collect(workspace.bytes, first, end)
            if end == len(items):
                return
            if state.stop == lib.STOP_MALFORMED:
                raise ValueError("malformed block: it is not a stream of this size and dtype")
            if state.stop == lib.STOP_UNSUPPORTED:
                raise ValueError("blocks must be non-empty ndarrays of one dtype; outputs writable")
            if state.needed > state.size:
                workspace = _Workspace(state.needed)
            first = end
    finally:
        idle.append(usual)


def carrier_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the native dtype in which a float or complex dtype's values are encoded."""
    if dtype.char not in _CARRIERS:
        raise ValueError(f"malformed block: a QUANTIZE stream can't hold {dtype}")
    return np.dtype(_CARRIERS[dtype.char])


def encode_streams(blocks: Sequence[Array], encoding: Encoding) -> list[Encoded | None]:
    """Encode blocks in C; None stands for one that is left to the codec."""
    encoded: list[Encoded | None] = []
    tags, lengths = ffi.new("int[]", len(blocks)), ffi.new("int64_t[]", len(blocks))

    def collect(memory: Any, first: int, end: int) -> None:
        streams = _copy_out(memory, ffi.unpack(lengths + first, end - first))
        for tag, stream in zip(ffi.unpack(tags + first, end - first), streams, strict=True):
            encoded.append((_TAGS[tag], stream) if tag else None)

    settings = *encoding[:3], encoding[3:]
    run_batch(lib.batch_encode, tuple(blocks), *settings, tags, lengths, collect=collect)
    return encoded


def _copy_out(memory: Any, lengths: list[int]) -> Sequence[bytes]:
    """Return the streams that lie end to end in `memory`. Long ones are copied without the GIL."""
    if sum(lengths) <= _LONG_STREAM * len(lengths):
        start = 0
        return [memory[start : (start := start + length)] for length in lengths]
    unfilled = tuple([_new_bytes(None, length) for length in lengths])
    lib.batch_fill(id(unfilled), ffi.from_buffer("uint8_t[]", memory))
    return unfilled


def decode_tagged(tag: int, streams: Sequence[bytes | memoryview], outs: Sequence[Array]) -> None:
    """Decode in C streams of one tag."""
    if len(streams) != len(outs):
        raise ValueError(f"{len(streams)} streams can't fill {len(outs)} blocks")
    targets = tuple(outs)
    run_batch(lib.batch_decode_tagged, tuple(streams), id(targets), tag)


def decode_streams(streams: Sequence[bytes | memoryview], outs: Sequence[Array]) -> None:
    """Decode streams of the `NATIVE_TAGS`, which tell their own tag, into floats of any dtype."""
    if not outs or outs[0].dtype in NATIVE_DTYPES:
        return decode_tagged(0, streams, outs)
    for stream, out in zip(streams, outs, strict=True):
        carried = np.empty(out.shape, carrier_of(out.dtype))
        decode_streams([stream], [carried])
        with np.errstate(all="ignore"):
            out[...] = carried


def pick_from_stream(
    stream: bytes | memoryview, count: int, dtype: np.dtype[Any], place: int
) -> Any:
    """Return one of a native stream's `count` float32 or float64 values, expanding no other."""
    element = np.empty(1, dtype)
    target = ffi.from_buffer("uint8_t[]", element)
    run_batch(lib.batch_pick, (stream,), count, dtype.itemsize, place, target)
    return element[0]


def multiply_streams(
    streams: Sequence[bytes | memoryview | None],
    shape: tuple[int, ...],
    sides: tuple[int, ...],
    dtype: np.dtype[Any],
    vector: Array,
    axis: int,
) -> NDArray[np.float64]:
    """Return the sums along `axis` of `vector` times a float32 or float64 matrix.

    The native streams are its blocks of `sides`, in C order. None stands for a block left out.
    """
    if vector.shape != (shape[axis],):
        raise ValueError(f"a vector of shape {vector.shape} doesn't fit axis {axis} of {shape}")
    sums = np.zeros(shape[1 - axis])
    buffers = (ffi.from_buffer("double[]", x) for x in (np.require(vector, "f8", ["C", "A"]), sums))
    run_batch(lib.batch_multiply, tuple(streams), shape, sides, dtype.itemsize, axis, *buffers)
    return sums


def round_natively(values: Array, rounding: Rounding) -> bool:
    """Round in place if `values` is a non-empty, writable array of a native dtype."""
    return bool(lib.batch_round(id(values), *rounding))
