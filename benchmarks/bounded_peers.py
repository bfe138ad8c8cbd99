"""Each codec's ratio and speed beside SZ3, SPERR, zfp, pcodec and Blosc2, on one thread."""

import functools
import time
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import blosc2
import imagecodecs
import iris_sample_data
import netCDF4
import numpy as np
import pcodec
import pysz
import zfpy
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import compressed_array as ca

from .codecs import _windows
from .harness import Row, cube, race

PLOT = Path(__file__).parents[1] / "docs" / "images" / "codecs.png"
FRACTIONS = 1e-4, 1e-3, 1e-2
FIELDS = {
    "A1B": ("A1B_north_america.nc", "air_temperature"),
    "hybrid height": ("hybrid_height.nc", "air_potential_temperature"),
    "electron density": ("space_weather.nc", "Ne"),
    "OSTIA": ("ostia_monthly.nc", "surface_temperature"),
    "NEMO": ("NEMO/nemo_1m_20150101-20150201_grid-T.nc", "tos"),
    "brightness": ("toa_brightness_stereographic.nc", "data"),
}
FILL = 1e20
COLOURS = {"Multilevel": "#2563eb", "Quantize": "#ea580c", "Lossless": "#16a34a"}


class Result(NamedTuple):
    ratio: float
    encoding: float  # bytes a second
    decoding: float


def bare_sz(values, tolerance):
    config = pysz.szConfig()
    config.errorBoundMode, config.absErrorBound = pysz.szErrorBoundMode.ABS, tolerance
    return pysz.sz.compress(values, config)[0]


def _ours(codec, values):
    """Return an encoder and a decoder of the default blocks."""
    blocks, out = _windows(values), np.empty_like(values)
    outs = _windows(out)

    def decode(encoded):
        codec.decode_blocks(encoded, outs)
        return out

    return lambda: codec.encode_blocks(blocks), decode


def _bounded(values, tolerance):
    """Return each contender's encoder and decoder. The peers get the whole array."""
    return {
        "Multilevel": _ours(ca.Multilevel(tolerance), values),
        "Quantize": _ours(ca.Quantize(tolerance), values),
        "ca.SZ": _ours(ca.SZ(tolerance=tolerance), values),
        "ca.ZFP": _ours(ca.ZFP(tolerance=tolerance), values),
        "SZ3": (
            lambda: bare_sz(values, tolerance),
            lambda stream: pysz.sz.decompress(stream, values.dtype, values.shape)[0],
        ),
        "SPERR": (
            lambda: imagecodecs.sperr_encode(values, level=tolerance, mode="pwe"),
            imagecodecs.sperr_decode,
        ),
        "zfp": (lambda: zfpy.compress_numpy(values, tolerance), zfpy.decompress_numpy),
    }


def _exact(values):
    return {
        "Lossless": _ours(ca.Lossless(), values),
        "pcodec": (
            lambda: pcodec.standalone.simple_compress(values.ravel(), pcodec.ChunkConfig()),
            pcodec.standalone.simple_decompress,
        ),
        "Blosc2": (
            lambda: blosc2.compress2(values, typesize=values.itemsize, nthreads=1),
            lambda stream: np.frombuffer(blosc2.decompress2(stream, nthreads=1), values.dtype),
        ),
    }


def _measure(values, tolerance, contenders, repeats):
    sizes, jobs = {}, {}
    for name, (encode, decode) in contenders.items():
        encoded = encode()
        error = np.abs(decode(encoded).reshape(values.shape).astype("f8") - values).max()
        # SPERR keeps its bound before it rounds to float32.
        assert error <= tolerance + (name == "SPERR") * np.spacing(np.abs(values).max()), name
        sizes[name] = sum(len(s) for _, s in encoded) if type(encoded) is list else len(encoded)
        jobs |= {name: encode, f"{name} back": functools.partial(decode, encoded)}
    seconds = race(repeats, clock=time.thread_time, **jobs)
    return {
        name: Result(*(values.nbytes / n for n in (size, seconds[name], seconds[f"{name} back"])))
        for name, size in sizes.items()
    }


def _fields():
    yield "turbulence", np.array(cube()[:64, :64, :128])
    for name, (file, variable) in FIELDS.items():
        with netCDF4.Dataset(Path(iris_sample_data.path, file)) as dataset:
            yield name, np.ma.filled(np.ma.masked_invalid(dataset[variable][...]), FILL).squeeze()


def run(repeats=3):
    results, whole = {}, []
    for field, values in _fields():
        span = float(np.ptp(values[values < FILL / 2]))
        if values.max() < FILL / 2:
            whole.append(field)
            results[field, 0] = _measure(values, 0, _exact(values), repeats)
        for fraction in FRACTIONS:
            contenders = _bounded(values, fraction * span)
            # SPERR and zfp can't keep a bound beside a fill value.
            names = contenders if field in whole else ("Multilevel", "SZ3")
            chosen = {name: contenders[name] for name in names}
            results[field, fraction] = _measure(values, fraction * span, chosen, repeats)
    yield from _rows(results, "SZ3", ["turbulence", *FIELDS], Result(1.5, 3, 5))
    yield from _rows(results, "SPERR", whole, Result(None, None, None))
    _draw(results, whole)


def _rows(results, peer, fields, targets):
    for measure, target in targets._asdict().items():
        leads = {
            field: geometric_mean(
                getattr(results[field, fraction]["Multilevel"], measure)
                / getattr(results[field, fraction][peer], measure)
                for fraction in FRACTIONS
            )
            for field in fields
        }
        yield Row(
            f"Multilevel's {measure} at 1e-4, 1e-3 and 1e-2 of the range",
            geometric_mean(leads.values()),
            f"x {peer}",
            at_least=target,
            threads=1,
            detail=", ".join(f"{field} {lead:.2f}" for field, lead in leads.items()),
        )


def _draw(results, fields):
    figure = Figure((7.5, 4.8), layout="constrained")
    axes = figure.subplots()
    for fractions in FRACTIONS, (0,):
        for name in results[fields[0], fractions[0]]:
            samples = [[results[field, at][name] for field in fields] for at in fractions]
            speeds = [geometric_mean(r.decoding for r in sample) / 1e9 for sample in samples]
            ratios = [geometric_mean(r.ratio for r in sample) for sample in samples]
            points = list(zip(speeds, ratios, strict=True))
            colour, is_own = COLOURS.get(name, "#6b7280"), name in COLOURS
            marker, line = "o" if len(points) > 1 else "D", ":" if "." in name else "-"
            axes.loglog(speeds, ratios, marker + line, color=colour, lw=1 + is_own, ms=4 + is_own)
            text = {"textcoords": "offset points", "color": colour}
            weight, side = "bold" if is_own else None, "right" if "." in name else "center"
            axes.annotate(name, points[-1], (0, 7), ha=side, weight=weight, **text)
            for label, point in zip(("0.01%", "0.1%", "1%"), points, strict=False):
                if is_own and len(points) > 1:
                    axes.annotate(label, point, (7, 0), va="center", size=8, **text)
    axes.set(xlabel="decoding speed on one thread, GB/s", ylabel="compression ratio")
    axes.set_title(
        "Lines: errors of at most 0.01%, 0.1% and 1% of the range. Diamonds: exact.\n"
        f"Geometric means over {len(fields)} fields: {', '.join(fields)}",
        size=9,
    )
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.margins(0.09)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.savefig(PLOT, dpi=110)
