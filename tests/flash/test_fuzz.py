"""The fuzzing harness on its seeds, on seeded mutations, and on inputs that once failed."""

import random
from pathlib import Path

import pytest

from .fuzz_file import exercise, forged_checksums, seeds

FAILURES = sorted(Path(__file__).with_name("fuzz_failures").glob("*"))


def test_mutated_files_with_forged_checksums_open_or_are_refused():
    rng, outcomes = random.Random(0), set()
    with forged_checksums():
        for seed in seeds():
            assert exercise(seed)
            for _ in range(60):
                data = bytearray(seed)
                place = rng.choice([rng.randrange(136), rng.randrange(512, len(data))])
                data[place] = rng.choice([0, 1, 48, 57, 255, data[place] ^ 16])
                outcomes.add(exercise(bytes(data)))
    assert outcomes == {True, False}


@pytest.mark.parametrize("path", FAILURES, ids=lambda path: path.name)
def test_inputs_that_once_failed(path):
    with forged_checksums():
        assert exercise(path.read_bytes()) == path.name.startswith("opens")
