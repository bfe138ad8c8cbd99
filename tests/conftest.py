import functools
import os
from unittest import mock

import numcodecs
import pytest
from hypothesis import HealthCheck, settings

import compressed_array as ca
from compressed_array.array import residency
from compressed_array.tools.cli import main
from tests import kit

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=1000, derandomize=False
)
settings.load_profile("quick")


@pytest.fixture
def tiny():
    with kit.tiny_units():
        yield


@pytest.fixture
def engine_only():
    """Defer all results and keep arrays in their blocks, which have their usual size."""
    with (
        kit.limited(SMALL_BYTES=0, FUSED_BYTES=0, WHOLE_SHARE=0, RESIDENT_SHARE=0),
        mock.patch.multiple(residency, PLAIN_RATIO=0, BUSY_PLAIN_RATIO=0),
    ):
        yield


CODECS = {
    "lossless": ca.Lossless,
    "raw": ca.Raw,
    "zlib": numcodecs.Zlib(1),
    "quantize": ca.Quantize(tolerance=0.25),
    "multilevel": ca.Multilevel(tolerance=0.25),
    "zfp": ca.ZFP(tolerance=0.25),
    "sz": ca.SZ(tolerance=0.25),
}


@pytest.fixture(params=["ram", "flash"])
def build(request, tmp_path_factory):
    """`build(values, **storage)` makes an array of each class in turn."""

    def on_flash(values, dtype=None, **storage):
        path = tmp_path_factory.getbasetemp() / "built.ca"
        array = ca.MappedFlashArray.from_array(path, values, dtype, **storage)
        path.unlink()  # the file lasts as long as the array
        return array

    return ca.CompressedArray if request.param == "ram" else on_flash


@pytest.fixture(params=CODECS)
def make(request, build):
    """`build` with each codec; `make.atol` is how far it may move a whole number."""
    maker = functools.partial(build, codec=CODECS[request.param])
    maker.atol = 0.25 if request.param in ("multilevel", "zfp", "sz") else 0
    return maker


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command that must succeed, or with `fails` give that one-line error."""
    monkeypatch.chdir(tmp_path)

    def run(line, fails=None):
        before = sorted(os.listdir())
        status, (out, err) = main(line.split()), capsys.readouterr()
        if fails is None:
            assert (status, err) == (0, "")
        else:
            assert status == 1 and err.count("\n") == 1 and fails in err
            assert sorted(os.listdir()) == before
        return out

    return run
