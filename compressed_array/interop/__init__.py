"""Dask, xarray, IPython display and plots."""
