"""Which format a file has, and which a new file's name asks for."""

from pathlib import Path

from ...array.suffixes import promised_format
from ...outofcore.file.device import PathLike
from ...outofcore.file.layout import HEADER_SLOT, MAGIC
from . import netcdf_classic

FORMATS = ("ca", "npy", "raw", "zarr", "hdf5", "netcdf")
"""Those that can be written."""

ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")

_BY_SUFFIX = {
    ".npy": "npy",
    ".zarr": "zarr",
    **dict.fromkeys((".raw", ".bin", ".dat"), "raw"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), "hdf5"),
    **dict.fromkeys((".nc", ".nc4", ".cdf", ".netcdf"), "netcdf"),
}
# The first bytes say which library to ask, even if it isn't installed.
_BY_SIGNATURE = {
    "ca": (MAGIC,),
    "npy": (b"\x93NUMPY",),
    "netcdf": netcdf_classic.MAGICS,
    "zip": (b"PK\x03\x04", b"PK\x05\x06"),
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "gzip": (b"\x1f\x8b\x08",),
    "bz2": tuple([b"BZh%d1AY&SY" % level for level in range(1, 10)]),
    "lzma": (b"\xfd7zXZ\0",),
}
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# HDF5 allows a user's block first, as in MATLAB's files.
_HDF5_OFFSETS = (0, *[512 << doublings for doublings in range(12)])


def format_of(path: PathLike) -> str:
    """Return a file's format, going by its content. netCDF-4 is "hdf5"; the unknown is "raw"."""
    path = Path(path).expanduser()
    if path.is_dir():
        if not any((path / name).exists() for name in ZARR_METADATA):
            raise ValueError(f"{path} is a folder, but not a Zarr array or group")
        return "zarr"
    if path.exists() and not (path.is_file() or path.is_block_device()):
        raise ValueError(f"{path} is neither a regular file nor a block device")
    with path.open("rb") as file:
        start = file.read(_HDF5_OFFSETS[-1] + len(_HDF5_SIGNATURE))
    if start.startswith(MAGIC, HEADER_SLOT):
        return "ca"
    for kind, signatures in _BY_SIGNATURE.items():
        if start.startswith(signatures):
            return kind
    return "hdf5" if any(start.startswith(_HDF5_SIGNATURE, at) for at in _HDF5_OFFSETS) else "raw"


def is_ours(path: PathLike) -> bool:
    """Return whether `path` can be read, and begins as our files do."""
    try:
        return not Path(path).is_dir() and format_of(path) == "ca"
    except (OSError, ValueError):
        return False


def format_for(path: str) -> str:
    """Return the format that a new file's suffix asks for; ours, if it asks for none."""
    if kind := _BY_SUFFIX.get(Path(path).suffix.lower()):
        return kind
    if promised := promised_format(path):
        raise ValueError(
            f"the name {path} promises a {promised} file, which can't be written; use .ca, .npy, "
            ".raw, .zarr, .h5 or .nc, or choose the format with --to"
        )
    return "ca"
