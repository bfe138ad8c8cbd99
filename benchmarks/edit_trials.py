"""Generated blocks and edit sequences that try to push a codec past its bound."""

import numpy as np

from compressed_array.codecs import SZ, ZFP, Multilevel, Quantize

MODES = [
    (ZFP, "tolerance"),
    (SZ, "tolerance"),
    (SZ, "pointwise_relative"),
    (Multilevel, "tolerance"),
    (Quantize, "tolerance"),
    (Quantize, "pointwise_relative"),
]
DTYPES = ["f4", "f8", "f4", "f8", ">f4", ">f8", "f2", "c8", "c16", "g"]
SHAPES = [(1,), (17,), (96,), (7, 13), (1, 80), (4, 5, 6), (3, 1, 4, 2, 5), (2, 3, 2, 3, 3)]
LARGE_SHAPE = (64, 96)  # smooth blocks of such sides take a path of their own in SZ
SPECIALS = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e20, 1e36, -999.9, 1e-42, 5e-324, 1e308])


def make_values(rng, count, dtype, scale):
    """Return smooth, noisy or wide-ranging values, now and then with special ones among them."""
    kind = rng.integers(4)
    values = rng.standard_normal(count)
    if kind == 0:
        values *= 10.0 ** rng.uniform(-8, 8, count)
    elif kind > 1:
        values = np.cumsum(values) / 20 + rng.choice([0, 1, 1000])
    values *= scale
    if rng.random() < 0.4:
        places = rng.random(count) < rng.choice([0.03, 0.3])
        values[places] = rng.choice(SPECIALS, np.count_nonzero(places))
    made = values.astype(dtype)
    if made.dtype.kind == "c":
        made.imag = values[::-1]
    return made


def violations(stored, written, mode, bound):
    """Count the elements that are neither kept nor within the bound, in extended precision."""
    stored, written = (np.asarray(v).astype(np.clongdouble) for v in (stored, written))
    errors = []
    for got, wanted in (stored.real, written.real), (stored.imag, written.imag):
        kept = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        error = np.where(kept, 0, np.abs(got - wanted))
        errors.append(error if mode == "tolerance" else np.where(kept, 0, error / np.abs(wanted)))
    return int(np.count_nonzero(~(np.maximum(*errors) <= bound)))


@np.errstate(all="ignore")
def count_violations(kind, mode, blocks, seed=0):
    """Return the violations over at least `blocks` blocks, in sequences of up to 6 edits.

    An element that moves without being written counts as a violation too.
    """
    rng = np.random.default_rng(seed)
    found = encodes = 0
    while encodes < blocks:
        dtype, shape = np.dtype(rng.choice(DTYPES)), SHAPES[rng.integers(len(SHAPES))]
        is_large = rng.random() < 0.01
        shape = LARGE_SHAPE if is_large else shape
        scale = 10.0 ** rng.choice([0, 0, 0, 2, -3, -30, 30, -300, 300])
        bound = 10.0 ** rng.uniform(-9 if rng.random() < 0.3 else -3, -0.1)
        bound *= scale if mode == "tolerance" else 1
        codec = kind(**{mode: bound})
        written = make_values(rng, np.prod(shape), dtype, scale).reshape(shape)
        if is_large:
            slope = np.add.outer(*(np.linspace(0, rng.normal(), side) for side in shape))
            written = np.where(rng.random(shape) < 5e-4, written, (scale * slope).astype(dtype))
            written = written.astype(dtype)
        block, previous, untouched = written.copy(), None, np.zeros(shape, bool)
        for _ in range(1 + rng.integers(7)):
            before = block[untouched]
            previous = codec.encode_blocks([block], previous)
            codec.decode_blocks(previous, [block])
            found += violations(block, written, mode, bound)
            found += np.count_nonzero((block[untouched] != before) & (before == before))
            encodes += 1
            edited = rng.random(shape) < rng.choice([0.02, 0.2, 0.9])
            new = make_values(rng, np.count_nonzero(edited), dtype, scale)
            block[edited] = written[edited] = new
            untouched = ~edited
    return int(found)
