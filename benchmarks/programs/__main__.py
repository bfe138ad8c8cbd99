"""Run ordinary NumPy programs with one line changed, beside NumPy, and check their values."""

import argparse
import sys
import traceback

from .catalogue import PROGRAMS
from .measuring import TIMEOUTS, Setting
from .scoring import measure, names_for, summary


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.programs", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=", ".join(PROGRAMS))
    add("--size", choices=TIMEOUTS, default="small")
    add("--tolerance", action="store_true", help="the smooth programs, at 1e-3 of the range")
    add("--eighth", action="store_true", help="set `memory` to an eighth of the data")
    add("--threads", type=int, default=1, help="for us and for BLAS")
    add("--cpu-time", action="store_true", help="for a busy machine; hides what threads gain")
    add("--timeout", type=float, help=f"seconds for one run; by default {TIMEOUTS}")
    arguments = vars(parser.parse_args())
    names = arguments.pop("names")
    setting = Setting(**arguments)
    available = names_for(setting)
    if unknown := [name for name in names if name not in available]:
        kind = "smooth program" if setting.tolerance else "program"
        parser.error(f"no {kind} {unknown[0]!r}; choose from {', '.join(available)}")

    comparisons, failed = [], []
    for name in names or available:
        try:
            comparisons.append(measure(name, setting))
            print(comparisons[-1], flush=True)
        except Exception:
            traceback.print_exc()
            print(f"{name:24}FAILED", flush=True)
            failed.append(name)
    if comparisons:
        print("", *summary(comparisons, setting), sep="\n")
    return f"failed, and left out of the means: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
