"""The options that say which array of a file a command reads."""

import argparse
import re

import numpy as np

INPUT_HELP = "a compressed-array, .npy, .npz, Zarr, HDF5, netCDF, TIFF or raw file"


def parse_shape(text: str) -> tuple[int, ...]:
    """Return the lengths in "4,5", "4x5", "(4, 5)" or "4 5", for argparse."""
    lengths = re.split(r"\s*[,xX]\s*|\s+", text.strip("()[] ,"))
    if not all(length.isdecimal() for length in lengths):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape; write one like 100,200,50")
    return tuple(map(int, lengths))


def _parse_dtype(text: str) -> str:
    """Accept names such as FLOAT32 in any case. In a code such as "U4", case has a meaning."""
    return text.lower() if len(text) > 3 and text.lower() in np.sctypeDict else text


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--variable`, `--shape` and `--dtype`, which `open_array` takes."""
    parser.add_argument("--variable", help="which array of a file that has several")
    parser.add_argument("--shape", type=parse_shape, help="of raw binary input, such as 100,200,50")
    parser.add_argument(
        "--dtype", type=_parse_dtype, help="of raw binary input, such as float32 or '>f8'"
    )
