"""Dask, xarray, the array API, IPython display and plots."""
