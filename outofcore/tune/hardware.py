"""The machine that Blk-Tune plans for: this one, an `lstopo` XML file, or explicit figures."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ..limits import usable_cores, usable_memory
from ..sizes import format_size, parse_size
from . import topology


@dataclasses.dataclass(frozen=True, init=False)
class Hardware:
    """The figures of a machine to plan for.

    Parameters
    ----------
    cores : int
        Physical cores, over all sockets.
    memory : int or str
        DRAM, in bytes or as a string such as ``"64GiB"``, like every size here.
    sockets : int, optional
        Processor packages.
    l1, l2 : int or str, optional
        The level 1 data cache and the level 2 cache of one core.
    l3 : int or str, optional
        The level 3 cache of one socket; 0 if there is none.
    flash : int or str, optional
        The capacity of the storage device, if plans must fit one.
    sector : int or str, optional
        The sector size of that device.
    nodes : sequence of sequences of int, optional
        The processor numbers in each NUMA node, to which threads are pinned.
    source : str, optional
        Where the figures came from, for reports.

    Examples
    --------
    >>> server = ca.Hardware(cores=16, sockets=2, memory="64GiB", l2="256KiB", l3="20MiB")
    >>> print(server)
    16 cores in 2 sockets, L1 32 KiB, L2 256 KiB, L3 20 MiB, DRAM 64 GiB (from explicit figures)
    """

    cores: int
    memory: int
    sockets: int
    l1: int
    l2: int
    l3: int
    flash: int | None
    sector: int
    nodes: tuple[tuple[int, ...], ...]
    source: str

    def __init__(
        self,
        *,
        cores: int,
        memory: int | str,
        sockets: int = 1,
        l1: int | str = "32KiB",
        l2: int | str = "512KiB",
        l3: int | str = 0,
        flash: int | str | None = None,
        sector: int | str = 4096,
        nodes: Any = (),
        source: str = "explicit figures",
    ) -> None:
        figures: dict[str, Any] = {}
        for name, count in {"cores": cores, "sockets": sockets}.items():
            if isinstance(count, bool) or not isinstance(count, numbers.Integral):
                raise TypeError(f"{name} must be an integer, not {count!r}")
            figures[name] = int(count)
        for name, size in {"memory": memory, "l1": l1, "l2": l2, "sector": sector}.items():
            figures[name] = parse_size(size, name)
        for name, figure in figures.items():
            if figure < 1:
                raise ValueError(f"{name} must be at least 1, not {figure}")
        if sockets > cores:
            raise ValueError(f"{sockets} sockets need at least as many cores, not {cores}")
        vars(self).update(
            figures,
            l3=parse_size(l3, "l3"),
            flash=None if flash is None else parse_size(flash, "flash"),
            nodes=tuple(tuple(map(int, node)) for node in nodes),
            source=source,
        )

    def __str__(self) -> str:
        sizes = {"L1": self.l1, "L2": self.l2, "L3": self.l3, "DRAM": self.memory}
        sizes["flash"] = self.flash or 0
        listed = ", ".join(f"{name} {format_size(size)}" for name, size in sizes.items() if size)
        cores = f"{self.cores} core{'s' * (self.cores > 1)}"
        sockets = f"{self.sockets} socket{'s' * (self.sockets > 1)}"
        return f"{cores} in {sockets}, {listed} (from {self.source})"


HardwareLike: TypeAlias = Hardware | Mapping[str, Any] | str | os.PathLike[str] | None


def resolve_hardware(hardware: HardwareLike) -> Hardware:
    """Return the machine given by figures or an `lstopo` XML file; for None, this one."""
    if hardware is None:
        return _this_machine(topology.allowed_processors())
    if isinstance(hardware, Hardware):
        return hardware
    if isinstance(hardware, Mapping):
        return Hardware(**hardware)
    if isinstance(hardware, str | os.PathLike):
        name = os.fspath(hardware)
        figures = topology.figures_in_xml(Path(name).expanduser().read_bytes(), name)
        return Hardware(**figures, source=name)
    raise TypeError(
        f"hardware must be a Hardware, a dict of its figures or the path of an lstopo XML file, "
        f"not {hardware!r}"
    )


@functools.cache
def _this_machine(processors: frozenset[int]) -> Hardware:
    if (xml := topology.hwloc_xml()) is not None:
        figures, source = topology.figures_in_xml(xml, "hwloc", processors), "hwloc"
    else:
        figures = topology.figures_of_system(processors)
        source = "the operating system; libhwloc is not installed"
    # hwloc knows neither cgroup memory limits nor CPU quotas.
    figures["memory"] = usable_memory()
    figures["cores"] = min(figures["cores"], usable_cores())
    figures["sockets"] = min(figures["sockets"], figures["cores"])
    return Hardware(**figures, source=source)
