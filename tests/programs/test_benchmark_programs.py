"""Every program of the benchmarks gives NumPy's results, and the runner notices if it doesn't."""

import contextlib

import numpy as np
import pytest

from benchmarks.programs import PROGRAMS
from benchmarks.programs.measuring import Maker, check, finish, start
from tests import kit


@pytest.mark.parametrize("units", [contextlib.nullcontext, kit.tiny_units], ids=["whole", "tiny"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_numpys_results(name, units):
    expected = finish(start(name, "tiny", Maker(compressed=False)))
    make = Maker(compressed=True)
    with units():
        check(finish(start(name, "tiny", make)), expected, make.allowed_error)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([1.0, 2.0 + 1e-7], [1.0, 2.0]),
        ([1.0, np.nan], [1.0, 2.0]),
        ([1, 10**15 + 1], [1, 10**15]),
        ([1, 2], [1.0, 2.0]),
        ([[1.0, 2.0]], [1.0, 2.0]),
    ],
)
def test_a_wrong_result_is_noticed(ours, theirs):
    with pytest.raises(AssertionError, match="result 0"):
        check([np.array(ours)], [np.array(theirs)], 1e-9)
