"""A run's results as the tables of the README and of the scoreboard's page."""

import re
import statistics

from ..harness import MIB, Comparison

MEASURED = re.compile(r"(?<=<!-- measured: begin -->\n).*?(?=<!-- measured: end -->)", re.S)
PICTURE = "docs/images/scoreboard.png"
PAGE = "docs/reference/scoreboard.md"
KINDS = {
    "large, lossless": ("large", "ours"),
    "large, with a tolerance": ("large", "lossy"),
    "small, lossless": ("small", "ours"),
}


def _is_measured(*entries):
    return all("seconds" in entry for entry in entries)


def comparisons(results, kind):
    section, contender = KINDS[kind]
    found = []
    for name, entries in results.get(section, {}).items():
        ours, theirs = entries.get(contender, {}), entries.get("NumPy", {})
        if _is_measured(ours, theirs):
            figures = (entry[key] for key in ("seconds", "peak") for entry in (ours, theirs))
            found.append(Comparison(name, *figures, ours["finished"]))
    return found


def share(comparison):
    return max(comparison.our_peak, MIB) / max(comparison.their_peak, MIB)


def _figure(value):
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def _table(*rows):
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def _programs_row(kind, found):
    def speed(*of):
        figure = _figure(statistics.geometric_mean(each.speed for each in of))
        return figure if all(each.finished for each in of) else f"under {figure}"

    by_speed, shares = sorted(found, key=lambda each: each.speed), sorted(map(share, found))
    ours = statistics.fmean(each.our_peak for each in found) / MIB
    theirs = statistics.fmean(each.their_peak for each in found) / MIB
    extremes = [f"{_figure(each)}x" for each in (shares[0], shares[-1])]
    return [
        f"{len(found)} {kind}",
        f"**{speed(*found)}x**",
        *(f"{speed(each)}x" for each in (by_speed[-1], by_speed[0])),
        f"**{ours:.0f} MiB** against {theirs:.0f}",
        *(("", "") if kind.startswith("small") else extremes),  # too little memory for a ratio
    ]


def _programs_table(results):
    header = ["Programs", "Speed beside NumPy: mean", "best", "worst"]
    header += ["Peak memory beside NumPy: mean", "best", "worst"]
    found = {kind: comparisons(results, kind) for kind in KINDS}
    return _table(header, *(_programs_row(*pair) for pair in found.items() if pair[1]))


def _best_peer(entries):
    peers = {n: e for n, e in entries.items() if n not in ("ours", "NumPy") and _is_measured(e)}
    return min(peers, key=lambda name: peers[name]["seconds"], default=None)


def _job_row(title, entries):
    peer = _best_peer(entries)
    shown = [entries.get(name, {}) for name in ("ours", "NumPy", peer)]
    measured = list(filter(_is_measured, shown))
    row = [title, f"{measured[0]['data'] / MIB:.0f}" if measured else ""]
    for key, unit in ("seconds", 1e-3), ("peak", MIB):
        least = min((entry[key] for entry in measured), default=None)
        for entry in shown:
            text = _figure(entry[key] / unit) if key in entry else entry.get("missing", "")
            row.append(f"**{text}**" if key in entry and entry[key] == least else text)
    return [*row, peer or ""]


def _jobs_table(results):
    header = ["Job", "Data, MiB", "Time, ms: ours", "NumPy", "peer"]
    header += ["Peak, MiB: ours", "NumPy", "peer", "Best peer"]
    return _table(header, *(_job_row(*pair) for pair in results.get("jobs", {}).items()))


def _losses(results):
    lines = []
    for kind in KINDS:
        if found := comparisons(results, kind):
            slow = sorted((each for each in found if each.speed < 1), key=lambda each: each.speed)
            named = ", ".join(f"`{each.name}` {_figure(each.speed)}" for each in slow[:3])
            line = f"- **{kind.capitalize()}:** {len(slow)} of {len(found)} are slower than NumPy"
            line += f" ({named})." if slow else "."
            big = sorted((each for each in found if share(each) > 1.1), key=share, reverse=True)
            if big and not kind.startswith("small"):
                named = ", ".join(f"`{each.name}` {_figure(share(each))}" for each in big[:3])
                line += f" Over 1.1 times its memory: {len(big)} ({named})."
            lines.append(line)
    return "\n".join(lines)


def missing(results):
    """Return a sentence on what has no figure, or an empty string."""
    gaps = {}
    for section in "large", "small", "jobs":
        for name, entries in results.get(section, {}).items():
            for contender, entry in entries.items():
                if not _is_measured(entry):
                    why = entry.get("missing", "interrupted")
                    gaps.setdefault(why, []).append(f"{name} ({section}, {contender})")
    told = [
        f"{why}: {', '.join(names[:5])}" + f" and {len(names) - 5} more" * (len(names) > 5)
        for why, names in gaps.items()
    ]
    return f"**Left out,** {'; '.join(told)}." if told else ""


def write(results, root):
    """Replace the measured part of the README and of the page under `root`."""
    table, gaps = _programs_table(results), missing(results)
    means = "A speed above 1 is faster than NumPy, and its mean is geometric."
    picture = f"![Each large program's speed against its peak memory, beside NumPy]({PICTURE})"
    machine = f"Measured on {results['machine']}."
    run = f"One run of commit {results['commit']}, on {results['machine']}; {results['versions']}."
    parts = {
        "README.md": [table, f"{means} {machine}", gaps, picture],
        PAGE: [
            f"{run} [Every figure](scoreboard.json) is kept.",
            gaps,
            "## Whole programs",
            table,
            f"{means} The losses, with the worst of each:",
            _losses(results),
            "## Single jobs",
            _jobs_table(results),
            "The least time and the least memory of each job are bold.",
        ],
    }
    for name, paragraphs in parts.items():
        before, after = MEASURED.split((root / name).read_text())
        (root / name).write_text(
            before + "\n\n".join(["", *filter(None, paragraphs), ""])[1:] + after
        )
