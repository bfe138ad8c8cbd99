"""The programs' means and worst cases, beside their targets."""

import os

from ..harness import MIB, Comparison, Row, speed_rows
from .catalogue import PROGRAMS
from .measuring import Setting, compare

SPARE_BYTES = 64 * MIB
WHOLE_PROGRAMS = ("wave_3d", "cg_poisson", "frame_correction", "frame_tracking")


def names_for(setting):
    return [name for name, program in PROGRAMS.items() if program.smooth or not setting.tolerance]


def measure(name, setting):
    theirs, ours = compare(name, setting)
    return Comparison(name, ours.seconds, theirs.seconds, ours.peak, theirs.peak, ours.finished)


def summary(comparisons, setting):
    """Yield the rows for one setting's comparisons."""
    title = f"{setting.size} programs, {'with a tolerance' if setting.tolerance else 'lossless'}"
    title += ", in an eighth of their data" * setting.eighth
    mean, worst = (0.8, 0.3) if setting.threads == 1 else (1.0, 0.3)
    if setting.tolerance:
        mean = worst = None
    yield from speed_rows(title, comparisons, mean, worst, setting.threads)

    whole = [each for each in comparisons if each.name in WHOLE_PROGRAMS]
    if whole and setting.size == "large" and setting.threads > 1 and not setting.eighth:
        yield from speed_rows(f"{title}: wave, CG, frames", whole, 1.5, 0.7, setting.threads)

    def excess(each):
        return max(each.our_peak - SPARE_BYTES, 0) / max(each.their_peak, MIB)

    if setting.size == "large":
        biggest = max(comparisons, key=excess)
        limit = 1 / 3 if setting.tolerance else 1.1
        name, detail = f"{title}: worst peak memory less 64 MiB", f"{biggest.name}, {biggest.peaks}"
        yield Row(name, excess(biggest), "x NumPy's", None, limit, setting.threads, detail)


def run():
    cores = len(os.sched_getaffinity(0))
    for setting in (
        Setting("small"),
        Setting("small", threads=cores),
        Setting("large"),
        Setting("large", threads=cores),
        Setting("large", eighth=True),
        Setting("large", tolerance=True),
    ):
        yield from summary([measure(name, setting) for name in names_for(setting)], setting)
