"""The block table: a sparse, copy-on-write radix tree of pages."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias, cast

from . import layout
from .errors import DamagedBlockError, FileFormatError
from .layout import ENTRY_SIZE, PAGE_BITS, PAGE_SLOTS, Entry

_ENTRY_MEMORY = 250  # what a parsed entry takes in Python


class Draft(dict[int, "Entry | Draft"]):
    """A changed page that is only in memory. Only its `owner` may change it further."""

    __slots__ = ("owner",)
    owner: object


Root: TypeAlias = Entry | Draft | None
OnDamage: TypeAlias = Callable[[range, FileFormatError], None]


class Tree(NamedTuple):
    """A version of the table. Its count of blocks sets its depth."""

    root: Root
    block_count: int

    @property
    def top_shift(self) -> int:
        return PAGE_BITS * max(0, ((self.block_count - 1).bit_length() - 1) // PAGE_BITS)


class Pages:
    """Finds entries under any root of one file, and keeps recently read pages."""

    def __init__(
        self,
        read: Callable[[Entry], bytes],
        share: Callable[[], int],
        end: Callable[[], int],
    ) -> None:
        self._read, self._share, self._end = read, share, end
        self._cache: collections.OrderedDict[tuple[Entry, bool], dict[int, Entry]]
        self._cache = collections.OrderedDict()
        self._cached_bytes = 0

    def open(self, page: Root, leaf: bool) -> Mapping[int, Entry | Draft]:
        """Return a page's children by slot."""
        if not isinstance(page, Entry):
            return page or {}
        if (entries := self._cache.get((page, leaf))) is not None:
            self._cache.move_to_end((page, leaf))
            return entries
        entries = layout.parse_page(self._read(page), page, leaf, self._end())
        self.remember(page, leaf, entries)
        return entries

    def remember(self, page: Entry, leaf: bool, entries: dict[int, Entry]) -> None:
        """Keep a page that was just read or written."""
        self._cache[page, leaf] = entries
        self._cached_bytes += page.length + _ENTRY_MEMORY * len(entries)
        while self._cached_bytes > self._share() and len(self._cache) > 8:
            (oldest, _), entries = self._cache.popitem(last=False)
            self._cached_bytes -= oldest.length + _ENTRY_MEMORY * len(entries)

    def find(self, tree: Tree, indices: Iterable[int]) -> list[Entry | None]:
        """Return each block's entry, None for one never written."""
        found = []
        number, leaf = -1, self.open(None, True)
        for index in indices:
            if index >> PAGE_BITS != number:
                number, page = index >> PAGE_BITS, tree.root
                try:
                    for shift in range(tree.top_shift, 0, -PAGE_BITS):
                        page = self.open(page, False).get((index >> shift) % PAGE_SLOTS)
                    leaf = self.open(page, True)
                except FileFormatError as error:
                    raise DamagedBlockError(index, str(error)) from None
            found.append(leaf.get(index % PAGE_SLOTS))
        return cast("list[Entry | None]", found)

    def walk(
        self,
        tree: Tree,
        born_after: int = -1,
        on_damage: OnDamage | None = None,
        within: range | None = None,
    ) -> Iterator[tuple[int | None, Entry]]:
        """Yield each written block's number and entry, in order, and (None, entry) for each page.

        A damaged page raises, or is passed to `on_damage` with the blocks that it covers.
        """
        stack, count = [(tree.root, 0, tree.top_shift)], tree.block_count
        seen = set()
        while stack:
            page, first, shift = stack.pop()
            if isinstance(page, Entry) and page.birth <= born_after:
                continue
            try:
                if isinstance(page, Entry):
                    if page.offset in seen:  # or a small file could take for ever to walk
                        raise FileFormatError("the block table lists one page twice")
                    seen.add(page.offset)
                    yield None, page
                children = sorted(self.open(page, not shift).items())
                if children and first + (children[-1][0] << shift) >= count:
                    raise FileFormatError("the block table lists a block outside the array")
            except FileFormatError as error:
                if on_damage is None:
                    raise
                on_damage(range(first, min(first + (PAGE_SLOTS << shift), count)), error)
                continue
            if within is not None:
                low, high = (within[0] - first) >> shift, (within[-1] - first) >> shift
                children = [child for child in children if low <= child[0] <= high]
            if shift:
                below = shift - PAGE_BITS
                stack += [(child, first + (slot << shift), below) for slot, child in children[::-1]]
            else:
                for slot, entry in cast("list[tuple[int, Entry]]", children):
                    if entry.birth > born_after:
                        yield first + slot, entry


class Table:
    """The writer's present version of the table."""

    def __init__(self, pages: Pages, retire: Callable[[Entry], None]) -> None:
        self._pages, self._retire = pages, retire
        self.reset(Tree(None, 0), 0)

    def reset(self, tree: Tree, stored_bytes: int) -> None:
        """Continue from another version."""
        self.tree, self.stored_bytes = tree, stored_bytes
        self.draft_bytes = 0
        self.freeze()

    def freeze(self) -> Tree:
        """Return the tree, and leave all in it as it is from now on."""
        self._owner = object()
        return self.tree

    def set(self, index: int, entry: Entry) -> None:
        """Replace one block's entry, and retire what that leaves unused."""
        page = self._path(index)[-1]
        old = cast("Entry | None", page.get(index % PAGE_SLOTS))
        page[index % PAGE_SLOTS] = entry
        self.stored_bytes += entry.length + (-old.length if old else ENTRY_SIZE)
        self.draft_bytes += len(entry.inline) + _ENTRY_MEMORY
        if old:
            self._retire(old)

    def remove(self, index: int) -> None:
        """Drop a written block's entry, and the pages that this leaves empty."""
        path = self._path(index)
        old = cast("Entry", path[-1].pop(index % PAGE_SLOTS))
        self.stored_bytes -= old.length + ENTRY_SIZE
        self._retire(old)
        while path and not path.pop():
            index >>= PAGE_BITS
            self.stored_bytes -= ENTRY_SIZE
            if path:
                del path[-1][index % PAGE_SLOTS]
            else:
                self.tree = self.tree._replace(root=None)

    def resize(self, block_count: int) -> None:
        """Have room for this many blocks, past which none is written."""
        root, shift = self.tree.root, self.tree.top_shift
        wanted, unused = Tree(None, block_count).top_shift, []
        while root is not None and shift < wanted:
            root, shift = Draft({0: root}), shift + PAGE_BITS
            root.owner = self._owner
            self.stored_bytes += ENTRY_SIZE
        while root is not None and shift > wanted:
            unused += [root] if isinstance(root, Entry) else []
            root, shift = self._pages.open(root, False).get(0), shift - PAGE_BITS
            self.stored_bytes -= ENTRY_SIZE
        self.tree = Tree(root, block_count)
        for page in unused:
            self._retire(page)

    def _path(self, index: int) -> list[Draft]:
        """Return the pages from the root to a block's leaf, ready to be changed."""
        path = [self._draft(None, 0, not (top_shift := self.tree.top_shift))]
        for shift in range(top_shift, 0, -PAGE_BITS):
            path.append(self._draft(path[-1], (index >> shift) % PAGE_SLOTS, shift == PAGE_BITS))
        return path

    def _draft(self, parent: Draft | None, slot: int, leaf: bool) -> Draft:
        old = self.tree.root if parent is None else parent.get(slot)
        if isinstance(old, Draft) and old.owner is self._owner:
            return old
        draft = Draft(self._pages.open(old, leaf))
        draft.owner = self._owner
        if parent is None:
            self.tree = Tree(draft, self.tree.block_count)
        else:
            parent[slot] = draft
        if old is None:
            self.stored_bytes += ENTRY_SIZE
        elif isinstance(old, Entry):
            self.draft_bytes += old.length + _ENTRY_MEMORY * len(draft)
            self._retire(old)
        return draft

    def changed_leaves(self) -> Iterator[tuple[int, dict[int, Entry]]]:
        """Yield the first block number and the entries of each unsaved page that lists blocks."""
        stack = [(self.tree.root, 0, self.tree.top_shift)]
        while stack:
            page, first, shift = stack.pop()
            if isinstance(page, Draft) and shift:
                below = shift - PAGE_BITS
                stack += [(child, first + (slot << shift), below) for slot, child in page.items()]
            elif isinstance(page, Draft):
                yield first, cast("dict[int, Entry]", page)

    def save(self, write: Callable[[bytes, int], Entry]) -> Entry | None:
        """Pass each changed page and its checksum to `write`, and return the root's entry."""
        written: list[Entry] = []
        root = self.tree.root
        try:
            if isinstance(root, Draft):
                root = self._save(root, self.tree.top_shift, write, written)
        except OSError:
            for page in written:
                self._retire(page)
            raise
        self.tree, self.draft_bytes = self.tree._replace(root=root), 0
        return root

    def _save(
        self, page: Draft, shift: int, write: Callable[[bytes, int], Entry], written: list[Entry]
    ) -> Entry:
        entries = {
            slot: self._save(child, shift - PAGE_BITS, write, written)
            if isinstance(child, Draft)
            else child
            for slot, child in page.items()
        }
        written.append(write(*layout.pack_page(entries)))
        self._pages.remember(written[-1], not shift, entries)
        return written[-1]
