"""Measure the whole scoreboard, and write it into a checkout's docs."""

import importlib.metadata
import json
import platform
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from compressed_array._options import current_options
from compressed_array.codecs import streams

from ..programs import PROGRAMS
from . import picture, report
from .measuring import Session

ROOT = Path(__file__).parents[2]
RESULTS = "docs/reference/scoreboard.json"
LIBRARIES = "NumPy", "Blosc2", "Zarr", "Dask", "Devito", "xarray"
QUICK_SHRINK, QUICK_EVERY = 16, 10


def _setting():
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores, memory = current_options().threads, psutil.virtual_memory().total / 2**30
    versions = [f"{name} {importlib.metadata.version(name)}" for name in LIBRARIES]
    describe = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    commit = subprocess.run(describe, cwd=ROOT, text=True, capture_output=True).stdout.strip()
    return {
        "machine": f"{cores} core{'s' * (cores > 1)} of {name[1] if name else platform.machine()}, "
        f"with {memory:.0f} GiB ({streams.PATH} codecs)",
        "versions": ", ".join([f"Python {platform.python_version()}", *versions]),
        "commit": commit or "unknown",
    }


def _copy_of_pages():
    root = Path(tempfile.mkdtemp(prefix="scoreboard-"))
    shutil.copy(ROOT / "README.md", root)
    shutil.copytree(ROOT / "docs", root / "docs")
    return root


def publish(root):
    """Write the tables and the picture from the saved results; return what they lack."""
    results = json.loads((root / RESULTS).read_text())
    report.write(results, root)
    picture.draw(results, root / report.PICTURE)
    print(f"Wrote README.md, {report.PAGE} and {report.PICTURE} in {root}")
    return report.missing(results)


def run(minutes, quick=False):
    """Measure and publish. A measurement that fails, or finds the time up, is named as missing."""
    root, results = _copy_of_pages() if quick else ROOT, _setting()
    names = list(PROGRAMS)[:: QUICK_EVERY if quick else 1]
    with tempfile.TemporaryDirectory() as folder:
        deadline, shrink = time.monotonic() + 60 * minutes, QUICK_SHRINK if quick else 1
        session = Session(results, Path(folder), current_options().threads, deadline, shrink)
        for step in session.steps(names):
            step()
            (root / RESULTS).write_text(json.dumps(results, indent=1) + "\n")
    return publish(root)
