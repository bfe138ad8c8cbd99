"""A dataset's description is never trusted: whatever it says, the file opens or is refused."""

import copy
import random
import shutil
import warnings

import xarray as xr

import compressed_array as ca
from compressed_array.array.files import opening
from compressed_array.engine.stats import Stats
from compressed_array.tools.cli import main
from tests.flash.golden_cases import FOLDER

FORGERIES = [
    *(None, True, -1, 2**70, 1.5, "", "time", "|O", [], [-1], [[]], ["x", "x"], {}),
    {"array": ["|O", [1], "00" * 8]},
    {"array": ["<f8", [2**40], ""]},
    {"__import__": "os"},
    {"id": "pickle"},
]


def places(node):
    children = node.items() if isinstance(node, dict) else enumerate(node)
    for key, child in children:
        yield node, key
        yield from places(child) if isinstance(child, dict | list) else ()


def test_forged_descriptions_open_or_are_refused(tmp_path, capsys):
    rng, path, outcomes = random.Random(0), tmp_path / "forged.ca", set()
    for _ in range(150):
        shutil.copy(FOLDER / "dataset.ca", path)
        with opening(path, True, "mmap", Stats()) as file:
            node, key = rng.choice(list(places(description := file.description)))
            node[key] = copy.deepcopy(rng.choice(FORGERIES))
            file.description = description
            file.commit()
            file.close()
        try:
            with warnings.catch_warnings(action="ignore"), xr.open_dataset(path) as ds:
                ds.as_numpy()
            outcomes.add("opened")
        except ValueError as error:
            outcomes.add(type(error))
        main(["info", str(path)])
        assert "Error:" not in capsys.readouterr().err
    assert outcomes == {"opened", ca.FileFormatError, ValueError}
