"""Builds the C codec. Everything else is in pyproject.toml."""

from pathlib import Path

import cffi
import numpy
import setuptools

# Relative, because setuptools refuses absolute sources.
FOLDER = Path("compressed_array", "codecs", "native")

builder = cffi.FFI()
builder.cdef((FOLDER / "batch.h").read_text())
builder.set_source(
    "compressed_array.codecs._native",
    '#include "batch.h"',
    sources=sorted(map(str, FOLDER.glob("*.c"))),
    depends=sorted(map(str, FOLDER.glob("*.h"))),
    include_dirs=[str(FOLDER), numpy.get_include()],
    libraries=["m"],
    # Fused multiply-adds would make sums differ between machines. Without traps, the compiler may
    # compute both sides of a choice, which lets it vectorise.
    extra_compile_args=[
        "-O3",
        "-g0",
        "-ffp-contract=off",
        "-fno-trapping-math",
        "-fvisibility=hidden",
    ],
    py_limited_api=False,
)

if __name__ == "__main__":
    setuptools.setup(cffi_modules=["setup.py:builder"])
