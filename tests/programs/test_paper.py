"""The paper's experiments measure what they say."""

import numpy as np
import pytest

import compressed_array as ca
from benchmarks.paper import experiments


@pytest.mark.parametrize("name", experiments.SETTINGS)
def test_the_product_goes_through_the_codec_under_study(name):
    a, b, c = experiments.compressed(30, experiments.SETTINGS[name], blocks=3)
    ca.profile_matmul(a, b, c)
    experiments.check(a, b, c)
    direct = ca.CompressedArray(np.array(a) @ np.array(b), codec=c.codec, block_length=300)
    assert c.compressed_nbytes == pytest.approx(direct.compressed_nbytes, rel=0.05)
