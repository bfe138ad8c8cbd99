"""Ctrl-C at any line of a write or a commit."""

import itertools
import random
import sys

import pytest

from .devices import SimulatedDevice, contents, new_file
from .test_blockfile import put, random_blocks, reopened

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

INDICES = [0, 1, 200]
LENGTHS = [8, 3000, 70_000]


def interrupted(work, lines):
    """Run `work`, raising KeyboardInterrupt after that many lines; return whether it came."""
    counter = itertools.count()

    def trace(frame, event, argument):
        name = frame.f_code.co_filename
        # A signal can't land between a `with` and its lock, as a trace can.
        if "outofcore" not in name or "background" in name or frame.f_code.co_name == "__del__":
            return None
        if event == "line" and next(counter) == lines:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


@pytest.mark.parametrize("roll_back", [True, False])
def test_the_file_stays_sound_and_usable(roll_back):
    for lines in itertools.count(roll_back, 2):
        rng = random.Random(lines % 3)
        file = new_file(SimulatedDevice(), 300)
        for _ in range(2):
            old = put(file, random_blocks(rng, INDICES, LENGTHS))
            file.commit()
        new = random_blocks(rng, INDICES, LENGTHS)

        def work(file=file, new=new):
            put(file, new)
            file.description = {"commit": 1}
            file.commit()

        if not interrupted(work, lines):
            break
        if roll_back:
            file.rollback()
            assert contents(file) == [old, new][file.description["commit"]]
        expected = contents(file)
        assert all(expected[index] in (old[index], new[index]) for index in INDICES)
        for index in (2, 201, 2):
            file.commit()
            assert contents(reopened(file.device.data)) == expected
            expected |= put(file, random_blocks(rng, [index], LENGTHS))
        assert contents(file) == expected
    assert lines > 300
