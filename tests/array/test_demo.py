import re

import numpy as np
import pytest

import compressed_array as ca
from compressed_array.tools.cli import main
from compressed_array.tools.cli.demo_programs import FOR_PICTURES

FIELD = np.sin(np.arange(6000) / 50).reshape(60, 100)


def demo(field, folder, capsys):
    """Return the output, and each program's figures."""
    np.save(folder / "field.npy", field)
    assert main(["demo", str(folder / "field.npy")]) == 0
    output = capsys.readouterr().out
    rows = [line.split() for line in output.splitlines() if re.search(r"\dx ", line)]
    return output, {name: figures for name, *figures in rows}


@pytest.mark.parametrize(
    "field",
    [
        FIELD,
        FIELD.astype(">f4").T,
        np.where(FIELD > 0.9, 1e20, FIELD),
        np.where(FIELD > 0, np.nan, FIELD),
    ],
)
def test_the_demo_reports_an_error_within_its_tolerance(field, tmp_path, capsys):
    output, rows = demo(field, tmp_path, capsys)
    error, tolerance = re.search(r"largest error: (\S+) \(tolerance (\S+)\)", output).groups()
    assert 0 < float(error) <= float(tolerance) <= 0.002
    assert list(rows) == ["detrend", "smooth", "extremes"]
    assert float(rows["smooth"][-1]) < 0.005


@pytest.mark.parametrize("field", [np.int16(900 * FIELD), FIELD.ravel() > 0])
def test_exact_data_gives_numpys_results(field, tmp_path, capsys):
    output, rows = demo(field, tmp_path, capsys)
    assert "largest error: 0 (lossless)" in output
    assert max(float(row[-1]) for row in rows.values()) < 1e-12


def test_a_peak_is_the_programs_own(tmp_path, capsys):
    field = np.sin(np.arange(2**21) / 5000).reshape(64, -1)
    _, rows = demo(field, tmp_path, capsys)
    assert 2 * 16 <= float(rows["smooth"][0]) <= 5 * 16
    assert 0 < float(rows["detrend"][-1]) < 0.01


@pytest.mark.parametrize("program", FOR_PICTURES)
def test_the_programs_for_pictures(program, engine_only):
    picture = np.random.default_rng(0).integers(0, 256, (30, 40, 3), "u1") / np.float32(255)
    np.testing.assert_allclose(program(ca.CompressedArray(picture)), program(picture), 1e-6)


def test_the_demo_names_a_file_that_it_cannot_use(tmp_path, capsys):
    np.save(tmp_path / "words.npy", ["a"])
    for name in ("words.npy", "missing.npy"):
        assert main(["demo", str(tmp_path / name)]) == 1
        assert name in capsys.readouterr().err
