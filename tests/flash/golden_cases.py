"""The arrays in golden/, which are never rewritten. Run this module to add new ones."""

import contextlib
import pickle
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numcodecs
import numpy as np
import xarray as xr

import compressed_array as ca
from compressed_array.outofcore.file.device import Device

FOLDER = Path(__file__).with_name("golden")

# Whole-number arithmetic and one division, so that every machine makes the same values.
_rows, _columns = np.indices((24, 40))
FIELD = (_rows**2 + 3 * _columns * (_rows - 9) + (_rows * 31 + _columns * 17) % 7) / 64 + 1
GAPPY = np.where(_rows == 5, [np.nan, np.inf, 1e20, -np.inf] * 10, FIELD / 3)
RECORD = np.dtype([(("Title", "id"), ">i2"), ("at", "<M8[s]"), ("xy", "<f4", (2,)), ("s", "<U2")])
RECORDS = np.array([(n, n * 1000, (n, -n), f"é{n % 10}") for n in range(30)], RECORD)

# name: (values, storage, the greatest error)
CASES = {
    "raw": (FIELD.astype(">f4"), {"codec": ca.Raw, "block_shape": (16, 16)}, 0),
    "lossless": (FIELD, {"codec": ca.Lossless, "block_shape": (24, 16), "transposed": True}, 0),
    "quantize": (GAPPY, {"tolerance": 1e-3, "block_shape": (16, 32)}, 1e-3),
    "zfp": (GAPPY, {"codec": ca.ZFP(tolerance=1e-2), "block_shape": (16, 32)}, 1e-2),
    "numcodecs": (_rows.astype("<i8"), {"codec": numcodecs.Zlib(5), "block_length": 333}, 0),
    "records": (RECORDS, {"codec": ca.Raw, "block_length": 7}, 0),
    "two_levels": (np.arange(300, dtype="u1"), {"codec": ca.Raw, "block_shape": (2,)}, 0),
    "scalar": (np.array(2.5 - 1j), {}, 0),
    "empty": (np.zeros((0, 3), "<i4"), {}, 0),
}

WITH_FILLS = np.where(_rows % 7 == 3, -999.9, FIELD)
ATTRIBUTES = {"spacing": [0.5, float("inf")], "at": (1, {"id": b"\xff"}), "gain": np.float32(1.5)}


def dataset():
    days = xr.date_range("2000-02-28", periods=24, calendar="360_day", use_cftime=True)
    t = xr.Variable(("time", "x"), GAPPY, ATTRIBUTES, {"dtype": np.dtype("f4")})
    names = np.array([f"é{n}" if n else None for n in range(40)], object)
    coords = {"time": days, "x": np.arange(40).astype("M8[s]"), "name": ("x", names)}
    return xr.Dataset(
        {"t": t, "n": (("x", "time"), _rows.T.astype("<i2")), "crs": 4326}, coords, {"a": 1}
    )


def decayed(a, steps):
    for _ in range(steps):
        a *= 1 - 2**-9
    return a


WAVE = ("wave_u.ca", "wave_before.ca")


def wave(u, before):
    """Take seven steps, three to a commit, or those that are left."""
    return ca.stencil(
        (u, before),
        lambda u, before: ((u[-1, 0] + u[0, 1]) / 2 - before[0, 0], u[0, 0]),
        7,
        probes=[(u, [(5, 5), (9, 30)])],
        plan=ca.StencilPlan(block_shape=(8, 40), time_block=3, inner_shape=(8, 40)),
        resume=isinstance(u, ca.MappedFlashArray),
    )


@contextlib.contextmanager
def opened_wave(folder, mode):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(ca.MappedFlashArray.open(folder / name, mode)) for name in WAVE]


def write_crashed_wave(scratch):
    """Keep the files as they are when the first has had six steps, and the second three."""
    run, crashes = scratch / "run", []
    run.mkdir()
    for name, values in zip(WAVE, (FIELD, FIELD / 2), strict=True):
        ca.MappedFlashArray.from_array(run / name, values, block_shape=(8, 40)).close()

    def crash(device):
        crashes.append(shutil.copytree(run, scratch / str(len(crashes))))

    with opened_wave(run, "r+") as fields, mock.patch.object(Device, "sync", crash):
        wave(*fields)
    for crashed in crashes:
        with opened_wave(crashed, "r") as fields:
            done = [f._store.metadata.get("stencil", {}).get("steps_done") for f in fields]
        if done == [6, 3]:
            shutil.copytree(crashed, FOLDER, dirs_exist_ok=True)
            return


def write_missing():
    FOLDER.mkdir(exist_ok=True)
    cases = CASES | {"sz": (GAPPY, {"codec": ca.SZ(tolerance=1e-2)}, 1e-2)}
    for name, (values, storage, _) in cases.items():
        if not (path := FOLDER / f"{name}.ca").exists():
            ca.MappedFlashArray.from_array(path, values, **storage).close()
    if not (path := FOLDER / "sparse.ca").exists():
        ca.save(path, ca.full((10**6, 10**6), -7, "<i2", block_shape=(10, 10)))
        with ca.MappedFlashArray.open(path, "r+") as f:
            for value in (1, 2, 3):
                f[999_999, value] = value
                f.flush()
    kept = ca.CompressedArray(WITH_FILLS, tolerance=0.25)
    if not (path := FOLDER / "kept.pickle").exists():
        path.write_bytes(pickle.dumps(kept, 4))
        ca.save(FOLDER / "kept.ca", kept)
    if not (path := FOLDER / "grown.ca").exists():
        with ca.MappedFlashArray.create(path, (0, 40), block_shape=(32, 16)) as f:
            f.attrs.update(ATTRIBUTES)
            f.append(FIELD)
    if not (path := FOLDER / "dataset.ca").exists():
        ds = dataset()
        ds.isel(time=slice(20)).ca.save(path, {"t": 1e-3}, block_shape={"time": 16})
        ds.isel(time=slice(20, None)).ca.save(path, append_dim="time")
    if not (path := FOLDER / "rewritten.pickle").exists():
        rewritten = decayed(ca.CompressedArray(FIELD, tolerance=0.125), 40)
        path.write_bytes(pickle.dumps(rewritten, 4))
        ca.save(FOLDER / "rewritten.ca", rewritten)
    if not (path := FOLDER / "uneven.pickle").exists():
        uneven = ca.CompressedArray(FIELD, tolerance=0.125)
        uneven[:, 7] *= 1e-6
        path.write_bytes(pickle.dumps(uneven, 4))
        ca.save(FOLDER / "uneven.ca", uneven)
    if not (FOLDER / WAVE[0]).exists():
        with tempfile.TemporaryDirectory() as scratch:
            write_crashed_wave(Path(scratch))


if __name__ == "__main__":
    write_missing()
