"""A machine's figures, from hwloc's XML or from the operating system.

hwloc is asked only for its XML export: its structs and enums change between releases.
"""

import os
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ..sizes import parse_size

_LIBRARY = "hwloc"
_DECLARATIONS = """
    int hwloc_topology_init(void **topology);
    int hwloc_topology_load(void *topology);
    int hwloc_topology_export_xmlbuffer(void *topology, char **xml, int *size, unsigned long flags);
    void hwloc_free_xmlbuffer(void *topology, char *xml);
    void hwloc_topology_destroy(void *topology);
"""
_PROCESSORS = Path("/sys/devices/system/cpu")


def allowed_processors() -> frozenset[int]:
    """Return the processors in this process's affinity mask."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(os.getpid()))
    return frozenset(range(os.cpu_count() or 1))


def hwloc_xml() -> bytes | None:
    """Return hwloc's description of this machine, or None if the library is not installed."""
    import cffi

    ffi = cffi.FFI()
    ffi.cdef(_DECLARATIONS)
    try:
        hwloc: Any = ffi.dlopen(_LIBRARY)
    except OSError:
        return None
    handle, xml, size = ffi.new("void **"), ffi.new("char **"), ffi.new("int *")
    if hwloc.hwloc_topology_init(handle):
        raise OSError(ffi.errno, "hwloc could not start")
    try:
        if hwloc.hwloc_topology_load(handle[0]) or hwloc.hwloc_topology_export_xmlbuffer(
            handle[0], xml, size, 0
        ):
            raise OSError(ffi.errno, "hwloc could not describe this machine")
        text = bytes(ffi.buffer(xml[0], size[0])).rstrip(b"\0")
        hwloc.hwloc_free_xmlbuffer(handle[0], xml[0])
        return text
    finally:
        hwloc.hwloc_topology_destroy(handle[0])


def _processors_of(element: ElementTree.Element) -> frozenset[int]:
    """Decode a cpuset: 32-bit words, the highest first, where an empty word is zero."""
    mask = 0
    for word in element.get("cpuset", "").split(","):
        mask = mask << 32 | int(word or "0", 16)
    return frozenset(bit for bit in range(mask.bit_length()) if mask >> bit & 1)


def _kind_of(element: ElementTree.Element) -> str:
    """Return an object's type, under the name that hwloc 2 gives it."""
    kind = element.get("type", "")
    if kind == "Cache":
        return f"L{element.get('depth')}{'i' * (element.get('cache_type') == '2')}Cache"
    return "Package" if kind == "Socket" else kind


def figures_in_xml(xml: bytes, name: str, allowed: frozenset[int] | None = None) -> dict[str, Any]:
    """Return `Hardware`'s arguments for the part of the machine that holds `allowed` processors."""
    advice = "write one with `lstopo machine.xml`"
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError as error:
        raise ValueError(f"{name} is not an lstopo XML file ({error}); {advice}") from None
    parts: dict[str, list[tuple[ElementTree.Element, frozenset[int]]]] = {}
    for element in root.iter("object"):
        processors = _processors_of(element)
        if allowed is None or (processors := processors & allowed):
            parts.setdefault(_kind_of(element), []).append((element, processors))
    if root.tag != "topology" or "PU" not in parts:
        raise ValueError(f"{name} describes no processors; {advice}")
    cores, sockets = len(parts.get("Core", parts["PU"])), len(parts.get("Package", [root]))
    nodes = {tuple(sorted(processors)) for _, processors in parts.get("NUMANode", [])}
    figures: dict[str, Any] = {
        "cores": cores,
        "sockets": sockets,
        "memory": sum(int(element.get("local_memory", 0)) for element in root.iter("object")),
        "nodes": sorted(filter(None, nodes)),
    }
    if allowed is None and not figures["memory"]:
        raise ValueError(f"{name} gives no memory size; pass the machine's figures instead")
    for level, owners in ((1, cores), (2, cores), (3, sockets)):
        caches = parts.get(f"L{level}Cache", [])
        if total := sum(int(cache.get("cache_size", 0)) for cache, _ in caches):
            figures[f"l{level}"] = total // owners
    return figures


def figures_of_system(allowed: frozenset[int]) -> dict[str, Any]:
    """Return `Hardware`'s arguments, but for the memory, from sysfs where there is one."""
    cores, sockets = set(), set()
    nodes: dict[str, list[int]] = {}
    caches: dict[int, dict[str, int]] = {1: {}, 2: {}, 3: {}}
    for processor in sorted(allowed):
        folder = _PROCESSORS / f"cpu{processor}"
        if not (folder / "topology").exists():
            continue
        cores.add((folder / "topology/thread_siblings_list").read_text())
        sockets.add((folder / "topology/physical_package_id").read_text())
        for node in folder.glob("node[0-9]*"):
            nodes.setdefault(node.name, []).append(processor)
        for size in folder.glob("cache/index*/size"):
            level, kind, sharers = (
                size.with_name(file).read_text().strip()
                for file in ("level", "type", "shared_cpu_list")
            )
            if kind != "Instruction" and int(level) in caches:
                caches[int(level)][sharers] = parse_size(size.read_text(), "a cache's size")
    import psutil

    figures: dict[str, Any] = {
        "cores": len(cores) or psutil.cpu_count(logical=False) or len(allowed),
        "sockets": len(sockets) or 1,
        "nodes": sorted(nodes.values()),
    }
    for depth, owners in ((1, "cores"), (2, "cores"), (3, "sockets")):
        if total := sum(caches[depth].values()):
            figures[f"l{depth}"] = total // figures[owners]
    return figures
