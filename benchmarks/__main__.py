"""The scoreboard: run topics, each in a new process, and rewrite their rows in the manual."""

import argparse
import importlib
import subprocess
import sys
from pathlib import Path

TOPICS = (
    "codecs",
    "lossless",
    "reductions",
    "arrays",
    "programs",
    "statements",
    "long_runs",
    "matmul",
    "linalg",
    "flash",
    "stencil",
    "filters",
    "bounded",
    "datasets",
    "cluster",
    "display",
    "peers",
)
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
HEADER = "| topic | measurement | threads | result | target | detail |\n|---|---|---|---|---|---|\n"


def table_line(topic, row):
    verdict = row.target if row.met else f"**missed:** {row.target}"
    name, detail = (text.replace("*", r"\*") for text in (row.name, row.detail))
    return f"| {topic} | {name} | {row.threads or ''} | {row.result} | {verdict} | {detail} |\n"


def measure(topic):
    lines = []
    for row in importlib.import_module(f"benchmarks.{topic}").run():
        lines.append(table_line(topic, row))
        print(lines[-1], end="", flush=True)
    before, table = PAGE.read_text().split(HEADER)
    lines += [line for line in table.splitlines(True) if not line.startswith(f"| {topic} |")]
    lines.sort(key=lambda line: TOPICS.index(line.split()[1]))
    PAGE.write_text(before + HEADER + "".join(lines))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(TOPICS))
    topics = parser.parse_args().topics or TOPICS
    if unknown := set(topics) - set(TOPICS):
        parser.error(f"no topic {unknown.pop()!r}; choose from {', '.join(TOPICS)}")
    if len(topics) == 1:
        return measure(topics[0])
    statuses = [subprocess.call([sys.executable, "-m", "benchmarks", topic]) for topic in topics]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
