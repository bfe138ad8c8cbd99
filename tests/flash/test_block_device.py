"""A real block device: a loop device over a scratch file, and never any other."""

import errno
import os
import shutil
import subprocess

import numpy as np
import pytest

import compressed_array as ca
from compressed_array.outofcore.file.device import capacity, sector_size
from compressed_array.tools.cli import main

SIZE = 8 * 2**20
X = np.random.default_rng(0).standard_normal((300, 1001))


def run_or_skip(*command):
    if shutil.which(command[0]) is None:
        pytest.skip(f"needs {command[0]}")
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"{command[0]} is not allowed here: {done.stderr.strip()}")
    return done.stdout.strip()


@pytest.fixture(params=[512, 4096])
def device(request, tmp_path):
    (backing := tmp_path / "backing").touch()
    os.truncate(backing, SIZE)
    path = run_or_skip("losetup", "--find", "--show", f"--sector-size={request.param}", backing)
    try:
        assert (capacity(path), sector_size(path)) == (SIZE, min(request.param, 4096))
        yield path
    finally:
        subprocess.run(["losetup", "--detach", path], check=True)


@pytest.mark.parametrize("io", ["direct", "mmap"])
def test_rewriting_for_longer_than_the_device_is_large(device, io):
    with ca.MappedFlashArray.from_array(device, X, io=io) as f:
        for number in range(6):
            f[...] = X + number
            f.flush()
        with pytest.raises(OSError, match="another writer"):
            ca.MappedFlashArray.open(device, "r+")
    assert np.array_equal(ca.load(device), X + 5)
    assert main(["verify", device]) == 0


def test_a_full_device_keeps_the_last_commit(device):
    f = ca.MappedFlashArray.create(device, (3000, 1001), "f8")
    f[:300] = X
    f.flush()
    with pytest.raises(OSError) as caught:
        f[...] = np.tile(X + 1, (10, 1))
    assert caught.value.errno == errno.ENOSPC
    f.close()
    a = ca.load(device)
    assert np.array_equal(a[:300], X) and not a[300:].any()


@pytest.mark.parametrize("device", [8192], indirect=True)
def test_sectors_larger_than_a_header(device):
    with ca.MappedFlashArray.from_array(device, X) as f:
        f[5] = 1
    assert np.array_equal(ca.load(device)[4:6], [X[4], np.ones(1001)])
    with pytest.raises(OSError, match="io='mmap'"):
        ca.MappedFlashArray.open(device, io="direct")


@pytest.mark.parametrize("offset", [0, 70_000, SIZE // 2 + 1, SIZE - 1])
def test_a_device_that_is_not_blank_needs_overwrite(device, offset):
    with open(device, "r+b") as raw:
        raw.seek(offset)
        raw.write(b"x")
    with pytest.raises(FileExistsError, match="not blank"):
        ca.MappedFlashArray.create(device, (3,), "f8")
    with pytest.raises(FileExistsError, match="not blank"):
        ca.save(device, np.ones(3))
    with open(device, "rb") as raw:
        assert raw.read().strip(b"\0") == b"x"
    ca.MappedFlashArray.create(device, (3,), "f8", overwrite=True).close()
    assert ca.load(device).tolist() == [0, 0, 0]


def test_bad_arguments_never_erase_a_device(device):
    ca.save(device, X)
    with pytest.raises(ValueError, match="block_shape"):
        ca.MappedFlashArray.create(device, (3,), "f8", block_shape=(1, 1), overwrite=True)
    assert np.array_equal(ca.load(device), X)


def test_a_mounted_device_is_always_refused(device, tmp_path):
    run_or_skip("mkfs.ext4", "-q", "-b", "4096", "-O", "^has_journal", device)
    (mount := tmp_path / "mount").mkdir()
    run_or_skip("mount", device, mount)
    try:
        with pytest.raises(OSError, match="mounted"):
            ca.MappedFlashArray.create(device, (3,), "f8", overwrite=True)
        # The small file system also gives a disk that really fills up, and is then cleared.
        (ballast := mount / "ballast").write_bytes(bytes(4 * 2**20))
        with ca.MappedFlashArray.from_array(mount / "a.ca", X) as f:
            with pytest.raises(OSError, match="No space"):
                f[...] = X + 1
                f.flush()
            ballast.unlink()
            run_or_skip("sync", "--file-system", mount)
            f[...] = X + 1
        assert np.array_equal(ca.load(mount / "a.ca"), X + 1)
    finally:
        subprocess.run(["umount", "--lazy", mount], check=True)
