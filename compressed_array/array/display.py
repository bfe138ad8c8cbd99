"""How an array shows itself. None of it flushes a block or evaluates a deferred result."""

import html
from typing import Any

import numpy as np

from ..plan.execute import to_dense
from .base import ArrayBase
from .hooks import HOOKS
from .info import Info, full_account
from .printing import format_ratio, format_values, peek


class Display(ArrayBase):
    """Text, HTML and plots."""

    @property
    def info(self) -> Info:
        """The full account of memory, cache and counters: a dict of text that prints as a table.

        Examples
        --------
        >>> print(ca.zeros((1000, 1000), block_shape=(100, 100)).info)
        Type           CompressedArray
        Shape          (1000, 1000)
        ...
        Blocks         100 of shape (100, 100)
        Cached         0 blocks, 0 dirty, 0 B
        ...
        """
        return full_account(self)

    def plot(self, *, pixels: int = 512, **style: Any) -> Any:
        """Draw a downsampled slice beside the compression ratios of the blocks that hold it.

        The slice is that of the last two axes, in the middle of the others. For any other, plot a
        view, such as ``a[:, 5].plot()``.

        Parameters
        ----------
        pixels : int, optional
            The most samples along a side. There are fewer if they would decode over 1 GiB.
        **style
            For Matplotlib's `imshow`, or for its `plot` if the array has one axis.

        Returns
        -------
        numpy.ndarray of matplotlib.axes.Axes
            The slice's axes, and the block map's.

        Examples
        --------
        >>> a = ca.fromfunction(lambda i, j: np.sin(i * j / 9000), (600, 800), tolerance=1e-3)
        >>> values, blocks = a.plot(pixels=200, cmap="RdBu")
        >>> values.images[0].get_array().shape
        (200, 200)
        """
        return HOOKS["plot"](self, pixels, style)

    def _is_readable(self) -> bool:
        """Return whether the file behind this array, if any, is still usable."""
        try:
            if (storage := self._buffer.storage) is not None:
                storage.store.check_usable(False)
        except (ValueError, RuntimeError, OSError, MemoryError):
            return False
        return True

    def _storage_notes(self: Any) -> list[str]:
        notes = [f"codec={self.codec!r}"]
        if self.tolerance is not None and "tolerance" not in notes[0]:
            notes.append(f"tolerance={self.tolerance:g}")
        if self._buffer.is_deferred:
            return [*notes, "deferred=True"]
        return [*notes, f"ratio={format_ratio(self.compression_ratio)}"]

    def __str__(self) -> str:
        return format_values(self) if self.shape else str(to_dense(peek(self))[()])

    def __repr__(self) -> str:
        prefix = f"{type(self).__name__}("
        lines = (prefix + format_values(self, separator=", ", prefix=prefix, suffix=",")).split(
            "\n"
        )
        width = np.get_printoptions()["linewidth"]
        notes = [f"shape={self.shape}", f"dtype={self.dtype}", *self._storage_notes()]
        for position, note in enumerate(notes):
            if len(f"{lines[-1]}, {note})") > width or (not position and len(lines) > 1):
                lines[-1] += ","
                lines.append(" " * len(prefix) + note)
            else:
                lines[-1] += f", {note}"
        return "\n".join(lines) + ")"

    def _repr_html_(self) -> str:
        if not self._is_readable():
            return f"<pre>{html.escape(repr(self))}</pre>"
        return str(HOOKS["_repr_html_"](self))

    def _ipython_key_completions_(self) -> list[str]:
        return list(self.dtype.names or ())

    def _repr_inline_(self: Any, max_width: int) -> str:
        """Return one line, for xarray."""
        if not self._is_readable():
            state = "closed"
        elif self._buffer.is_deferred:
            state = "deferred"
        else:
            state = f"ratio={format_ratio(self.compression_ratio)}"
        loss = "" if self.tolerance is None else f"tolerance={self.tolerance:g}, "
        name = type(self).__name__
        choices = [f"{name}<{loss}{state}>", f"{name}<{state}>", f"<{state}>"]
        return next((text for text in choices if len(text) <= max_width), "..."[:max_width])
