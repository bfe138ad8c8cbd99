import json
import re

import pytest

import compressed_array as ca
from compressed_array.tools.cli import main, stencil


def command(text, *paths):
    return main([*text.split(), *map(str, paths)])


def test_tune_prints_the_librarys_plan_with_x_first(capsys):
    flags = "tune -n 2048 1024 4096 -t 1000 --cores 8 --dram 32GiB --l2 256KiB --preset paper"
    server = ca.Hardware(cores=8, memory="32GiB", l2="256KiB")
    plan = ca.tune_stencil((4096, 1024, 2048), 1000, hardware=server, preset="paper")
    assert command(flags + " --json") == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["block_shape"] == list(plan.block_shape)
    assert (printed["io_bytes"], printed["hardware"]["cores"]) == (plan.io_bytes, 8)
    assert command(flags) == 0
    text = capsys.readouterr().out
    assert "(ix, iy, iz) = (2048, 1, 64)" in text and plan.reason in text


@pytest.mark.parametrize(("extra", "bound"), [("", 1e-14), ("--tolerance 1e-4", 2e-3)])
def test_stencil_runs_the_plan_that_tune_prints(tmp_path, capsys, extra, bound):
    flags, path = f"-n 64 48 40 -t 12 --memory 2MiB {extra} -d", tmp_path / "u.ca"
    assert command(f"tune {flags}", path) == 0
    planned = capsys.readouterr().out.splitlines()[1:6]
    assert not path.exists()
    assert command(f"stencil {flags}", path) == 0
    out, err = capsys.readouterr()
    assert out.splitlines()[1:6] == planned
    assert "100% of 12 steps" in err and "updates a second" in out and "written" in out
    assert float(re.search(r"error +(\S+)", out)[1]) < bound
    assert ca.load(path).shape == (40, 48, 64)
    assert command(f"stencil --resume {flags}", path) == 0
    assert "for 0 steps" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-n 64 64 64 -t 5 --memory 1KiB", "smallest budget"),
        ("-n 640 640 640 -t 5", "smallest device"),
        ("-n 64 0 64 -t 5", "-n"),
        ("-n 4 4 4 4 -t 5", "1 to 3"),
        ("-n 64 64 64 -t -5", "steps"),
        ("-n 64 64 64 -t 5 --tolerance 0", "--tolerance"),
        ("-n 64 64 64 -t 5 --resume", "No such file"),
    ],
)
def test_refusals_are_one_line_and_write_nothing(tmp_path, capsys, monkeypatch, flags, words):
    monkeypatch.setattr(stencil, "capacity", lambda path: 2**30)
    assert command(f"stencil {flags} -d", tmp_path / "u.ca") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and not list(tmp_path.iterdir())


def test_an_existing_file_is_kept_unless_overwritten(tmp_path, capsys):
    (path := tmp_path / "stencil.ca").write_text("precious")
    assert command("stencil -n 8 8 8 -t 1 -d", tmp_path) == 1
    assert "--overwrite" in capsys.readouterr().err and path.read_text() == "precious"
    assert command("stencil -n 8 8 8 -t 1 --overwrite -d", path) == 0
    assert command("stencil -n 8 8 9 -t 1 --resume -d", path) == 1
    assert "-n 8 8 8" in capsys.readouterr().err
