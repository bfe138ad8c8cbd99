"""What `advise` returns, and how it is shown."""

import dataclasses
import html
from collections.abc import Iterable, Sequence
from typing import Any, overload

from ...codecs import Codec
from ...interop.display.advice_plot import plot_advice
from ...outofcore.sizes import format_size

_HEADINGS = ["", "codec", "block_shape", "transposed", "size", "ratio", "in-line"]
_HEADINGS += ["encode GB/s", "decode GB/s", "access ms", "sampled"]


@dataclasses.dataclass(frozen=True)
class Recommendation:
    """One way to store an array, and what it is predicted to give.

    Attributes
    ----------
    options : dict
        ``codec``, ``block_shape``, ``transposed`` and, if `memory` was given, ``cache_bytes``.
    nbytes : int
        The predicted ``compressed_nbytes``.
    ratio, inline_ratio : float
        The compression ratio, without and with one decoded block counted.
    encode_speed, decode_speed : float
        Dense bytes a second, on one thread.
    access_seconds : float
        The time of one access of the kind asked about, with nothing cached.
    sampled : float
        The fraction of the array that was encoded.
    rough : bool
        Whether the source was too slow to give more than a few blocks, or parts of one.
    fits : bool
        Whether the array and one decoded block fit in `memory`.
    """

    options: dict[str, Any]
    nbytes: int
    ratio: float
    inline_ratio: float
    encode_speed: float
    decode_speed: float
    access_seconds: float
    sampled: float
    rough: bool
    fits: bool


class Advice(Sequence[Recommendation]):
    """The rows of `advise`, best first."""

    def __init__(self, rows: Iterable[Recommendation], title: str) -> None:
        self._rows, self._title = tuple(rows), title

    @property
    def best(self) -> Recommendation:
        """The first row."""
        return self._rows[0]

    def plot(self, ax: Any = None) -> Any:
        """Draw each row's in-line ratio against its access time; return the matplotlib axes."""
        points = [(_codec_name(row), row.access_seconds, row.inline_ratio) for row in self]
        return plot_advice(points, self._title, ax)

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Recommendation: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Recommendation]: ...
    def __getitem__(self, index: int | slice) -> Recommendation | Sequence[Recommendation]:
        return self._rows[index]

    def __repr__(self) -> str:
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.rjust, cells, widths)) for cells in table]
        return "\n".join([self._title, *lines, *self._notes()])

    def _repr_html_(self) -> str:
        lines = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
            for tag, cells in zip(["th", *["td"] * len(self)], self._table(), strict=True)
        )
        rows = "".join(f"<tr>{line}</tr>" for line in lines)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        return f"<table><caption>{html.escape(self._title)}</caption>{rows}</table>{notes}"

    def _table(self) -> list[list[str]]:
        return [_HEADINGS, *([str(rank), *_cells(row)] for rank, row in enumerate(self))]

    def _notes(self) -> list[str]:
        options = self.best.options | {"codec": _codec_call(self.best.options["codec"])}
        arguments = ", ".join(f"{name}={value}" for name, value in options.items())
        notes = [f"Best: ca.CompressedArray(x, {arguments})"]
        if any(row.rough for row in self):
            notes.append("A ratio marked ~ is rough: the source was too slow to sample well.")
        if not self.best.fits:
            notes.append("No row fits in memory: raise the tolerance, or use MappedFlashArray.")
        return notes


def _codec_name(row: Recommendation) -> str:
    return type(row.options["codec"]).__name__


def _codec_call(codec: Any) -> str:
    """Return source code that makes `codec`."""
    return f"ca.{codec!r}" if isinstance(codec, Codec) else f"numcodecs.{codec!r}"


def _cells(row: Recommendation) -> list[str]:
    return [
        _codec_name(row),
        str(row.options["block_shape"]),
        "yes" if row.options["transposed"] else "no",
        format_size(row.nbytes) + ("" if row.fits else " (over)"),
        f"{'~' * row.rough}{row.ratio:.1f}",
        f"{row.inline_ratio:.1f}",
        f"{row.encode_speed / 1e9:.2f}",
        f"{row.decode_speed / 1e9:.2f}",
        f"{row.access_seconds * 1e3:.3f}",
        f"{100 * row.sampled:.3g}%",
    ]
