"""File systems that lack locks, or some kinds of sync."""

import errno
import fcntl
import os
import stat

import numpy as np
import pytest

import compressed_array as ca

X = np.arange(5000.0)


def failing(number):
    def call(*arguments):
        raise OSError(number, os.strerror(number))

    return call


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, 524])
def test_without_locks_only_writing_in_place_needs_a_promise(tmp_path, monkeypatch, number):
    monkeypatch.setattr(fcntl, "flock", failing(number))
    for values in (X, -X):
        ca.save(path := tmp_path / "a", values)
        assert np.array_equal(ca.load(path), values)
    with pytest.raises(OSError, match=r"no locks.*COMPRESSED_ARRAY_SOLE_WRITER=1"):
        ca.MappedFlashArray.open(path, "r+")
    monkeypatch.setenv("COMPRESSED_ARRAY_SOLE_WRITER", "1")
    with ca.MappedFlashArray.open(path, "r+") as f:
        f += 1
    assert np.array_equal(ca.load(path), 1 - X)


def test_syncs_that_are_not_offered_give_way_to_those_that_are(tmp_path, monkeypatch):
    synced = []

    def fsync(descriptor):
        if stat.S_ISDIR((status := os.fstat(descriptor)).st_mode):
            failing(errno.EINVAL)()
        synced.append(status.st_ino)

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", failing(errno.ENOTSUP))
    for values in (X, -X):
        ca.save(path := tmp_path / "a", values)
        assert np.array_equal(ca.load(path), values) and synced[-1] == path.stat().st_ino
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        ca.save(path, X)
    assert np.array_equal(ca.load(path), -X)
