"""The advisor, and its command."""

import math
import sys
from pathlib import Path

import h5py
import iris_sample_data
import numcodecs
import numpy as np
import pytest
import zarr
from matplotlib.figure import Figure

import compressed_array as ca
from benchmarks.turbulence import turbulence
from compressed_array.interop.formats import open_array
from compressed_array.tools.advisor import ranking, sampling, trials
from compressed_array.tools.cli import main

FIELD = turbulence((24, 40, 56))
ACCESSES = ["rows", "columns", "matmul", "stencil", "random"]


@pytest.fixture(autouse=True)
def by_count_not_by_clock(monkeypatch):
    monkeypatch.setattr(ranking, "_SECONDS", 1e6)
    monkeypatch.setattr(trials, "_MOST_SAMPLES", 24)


def assert_predicts(advice, x, tolerance):
    for row in advice:
        a = ca.CompressedArray(x, **row.options)
        assert row.ratio == pytest.approx(a.compression_ratio, rel=0.15), row
        assert np.allclose(a, x, rtol=0, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize(
    ("file", "variable", "access"),
    [
        ("A1B_north_america.nc", "air_temperature", "matmul"),
        ("hybrid_height.nc", "air_potential_temperature", "random"),
        ("ostia_monthly.nc", "surface_temperature", "stencil"),
    ],
)
def test_ratios_of_real_fields(file, variable, access):
    with open_array(Path(iris_sample_data.path, file), variable) as source:
        x = source[...]
        tolerance = 1e-3 * float(np.ptp(x[x < 1e19]))
        assert_predicts(ca.advise(source, tolerance=tolerance, access=access), x, tolerance)


def test_ratios_of_turbulence_that_is_half_empty():
    x = turbulence((128, 128, 128))
    x[64:] = 0
    advice = ca.advise(x, tolerance=0.01, access="stencil")
    assert min(row.sampled for row in advice) < 0.1
    assert_predicts(advice, x, 0.01)


@pytest.mark.parametrize("access", ACCESSES)
@pytest.mark.parametrize(
    "x",
    [FIELD[0, 0], FIELD[0].T.astype(">f4"), FIELD[:6].reshape(2, 3, 1, 40, 56), np.arange(5)],
    ids=lambda x: f"{x.shape}{x.dtype}",
)
def test_any_shape_and_access(x, access):
    advice = ca.advise(x, tolerance=0.01, access=access)
    assert advice.best is advice[0]
    assert not any(row.rough for row in advice)
    assert_predicts(advice, x, 0.01)


def test_constant_data_gets_the_default_codec():
    advice = ca.advise(np.ones((300, 300)), tolerance=0.25)
    assert advice.best.options["codec"] == ca.Quantize(tolerance=0.25)


def test_without_a_tolerance_every_row_is_exact():
    assert_predicts(ca.advise(FIELD[:4].tolist()), FIELD[:4], 0)


@pytest.mark.parametrize(("access", "along"), [("rows", 1), ("columns", 0)])
def test_blocks_follow_the_access(access, along):
    sides = ca.advise(turbulence((1024, 1024)), tolerance=0.01, access=access).best.options
    assert sides["block_shape"][along] > 8 * sides["block_shape"][1 - along]


def test_memory_limits_blocks_and_puts_rows_that_fit_first():
    advice = ca.advise(FIELD, tolerance=0.01, access="stencil", memory="128KiB")
    fits = [row.fits for row in advice]
    assert fits == sorted(fits, reverse=True)
    assert all(math.prod(row.options["block_shape"]) * 8 <= 2**17 for row in advice)
    a = ca.CompressedArray(FIELD, **advice.best.options)
    assert a.compressed_nbytes + advice.best.options["cache_bytes"] < 1.1 * 2**17
    assert "No row fits" in repr(ca.advise(FIELD, memory="4KiB"))


def test_other_kinds_of_array_give_the_same_ratios(tmp_path):
    x = FIELD[:8]
    np.save(tmp_path / "x.npy", x)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        sources = [
            x,
            np.load(tmp_path / "x.npy", mmap_mode="r"),
            file.create_dataset("x", data=x, chunks=(1, 16, 16), compression="gzip"),
            zarr.create_array({}, data=x, chunks=(3, 40, 30)),
            ca.CompressedArray(x, block_shape=(5, 7, 9)),
        ]
        advices = [ca.advise(source, tolerance=0.01, access="stencil") for source in sources]
    assert len({tuple(sorted(row.nbytes for row in advice)) for advice in advices}) == 1


def test_the_size_of_the_array_does_not_matter():
    huge = np.broadcast_to(FIELD[0, 0], (10**6, 10**6, 56))
    assert max(row.sampled for row in ca.advise(huge, tolerance=0.01, access="random")) < 1e-7


def test_a_slow_source_is_left_at_the_deadline(monkeypatch):
    class Slow:
        """Takes a tenth of a second, by its own clock, for each plane that a read touches."""

        shape, dtype, chunks, now = (10**4, 40, 56), FIELD.dtype, (1, 40, 56), 0.0

        def __getitem__(self, region):
            part = np.broadcast_to(FIELD[0], self.shape)[region]
            self.now += 0.1 * len(part) + 1e-3
            return part

        def perf_counter(self):
            return self.now

    slow = Slow()
    monkeypatch.setattr(ranking, "_SECONDS", 2.0)
    for module in ranking, sampling:
        monkeypatch.setattr(module, "time", slow)
    assert "too slow" in repr(ca.advise(slow, tolerance=0.01, access="columns"))
    assert 1 < slow.now < 2.5


def test_sz_is_left_out_when_it_is_not_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "pysz", None)
    names = {type(row.options["codec"]).__name__ for row in ca.advise(FIELD[0], tolerance=0.1)}
    assert names == {"Quantize", "Multilevel", "ZFP", "Lossless"}


@pytest.mark.parametrize(
    ("x", "arguments", "error", "message"),
    [
        (FIELD, {"access": "diagonal"}, ValueError, "rows, columns"),
        (FIELD, {"tolerance": -1}, ValueError, "tolerance"),
        (FIELD, {"memory": "lots"}, ValueError, "memory"),
        (np.zeros((0, 3)), {}, ValueError, "nothing to sample"),
        (2.5, {}, ValueError, "nothing to sample"),
        ("field.npy", {}, TypeError, "takes an array"),
        ([None, 1], {}, TypeError, "object"),
        (np.ma.array([4.0, 5], mask=[0, 1]), {}, TypeError, r"\.filled\(\)"),
    ],
)
def test_bad_input_is_named(x, arguments, error, message):
    with pytest.raises(error, match=message):
        ca.advise(x, **arguments)


def test_table_and_plot():
    advice = ca.advise(FIELD[0].astype([("<b>", "f8")]))
    assert "<b>" not in advice._repr_html_()
    assert advice._repr_html_().count("<tr>") == len(advice) + 1
    for row in advice:
        call = repr(type(advice)([row], "")).splitlines()[-1].removeprefix("Best: ")
        made = eval(call, {"ca": ca, "numcodecs": numcodecs, "x": FIELD[0]})
        assert made.codec == ca.CompressedArray(FIELD[0], **row.options).codec
    axes = advice.plot(Figure().subplots())
    assert sum(len(points.get_offsets()) for points in axes.collections) == len(advice)


def test_the_command(tmp_path, capsys):
    np.save(path := str(tmp_path / "x.npy"), FIELD[0])
    image = tmp_path / "advice.png"
    assert main(["advise", path, "--tolerance", "1e-2", "--plot", str(image)]) == 0
    assert "Best: ca.CompressedArray(x, codec=ca." in capsys.readouterr().out
    assert image.read_bytes().startswith(b"\x89PNG")
    assert main(["advise", path, "--tolerance", "0"]) == 1
    assert "tolerance must be" in capsys.readouterr().err
