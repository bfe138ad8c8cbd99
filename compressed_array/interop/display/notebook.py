"""An array as HTML. Text takes the page's colour, so it reads in light and dark themes."""

import html
import math
from typing import Any

import numpy as np

from ...array.hooks import HOOKS
from ...array.info import summary
from ...array.printing import format_ratio, format_values
from .block_map import BlockMap, block_map, ratio_range

# Neither end comes near white or black.
_RAMP = np.array([(86, 92, 190), (42, 150, 170), (84, 190, 110), (226, 205, 60)])
_EMPTY = "#8884"
_WIDTH, _HEIGHT, _GAP, _LEGEND = 400, 230, 8, 62
_LARGEST_CELL = 28
_LINE_WIDTH = 110
# JupyterLab gives a `pre` in HTML output the font of prose.
_VALUES_STYLE = (
    "font:12px/1.3 monospace;white-space:pre;margin:8px 0 0;max-height:15em;overflow:auto;"
    "scrollbar-color:#888 transparent"
)


def array_html(array: Any) -> str:
    """Return the edge values, the summary and the block map."""
    parts = [summary(array)._repr_html_()]
    buffer = array._buffer
    is_blocked = not (buffer.is_deferred or buffer.is_plain)
    if is_blocked and (storage := buffer.storage or buffer.frozen()).grid.count:
        parts.append(_drawing(block_map(storage), storage.grid.count))
    values = html.escape(format_values(array, max_line_width=_LINE_WIDTH))
    return (
        '<div class="compressed-array">'
        '<div style="display:flex;flex-wrap:wrap;gap:8px 24px;align-items:flex-start">'
        f"{''.join(parts)}</div>"
        f'<pre style="{_VALUES_STYLE}">{values}</pre></div>'
    )


def _colour(position: float) -> str:
    stops = np.linspace(0, 1, len(_RAMP))
    return "#" + bytes([int(np.interp(position, stops, channel)) for channel in _RAMP.T]).hex()


def _box(x: float, y: float, width: float, height: float, fill: str, title: str = "") -> str:
    place = f'x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}"'
    return f'<rect {place} fill="{fill}">{title and f"<title>{title}</title>"}</rect>'


def _mark(x: float, y: float, radius: float, dirty: bool) -> str:
    """Return a white dot for a cached block, or a red diamond for a dirty one."""
    if not dirty:
        return f'<circle cx="{x:g}" cy="{y:g}" r="{radius:g}" fill="#fff" stroke="#222"/>'
    r = 1.5 * radius
    outline = f"M{x:g} {y - r:g}l{r:g} {r:g} {-r:g} {r:g} {-r:g} {-r:g}z"
    return f'<path d="{outline}" fill="#e8112d" stroke="#fff"/>'


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" fill="currentColor" text-anchor="{anchor}">{words}</text>'


def _drawing(cells: BlockMap, block_count: int) -> str:
    panels, rows, columns = cells.ratio.shape

    def cell_size(across: int) -> int:
        down = -(-panels // across)
        wide, high = (_WIDTH - _GAP * (across - 1)) / across, (_HEIGHT - _GAP * (down - 1)) / down
        return int(min(_LARGEST_CELL, wide / columns, high / rows))

    across = max(range(panels, 0, -1), key=cell_size)
    size = cell_size(across)
    low, high = ratio_range(cells.ratio)
    palette = [_colour(step / 31) for step in range(32)]
    shapes = []
    for panel, row, column in np.argwhere(cells.exists).tolist():
        x = panel % across * (columns * size + _GAP) + column * size
        y = panel // across * (rows * size + _GAP) + row * size
        ratio = float(cells.ratio[panel, row, column])
        fill, title = _EMPTY, ""
        if ratio > 0:
            fill = palette[round(31 * min(1, math.log(ratio / low, high / low)))]
            title = f"ratio {format_ratio(ratio)}"
        shapes.append(_box(x, y, size - 1, size - 1, fill, title))
        if cells.cached[panel, row, column]:
            middle, dirty = (size - 1) / 2, cells.dirty[panel, row, column]
            shapes.append(_mark(x + middle, y + middle, max(2, size / 6), dirty))
    top = -(-panels // across) * (rows * size + _GAP)
    shapes += _legend(top, palette, low, high, bool((cells.ratio > high).any()))
    shapes.append(_text(0, top + 52, _caption(cells, block_count)))
    return (
        f'<svg width="{_WIDTH}" height="{top + _LEGEND}" role="img" font-size="11" '
        'font-family="sans-serif" aria-label="Blocks, coloured by compression ratio" '
        f'viewBox="0 0 {_WIDTH} {top + _LEGEND}">{"".join(shapes)}</svg>'
    )


def _legend(top: int, palette: list[str], low: float, high: float, clipped: bool) -> list[str]:
    return [
        *[_box(4 * step, top + 4, 4, 10, colour) for step, colour in enumerate(palette)],
        _text(0, top + 28, format_ratio(low)),
        _text(64, top + 28, "ratio", "middle"),
        _text(128, top + 28, format_ratio(high) + "+" * clipped, "end"),
        _box(150, top + 4, 10, 10, _EMPTY),
        _text(165, top + 13, "nothing stored"),
        _mark(258, top + 9, 3.5, dirty=False),
        _text(267, top + 13, "cached"),
        _mark(324, top + 9, 3.5, dirty=True),
        _text(334, top + 13, "dirty"),
    ]


def _caption(cells: BlockMap, block_count: int) -> str:
    group = block_count / int(cells.exists.sum())
    words = "A cell is a block" if group == 1 else f"A cell is about {format_ratio(group)} blocks"
    words += ", sampled" * (cells.sampled and group > 1)
    return words + "; panels follow the leading axes" * (len(cells.ratio) > 1)


HOOKS["_repr_html_"] = array_html
