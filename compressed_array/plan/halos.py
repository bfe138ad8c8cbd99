"""Serving shifted views of one array, such as `u[:-2]` and `u[2:]` or its rolls, with one read."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..engine.regions import Shape
from ..engine.source import Source
from .remapped import Periodic
from .view import Aligned

_FARTHEST_SHIFT = 8


class Read(NamedTuple):
    """A source to read `margin` beyond each tile, and the number and shift of each value in it."""

    source: Source
    margin: Shape | None
    members: list[tuple[int, Shape]]


def share_reads(leaves: Mapping[int, Source], shape: Shape) -> list[Read]:
    """Return the reads that supply the numbered leaves of an expression of this shape."""
    reads, families = _share_rolls(leaves, shape), dict[Any, list[list[tuple[int, Aligned]]]]()
    rolled = {number for read in reads for number, _ in read.members}
    for number, leaf in leaves.items():
        if number in rolled:
            continue
        if not (
            type(leaf) is Aligned
            and leaf.shape == shape
            and any(leaf.axes)
            and all(axis[1] == 1 for axis in leaf.axes if axis)
        ):
            reads.append(Read(leaf, None, [(number, ())]))
            continue
        followed = {axis[0] for axis in leaf.axes if axis}
        fixed = tuple(at for axis, at in enumerate(leaf.start) if axis not in followed)
        groups = families.setdefault((id(leaf.base), leaf.axes, fixed), [])
        for group in groups:
            distances = zip(leaf.start, group[0][1].start, strict=True)
            if all(abs(here - there) <= _FARTHEST_SHIFT for here, there in distances):
                group.append((number, leaf))
                break
        else:
            groups.append([(number, leaf)])
    return reads + [_merge(group) for groups in families.values() for group in groups]


def _share_rolls(leaves: Mapping[int, Source], shape: Shape) -> list[Read]:
    """Return one read for each source that appears under several short rolls, or none."""
    families: dict[Source, list[tuple[int, Shape]]] = {}
    for number, leaf in leaves.items():
        base, start = (
            (leaf.base, leaf.start) if type(leaf) is Periodic else (leaf, (0,) * len(shape))
        )
        if base.shape == leaf.shape == shape and all(abs(at) <= _FARTHEST_SHIFT for at in start):
            # Look through a cell, which may have been stored between one roll and the next.
            families.setdefault(getattr(base, "source", base), []).append((number, start))
    reads = []
    for base, starts in families.items():
        if len(starts) > 1 and 0 not in shape:
            corner = tuple(map(min, *(start for _, start in starts)))
            members = [(n, tuple(map(operator.sub, start, corner))) for n, start in starts]
            margin = tuple(map(max, *(shifts for _, shifts in members)))
            wider = tuple(map(operator.add, shape, margin))
            reads.append(Read(Periodic(base, corner, wider), margin, members))
    return reads


def _merge(group: list[tuple[int, Aligned]]) -> Read:
    number, first = group[0]
    if len(group) == 1:
        return Read(first, None, [(number, ())])
    corner = tuple(map(min, *(leaf.start for _, leaf in group)))
    members = [
        (number, tuple(leaf.start[a[0]] - corner[a[0]] if a else 0 for a in first.axes))
        for number, leaf in group
    ]
    margin = tuple(map(max, *(shifts for _, shifts in members)))
    shape = tuple(n + extra for n, extra in zip(first.shape, margin, strict=True))
    return Read(Aligned(first.base, corner, first.axes, shape), margin, members)
