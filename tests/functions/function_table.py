"""Writes docs/reference/numpy-functions.md: `python -m tests.functions.function_table`."""

import importlib
import operator
from pathlib import Path

import numpy as np
from numpy.testing.overrides import get_overridable_numpy_array_functions

from compressed_array.functions import table

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "numpy-functions.md"
RELEASE = "NumPy " + ".".join(np.__version__.split(".")[:2]) + " "

MODULES = ("fft", "linalg", "strings", "char", "lib.recfunctions", "lib.scimath", "polynomial")
MEANINGS = {
    "metadata": "Reads no values.",
    "view": "Returns a view that writes through, wherever NumPy does.",
    "blockwise": "Works a tile at a time, inside the memory budget.",
    "dense, then compressed": "With `like=`, NumPy builds the array, which is then compressed.",
    "dense": "Runs NumPy's own code on a dense copy, and writes any change back.",
}


def overridable():
    """Return every function that dispatches, by its name under `numpy`."""
    for module in MODULES:
        importlib.import_module(f"numpy.{module}")
    found = {}
    for function in get_overridable_numpy_array_functions():
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        name = name.replace("_scimath_impl", "scimath")  # as NumPy 2.1 names it
        # A constructor that takes `like=` is listed twice; handlers get the public one.
        found[name] = function if "." in name else operator.attrgetter(name)(np)
    return dict(sorted(found.items()))


def render():
    groups = {kind: {} for kind in MEANINGS}
    for name, function in overridable().items():
        kind = table.FUNCTIONS[function].kind if function in table.FUNCTIONS else "dense"
        module, _, short = f"numpy.{name}".rpartition(".")
        groups[kind].setdefault(module, []).append(f"`{short.lstrip('_')}`")
    gufuncs = ", ".join(sorted(f"`{ufunc.__name__}`" for ufunc in table.GUFUNCS))
    methods = ", ".join(sorted(f"`{name}`" for name in table.UFUNC_METHODS if name[0] != "_"))
    lines = [
        "# NumPy functions",
        "",
        f"How each function that {RELEASE}lets an array override runs on a compressed array.",
        "[Compatibility](numpy.md) covers result types, the dense fallback and the arguments that",
        "lead to it. `python -m tests.functions.function_table` generates this page.",
        "",
        "## Ufuncs",
        "",
        f"Every elementwise ufunc is deferred and fused. Its methods {methods}",
        f"run blockwise, as do {gufuncs}.",
    ]
    for kind, modules in groups.items():
        lines += ["", f"## {kind.capitalize()}", "", MEANINGS[kind], ""]
        lines += ["| Module | Functions |", "|---|---|"]
        lines += [f"| `{name}` | {', '.join(modules[name])} |" for name in sorted(modules)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
