"""A file's blocks at one moment, and how a description names those of the commit before."""

import dataclasses
import operator
from typing import Any

from . import layout
from .errors import FileFormatError
from .layout import Entry, Header
from .space import Pin, Space
from .table import Pages, Root, Tree


@dataclasses.dataclass(frozen=True)
class Version:
    """The blocks as they were at one moment. They stay on the device while this lives."""

    tree: Tree
    stored_bytes: int
    pin: Pin

    @property
    def root(self) -> Root:
        return self.tree.root


def as_previous(last: Version, header: Header, block_count: int) -> dict[str, Any]:
    """Return the record of the commit of `header`, for a next one of `block_count` blocks."""
    record = {"generation": header.generation + 1, "epoch": last.pin.epoch}
    if last.tree.block_count != block_count:
        record["blocks"] = last.tree.block_count
    return record | {"root": header.root and header.root[1:5], "stored_bytes": last.stored_bytes}


def recall_previous(
    record: Any, header: Header, pages: Pages, space: Space
) -> tuple[Version | None, list[Entry]]:
    """Return the version that the last commit has kept, and the extents that only it uses."""
    if not record or record["generation"] != header.generation:
        return None, []
    count = operator.index(record.get("blocks", header.block_count))
    root = record["root"] and layout.named_entry(record["root"], space.highest_end(), space.epoch)
    tree = Tree(root, min(count, layout.MAX_COUNTER))
    present = {entry.offset for _, entry in pages.walk(Tree(header.root, header.block_count))}
    older = [entry for _, entry in pages.walk(tree) if entry.offset and entry.offset not in present]
    epoch, stored_bytes = (operator.index(record[key]) for key in ("epoch", "stored_bytes"))
    if not 0 <= epoch < header.epoch:
        raise FileFormatError("the previous commit is not an earlier one")
    return Version(tree, stored_bytes, space.pin_past(epoch)), older
