"""Masked statistics of a synthetic record of monthly sea temperatures."""

import numpy as np

import compressed_array as ca

MISSING = 1e20


def synthetic_record(years, rows, columns):
    """Return temperatures by month, latitude and longitude, with a fill value over land."""
    month, y, x = np.ogrid[: 12 * years, -1.5 : 1.5 : rows * 1j, 0 : 6.3 : columns * 1j]
    sea = 28 * np.cos(y) + 3 * y * np.sin(month * np.pi / 6) + np.sin(x + month) + 0.002 * month
    return np.where(np.sin(2 * x) * np.cos(3 * y) > 0.6, MISSING, sea)


def summarize(sst):
    """Return the warming a year, the share of warm spells, and the spread at each latitude."""
    sst[sst == MISSING] = np.nan
    ocean = ~np.isnan(sst[0])
    by_month = sst.reshape(-1, 12, *sst.shape[1:])
    anomaly = (by_month - by_month.mean(axis=0)).reshape(sst.shape)

    weights = np.cos(np.linspace(-1.5, 1.5, sst.shape[1]))[:, None] * ocean
    global_mean = np.nansum(anomaly * weights, axis=(1, 2)) / weights.sum()
    warming = np.polyfit(np.arange(len(sst)) / 12, global_mean, 1)[0]
    warm_share = np.count_nonzero(anomaly > 0.5) / (ocean.sum() * len(sst))
    return warming, warm_share, np.nanstd(anomaly, axis=(0, 2))


if __name__ == "__main__":
    record = synthetic_record(10, 90, 180)
    sst = ca.CompressedArray(record, tolerance=1e-3)  # the one changed line

    warming, warm_share, spread = summarize(sst)
    for ours, numpys in zip((warming, warm_share, spread), summarize(record), strict=True):
        assert np.allclose(ours, numpys, atol=1e-3)
    sst.flush()
    print(f"warming {warming:.4f} K a year, warm spells {warm_share:.1%}")
    print(f"{sst.nbytes:,} bytes held in {sst.compressed_nbytes:,}")
