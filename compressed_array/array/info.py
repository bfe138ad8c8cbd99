"""`a.info`."""

import html
from typing import Any

from .._options import current_options
from ..engine.survey import cached_blocks
from ..outofcore.sizes import format_size
from .printing import format_ratio


class Info(dict[str, str]):
    """Labelled facts about an array, which print as a table."""

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(f"{label:{width}}  {text}" for label, text in self.items())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        style = "text-align:left;padding:2px 12px 2px 4px;overflow-wrap:anywhere"
        rows = [
            f'<tr><th style="{style};white-space:nowrap">{html.escape(label)}</th>'
            f'<td style="{style}">{html.escape(text)}</td></tr>'
            for label, text in self.items()
        ]
        return f'<table style="table-layout:auto;margin:0">{"".join(rows)}</table>'


def _counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending * (count != 1)}"


def summary(array: Any) -> Info:
    """Return what an array is, and how much memory it takes."""
    buffer, facts = array._buffer, Info()
    facts["Type"] = type(array).__name__
    if hasattr(type(array), "path"):
        # A path may hold bytes that are no text.
        facts["Path"] = array.path.encode(errors="backslashreplace").decode()
    facts["Shape"] = str(array.shape)
    if not array._is_whole():
        facts["Shape"] += f", a view of {buffer.shape}"
    facts["Dtype"] = str(array.dtype) + ("" if array.flags.writeable else ", read-only")
    facts["Codec"] = str(array.codec)
    facts["Tolerance"] = "none" if array.tolerance is None else f"{array.tolerance:g}"
    facts["Uncompressed"] = format_size(buffer.readable().nbytes)
    nbytes = array.compressed_nbytes
    if buffer.is_deferred:
        facts["Deferred"] = f"keeps {format_size(nbytes)} of operands until flush() or a write"
        return facts
    storage = buffer.settings
    grid, cached = storage.grid, cached_blocks(storage)
    facts["Compressed"] = format_size(nbytes) + (" on flash" if storage.on_flash else "")
    facts["Ratio"] = format_ratio(storage.nbytes / max(1, nbytes))
    sides = f"length {grid.block_length}" if grid.block_length else f"shape {grid.block_shape}"
    facts["Blocks"] = f"{grid.count:,} of {sides}" + (", transposed" if grid.transposed else "")
    held = format_size(storage.cache.nbytes)
    facts["Cached"] = f"{_counted(len(cached), 'block')}, {sum(cached.values()):,} dirty, {held}"
    if buffer.plain is not None:
        facts["Cached"] = "plain values, which wouldn't shrink" if buffer.is_plain else "resident"
    return facts


def full_account(array: Any) -> Info:
    """Return the summary, the cache's limits and the counters."""
    facts, stats = summary(array), array.stats
    if not array._buffer.is_deferred:
        storage = array._buffer.settings
        shared = f"a share of {format_size(current_options().memory // 2)}"
        limit = storage.cache_bytes
        facts["Cache limit"] = shared if limit is None else format_size(limit)
        facts["Peak decoded"] = format_size(
            max(storage.peak_decoded_bytes, stats.peak_decoded_bytes)
        )
        facts["In-line ratio"] = format_ratio(array.inline_compression_ratio)
    facts["Cache traffic"] = ", ".join(
        [
            _counted(stats.hits, "hit"),
            _counted(stats.misses, "miss", "es"),
            _counted(stats.evictions, "eviction"),
        ]
    )
    facts["Encodes"] = f"{stats.encodes:,} in {stats.encode_seconds:.3g} s"
    facts["Decodes"] = f"{stats.decodes:,} in {stats.decode_seconds:.3g} s"
    facts["Read"] = format_size(stats.bytes_read)
    facts["Written"] = format_size(stats.bytes_written)
    return facts
