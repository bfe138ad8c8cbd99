"""Where factors wait: in memory if they are small, or else in a nameless temporary file."""

import dataclasses
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..matmul.loops import inside, within
from ..matmul.panels import parts_of
from ..protocol import ParallelMap, Region, Sliceable, block_shape_of, read_region, serial_map
from .lapack import Matrix

_BLOCK_BYTES = 2**18


def spans(start: int, stop: int, step: int) -> list[slice]:
    """Cut a range at the multiples of `step`."""
    firsts = range(start - start % step, stop, step)
    return [slice(max(start, first), min(stop, first + step)) for first in firsts]


class FileMatrix:
    """Zeros at first, in row-major strips of `width` columns, for any thread to read and write.

    A write covers whole rows of its strips. The file isn't mapped, so that its pages don't count
    as the process's memory, and a full disk is an exception.
    """

    def __init__(self, shape: tuple[int, int], dtype: np.dtype[Any], width: int) -> None:
        self.shape, self.dtype, self._width = shape, dtype, min(width, shape[1])
        self.block_shape = 1, self._width
        with tempfile.TemporaryFile() as file:
            file.truncate(shape[0] * shape[1] * dtype.itemsize)
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def _pieces(
        self, region: Region, values: Matrix
    ) -> Iterator[tuple[Matrix, Matrix, slice, int]]:
        """Yield a part of `values`, its strip's whole rows, its columns there, and their offset."""
        rows, columns = region
        for part in spans(columns.start, columns.stop, self._width):
            left = part.start - part.start % self._width
            width = min(self._width, self.shape[1] - left)
            strip = values[:, within(part, columns)]
            is_direct = (
                strip.flags.c_contiguous and strip.shape[1] == width and strip.dtype == self.dtype
            )
            height = max(1, _BLOCK_BYTES // (width * self.dtype.itemsize))
            for band in [rows] if is_direct else spans(rows.start, rows.stop, height):
                piece = strip[within(band, rows)]
                stored = piece if is_direct else np.empty((len(piece), width), self.dtype)
                offset = (left * self.shape[0] + band.start * width) * self.dtype.itemsize
                yield piece, stored, slice(part.start - left, part.stop - left), offset

    def _move(self, transfer: Any, values: Matrix, offset: int) -> None:
        rest = values.reshape(-1).view("u1")
        while len(rest):
            try:
                count = transfer(self._descriptor, [rest], offset)
            except OSError as error:
                folder = tempfile.gettempdir()
                error.add_note(
                    f"Large factors and tall products are kept in {folder}; TMPDIR names another."
                )
                raise
            rest, offset = rest[count:], offset + count

    def read_into(self, region: Region, out: Matrix) -> None:
        for piece, stored, columns, offset in self._pieces(region, out):
            self._move(os.preadv, stored, offset)
            if stored is not piece:
                piece[...] = stored[:, columns]

    def __getitem__(self, region: Region) -> Matrix:
        out = np.empty([part.stop - part.start for part in region], self.dtype)
        self.read_into(region, out)
        return out

    def __setitem__(self, region: Region, values: Matrix) -> None:
        for piece, stored, _, offset in self._pieces(region, values):
            assert piece.shape == stored.shape
            if stored is not piece:
                stored[...] = piece
            self._move(os.pwritev, stored, offset)


@dataclasses.dataclass(frozen=True)
class Workspace:
    """What a factorization computes with: float64 or complex128, threads, and room."""

    dtype: np.dtype[Any]
    held_bytes: int
    """The largest matrix that is kept in memory."""
    threads: int = 1
    parallel_map: ParallelMap = serial_map

    def zeros(self, rows: int, columns: int, width: int) -> Sliceable:
        """Return a matrix that will be written in strips of `width` columns."""
        if rows * columns * self.dtype.itemsize <= self.held_bytes:
            return np.zeros((rows, columns), self.dtype)
        return FileMatrix((rows, columns), self.dtype, width)

    def read(self, matrix: Sliceable, region: Region, out: Matrix) -> None:
        """Fill `out`, a few blocks at a time and on all threads."""

        def read_part(part: Region) -> None:
            read_region(matrix, part, out[inside(part, region)])

        self.parallel_map(read_part, parts_of(region, block_shape_of(matrix), self.threads))
