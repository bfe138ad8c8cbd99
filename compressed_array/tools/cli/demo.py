"""`compressed-array demo`: compress a field, reduce it and multiply it, beside NumPy."""

import argparse
import functools
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..._extras import require
from ..._options import current_options
from ...array.array import CompressedArray
from ...codecs.base import Array
from ...codecs.fills import survey
from ...interop.formats import open_array
from ...outofcore.sizes import format_size
from ...plan.targets import check_fits
from .turbulence import turbulence

_RELATIVE_TOLERANCE = 1e-3
_LARGEST_MATRIX = 2048


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("demo", help="compress a field and compute on it, beside NumPy")
    parser.add_argument("file", nargs="?", metavar="FILE.npy", help="by default, two sample fields")
    parser.add_argument("--variable", help="which array of a file that has several")
    parser.add_argument("--tolerance", type=float, help="by default 1e-3 of the field's range")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if arguments.file is None and arguments.variable is not None:
        raise ValueError("--variable picks an array of a file, and no file is given")
    fields = (
        _samples() if arguments.file is None else _from_file(arguments.file, arguments.variable)
    )
    for title, field in fields:
        _compare(title, field, arguments.tolerance)


def _from_file(path: str, variable: str | None) -> Iterator[tuple[str, Array]]:
    with open_array(path, variable) as array:
        if array.dtype.kind not in "biufc" or 0 in array.shape:
            raise ValueError(f"{path} holds no numbers: shape {array.shape}, dtype {array.dtype}")
        nbytes = math.prod(array.shape) * array.dtype.itemsize
        check_fits(4 * nbytes, "NumPy's side of the demo", "try a part of the file")
        field = np.array(array[(slice(None),) * len(array.shape)], order="C", ndmin=1)
    yield path, field.astype(field.dtype.newbyteorder("="), copy=False)


def _samples() -> Iterator[tuple[str, Array]]:
    path = Path(require("iris_sample_data", "demo").path, "A1B_north_america.nc")
    for _, field in _from_file(str(path), "air_temperature"):
        yield "Air temperature over North America (UK Met Office model output)", field
    yield "Generated turbulence", turbulence()


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """Return a result, and the seconds of the fastest of three runs."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        result = work()
        if isinstance(result, CompressedArray):
            result.flush()  # a deferred result has cost nothing yet
        times.append(time.perf_counter() - start)
    return result, min(times)


def _largest_error(ours: Any, theirs: Any) -> float:
    ours, theirs = np.atleast_1d(ours, theirs)
    ours = np.asarray(ours)
    differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    wide = np.result_type(theirs.dtype, float)
    return float(np.abs(ours[differs].astype(wide) - theirs[differs]).max(initial=0))


def _magnitude(result: Any) -> float:
    return float(np.abs(np.nan_to_num(result, posinf=0, neginf=0)).max())


def _compare(title: str, field: Array, tolerance: float | None) -> None:
    if tolerance is None and field.dtype.kind in "fc":
        low, high = survey(field).range or (0, 0)
        tolerance = _RELATIVE_TOLERANCE * (high - low) or None
    array, seconds = _timed(lambda: CompressedArray(field, tolerance=tolerance))
    print(f"{title}: shape {field.shape}, {field.dtype}, threads: {current_options().threads}")
    print(
        f"  memory: {format_size(array.compressed_nbytes)} against NumPy's "
        f"{format_size(field.nbytes)}, ratio {array.compression_ratio:.1f}; "
        f"compressed in {seconds * 1e3:.1f} ms"
    )
    bound = "lossless" if tolerance is None else f"tolerance {tolerance:.3g}"
    print(f"  largest error: {_largest_error(array, field):.3g} ({bound})")

    side = min(_LARGEST_MATRIX, math.isqrt(field.size))
    matrix = field.reshape(-1)[: side * side].reshape(side, side)
    matrices = CompressedArray(matrix, tolerance=tolerance), matrix
    jobs: dict[str, tuple[Callable[[Any], Any], tuple[Any, Any]]] = {
        "a.sum()": (np.sum, (array, field)),
        "a.max()": (np.max, (array, field)),
        "a.std()": (np.std, (array, field)),
        "(a * a).mean(axis=0)": (lambda a: (a * a).mean(axis=0), (array, field)),
        f"m @ m, n = {side}": (lambda m: m @ m, matrices),
    }
    print(f"  {'':22}{'ours, ms':>10}{'NumPy, ms':>11}{'speed-up':>10}{'relative error':>16}")
    for name, (job, operands) in jobs.items():
        with np.errstate(all="ignore"):
            (ours, mine), (theirs, numpys) = (_timed(functools.partial(job, x)) for x in operands)
            # A sum that cancels to nearly zero is no measure of the size of its terms.
            scale = max(_magnitude(theirs), _magnitude(job(np.abs(operands[1]))))
            error = _largest_error(ours, theirs) / (scale or 1)
        print(
            f"  {name:22}{mine * 1e3:10.2f}{numpys * 1e3:11.2f}{numpys / mine:9.2f}x{error:16.2g}"
        )
    print()
