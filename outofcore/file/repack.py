"""Gathering small streams that separate commits have scattered.

A sector that holds committed bytes is never written again, so a stream committed alone takes a
whole one. Moving such streams together keeps a file near twice its contents.
"""

from collections.abc import Callable

from .layout import Entry
from .table import Table


def repack(table: Table, sector: int, move: Callable[[Entry], Entry]) -> None:
    """In each changed page whose small streams leave their sectors a third empty, move them."""
    for first, leaf in list(table.changed_leaves()):
        small = {slot: e for slot, e in leaf.items() if e.offset and e.length < sector}
        sectors = {entry.offset // sector for entry in small.values()}
        if (len(sectors) - 2) * sector > 1.5 * sum(entry.length for entry in small.values()):
            for slot, entry in sorted(small.items()):
                table.set(first + slot, move(entry))
