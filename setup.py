"""Builds the C extensions. Everything else is in pyproject.toml."""

from pathlib import Path

import cffi
import numpy
import setuptools


def extension(layer, name, header, *flags):
    # Relative, because setuptools refuses absolute sources.
    folder = Path("compressed_array", layer, "native")
    builder = cffi.FFI()
    builder.cdef((folder / header).read_text())
    builder.set_source(
        f"compressed_array.{layer}.{name}",
        f'#include "{header}"',
        sources=sorted(map(str, folder.rglob("*.c"))),
        depends=sorted(map(str, Path("compressed_array").glob("*/native/**/*.h"))),
        include_dirs=[str(folder), numpy.get_include()],
        libraries=["m"],
        # Fused multiply-adds would make results differ between machines.
        extra_compile_args=["-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden", *flags],
        py_limited_api=False,
    )
    return builder


# Without traps, the compiler may compute both sides of a choice, which lets it vectorise.
codec = extension("codecs", "_native", "batch.h", "-fno-trapping-math", "-Wno-psabi")
# Without errno, square roots vectorise.
loops = extension("engine", "_loops", "loops.h", "-fno-math-errno")

if __name__ == "__main__":
    setuptools.setup(cffi_modules=["setup.py:codec", "setup.py:loops"])
