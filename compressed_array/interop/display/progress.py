"""A tqdm bar for long operations, in an interactive session that has tqdm."""

import contextlib
import importlib.util
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..._extras import require
from ..._threads import set_progress

SECONDS_BEFORE_BAR = 1.0


class _Bar:
    """Appears once the operation has proved long."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._due = time.monotonic() + SECONDS_BEFORE_BAR
        self._shown: Any = None

    def report(self, done: int) -> None:
        if self._shown is not None:
            self._shown.update(done - self._shown.n)
        elif done < self._total and time.monotonic() >= self._due:
            self._due = float("inf")
            if importlib.util.find_spec("tqdm"):
                self._shown = require("tqdm", "progress").tqdm(
                    total=self._total,
                    initial=done,
                    leave=False,
                    desc="compressed-array",
                    bar_format="{l_bar}{bar}| {remaining} left",
                )

    def close(self) -> None:
        if self._shown is not None:
            self._shown.close()


def _progress(total: int) -> contextlib.AbstractContextManager[Callable[[int], object] | None]:
    # Python's prompt, IPython and Jupyter all set `ps1`.
    interactive = hasattr(sys, "ps1") and threading.current_thread() is threading.main_thread()
    return _showing(total) if interactive else contextlib.nullcontext()


@contextlib.contextmanager
def _showing(total: int) -> Iterator[Callable[[int], object]]:
    with contextlib.closing(_Bar(total)) as bar:
        yield bar.report


set_progress(_progress)
