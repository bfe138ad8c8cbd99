"""Interactive use: showing a terabyte, and how soon Ctrl-C stops a long operation."""

import os
import signal
import subprocess
import time

import numpy as np

import compressed_array as ca
from compressed_array._options import current_options

from .harness import SCRATCH, Row, race

TERABYTE = (2**12, 2**12, 2**13)
SQUARE = (2**14, 2**14)
LONG_OPERATIONS = {
    "std": lambda a: np.sin(a).std(),
    "in place": lambda a: a.__imul__(1),
    "flush": lambda a: np.sin(a).flush(),
    "matmul": lambda a: a @ a,
    "stencil": lambda a: ca.stencil(a, lambda u: u[0, 0] + 0 * u[1, 0], 9999),
    "sort": lambda a: np.sort(a, axis=None),
    "median": lambda a: np.median(np.sin(a)),
    "cumsum": lambda a: np.sin(a).cumsum(0).flush(),
    "fft": lambda a: np.fft.rfft2(a).flush(),
    "save": lambda a: ca.save(SCRATCH / "interrupted.ca", np.sin(a)),
}


def showing(name, text_of, expected, at_most=None):
    arrays = iter([ca.zeros(TERABYTE) for _ in range(20)])
    assert expected in text_of(next(arrays))
    seconds = race(show=lambda: text_of(next(arrays)))["show"]
    return Row(f"{name} of 1 TiB of zeros", 1e3 * seconds, "ms", at_most=at_most, threads=1)


def seconds_to_stop(operation, array, after):
    """Interrupt from another process, since a thread of this one would wait for the GIL."""
    due = time.monotonic() + after
    sender = subprocess.Popen(["sh", "-c", f"sleep {after}; kill -INT {os.getpid()}"])
    try:
        while True:
            operation(array)
    except KeyboardInterrupt:
        return time.monotonic() - due
    finally:
        sender.kill()
        sender.wait()


def interrupts():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    SCRATCH.mkdir(exist_ok=True)
    array = ca.fromfunction(lambda i, j: i + j, SQUARE, tolerance=0.25)
    total, delays = array.sum(), {}
    for name, operation in LONG_OPERATIONS.items():
        operation(array[:300, :300].copy())
        delays[name] = max(seconds_to_stop(operation, array, after) for after in (0.3, 1.2))
        assert array.sum() == total, name
    (SCRATCH / "interrupted.ca").unlink(missing_ok=True)
    return Row(
        "longest wait after Ctrl-C, on 2 GiB",
        max(delays.values()),
        "s",
        at_most=1,
        threads=current_options().threads,
        detail=", ".join(f"{name} {seconds:.2f}" for name, seconds in delays.items()),
    )


def run():
    yield showing("`repr`", repr, f"shape={TERABYTE}", at_most=50)
    yield showing("HTML", lambda array: array._repr_html_(), "1 TiB")
    yield interrupts()
