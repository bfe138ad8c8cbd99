"""Fill values are told from data, and every lossy codec stores them exactly."""

import pickle

import numpy as np
import pytest

import compressed_array as ca
from compressed_array.codecs import codec_from_config
from compressed_array.codecs.fills import fills_in, survey

LOSSY = [
    ca.Quantize(0.01),
    ca.Quantize(pointwise_relative=0.01),
    ca.ZFP(tolerance=0.01),
    ca.ZFP(rate=8),
    ca.SZ(tolerance=0.01),
    ca.SZ(pointwise_relative=0.01),
]


def temperatures(shape=(40, 50), dtype="f8"):
    return np.random.default_rng(0).uniform(280, 300, shape).astype(dtype)


def through(codec, block, previous=None):
    [encoded] = codec.encode_blocks([block], previous and [previous])
    codec.decode_blocks([encoded], [out := np.empty_like(block)])
    return out, encoded


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "c8", "g"])
@pytest.mark.parametrize("codec", LOSSY, ids=repr)
def test_kept_values_survive_encoding_and_rewriting(codec, dtype):
    codec, x = codec.keeping([-999.9, 290.123]), temperatures(dtype=dtype)
    x[::3, ::4], x[1, 1] = -999.9, 290.123
    fills = (x == x[0, 0]) | (x == x[1, 1])
    back, encoded = through(codec, x)
    assert np.array_equal(back[fills], x[fills])
    assert np.abs(back - x).max() <= (codec.tolerance or 10)
    back[5], fills[5], x[5] = -999.9, True, -999.9
    assert np.array_equal(through(codec, back, encoded)[0][fills], x[fills])
    codec.round(back)
    assert np.array_equal(back[fills], x[fills])


@pytest.mark.parametrize("codec", LOSSY, ids=repr)
def test_kept_values_travel_in_the_config_and_nowhere_else(codec):
    keeping = codec.keeping([-999.9, np.nan, -999.9, 1, 2, 3, 4])
    assert keeping.kept == (-999.9, 1, 2, 3)
    assert (keeping, repr(keeping), hash(keeping)) == (codec, repr(codec), hash(codec))
    assert pickle.loads(pickle.dumps(keeping)).kept == keeping.kept
    assert codec_from_config(keeping.get_config(), trusted=False).kept == keeping.kept
    assert "kept" not in codec.get_config()
    assert keeping.keeping([1]) is keeping


def test_exact_codecs_have_nothing_to_keep():
    assert all(codec.keeping([-999.9]) is codec for codec in (ca.Lossless(), ca.Raw(), ca.ZFP()))


@pytest.mark.parametrize("dtype", ["f4", ">f8", "c16"])
@pytest.mark.parametrize("count", [1, 300, 1900])
@pytest.mark.parametrize(
    "fills", [[-999.9], [1e20], [-12345.678], [-9999, -9998], [-999.9, -888.8, 9.96921e36]]
)
def test_fills_are_found_and_left_out_of_the_range(fills, count, dtype):
    x = temperatures((6000,), dtype) * (1 + 1j if dtype == "c16" else 1)
    x[7], x[8] = np.nan, np.inf
    for k, fill in enumerate(fills):
        x.real[10 + k :: 3][:count] = fill
    found = survey(x[9:] if dtype == "c16" else x)
    assert sorted(found.fills) == sorted(np.array(fills, x.real.dtype).tolist())
    assert 280 <= found.range[0] < 281 < 299 < found.range[1] <= 300


def test_a_lone_fill_is_found_in_a_large_strided_array():
    x = temperatures((600, 700))
    x[431, 78] = -777.7
    assert fills_in(x) == fills_in(x.T) == fills_in(x[::-1, ::2]) == (-777.7,)
    assert fills_in(np.broadcast_to(x[431], (10**4, 700))) == (-777.7,)


def test_a_fill_is_found_where_it_is_nearly_all():
    x = np.full(10**5, -123.4)
    x[1001:1011] = temperatures(10)
    assert survey(x) == ((-123.4,), (x[1001:1011].min(), x.max()))


def test_ordinary_data_have_no_fills():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        tails = [rng.standard_cauchy(5000), rng.lognormal(0, 3, 5000), rng.pareto(0.7, 5000)]
        for x in [*tails, rng.zipf(2, 5000).astype("f4"), rng.normal(size=5000)]:
            assert survey(x) == ((), (x.min(), x.max()))
    spike = np.r_[np.zeros(500), 100.7]
    for x in np.arange(1000.0), np.linspace(-999, 999, 9), spike, np.array([0.1, 0.3, 100.7]):
        assert survey(x) == ((), (x.min(), x.max()))


@pytest.mark.parametrize(
    ("value", "known_range", "is_fill"),
    [
        (-999.9, None, True),
        (np.float32(-999.9), None, True),
        (-32767.0, None, True),
        (-123.4, None, False),
        (0.3, None, False),
        (-123.4, (280, 300), True),
        (-123.4567890123, (280, 300), False),
        (310.3, (280, 300), False),
        (-999.9, (0, 8000), True),
        (-999.9, (-5000, 0), False),
    ],
)
def test_a_constant_is_judged_by_convention_and_the_known_range(value, known_range, is_fill):
    for values in np.asarray(value), np.full((30, 30), value):
        assert fills_in(values, known_range) == ((float(value),) if is_fill else ())
