"""What every codec provides, and the tags that name stream formats."""

import abc
import enum
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from .quantize import Quantize

Array = NDArray[Any]
Encoded = tuple[int, bytes | memoryview]
"""A block's `Tag` and its immutable stream. Shape and dtype are known to the caller."""


MAX_BLOCK_BYTES = 2**30
"""The largest block that a compressing codec takes."""

MOST_KEPT = 4
"""The most values in `Codec.kept`."""


class Tag(enum.IntEnum):
    """A stream format and its version. These are stored: never change or reuse a number."""

    CONSTANT = 1  # the bytes of the one element that fills the block
    RAW = 2  # the block's bytes in C order
    BLOSC = 3
    QUANTIZE = 4
    NUMCODECS = 5  # the array's own numcodecs codec
    ZFP = 6
    SZ = 7
    SPLIT = 8
    LAYERED = 9
    MULTILEVEL = 16


class Method(enum.IntEnum):
    """A way for the C code to encode a block: `Method` of native/block.h."""

    RAW = 0
    LOSSLESS = 1
    MULTIPLES = 2
    STEPS = 3
    MANTISSAS = 4
    MULTILEVEL = 5


Encoding = tuple[int, int, float, *tuple[float, ...]]
"""A `Method`, its amount and its tolerance; for MULTILEVEL, then `amount` fill values to keep."""

Decoder = Callable[[Sequence[bytes | memoryview], Sequence[Array]], None]
"""Decodes streams of one tag into arrays of one dtype; a malformed stream raises ValueError."""

DECODERS: dict[int, Decoder] = {}
"""The decoder of each tag that needs no settings. `registry` fills it."""


class Codec(abc.ABC):
    """An immutable, thread-safe way to store blocks.

    Blocks come in batches of one dtype. Each is a non-empty ndarray of rank 1 or more with any
    strides, often a window of a larger tile; it is fastest when its last axis is contiguous.
    """

    tolerance: float | None = None
    """The absolute error bound, if the codec has one."""

    needs_previous = False
    """Whether `encode_blocks` must see the stream that a partly rewritten block came from."""

    kept: tuple[float, ...] = ()
    """Fill values, which are stored exactly, as the block's dtype spells them."""

    def keeping(self, values: Iterable[float]) -> Self:
        """Return an equal codec that keeps these values too, as far as `MOST_KEPT` allows."""
        return self.keeping_only([*self.kept, *values])

    def keeping_only(self, values: Iterable[float]) -> Self:
        finite = [value for value in map(float, values) if math.isfinite(value)]
        kept = tuple(dict.fromkeys(finite))[:MOST_KEPT]
        if kept == self.kept or not self.is_lossy(np.dtype(float)):
            return self
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), kept=kept)
        return twin

    def resolve(self, value_range: Callable[[], tuple[float, float]] | None) -> "Codec":
        """Return the codec to store with, given the finite range of the array's first data."""
        return self

    def check_block(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:  # noqa: B027
        """Raise a ValueError that names `block_shape` if such blocks can't be encoded."""

    def is_lossy(self, dtype: np.dtype[Any]) -> bool:
        """Return whether values of `dtype` may come back changed."""
        return False

    def rounds(self, dtype: np.dtype[Any]) -> bool:
        """Return whether `round` may change values of `dtype`."""
        return False

    def loses_when_encoding(self, dtype: np.dtype[Any]) -> bool:
        """Return whether the loss comes at the encode, as with ZFP, rather than at the write."""
        return self.is_lossy(dtype) and not self.rounds(dtype)

    def round(self, values: Array) -> None:  # noqa: B027
        """Give `values` (any rank and strides), in place, the loss that happens at the write."""

    def rounder(self, dtype: np.dtype[Any]) -> "Quantize | None":
        """Return a codec that keeps this one's bound by rounding, if there is a bound."""
        return None

    def encode_rounded(
        self, blocks: Sequence[Array], previous: Sequence[Encoded | None]
    ) -> list[Encoded]:
        """Encode, bit for bit, blocks whose new values `rounder` or a finer one has rounded."""
        raise NotImplementedError

    def native_encoding(self, dtype: np.dtype[Any]) -> Encoding | None:
        """Return how native/block.h writes what `encode_blocks` would, or None if it can't."""
        return None

    @abc.abstractmethod
    def encode_blocks(
        self, blocks: Sequence[Array], previous: Sequence[Encoded | None] | None = None
    ) -> list[Encoded]:
        """Encode each block as if rounded first, leaving it unchanged and keeping no view of it.

        `previous[i]` is the stream that block i was decoded from before some of it was rewritten.
        """

    def decode_blocks(self, encoded: Sequence[Encoded], outs: Sequence[Array]) -> None:
        """Decode streams of any of the project's tags; a malformed one raises ValueError."""
        batches: dict[int, tuple[list[bytes | memoryview], list[Array]]] = {}
        for (tag, stream), out in zip(encoded, outs, strict=True):
            batch = batches.get(tag) or batches.setdefault(tag, ([], []))
            batch[0].append(stream)
            batch[1].append(out)
        for tag, batch in batches.items():
            self._decoder(tag)(*batch)

    def _decoder(self, tag: int) -> Decoder:
        if tag not in DECODERS:
            raise ValueError(f"{self!r} can't decode a block with the stream tag {tag}")
        return DECODERS[tag]

    @abc.abstractmethod
    def get_config(self) -> dict[str, Any]:
        """Return JSON-compatible settings, with an "id", that `codec_from_config` restores."""

    def _with_kept(self, config: dict[str, Any]) -> dict[str, Any]:
        """Return a lossy codec's whole config."""
        return config | {"kept": list(self.kept)} if self.kept else config

    def _chosen(self) -> dict[str, Any]:
        """Return the config without what was learned from the data."""
        return {key: value for key, value in self.get_config().items() if key != "kept"}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Codec) and self._chosen() == other._chosen()

    def __hash__(self) -> int:
        return hash(self.get_config()["id"])

    def __repr__(self) -> str:
        settings = (f"{key}={value!r}" for key, value in self._chosen().items() if key != "id")
        return f"{type(self).__name__}({', '.join(settings)})"

    def __reduce__(self) -> tuple[Any, ...]:
        from . import codec_from_config

        return codec_from_config, (self.get_config(), True)
