"""The int64 table from which native code learns of one phase: its layout, and how it is filled."""

import numpy as np
from numpy.typing import NDArray

from .system import System

BOX, CONSTANTS, GHOSTS, ROLES, HEADER = range(5)
"""The addresses of the compiled box, its constants and the ghost cells; the number of roles."""

SLOT, ROW_BYTES, OUTSIDE, ITEM_BYTES, RADIUS_Z, RADIUS_Y, ROLE = range(7)
"""After the header, for each role: its slot, its pitch, its row of `cval`, and how it is read.

A radius of -1 says that prefetching it is no use. The slot of each result comes last.
"""


def make_frames(
    system: System, headers: list[list[int]], row_bytes: list[int], outside: list[int]
) -> NDArray[np.int64]:
    """Return a frame for each of the system's turns, given each phase's three addresses."""
    roles = len(system.slots)
    frames = np.zeros((len(system.turns), HEADER + (ROLE + 1) * roles), np.int64)
    for number, slots in enumerate(system.turns):
        phase = system.phases[number % len(system.phases)]
        frame = [*headers[number % len(system.phases)], roles]
        for role, (dtype, spans) in enumerate(system.slots):
            z, y, _ = (all(spans) and phase.program.radius_of(role)) or (-1, -1, -1)
            frame += [slots[role], row_bytes[role], outside[role], dtype.itemsize, z, y]
        frame += [slots[role] for role in phase.writes]
        frames[number, : len(frame)] = frame
    return frames
