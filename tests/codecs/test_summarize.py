import math

import numpy as np
import pytest

from compressed_array.codecs import Quantize, Tag
from compressed_array.codecs.streams import summarize_streams
from tests.codecs.cases import random_block, rounded


def expected_summary(values, statistic):
    wide = values.astype(np.longdouble)
    if statistic == "moments":
        return [wide.mean(), ((wide - wide.flat[0] - (wide - wide.flat[0]).mean()) ** 2).sum()]
    return getattr(wide, statistic)()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("statistic", ["sum", "min", "max", "moments"])
def test_summaries_match_numpy_on_every_path(dtype, statistic, each_path):
    rng, checked = np.random.default_rng(0), 0
    for _ in range(400):
        values = random_block(rng, dtype)
        values[np.abs(values) == np.finfo("f8").max] = 0  # its sum overflows only in float64
        name = "pointwise_relative" if rng.random() < 0.15 else "tolerance"
        codec = Quantize(**{name: 10 ** rng.uniform(-5, 0)})
        encoded = codec.encode_blocks([values])
        arguments = encoded, [values.shape], values.dtype, statistic
        found = [summarize_streams(*arguments) for _ in each_path()]
        if encoded[0][0] not in (Tag.QUANTIZE, Tag.SPLIT, Tag.CONSTANT):
            assert found[0] is None
            continue
        checked += 1
        for other in found[1:]:
            np.testing.assert_array_equal(other, found[0])
        values = rounded(codec, values)
        with np.errstate(all="ignore"):
            expected = np.array(expected_summary(values, statistic), "f8")
            scale = np.nan_to_num(np.abs(values, dtype="f8"), posinf=0).sum()
            if statistic == "moments":
                expected[1] += 0 * expected[0]
                np.testing.assert_allclose(found[0][0, 1], expected[1], 1e-12)
                found[0], expected, scale = found[0][:, 0], expected[0], scale / values.size
        np.testing.assert_allclose(
            found[0][0], expected, 0, 1e-14 * scale * (statistic in "summoments")
        )
    assert checked > 200


def test_integer_sums_do_not_overflow():
    values = np.tile([0.0] + [-24_000.0, 24_001] * 5 + [23_999.0] * 90, 2000)
    arguments = Quantize(0.5).encode_blocks([values]), [values.shape], values.dtype
    assert summarize_streams(*arguments, "sum") == math.fsum(values)
    moments = summarize_streams(*arguments, "moments")
    np.testing.assert_allclose(moments, [[values.mean(), values.var() * values.size]], 1e-13)


def test_a_batch_mixes_constant_and_packed_blocks():
    blocks = [np.full((3, 5), 2.5, "f4"), np.arange(100, dtype="f4")]
    arguments = Quantize(0.1).encode_blocks(blocks), [(3, 5), (100,)], np.dtype("f4")
    assert summarize_streams(*arguments, "sum").tolist() == [37.5, 4950]
    assert summarize_streams(*arguments, "moments").tolist() == [
        [2.5, 0],
        [49.5, 83325],
    ]


@pytest.mark.parametrize("dtype", ["f2", ">f8", "c16", "i8"])
def test_other_dtypes_are_left_to_the_caller(dtype):
    values = np.arange(100).astype(dtype)
    encoded = Quantize(0.1).encode_blocks([values])
    assert summarize_streams(encoded, [(100,)], values.dtype, "sum") is None
