"""The seismic example, on a small survey."""

import functools

import numpy as np

import compressed_array as ca
from examples import seismic


def test_the_migration_finds_the_interfaces_and_matches_numpys(tmp_path):
    survey = seismic.Survey(130)
    wanted, dense = seismic.migrate(survey, seismic.with_numpy, np.zeros)
    assert np.array_equal(seismic.migrate(survey, seismic.with_stencil, np.zeros)[0], wanted)
    zeros = functools.partial(ca.zeros, tolerance=seismic.TOLERANCE, block_shape=(1, 128, 256))
    image, snapshots = seismic.migrate(survey, seismic.with_stencil, zeros)
    assert np.linalg.norm(image - wanted) < 0.01 * np.linalg.norm(wanted)
    assert snapshots.compressed_nbytes < dense.nbytes / 5
    below_the_source = abs(np.diff(image[:, 130], 2))
    for top in survey.interfaces[1:].astype(int):  # the first lies in the source's own glare
        assert abs(below_the_source[top - 8 : top + 8].argmax() - 8) <= 3
    seismic.draw(survey, image, tmp_path / "image.png")
    assert (tmp_path / "image.png").stat().st_size > 10_000
