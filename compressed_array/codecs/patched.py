"""A lossy library held to its bound.

The libraries break their bounds on some values, and drift when a block is encoded again. So a
block goes through the library once, and that stream is its base. What the base gets wrong, and
what is overwritten later, goes in a patch, rounded to a fixed grid, on which nothing drifts.
"""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from .base import Array, Codec, Encoded, Tag
from .fills import holds
from .lossless import Lossless
from .patch import apply_patch, encode_patch, seal, unseal
from .quantize import Quantize
from .raw import encode_constant

Pieces = tuple[bytes, bytes]
"""The patch and the base of one real part; either may be empty."""

_FILL_VALUE_GAP = 2.0**16


class Patched(Codec):
    """The part of ZFP, SZ and Multilevel that keeps the bound; a subclass makes the bases."""

    tag: ClassVar[Tag]
    pointwise_relative: float | None = None

    @abc.abstractmethod
    def _compress(self, values: Array, tolerance: float | None) -> bytes:
        """Return the base for finite, contiguous float32 or float64, or b"" if there is none."""

    @staticmethod
    @abc.abstractmethod
    def _decompress(base: bytes, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Return the elements of a base in C order, as an array of any shape."""

    def is_lossy(self, dtype: np.dtype[Any]) -> bool:
        return dtype.kind in "fc"

    check_block = Lossless.check_block

    def encode_blocks(
        self, blocks: Sequence[Array], previous: Sequence[Encoded | None] | None = None
    ) -> list[Encoded]:
        if not blocks or blocks[0].dtype.kind not in "fc":
            return Lossless().encode_blocks(blocks)
        origins = previous if previous and self.needs_previous else [None] * len(blocks)
        with np.errstate(all="ignore"):
            return [
                encode_constant(block)
                or (self._rewrite(block, origin) if origin else self._encode(block))
                for block, origin in zip(blocks, origins, strict=True)
            ]

    def _part_tolerance(self, dtype: np.dtype[Any]) -> float | None:
        """Return the bound for each real part, such that a complex error's modulus is in bound."""
        if self.tolerance is None or dtype.kind == "f":
            return self.tolerance
        return self.tolerance * 0.7071

    def _rounder(self, dtype: np.dtype[Any]) -> Codec:
        """Return a codec that keeps the same bound, and whose rounding can be repeated."""
        if tolerance := self._part_tolerance(dtype):
            return Quantize(tolerance=tolerance).keeping(self.kept)
        if self.pointwise_relative:
            return Quantize(pointwise_relative=self.pointwise_relative).keeping(self.kept)
        return Lossless()

    def rounder(self, dtype: np.dtype[Any]) -> Quantize | None:
        rounder = self._rounder(dtype) if dtype.kind in "fc" else None
        return rounder if isinstance(rounder, Quantize) else None

    def encode_rounded(
        self, blocks: Sequence[Array], previous: Sequence[Encoded | None]
    ) -> list[Encoded]:
        with np.errstate(all="ignore"):
            return [
                self._rewrite(block, origin, exactly=True)
                if origin and origin[0] == self.tag
                else Lossless().encode_blocks([block])[0]
                for block, origin in zip(blocks, previous, strict=True)
            ]

    def _encode(self, block: Array) -> Encoded:
        pieces: list[bytes] = []
        for values in _copy_parts(block):
            pieces += self._start_afresh(values, np.zeros(values.shape, bool), block.dtype)
        stream = self._seal(pieces, block)
        if len(stream) < block.nbytes and any(pieces[1::2]):
            return self.tag, stream
        return self._rounder(block.dtype).encode_blocks([block])[0]

    def _start_afresh(self, values: Array, kept: Array, dtype: np.dtype[Any]) -> Pieces:
        """Return a patch and a new base. `kept` marks the elements that must not move."""
        base, wrong = self._make_base(values, self._part_tolerance(dtype))
        if 4 * np.count_nonzero(wrong) > 3 * wrong.size:
            base, wrong = b"", np.ones_like(wrong)
        return encode_patch(values, wrong & ~kept, kept, self._rounder(dtype)), base

    def _make_base(self, values: Array, tolerance: float | None) -> tuple[bytes, Array]:
        """Return the library's stream, and where it can't be relied on."""
        working = values.astype(_working_type(values.dtype))
        aside = self._set_aside(working, tolerance)
        if self.kept:
            aside |= holds(values, self.kept)
        base = b"" if aside.all() else self._compress(_bridge(working, aside), tolerance)
        if not base:
            return b"", np.ones_like(aside)
        aside |= ~self._acceptable(values, self._expand(base, values), tolerance)
        return base, aside

    def _set_aside(self, values: Array, tolerance: float | None) -> Array:
        """Return the elements that the library would get wrong, or that would spoil others."""
        limits, sizes = np.finfo(values.dtype), np.abs(values)
        largest = float(limits.max)
        if tolerance is not None:
            largest = min(largest, 4 * tolerance / float(limits.eps))
        aside: Array = ~(sizes <= largest)
        if self.pointwise_relative:
            aside |= sizes < limits.tiny
        elif tolerance is None:
            # With no bound to go by, a fill value is one magnitude far above all the others.
            top = sizes.max(where=~aside, initial=0)
            if 0 < sizes.max(where=sizes < top, initial=0) < top / _FILL_VALUE_GAP:
                aside |= sizes == top
        return aside

    def _acceptable(self, values: Array, decoded: Array, tolerance: float | None) -> Array:
        """Return where `decoded` may stand for `values`. NaN fails every comparison."""
        wide = values.astype(np.promote_types(values.dtype, "f8"), copy=False)
        acceptable: Array = np.isfinite(decoded)
        if self.pointwise_relative:
            acceptable &= np.abs(wide - decoded) / np.abs(wide) < self.pointwise_relative
        elif tolerance is not None:
            acceptable &= np.abs(wide - decoded) <= tolerance
        return acceptable

    def _rewrite(self, block: Array, previous: Encoded, exactly: bool = False) -> Encoded:
        """Encode a block so that each element which `previous` decodes to keeps its value."""
        parts = _copy_parts(block)
        if previous[0] == self.tag:
            pieces = self._unseal(previous[1], block)
            bases = pieces[1::2]
            expanded = [self._expand(base, parts[0]) for base in bases]
            before = [values.copy() for values in expanded]
            for patch, values in zip(pieces[::2], before, strict=True):
                apply_patch(patch, values)
        else:
            whole = np.empty(block.shape, block.dtype)
            self.decode_blocks([previous], [whole])
            bases, before = [b""] * len(parts), _copy_parts(whole)
            expanded = before
        rounder, pieces = Lossless() if exactly else self._rounder(block.dtype), []
        for values, old, base, from_base in zip(parts, before, bases, expanded, strict=True):
            kept = same(values, old)
            choices = (
                _repatch(values, kept, base, from_base, rounder) if exactly or kept.any() else []
            )
            if not exactly and 2 * np.count_nonzero(kept) < kept.size:
                choices.append(self._start_afresh(values, kept, block.dtype))
            pieces += min(choices, key=lambda choice: sum(map(len, choice)))
        return self.tag, self._seal(pieces, block)

    @classmethod
    def _seal(cls, pieces: Sequence[bytes], block: Array) -> bytes:
        return seal(pieces, cls.tag, block)

    @classmethod
    def _unseal(cls, stream: bytes | memoryview, block: Array) -> list[bytes]:
        return unseal(stream, 4 if block.dtype.kind == "c" else 2, cls.tag, block)

    @classmethod
    def _expand(cls, base: bytes, like: Array) -> Array:
        if not base:
            return np.zeros_like(like)
        decoded = cls._decompress(base, like.shape, _working_type(like.dtype))
        return decoded.reshape(like.shape).astype(like.dtype, copy=False)

    @classmethod
    def decode_streams(cls, streams: Sequence[bytes | memoryview], outs: Sequence[Array]) -> None:
        """Decode streams of this class's tag."""
        for stream, out in zip(streams, outs, strict=True):
            parts = _parts(out)
            pieces = cls._unseal(stream, out)
            for part, patch, base in zip(parts, pieces[::2], pieces[1::2], strict=True):
                try:
                    with np.errstate(all="ignore"):
                        values = cls._expand(base, np.empty(part.shape, _native(part.dtype)))
                    apply_patch(patch, values)
                except RuntimeError as error:
                    raise ValueError(f"malformed block: {error}") from error
                part[...] = values


def _repatch(
    values: Array, kept: Array, base: bytes, from_base: Array, rounder: Codec
) -> list[Pieces]:
    """Return the ways to store `values` without the library, rounding all but those `kept`."""
    nearest = values.copy()
    rounder.round(nearest)
    values = np.where(kept, values, nearest)
    off_grid = ~same(values, nearest)
    choices = []
    if base:
        patched = ~same(values, from_base)
        patch = encode_patch(values, patched & ~off_grid, patched & off_grid, rounder)
        choices.append((patch, base))
    # Once few elements need the base, it is cheaper to keep those exactly and drop it.
    if not base or np.count_nonzero(off_grid) < len(base):
        choices.append((encode_patch(values, ~off_grid, off_grid, rounder), b""))
    return choices


def same(first: Array, second: Array) -> Array:
    """Return where two float arrays hold the same number, NaN and the sign of zero included."""
    equal: Array = (first == second) & (np.signbit(first) == np.signbit(second))
    equal |= np.isnan(first) & np.isnan(second)
    return equal


def _bridge(values: Array, gaps: Array) -> Array:
    """Fill the gaps in place with a line between their ends, which costs the library little."""
    if gaps.any():
        flat, known = values.reshape(-1), np.flatnonzero(~gaps)
        ends = flat[known]
        line = np.interp(np.flatnonzero(gaps), known, ends)
        flat[gaps.reshape(-1)] = np.clip(np.nan_to_num(line), ends.min(), ends.max())
    return values


def _parts(block: Array) -> list[Array]:
    """Return views of the real and any imaginary part, without the axes of length 1."""
    block = np.atleast_1d(block.squeeze())
    return [block.real, block.imag] if block.dtype.kind == "c" else [block]


def _copy_parts(block: Array) -> list[Array]:
    return [part.astype(_native(part.dtype), order="C") for part in _parts(block)]


def _native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(dtype.type)


def _working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype("f4" if dtype.itemsize <= 4 else "f8")


def merge_leading_axes(values: Array, rank: int) -> Array:
    """Return `values` with at most `rank` axes."""
    return values.reshape(-1, *values.shape[max(values.ndim - rank, 0) + 1 :])
