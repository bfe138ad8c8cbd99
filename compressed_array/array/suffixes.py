"""File names that promise another format than ours."""

import os
from pathlib import Path

from .._warnings import warn
from ..outofcore.file.device import PathLike

_OF_OTHER_FORMATS = frozenset(
    """
    npy npz zarr n5 h5 hdf hdf4 hdf5 he5 nc nc3 nc4 cdf netcdf grib grib2 grb grb2 mat fits fit fts
    csv tsv txt json xml xls xlsx parquet feather arrow pkl pickle joblib pt pth safetensors
    tif tiff png jpg jpeg jp2 gif bmp webp exr pdf svg mp4 avi wav nii dcm mrc nrrd mha mhd czi
    vtk vti sgy segy b2nd zfp sz zip tar tgz gz bz2 xz zst lz4 7z
    """.split()  # noqa: SIM905
)


def promised_format(path: PathLike) -> str | None:
    """Return the suffix of `path` if it is that of a well-known other format."""
    suffix = Path(os.fsdecode(path)).suffix.lower()
    return suffix if suffix[1:] in _OF_OTHER_FORMATS else None


def warn_of_name(path: PathLike) -> None:
    """Say so if a file of ours is about to get another format's name."""
    if suffix := promised_format(path):
        warn(
            f"{os.fsdecode(path)} gets compressed-array's own format, not {suffix}: name it .ca, "
            "or change formats with `compressed-array convert`",
            UserWarning,
        )
