"""Dask's own operations give on compressed chunks what they give on ndarrays."""

import contextlib

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import compressed_array as ca
from tests import kit
from tests.kit import assert_same, sample


def assigned(d, key, value):
    d = d.copy()
    d[key] = value
    return d


def stored(d):
    target = ca.zeros(d.shape, block_shape=(5, 5))
    da.store(d, target)
    return target


NAMES = {"np": np, "ca": ca, "da": da, "xr": xr, "assigned": assigned, "stored": stored}
REDUCTIONS = (
    "sum prod mean std var min max any all argmin argmax nansum nanmean nanstd nanmin nanargmax"
)
OPERATIONS = [
    *(f"da.{name}(d, axis={axis})" for name in REDUCTIONS.split() for axis in (None, 1)),
    *"""
    d * 1e-9 + np.sin(d) ** 2
    d - d.mean(axis=0)
    d + np.arange(10)
    d + da.ones(10, chunks=3)
    ca.ones(10) - d
    d * ca.ones(10)
    np.where(d > 0, d, 0.125)
    divmod(d, 4)[1]
    d.astype("f4").clip(-2, 3).round()
    (d * 1j).imag
    d.view("i8")
    d.T
    d[1:9:2, ::-1]
    d[3]
    d[3, 4]
    d[:, [7, 0, 3]][None]
    d[d[:, 0] > 0]
    d[d > 0]
    d[da.arange(3, chunks=2)]
    d.vindex[[0, 7, 3], [9, 1, 1]]
    assigned(d, np.s_[2:7, 3], 4)
    assigned(d, d > 0, 4)
    d.rechunk((5, 3))
    d.reshape(2, 6, 10)
    d.ravel()
    da.concatenate([d, d + 0.125, da.ones((2, 10))]).rechunk(7)
    da.stack([d, d], axis=1)
    da.block([[d, d]])
    da.roll(d, 3, 0)
    da.pad(d, 2, "reflect")
    da.pad(d, 2, constant_values=0.125)
    da.pad(d, 2, "mean")
    da.pad(d, 2, "linear_ramp")
    da.tile(d, 2)
    da.repeat(d, 2, axis=0)
    da.broadcast_to(d, (2, 12, 10))
    da.diagonal(d)
    da.diag(d[0])
    da.tril(d)
    da.diff(d)
    da.gradient(d, axis=0)
    da.insert(d, [2], 0.125, axis=0)
    d.cumsum(axis=0)
    d.cumsum(axis=0, method="blelloch")
    d.topk(2)
    d.argtopk(1, axis=0)
    da.moment(d, 3)
    da.median(d, axis=0)
    da.nanmedian(d, axis=0)
    da.quantile(d, 0.3, axis=1)
    da.nanquantile(d, 0.3, axis=1)
    da.percentile(d.ravel(), [25, 50])
    da.average(d, axis=0, weights=abs(d) + 1)
    da.cov(d)
    da.histogram(d, bins=4, range=(-9, 9))[0]
    da.bincount(abs(d).astype(int).ravel())
    da.unique(d)
    da.unique(d, return_counts=True)[1]
    da.isin(d, [1, 2])
    da.argwhere(d > 0)
    da.count_nonzero(d)
    da.digitize(d, [0, 2])
    da.searchsorted(da.arange(-9, 9, chunks=5), d)
    da.coarsen(np.mean, d, {0: 2, 1: 2})
    da.apply_along_axis(np.sort, 0, d)
    da.lib.stride_tricks.sliding_window_view(d, 3, axis=0).mean(-1)
    d.map_overlap(lambda c: c + np.roll(c, 1, 0), depth=1, boundary="periodic")
    d.map_overlap(lambda c: c + np.roll(c, 1, 0), depth=1, boundary=0.125)
    d.map_overlap(lambda c: c + np.roll(c, 1, 0), depth=1, boundary="reflect")
    d @ d.T
    d.dot(d[0])
    da.tensordot(d, d, axes=2)
    da.einsum("ij,kj->ik", d, d)
    da.outer(d[0], d[1])
    da.linalg.norm(d)
    da.linalg.svd(d.rechunk((6, -1)))[1]
    da.linalg.qr(d.rechunk((12, -1)))[1]
    da.linalg.solve(d[:8, :8].rechunk(4), d[:8, 9].rechunk(4))
    da.linalg.cholesky((d @ d.T + 9 * da.eye(12)).rechunk(4))
    da.fft.fft(d.rechunk((4, -1)))
    da.zeros_like(d) + 0.125
    da.full_like(d, 0.125)
    da.ma.masked_less(d, 0).sum(axis=0)
    da.ma.masked_array(d, d > 3).mean()
    da.random.default_rng(0).permutation(d)
    stored(d)
    xr.DataArray(d).rolling(dim_0=3).mean().data
    xr.DataArray(d).weighted(xr.DataArray(abs(d))).mean("dim_0").compute().data
    """.strip().split("\n    "),
]


@pytest.mark.parametrize("units", [contextlib.nullcontext, kit.tiny_units], ids=["small", "large"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_as_on_ndarrays(operation, units):
    x = sample((12, 10))
    expected = eval(operation, NAMES, {"d": da.from_array(x, (4, 6))})
    with units():
        a = ca.CompressedArray(x, tolerance=0.25, block_shape=(2, 3))
        actual = eval(operation, NAMES, {"d": ca.to_dask(a, (4, 6))})
        assert type(actual) is type(expected) or isinstance(actual, ca.CompressedArray)
        assert_same(np.asarray(actual), np.asarray(expected), rtol=1e-9, atol=1e-12)
