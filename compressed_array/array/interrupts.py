"""Finishing a statement that can't be undone before heeding Ctrl-C, as NumPy does."""

import contextlib
import signal
import threading
from collections.abc import Iterator

# Those whose handlers commonly raise.
_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGHUP, signal.SIGUSR1]


@contextlib.contextmanager
def postponing_signals() -> Iterator[None]:
    """Run Python's signal handlers only at the end of the block."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (_SIGNALS if is_main else ())}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    received: dict[int, None] = {}
    try:
        for number in handlers:
            signal.signal(number, lambda number, frame: received.setdefault(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for postponed in received:
            signal.raise_signal(postponed)
