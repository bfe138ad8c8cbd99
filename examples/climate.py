"""240 years of modelled air temperature: compress, analyse, save, extend, reopen and plot.

The data are the UK Met Office's, from the package iris-sample-data (Open Government Licence).
It needs the extras `demo` and `plot`, and writes air.ca and warming.png in the present folder.
"""

from pathlib import Path

import iris_sample_data
import xarray as xr
from matplotlib.figure import Figure

import compressed_array as ca

RECORD = Path(iris_sample_data.path, "A1B_north_america.nc")


def warming(air):
    """Return the mean anomaly of each decade, and the trend at each point in kelvin a century."""
    anomaly = air - air.sel(time=slice("1961", "1990")).mean("time")
    decades = anomaly.rolling(time=10, center=True).mean().mean(["latitude", "longitude"])
    by_year = anomaly.assign_coords(time=air.time.dt.year).sel(time=slice(2000, None))
    return decades, 100 * by_year.polyfit("time", 1).polyfit_coefficients.sel(degree=1, drop=True)


if __name__ == "__main__":
    with xr.open_dataset(RECORD) as file:
        advice = ca.advise(file, lossy=True)
        print(advice)
        past = file.sel(time=slice(None, "1999")).ca.compress(codec=advice.codecs)
        past.ca.save("air.ca")
        file.sel(time=slice("2000", None)).ca.save("air.ca", append_dim="time")
        _, exact_trend = warming(file.air_temperature)

    with xr.open_dataset("air.ca") as climate:
        decades, trend = warming(climate.air_temperature)
        print(f"\n{climate.sizes['time']} years, at a ratio of {climate.ca.compression_ratio:.1f}")

    error = float(abs(trend - exact_trend).max())
    assert error < 0.02
    print(f"warming of {float(trend.mean()):.2f} K a century from 2000, within {error:.3f}")

    figure = Figure((10, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(decades.time.dt.year, decades)
    left.set(xlabel="year", ylabel="K above 1961 to 1990")
    trend.plot(ax=right, cbar_kwargs={"label": "K a century"})
    figure.savefig("warming.png")
