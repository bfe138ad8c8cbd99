"""A small dataset with a bit of everything."""

import numpy as np
import pandas as pd
import xarray as xr


def weather(days=40, start="2001-01-01", seed=0):
    rng = np.random.default_rng(seed)
    shape, dims = (days, 12, 18), ("time", "lat", "lon")
    t = 280 + 9 * np.sin(np.arange(days) / 9)[:, None, None] + rng.normal(size=shape)
    t[:, :2, :3] = np.nan
    t[rng.random(shape) < 0.02] = np.nan
    return xr.Dataset(
        {
            "t": (dims, t.astype("f4"), {"units": "K", "range": np.array([200.0, 330.0])}),
            "rain": (dims, rng.gamma(0.4, 3e-5, shape)),
            "count": (("lat", "time"), rng.integers(0, 99, (12, days), "i2")),
            "land": (dims[1:], np.arange(12 * 18).reshape(12, 18) % 5 < 2),
            "crs": ((), np.int32(4326), {"name": "WGS 84"}),
        },
        {
            "time": pd.date_range(start, periods=days),
            "lat": ("lat", np.linspace(55, -55, 12), {"units": "degrees_north"}),
            "lon": np.arange(18) * 20.0,
            "zone": ("lat", [f"zone é{n}" for n in range(12)]),
        },
        {"title": "Weather", "version": 3},
    )
