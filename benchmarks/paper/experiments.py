"""The paper's matrices and settings, and one measurement of each kind."""

import functools
import math
import time

import numpy as np

import compressed_array as ca

TOLERANCE = 0.01
SETTINGS = {
    "SZ-ABS": ca.SZ(tolerance=TOLERANCE),
    "SZ-PWR": ca.SZ(pointwise_relative=TOLERANCE),
    "SZ-PSNR": ca.SZ(psnr=40),
    "ZFP-ACC": ca.ZFP(tolerance=TOLERANCE),
    "ZFP-RATE": ca.ZFP(rate=4),  # the paper's 0.01 bits a value can't hold ZFP's exponents
    "Quantize": ca.Quantize(tolerance=TOLERANCE),
}
TILE = 128
MOST_DECODES_RUN = 150_000


@functools.lru_cache(maxsize=1)
def pi_matrices(n):
    """Return A, B and their product."""
    i, j = np.indices((n, n), sparse=True)
    a, b = np.pi * (i + 2 * j) / n, np.pi * (2 * i - j) / n
    return a, b, a @ b


def compressed(n, codec, blocks=None, side=TILE, transposed=True):
    """Return A, B and an unwritten C, each in `blocks` runs or square tiles, caching one block."""
    layout = {"block_length": math.ceil(n * n / blocks)} if blocks else {"block_shape": (side,) * 2}
    storage = {"codec": codec, "cache_bytes": 0, **layout}
    a, b, c = pi_matrices(n)
    for_product = ca.CompressedArray([c.min(), c.max()], codec=codec).codec  # PSNR needs the range
    return (
        ca.CompressedArray(a, **storage),
        ca.CompressedArray(b, transposed=transposed, **storage),
        ca.zeros((n, n), **storage | {"codec": for_product}),
    )


def check(a, b, c):
    """Fail unless C is the product of the stored A and B, within C's bound or its codec's error."""
    expected = np.asarray(a) @ np.asarray(b)
    error, rounding = np.asarray(c) - expected, 1e-12 * np.abs(expected).max()
    if c.codec.tolerance:
        assert np.abs(error).max() <= c.codec.tolerance + rounding
    else:
        layout = "block_length" if c.block_length else "block_shape"
        direct = ca.CompressedArray(expected, codec=c.codec, **{layout: getattr(c, layout)})
        assert np.std(error) <= 2 * np.std(np.asarray(direct) - expected) + rounding


def profile(n, codec, schedule="tiled", **layout):
    """Return the checked profile of one product."""
    arrays = compressed(n, codec, **layout)
    measured = ca.profile_matmul(*arrays, schedule=schedule)
    check(*arrays)
    return measured


def counts(n, schedule, **layout):
    """Return the model's compressor calls, having run the product too unless that is slow."""
    arrays = compressed(n, SETTINGS["Quantize"], **layout)
    predicted = ca.predict_matmul(*arrays, schedule=schedule)
    if sum(predicted.decodes) <= MOST_DECODES_RUN:
        assert ca.profile_matmul(*arrays, schedule=schedule).counts == predicted
    return predicted


def cpu_seconds(action):
    """Return the least CPU time of up to three runs; a slow action runs once."""
    times = []
    while len(times) < 3 and sum(times) < 0.3:
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return min(times)


@functools.cache
def runtime(n, setting, schedule, blocks=None):
    """Return the CPU seconds of one checked product."""
    a, b, unwritten = compressed(n, SETTINGS[setting], blocks)
    products = []  # each is new, since a second write would be stored as an update

    def multiply():
        products.append(ca.matmul(a, b, out=unwritten.copy(), schedule=schedule))

    seconds = cpu_seconds(multiply)
    check(a, b, products[0])
    return seconds


@functools.cache
def dense_runtime(n, schedule):
    """Return the CPU seconds of the same order of work on ndarrays."""
    a, b, _ = pi_matrices(n)
    columns, c = b.T.copy(), np.empty((n, n))

    def by_elements():
        for i, j in np.ndindex(n, n):
            c[i, j] = a[i] @ columns[j]

    return cpu_seconds(by_elements if schedule == "rowwise" else lambda: np.matmul(a, b, out=c))
