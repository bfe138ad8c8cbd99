"""Gives a rule's values their buffers, and as few as will do.

A role is a real part of a field or of a coefficient, or a spare; a slot is a buffer. Role k starts
each pass in slot k, and each phase may hand slots from role to role. So a field that takes
another's old values copies nothing, and a result overwrites what is read only at its own cell.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .rule import Rule, Update
from .schedule import AXES_OF_RANK, LINE_BYTES, MOST_LANES, in_three_axes
from .tracing import Instruction, real_parts

_BOOL, _EVERYWHERE = np.dtype(bool), (True, True, True)


class Slot(NamedTuple):
    dtype: np.dtype[Any]
    spans: tuple[bool, ...] = _EVERYWHERE  # along z, y and x; it holds one value along the others


class Program(NamedTuple):
    """What is compiled for a phase. It loads by role, with offsets along z, y and x."""

    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]
    slots: tuple[Slot, ...]
    lanes: int

    def radius_of(self, role: int) -> tuple[int, ...] | None:
        """Return how far from a cell it reads a role, or None if it doesn't."""
        return _radii(self.instructions).get(role)


class Phase(NamedTuple):
    """One sweep of the cells."""

    program: Program
    constants: bytes
    writes: tuple[int, ...]  # for each result, the role whose slot it overwrites
    inherits: tuple[int, ...]  # for each role, the role whose slot it has afterwards


class Ring(NamedTuple):
    """Roles that pass slots round. Under a fixed boundary all hold the outer layers of `lead`."""

    lead: int
    others: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class System:
    """The phases of a step. The slots are those of the arrays, then of the masks, then spares."""

    phases: tuple[Phase, ...]
    slots: tuple[Slot, ...]
    parts: tuple[range, ...]  # the roles of each field, coefficient and mask
    fields: int
    masks: tuple[tuple[int, int], ...]  # an axis, and the layers at its ends that are false
    rings: tuple[Ring, ...]
    radius: tuple[int, ...]
    boundaries: tuple[str, ...]

    @property
    def field_roles(self) -> range:
        return range(self.parts[self.fields - 1].stop)

    @property
    def spares(self) -> range:
        return range(self.parts[-1].stop, len(self.slots))

    @property
    def far_roles(self) -> list[int]:
        """The roles that the last phase reads in other planes than a cell's own."""
        radii = _radii(self.phases[-1].program.instructions)
        return [role for role, (z, _, _) in radii.items() if z]

    @property
    def lanes(self) -> int:
        return self.phases[0].program.lanes

    @functools.cached_property
    def cost(self) -> int:
        """The loads and operations of one cell's step."""
        steps = [step for phase in self.phases for step in phase.program.instructions]
        return max(sum(step.name != "constant" for step in steps), 1)

    @functools.cached_property
    def turns(self) -> list[tuple[int, ...]]:
        """The slot of each role before each phase, for as many steps as it takes to repeat."""
        turns = [start := tuple(range(len(self.slots)))]
        while len(turns) == 1 or turns[-1] != start:
            for phase in self.phases:
                turns.append(tuple([turns[-1][role] for role in phase.inherits]))
        return turns[:-1]

    def mask_values(self, shape: Sequence[int]) -> list[NDArray[np.bool_]]:
        """Return the masks, as coefficients."""
        values = []
        for axis, layers in self.masks:
            cells = np.indices(shape, sparse=True)[axis]
            values.append(np.broadcast_to((cells >= layers) & (cells < cells.size - layers), shape))
        return values


@functools.lru_cache(64)
def make_system(
    rule: Rule,
    boundaries: tuple[str, ...],
    spans: tuple[tuple[bool, ...], ...],
    forced: frozenset[int] = frozenset(),
    forced_at_edge: bool = False,
) -> System:
    """Lay out `rule`, given the axes along which each coefficient varies.

    Sources add to the `forced` fields, perhaps within the layers of a fixed boundary.
    """
    radius = rule.radius
    updates = [_in_three_axes(update) for update in rule.updates]
    slots: list[Slot] = []
    parts = []
    for dtype, varies in zip(rule.dtypes, [_EVERYWHERE] * rule.fields + [*spans], strict=True):
        first = len(slots)
        for part in real_parts(dtype):
            shifted = any(_radii(u.instructions).get(len(slots), (0, 0, 0))[2] for u in updates)
            z, y, x = varies if varies is _EVERYWHERE else in_three_axes(varies, True)
            slots.append(Slot(part, (z, y, x or shifted)))
        parts.append(range(first, len(slots)))

    fixed = [k for k, kind in enumerate(boundaries) if kind == "fixed" and radius[k]]
    masks: dict[tuple[int, int], int] = {}
    if forced_at_edge or any(u.radius[k] != radius[k] for u in rule.updates for k in fixed):
        # The outer layers change after all, so each update keeps its own by a choice at each cell.
        for number, update in enumerate(updates):
            for edge in ((k, update.radius[k]) for k in fixed if update.radius[k]):
                if edge not in masks:
                    masks[edge], along = len(slots), AXES_OF_RANK[len(radius)][edge[0]]
                    parts.append(range(len(slots), len(slots) + 1))
                    slots.append(Slot(_BOOL, tuple(k == along for k in range(3))))
                updates[number] = _masked(updates[number], masks[edge], slots)
        boundaries, fixed = tuple(b.replace("fixed", "constant") for b in boundaries), []

    count = len(updates[0].results)
    far = {role for u in updates for role, r in _radii(u.instructions).items() if any(r)}
    for hands_on in (True, False):
        spares: dict[int, int] = {}
        moves = [_moves(update, len(slots), spares, hands_on) for update in updates]
        rings = _rings([inherits for _, inherits in moves], count, far)
        if not fixed or not any(far.intersection(ring.others) for ring in rings):
            break
    slots += [slots[role] for role in spares]
    widest = max(slot.dtype.itemsize for slot in slots[:count])
    layout = tuple(slots), min(LINE_BYTES // widest, MOST_LANES)
    phases = [
        Phase(
            Program(*_pruned(update.instructions, [update.results[k] for k in writes]), *layout),
            update.constants,
            tuple(writes.values()),
            tuple(inherits.get(role, role) for role in range(len(slots))),
        )
        for update, (writes, inherits) in zip(updates, moves, strict=True)
    ]
    last = phases[-1]
    forced_slots = [last.inherits[role] for field in forced for role in parts[field]]
    if any(any(last.program.radius_of(role) or ()) for role in forced_slots):
        # Neighbours still read what a source would change, so it waits for a phase of its own.
        phases.append(Phase(Program((), (), *layout), b"", (), tuple(range(len(slots)))))
    return System(
        tuple(phases), layout[0], tuple(parts), rule.fields, tuple(masks), rings, radius, boundaries
    )


def _in_three_axes(update: Update) -> Update:
    steps = [
        step._replace(operands=(step.operands[0], *in_three_axes(step.operands[1:], 0)))
        if step.name == "load"
        else step
        for step in update.instructions
    ]
    return update._replace(instructions=tuple(steps))


@functools.lru_cache(256)
def _radii(instructions: tuple[Instruction, ...]) -> dict[int, tuple[int, ...]]:
    radii: dict[int, tuple[int, ...]] = {}
    for role, *offsets in (step.operands for step in instructions if step.name == "load"):
        radii[role] = tuple(map(max, radii.get(role, (0, 0, 0)), map(abs, offsets)))
    return radii


def _copied_role(update: Update, result: int) -> int | None:
    """Return the role whose value at the cell itself a result is, if any."""
    step = update.instructions[result]
    return step.operands[0] if step.name == "load" and not any(step.operands[1:]) else None


def _masked(update: Update, mask: int, slots: Sequence[Slot]) -> Update:
    """Return the update that leaves the fields as they are where the role `mask` is false."""
    steps = [*update.instructions, Instruction("load", _BOOL, (mask, 0, 0, 0))]
    inside, results = len(steps) - 1, list(update.results)
    for role, result in enumerate(update.results):
        if _copied_role(update, result) != role:
            steps.append(Instruction("load", slots[role].dtype, (role, 0, 0, 0)))
            steps.append(Instruction("where", slots[role].dtype, (inside, result, len(steps) - 1)))
            results[role] = len(steps) - 1
    return update._replace(instructions=tuple(steps), results=tuple(results))


def _moves(
    update: Update, first_spare: int, spares: dict[int, int], hands_on: bool
) -> tuple[dict[int, int], dict[int, int]]:
    """Return whose slot each computed role overwrites, and whose slot each role then has."""
    copied = [_copied_role(update, result) for result in update.results]
    heirs = {role: role for role, source in enumerate(copied) if source == role}
    for role, source in enumerate(copied if hands_on else ()):
        if source is not None and source < len(copied):
            heirs.setdefault(source, role)
    inherits, writes = {heir: source for source, heir in heirs.items()}, {}
    for role in [role for role in range(len(copied)) if role not in inherits]:
        vacant = role
        while vacant in heirs:
            vacant = heirs[vacant]
        if any(_radii(update.instructions).get(vacant, ())):
            spare = spares.setdefault(role, first_spare + len(spares))
            inherits[spare], vacant = vacant, spare
        inherits[role] = writes[role] = vacant
    return writes, inherits


def _rings(moves: Sequence[dict[int, int]], fields: int, far: set[int]) -> tuple[Ring, ...]:
    """Group the roles that share slots, each group led by one that is read from `far`, if any."""
    groups = {role: {role} for inherits in moves for role in inherits}
    for heir, source in (pair for inherits in moves for pair in inherits.items()):
        groups.update(dict.fromkeys(both := groups[heir] | groups[source], both))
    rings = set()
    for group in groups.values():
        lead, *others = sorted(group, key=lambda role: (role >= fields, role not in far, role))
        rings.add(Ring(lead, tuple(others)))
    return tuple(sorted(ring for ring in rings if ring.others))


def _pruned(
    instructions: Sequence[Instruction], results: Sequence[int]
) -> tuple[tuple[Instruction, ...], tuple[int, ...]]:
    """Return the instructions that `results` need, and the results' new numbers."""

    def inputs(step: Instruction) -> Iterator[int]:
        return iter(() if step.name in ("load", "constant") else step.operands)

    needed = set(results)
    for number in reversed(range(len(instructions))):
        if number in needed:
            needed.update(inputs(instructions[number]))
    numbers = {old: new for new, old in enumerate(sorted(needed))}
    steps = [
        step._replace(operands=tuple(numbers[k] for k in inputs(step)) or step.operands)
        for step in map(instructions.__getitem__, numbers)
    ]
    return tuple(steps), tuple(numbers[result] for result in results)
