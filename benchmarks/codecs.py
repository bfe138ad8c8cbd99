"""The codecs alone, on one core: speed beside zfpy and Blosc2, and ratios on real fields."""

import itertools
from pathlib import Path

import blosc2
import iris_sample_data
import netCDF4
import numpy as np
import pysz
import zfpy

from compressed_array.codecs import Lossless, Quantize, streams
from compressed_array.engine.grid import make_grid

from .harness import Row, field, race, tolerance_of

REAL_FIELDS = {
    "A1B_north_america.nc": "air_temperature",
    "hybrid_height.nc": "air_potential_temperature",
    "ostia_monthly.nc": "surface_temperature",
}
SPEED_TARGETS = {"avx512": 25, "avx2": 15, "portable": None}
BATCH = 16


def run(shape=(512, 512, 256)):
    values = field(shape)
    yield from _quantize_speed(values)
    yield from _lossless_speed(values[: max(16, len(values) // 8)])
    yield from _real_ratios()


def _windows(values):
    """Return the default blocks of `values`, as views."""
    block = make_grid(values.shape, values.itemsize).block_shape
    cuts = [
        [slice(start, start + side) for start in range(0, length, side)]
        for length, side in zip(values.shape, block, strict=True)
    ]
    return [values[region] for region in itertools.product(*cuts)]


def _batches(items):
    return [items[start : start + BATCH] for start in range(0, len(items), BATCH)]


def _race_codec(codec, blocks, peer_encode, peer_decode):
    """Time both on the same contiguous blocks, read from RAM and decoded into a reused buffer."""
    encoded = codec.encode_blocks(blocks)
    peer_streams = [peer_encode(block) for block in blocks]
    outs = [np.empty_like(blocks[0])] * BATCH
    inputs, stream_batches = _batches(blocks), _batches(encoded)

    def each(function, items):
        return lambda: all(function(item) is not False for item in items)

    seconds = race(
        repeats=3,
        encode=each(codec.encode_blocks, inputs),
        peer_encode=each(peer_encode, blocks),
        decode=each(lambda batch: codec.decode_blocks(batch, outs[: len(batch)]), stream_batches),
        peer_decode=each(lambda stream: peer_decode(stream, outs[0]), peer_streams),
    )
    for block, stream in zip(blocks, encoded, strict=True):
        codec.decode_blocks([stream], outs[:1])
        assert np.abs(outs[0] - block).max() <= (codec.tolerance or 0)
    nbytes = sum(block.nbytes for block in blocks)
    ratios = nbytes / sum(len(s) for _, s in encoded), nbytes / sum(map(len, peer_streams))
    for job in "encode", "decode":
        ours, theirs = nbytes / seconds[job] / 1e9, nbytes / seconds[f"peer_{job}"] / 1e9
        detail = "{:.1f} GB/s against {:.2f}; ratio {:.2f} against {:.2f}"
        yield job, ours / theirs, detail.format(ours, theirs, *ratios)


def _quantize_speed(values):
    tolerance = tolerance_of(values)
    blocks = [window.copy() for window in _windows(values)]
    try:
        for path in map(streams.use_path, streams.supported_paths()):
            for job, speedup, detail in _race_codec(
                Quantize(tolerance=tolerance),
                blocks,
                lambda block: zfpy.compress_numpy(block, tolerance=tolerance),
                lambda stream, out: zfpy.decompress_numpy(stream),
            ):
                name, target = f"Quantize {job}, {path}", SPEED_TARGETS[path]
                yield Row(name, speedup, "x zfpy", target, threads=1, detail=detail)
    finally:
        streams.use_path(streams.PATH)


def _lossless_speed(values):
    kinds = {
        "float64": values,
        "float32": values.astype("f4"),
        "int32": (1000 * values).astype("i4"),
        "whole floats": np.rint(1000 * values),
    }
    for kind, data in kinds.items():
        for job, speedup, detail in _race_codec(
            Lossless(),
            [window.copy() for window in _windows(data)],
            lambda block: blosc2.compress2(block, typesize=block.itemsize, nthreads=1),
            lambda stream, out: blosc2.decompress2(stream, dst=out, nthreads=1),
        ):
            yield Row(f"Lossless {job}, {kind}", speedup, "x Blosc2", 1, threads=1, detail=detail)


def _real_ratios():
    """The peers get each field whole, which favours them; ours is cut into default blocks."""
    shares = []
    for file, variable in REAL_FIELDS.items():
        with netCDF4.Dataset(Path(iris_sample_data.path, file)) as dataset:
            masked = dataset[variable][:]
        values, tolerance = np.ma.filled(masked), tolerance_of(masked)
        codec, decoded = Quantize(tolerance=tolerance), np.empty_like(values)
        encoded = codec.encode_blocks(_windows(values))
        codec.decode_blocks(encoded, _windows(decoded))
        assert np.abs(decoded - values).max() <= tolerance
        config = pysz.szConfig()
        config.errorBoundMode, config.absErrorBound = pysz.szErrorBoundMode.ABS, tolerance
        ours = values.nbytes / sum(len(stream) for _, stream in encoded)
        zfp = values.nbytes / len(zfpy.compress_numpy(values, tolerance=tolerance))
        sz = values.nbytes / len(pysz.sz.compress(values, config)[0])
        shares.append(ours / sz)
        detail = f"{ours:.2f} against ZFP's {zfp:.2f} and SZ3's {sz:.2f}"
        yield Row(f"Quantize ratio, {variable}", ours / zfp, "x ZFP", 1.8, detail=detail)
    yield Row("Quantize ratio, mean over the real fields", float(np.mean(shares)), "x SZ3", 0.85)
