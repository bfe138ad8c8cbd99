import math

import numpy as np
import pytest

from compressed_array.codecs import Quantize, Tag
from tests.codecs.cases import STATISTICS, random_block, rounded, summarized


def expected_summary(values, statistic):
    wide = values.astype(np.longdouble)
    if statistic == "moments":
        return [wide.mean(), ((wide - wide.flat[0] - (wide - wide.flat[0]).mean()) ** 2).sum()]
    return getattr(wide, statistic)()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("statistic", STATISTICS)
def test_summaries_match_numpy_on_every_path(dtype, statistic, each_path):
    rng, checked = np.random.default_rng(0), 0
    for _ in range(500):
        values = random_block(rng, dtype)
        values[np.abs(values) == np.finfo("f8").max] = 0  # its sum overflows only in float64
        name = "pointwise_relative" if rng.random() < 0.15 else "tolerance"
        codec = Quantize(**{name: 10 ** rng.uniform(-5, 0)})
        [(tag, stream)] = codec.encode_blocks([values])
        if tag not in (Tag.QUANTIZE, Tag.SPLIT):
            continue
        found = [summarized(stream, values, statistic) for _ in each_path()]
        checked += 1
        for other in found[1:]:
            np.testing.assert_array_equal(other, found[0])
        values = rounded(codec, values)
        with np.errstate(all="ignore"):
            expected = np.array(expected_summary(values, statistic), "f8")
            scale = np.nan_to_num(np.abs(values, dtype="f8"), posinf=0).sum()
            if statistic == "moments":
                expected[1] += 0 * expected[0]
                np.testing.assert_allclose(found[0][1], expected[1], 1e-12)
                found[0], expected, scale = found[0][:1], expected[0], scale / values.size
        np.testing.assert_allclose(
            found[0][0], expected, 0, 1e-14 * scale * (statistic in "summoments")
        )
    assert checked > 200


def test_integer_sums_do_not_overflow():
    values = np.tile([0.0] + [-24_000.0, 24_001] * 5 + [23_999.0] * 90, 2000)
    [(_, stream)] = Quantize(0.5).encode_blocks([values])
    assert summarized(stream, values, "sum") == math.fsum(values)
    moments = summarized(stream, values, "moments")
    np.testing.assert_allclose(moments, [values.mean(), values.var() * values.size], 1e-13)
