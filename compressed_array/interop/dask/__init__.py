"""Dask arrays of compressed chunks. Importing these modules doesn't import Dask."""
