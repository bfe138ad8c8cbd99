"""Advice for each variable of a dataset."""

import html
from collections.abc import Hashable
from typing import Any

from ..._extras import require
from .advice import Advice


class DatasetAdvice(dict[Hashable, Advice]):
    """The advice for each data variable, by name."""

    @property
    def codecs(self) -> dict[Hashable, Any]:
        """The best codec of each, for ``ds.ca.compress(codec=...)``."""
        return {name: advice.best.options["codec"] for name, advice in self.items()}

    def plot(self, figure: Any = None) -> Any:
        """Draw each variable's plot, one under another; return the matplotlib axes."""
        figure = figure or require("matplotlib.pyplot", "plot").figure(layout="constrained")
        figure.set_size_inches(6.4, 3.2 * len(self))
        axes = figure.subplots(len(self), squeeze=False)[:, 0]
        for ax, (name, advice) in zip(axes, self.items(), strict=True):
            advice.plot(ax).set_title(f"{name}: {ax.get_title()}", size=10, parse_math=False)
        return axes

    def __repr__(self) -> str:
        return "\n\n".join(f"{name}: {advice!r}" for name, advice in self.items())

    def _repr_html_(self) -> str:
        return "".join(
            f"<h4>{html.escape(str(name))}</h4>{advice._repr_html_()}"
            for name, advice in self.items()
        )
