"""Builds the C extensions. Everything else is in pyproject.toml."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cffi
import numpy
import setuptools
from setuptools.command.build_ext import build_ext


class BuildOnAllCores(build_ext):
    """setuptools compiles an extension's files one after another, even with --parallel."""

    def build_extensions(self):
        in_turn = self.compiler.compile

        def at_once(sources, **settings):
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda source: in_turn([source], **settings)[0], sources))

        self.compiler.compile = at_once
        super().build_extensions()


def options(layer, *flags):
    # Relative, because setuptools refuses absolute sources.
    folder = Path("compressed_array", layer, "native")
    return {
        "sources": sorted(map(str, folder.rglob("*.c"))),
        "depends": sorted(map(str, Path("compressed_array").glob("*/native/**/*.h"))),
        "include_dirs": [str(folder), numpy.get_include()],
        "libraries": ["m"],
        # Fused multiply-adds would make results differ between machines.
        "extra_compile_args": ["-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden", *flags],
        "py_limited_api": False,
    }


codec = cffi.FFI()
codec.cdef(Path("compressed_array/codecs/native/batch.h").read_text())
# Without traps, the compiler may compute both sides of a choice, which lets it vectorise.
codec.set_source(
    "compressed_array.codecs._native",
    '#include "batch.h"',
    **options("codecs", "-fno-trapping-math", "-Wno-psabi"),
)
engine = setuptools.Extension("compressed_array.engine._engine", **options("engine"))

if __name__ == "__main__":
    setuptools.setup(
        cffi_modules=["setup.py:codec"],
        ext_modules=[engine],
        cmdclass={"build_ext": BuildOnAllCores},
    )
