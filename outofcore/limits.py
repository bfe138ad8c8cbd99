"""The cores and memory that this process may use, given its cgroups and other limits."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_OWN_PAGES = Path("/proc/self/statm")
_LEAST_MEMORY = 2**24  # the interpreter alone holds more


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


def _held_bytes(folder: Path) -> int:
    """Return what a cgroup uses, less the caches that the system would drop to make room."""
    used = sum(_numbers(folder, "memory.current", "memory.usage_in_bytes"))
    words = (
        (folder / "memory.stat").read_text().split() if (folder / "memory.stat").exists() else []
    )
    counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    caches = ("active_file", "inactive_file", "slab_reclaimable")
    return used - sum(counts.get(f"total_{name}", counts.get(name, 0)) for name in caches)


def usable_memory() -> int:
    """Return the bytes that this process may hold in all.

    That is the machine's memory, or what others leave of a cgroup's limit, or what `ulimit` allows.
    """
    page = os.sysconf("SC_PAGE_SIZE")
    limits = [os.sysconf("SC_PHYS_PAGES") * page]
    if not _OWN_PAGES.exists():  # only Linux enforces the others
        return limits[0]
    import resource

    mapped, resident, shared, _, _, data, _ = (
        int(n) * page for n in _OWN_PAGES.read_text().split()
    )
    for folder in _cgroup_folders("memory"):
        if ceilings := _numbers(folder, "memory.max", "memory.high", "memory.limit_in_bytes"):
            limits.append(min(ceilings) - max(0, _held_bytes(folder) - (resident - shared)))
    for kind, counted in ((resource.RLIMIT_AS, mapped), (resource.RLIMIT_DATA, data)):
        if (ceiling := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(ceiling - max(0, counted - resident))
    return max(min(limits), _LEAST_MEMORY)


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


def default_threads() -> int:
    """Return the usable cores, or fewer if a scheduler or the user has set `OMP_NUM_THREADS`."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(usable_cores(), int(asked)) if asked.isdecimal() and int(asked) else usable_cores()
