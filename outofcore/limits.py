"""The cores and memory that this process may use, given its cgroups and affinity mask."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors, under version 1 or 2."""
    if not _MEMBERSHIP.exists():
        return
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / part for part in (group, *group.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Return the numbers in those of the files that exist; "max" and -1 are no numbers."""
    files = [folder / name for name in names if (folder / name).exists()]
    return [int(word) for file in files for word in file.read_text().split() if word.isdigit()]


def usable_memory() -> int:
    """Return the machine's memory in bytes, or the tightest cgroup limit if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroup_folders("memory"):
        limits += _numbers(folder, "memory.max", "memory.limit_in_bytes")
    return int(min(limits))


def available_memory() -> int:
    """Return the bytes that this process could still allocate without swapping or being killed."""
    import psutil  # here, because it would add a tenth to the package's import time

    headroom = usable_memory() - psutil.Process().memory_info().rss
    return int(max(0, min(psutil.virtual_memory().available, headroom)))


def usable_cores() -> int:
    """Return the cores in the affinity mask, or the cgroup's CPU quota if that is less."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for folder in _cgroup_folders("cpu"):
        quota = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            counts.append(math.ceil(quota[0] / quota[1]))
    return min(count or 1 for count in counts)
