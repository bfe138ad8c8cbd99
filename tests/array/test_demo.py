import re

import numpy as np
import pytest

from compressed_array.tools.cli import main

FIELD = np.sin(np.arange(6000) / 50).reshape(60, 100)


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
    np.save(tmp_path / "field.npy", field)
    assert main(["demo", str(tmp_path / "field.npy")]) == 0
    output = capsys.readouterr().out
    error, tolerance = re.search(r"largest error: (\S+) \(tolerance (\S+)\)", output).groups()
    assert 0 < float(error) <= float(tolerance) <= 0.002
    assert "m @ m" in output


def test_a_sum_that_cancels_is_compared_with_its_terms(tmp_path, capsys):
    np.save(tmp_path / "field.npy", FIELD - FIELD.mean())
    assert main(["demo", str(tmp_path / "field.npy")]) == 0
    error = re.search(r"a\.sum\(\).* (\S+)\n", capsys.readouterr().out).group(1)
    assert 0 < float(error) < 0.002 / np.abs(FIELD).mean()


def test_the_demo_names_a_file_that_it_cannot_use(tmp_path, capsys):
    np.save(tmp_path / "words.npy", ["a"])
    for name in ("words.npy", "missing.npy"):
        assert main(["demo", str(tmp_path / name)]) == 1
        assert name in capsys.readouterr().err
