"""`advise(lossy=True)` against data whose noise and packing are known."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import compressed_array as ca
from compressed_array.tools.cli import main

RNG = np.random.default_rng(0)
_t, _y, _x = np.ogrid[:20, :60, :80]
SMOOTH = 280 + 20 * np.sin(_t / 9 + _x / 17) * np.cos(_y / 13)
NOISY = SMOOTH + RNG.normal(0, 0.05, SMOOTH.shape)
RAIN = RNG.gamma(0.4, 3e-5, SMOOTH.shape) * (RNG.random(SMOOTH.shape) < 0.4)


@pytest.mark.parametrize(
    ("dtype", "noise"), [("f4", 1e-3), (">f8", 1e-3), ("f4", 0.3), (">f8", 0.3), ("c8", 0.3)]
)
def test_the_noise_is_found_and_the_advice_stays_under_it(noise, dtype):
    x = (SMOOTH + np.random.default_rng(1).normal(0, noise, SMOOTH.shape)).astype(dtype)
    advice = ca.advise(x, lossy=True)
    assert advice.noise == pytest.approx(noise, rel=0.15)
    assert advice.packing_step is None
    assert noise / 5 < advice.best.tolerance < noise * 0.6
    for row in advice:
        a = ca.CompressedArray(x, **row.options)
        errors = (np.asarray(a) - x).real
        assert row.max_error == pytest.approx(np.abs(errors).max(), rel=0.01)
        assert row.max_error <= row.tolerance
        assert row.ratio == pytest.approx(a.compression_ratio, rel=0.15)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("step", [0.0031, 0.01, 0.1])
def test_the_packing_step_is_found(step, dtype):
    x = (np.rint((SMOOTH - 271.3) / step) * step + 271.3).astype(dtype)
    advice = ca.advise(x, lossy=True)
    assert advice.packing_step == pytest.approx(step, rel=1e-3)
    assert advice.best.max_error <= step / 2


@pytest.mark.parametrize("missing", [np.nan, 1e20, -999.9])
def test_missing_values_are_neither_noise_nor_rounded(missing):
    x = np.where(np.random.default_rng(2).random(NOISY.shape) < 0.1, missing, NOISY)
    advice = ca.advise(x, lossy=True)
    assert advice.noise == pytest.approx(0.05, rel=0.15)
    got = np.asarray(ca.CompressedArray(x, **advice.best.options))
    np.testing.assert_allclose(got, x, rtol=0, atol=0.03)


def test_rain_gets_a_relative_bound():
    advice = ca.advise(RAIN, lossy=True)
    assert advice.is_relative
    got = np.asarray(ca.CompressedArray(RAIN, **advice.best.options))
    np.testing.assert_allclose(got, RAIN, rtol=0.01)
    assert advice.best.ratio > 3


@pytest.mark.parametrize(
    "x",
    [np.arange(99), np.ones((9, 9)), np.full(50, np.nan), np.array([1.5]), np.float16([1, 2, 9])],
)
def test_what_has_no_noise_to_speak_of_is_kept(x):
    advice = ca.advise(x, lossy=True)
    np.testing.assert_array_equal(ca.CompressedArray(x, **advice.best.options), x)
    assert "exact" in repr(advice)
    advice.plot(Figure().subplots())


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_pure_noise_is_not_erased(scale):
    x = np.random.default_rng(3).normal(size=9999) * scale
    assert scale / 40 < ca.advise(x, lossy=True).best.tolerance < scale / 15


def test_each_variable_gets_its_own_codec():
    dims = ("time", "y", "x")
    ds = xr.Dataset({"<t>": (dims, NOISY), "pr": (dims, RAIN), "n": ("x", np.arange(80))})
    advice = ca.advise(ds, lossy=True)
    small = ds.ca.compress(codec=advice.codecs)
    assert {name: small[name].data.codec for name in small} == advice.codecs
    assert "<t>" not in advice._repr_html_()
    assert len(advice.plot(Figure())) == 3
    relative = ca.Quantize(pointwise_relative=0.01)
    for small in (
        ds.ca.compress(0.25, codec={"pr": relative}),
        ds.ca.compress({"<t>": 0.25, "pr": relative}),
    ):
        assert (small.pr.data.codec, small["<t>"].data.tolerance) == (relative, 0.25)
    with pytest.raises(ValueError, match="not both"):
        ds.ca.compress({"pr": 1}, codec={"pr": relative})
    with pytest.raises(ValueError, match="codec names 'rain'"):
        ds.ca.compress(codec={"rain": relative})


def test_the_command(tmp_path, capsys):
    np.save(tmp_path / "x.npy", NOISY)
    plot = tmp_path / "advice.png"
    assert main(["advise", str(tmp_path / "x.npy"), "--lossy", "--plot", str(plot)]) == 0
    assert (
        "Best: ca.CompressedArray(x, codec=ca.Quantize(tolerance=0.016)" in capsys.readouterr().out
    )
    assert plot.stat().st_size
