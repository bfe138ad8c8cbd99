"""Blocks that take every branch of the codecs, and the rounding oracle."""

import math
from fractions import Fraction

import cffi
import numpy as np

from compressed_array.codecs.streams import path_address

SHAPES = [(1,), (2,), (31,), (33,), (64,), (65,), (1000,), (1, 100), (100, 1), (7, 3), (40, 2)]
SHAPES += [(9, 49), (5, 300), (3, 600), (4, 6, 64), (6, 11, 17), (3, 4, 5, 33), (2,) * 9]


def smooth(shape, rng, dtype="f8"):
    axes = np.ogrid[tuple(slice(n) for n in shape)]
    values = sum(np.sin(axis * rng.uniform(0.02, 0.3) + rng.random()) for axis in axes)
    return (values + 1e-3 * rng.standard_normal(shape)).astype(dtype)


def specials(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 3 * info.smallest_subnormal, info.tiny, info.max, np.inf]
    sizes += [np.nan, 0.5, 1.5, 2.5, 0.375, 1 + info.eps, 1 / info.eps + 1, 0.5 / info.eps + 0.5]
    sizes = np.array(sizes, dtype)
    return np.concatenate([sizes, -sizes]).astype(dtype)


def random_block(rng, dtype):
    """Return values of some texture and size, with some kind of exception among them."""
    shape = SHAPES[rng.integers(len(SHAPES))]
    texture = [smooth(shape, rng), rng.standard_normal(shape), np.zeros(shape)][rng.integers(3)]
    values = texture * 10.0 ** rng.integers(-3, 8) + rng.choice([0, 0, 280, -1e6, 1e12])
    if rng.random() < 0.3:
        values = np.rint(values * 8) / 8
    with np.errstate(over="ignore"):
        values = values.astype(dtype)
        odd = rng.random(shape) < rng.choice([0, 0, 0.003, 0.3, 1])
        pool = [[np.nan], [1e20], [-999.9], [-0.0], specials(values.real.dtype)][rng.integers(5)]
        values[odd] = rng.choice(pool, odd.sum())
    if values.dtype.kind == "c":
        values.imag = np.flip(values.real)
    return values


def random_window(rng, shape, dtype):
    """Return a zeroed array of `shape` with some layout, and the buffer that it lies in."""
    layout = rng.integers(5)
    if layout == 0:
        whole = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 1, "u1")
        return whole[1:].view(dtype).reshape(shape), whole
    if layout == 1:
        whole = np.zeros(shape, dtype, order="F")
        return whole, whole
    whole = np.zeros((*shape[:-1], 2 * shape[-1] + 2), dtype)
    part = slice(1, 1 + shape[-1]) if layout < 4 else slice(-2, 0, -2)
    return whole[..., part], whole


def nearest(value, tolerance=None, pointwise_relative=None):
    """Round one NumPy float in exact arithmetic, as the documentation words it."""
    if not np.isfinite(value) or (pointwise_relative and not value):
        return value
    exact = Fraction(*value.as_integer_ratio())
    step = _power_of_two_up_to(2 * Fraction(tolerance or pointwise_relative))
    if pointwise_relative:
        step *= _power_of_two_up_to(abs(exact))
    multiple = round(exact / step)
    if multiple * step == exact:
        return value + type(value)(0)
    if abs(multiple * step) > Fraction(*np.finfo(value.dtype).max.as_integer_ratio()):
        return value
    exponent = step.numerator.bit_length() - step.denominator.bit_length()
    return type(value)(np.ldexp(np.longdouble(str(multiple)), exponent))


def _power_of_two_up_to(number):
    power = Fraction(2) ** (number.numerator.bit_length() - number.denominator.bit_length())
    return power if power <= number else power / 2


def round_trip(codec, block):
    out = np.empty(block.shape, block.dtype)
    codec.decode_blocks(codec.encode_blocks([block]), [out])
    return out


def rounded(codec, block):
    copy = block.copy()
    codec.round(copy)
    return copy


def assert_same(actual, expected):
    """Compare bits; by value and sign for long double, which has padding."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.char in "gG":
        for first, second in (actual.real, expected.real), (actual.imag, expected.imag):
            np.testing.assert_array_equal(first, second)
            np.testing.assert_array_equal(np.signbit(first), np.signbit(second))
    elif actual.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(actual, expected)
        raise AssertionError("the values are equal, but their bits are not")


STATISTICS = ["sum", "min", "max", "moments"]
_ffi = cffi.FFI()
_ffi.cdef("""typedef struct {
    void *name, *encode, *decode, *pick, *is_on_step;
    int (*summarize)(const char *, size_t, size_t, int, int, void *, void *);
} Path;""")


def summarized(stream, block, statistic):
    """Return what the engine gets from `Path.summarize` of native/quantize.h."""
    result, scratch = np.empty(1 + (statistic == "moments")), np.empty(35 * block.size + 8192, "u1")
    sizes = len(stream), block.size, block.itemsize
    summarize = _ffi.cast("Path *", path_address()).summarize
    buffers = map(_ffi.from_buffer, (result, scratch))
    assert summarize(bytes(stream), *sizes, STATISTICS.index(statistic), *buffers)
    return result
