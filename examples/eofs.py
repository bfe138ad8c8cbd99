"""The empirical orthogonal functions (EOFs) of equatorial sea temperatures.

The data are the UK Met Office's OSTIA analysis, from `iris-sample-data`: the `demo` extra.
"""

from pathlib import Path

import iris_sample_data
import numpy as np
import xarray as xr

import compressed_array as ca


def eofs(sst, latitudes, count=3):
    """Return the leading patterns, their series in time, and their shares of the variance."""
    ocean = ~np.isnan(sst[0])
    weighted = sst * np.sqrt(np.cos(np.radians(latitudes)))[:, None]
    record = weighted[:, ocean]

    # Take out the mean, the trend, and the yearly and half-yearly cycles at each place.
    years = np.arange(len(record)) / 12
    cycles = [wave(2 * np.pi * k * years) for k in (1, 2) for wave in (np.sin, np.cos)]
    regular = np.column_stack([np.ones_like(years), years, *cycles])
    anomaly = record - regular @ np.linalg.lstsq(regular, record)[0]

    series, sizes, modes = np.linalg.svd(anomaly, full_matrices=False)
    patterns = np.full((count, *ocean.shape), np.nan)
    patterns[:, np.asarray(ocean)] = modes[:count]
    return patterns, series[:, :count] * sizes[:count], sizes[:count] ** 2 / np.sum(sizes**2)


if __name__ == "__main__":
    field = xr.load_dataset(Path(iris_sample_data.path, "ostia_monthly.nc")).surface_temperature
    latitudes = field.latitude.values
    sst = ca.CompressedArray(field.values, tolerance=0.01)  # kelvin

    with ca.options(memory="1MiB"):  # less than the record, to show that it needn't fit
        patterns, series, shares = eofs(sst, latitudes)
    dense_patterns, _, dense_shares = eofs(field.values, latitudes)
    assert np.allclose(shares, dense_shares, atol=1e-3)
    assert np.allclose(abs(patterns), abs(dense_patterns), atol=1e-3, equal_nan=True)

    for number, (pattern, share) in enumerate(zip(patterns, shares, strict=True), 1):
        east = field.longitude.values[np.nanargmax(abs(pattern)) % pattern.shape[1]]
        month = field.time.dt.strftime("%B %Y").values[np.argmax(abs(series[:, number - 1]))]
        print(f"EOF {number}: {share:.0%} of the variance, strongest at {east:.0f}°E in {month}")
    print(f"{sst.nbytes:,} bytes held in {sst.compressed_nbytes:,}")
