"""Make the scoreboard; or, given topics, print their rows beside their targets."""

import argparse
import importlib
import subprocess
import sys

TOPICS = (
    "programs",
    "statements",
    "arrays",
    "long_runs",
    "codecs",
    "lossless",
    "bounded_peers",
    "bounded",
    "stencil",
    "acoustic",
    "matmul",
    "linalg",
    "filters",
    "datasets",
    "flash",
    "cluster",
    "display",
)


def print_rows(topic):
    for row in importlib.import_module(f"benchmarks.{topic}").run():
        threads = f"[{row.threads} thread{'s' * (row.threads > 1)}] " if row.threads else ""
        print(f"{threads}{row}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("topics", nargs="*", metavar="TOPIC", help=", ".join(TOPICS))
    add("--quick", action="store_true", help="try the scoreboard, small, in a temporary folder")
    add("--minutes", type=float, help="leave out what the scoreboard hasn't measured by then")
    add("--redraw", action="store_true", help="write the scoreboard again from its saved results")
    options = parser.parse_args()
    if unknown := set(options.topics) - set(TOPICS):
        parser.error(f"no topic {unknown.pop()!r}; choose from {', '.join(TOPICS)}")
    if options.topics and (options.quick or options.minutes or options.redraw):
        parser.error("those options are the scoreboard's, and don't apply to a topic")
    if len(options.topics) == 1:
        return print_rows(options.topics[0])
    if options.topics:  # each in a new process, whose memory has no history
        command = [sys.executable, "-m", "benchmarks"]
        return max(abs(subprocess.call([*command, topic])) for topic in options.topics)

    from .scoreboard import running

    if options.redraw:
        return running.publish(running.ROOT) or 0
    return running.run(options.minutes or 14.5, options.quick) or 0


if __name__ == "__main__":
    sys.exit(main())
