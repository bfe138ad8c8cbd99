"""`Lossless` on one core beside pcodec and Blosc2, on arrays of the kinds that people hold.

The peers get each array whole and at their defaults; ours is cut into default blocks.
"""

import argparse
import statistics
import time
from pathlib import Path

import blosc2
import iris_sample_data
import netCDF4
import numpy as np
import pcodec
import scipy.ndimage
import skimage.data
import skimage.segmentation

from compressed_array.codecs import Lossless

from .codecs import _windows
from .harness import Row, race

SERIES = 2**19


def run():
    results = {name: _measure(np.ascontiguousarray(values)) for name, values in _arrays()}
    awkward = {name: _measure(values) for name, values in _awkward_arrays()}
    for name, (ours, ratio, blosc, encode, decode) in (results | awkward).items():
        detail = (
            f"ratio {ours:.3g}, {blosc:.2f} x Blosc2's; {encode:.1f} x pcodec's speed to encode"
            f" and {decode:.1f} x to decode"
        )
        yield Row(f"ratio, {name}", ratio, "x pcodec", threads=1, detail=detail)
    _, ratios, bloscs, encodes, decodes = zip(*results.values(), strict=True)
    bloscs += tuple(blosc for _, _, blosc, _, _ in awkward.values())
    mean = statistics.geometric_mean
    yield Row("ratio, geometric mean", mean(ratios), "x pcodec", 1.15)
    yield Row("ratio, worst array", min(bloscs), "x Blosc2", 0.95)
    yield Row("encoding speed, geometric mean", mean(encodes), "x pcodec", 4, threads=1)
    yield Row("decoding speed, geometric mean", mean(decodes), "x pcodec", 3, threads=1)


def _field(file, variable):
    with netCDF4.Dataset(Path(iris_sample_data.path, file)) as dataset:
        return np.ma.filled(dataset[variable][:], np.nan)


def _packed(values):
    """Return what a CF file of 16-bit integers gives back."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    scale, offset = (high - low) / 65533, (high + low) / 2
    return np.rint((values.astype("f8") - offset) / scale) * scale + offset


def _from_grib(values):
    """Return what GRIB's simple packing of each field in 12 bits gives back."""
    low = values.min((1, 2), keepdims=True)
    step = 2 ** np.ceil(np.log2(np.ptp(values, (1, 2), keepdims=True) / 4095))
    return low + np.rint((values - low) / step) * step


def _arrays():
    rng = np.random.default_rng(0)
    air = _field("A1B_north_america.nc", "air_temperature")
    sea = _field("ostia_monthly.nc", "surface_temperature")
    yield "model output, float32", air
    yield "CF-packed, float64", _packed(air)
    yield "CF-packed, float32", _packed(air).astype("f4")
    yield "GRIB, float32", _from_grib(air)
    yield "rounded, with land, in Celsius", np.rint(sea.astype("f8") * 64) / 64 - 273.15
    yield "satellite image, float32", _field("toa_brightness_stereographic.nc", "data")
    yield "colour photograph, uint8", skimage.data.astronaut()
    yield "photograph over 255", skimage.data.camera() / 255
    yield (
        "simulated photon counts, uint16",
        rng.poisson(100 + 8.0 * skimage.data.cell()).astype("u2"),
    )
    yield "simulated prices", np.round(100 * np.exp(rng.normal(0, 2e-4, SERIES).cumsum()), 2)
    waits = rng.exponential(100, SERIES).cumsum().astype("m8[ms]")
    yield "simulated event times", np.datetime64("2020-01-01", "ns") + waits
    yield "superpixels, int32", skimage.segmentation.slic(skimage.data.coffee(), 400).astype("i4")
    pores = scipy.ndimage.gaussian_filter(rng.standard_normal((64, 128, 128)), 3) > 0.02
    yield "simulated label volume, int32", scipy.ndimage.label(pores)[0]
    yield "thresholded photograph, bool", skimage.data.coins() > 110


def _awkward_arrays():
    """Yield what a general compressor does best on. These count only towards the worst ratio."""
    rng = np.random.default_rng(1)
    labels = skimage.segmentation.slic(skimage.data.chelsea(), 100)
    yield "chessboard, uint8", skimage.data.checkerboard()
    yield "source code, uint8", np.fromfile(argparse.__file__, "u1")
    yield (
        "coloured labels, uint8",
        rng.integers(256, size=(labels.max() + 1, 3), dtype="u1")[labels],
    )
    yield "tone, float64", np.sin(2 * np.pi * 440 / 44100 * np.arange(SERIES // 2))
    yield "uniform noise, float64", rng.random(SERIES // 2)
    yield "normal noise, float32", rng.standard_normal(SERIES // 2, "f4")


def _measure(values):
    """Return our ratio, then that over pcodec's and over Blosc2's, and speeds over pcodec's."""
    flat = values.ravel().view({"b": "u1", "M": "i8"}.get(values.dtype.kind, values.dtype))
    codec, config = Lossless(), pcodec.ChunkConfig(enable_8_bit=True)
    decoded, peer_decoded = np.empty_like(values), np.empty_like(flat)
    blocks, outs = _windows(values), _windows(decoded)
    encoded = codec.encode_blocks(blocks)
    peer_stream = pcodec.standalone.simple_compress(flat, config)
    seconds = race(
        repeats=3,
        clock=time.thread_time,
        encode=lambda: codec.encode_blocks(blocks),
        peer_encode=lambda: pcodec.standalone.simple_compress(flat, config),
        decode=lambda: codec.decode_blocks(encoded, outs),
        peer_decode=lambda: pcodec.standalone.simple_decompress_into(peer_stream, peer_decoded),
    )
    assert decoded.tobytes() == peer_decoded.tobytes() == values.tobytes()
    size = sum(len(stream) for _, stream in encoded)
    blosc_size = blosc2.asarray(flat.reshape(values.shape)).schunk.cbytes
    speeds = (seconds[f"peer_{job}"] / seconds[job] for job in ("encode", "decode"))
    return values.nbytes / size, len(peer_stream) / size, blosc_size / size, *speeds
